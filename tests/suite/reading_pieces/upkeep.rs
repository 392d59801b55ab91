//! Split files in ls, find, diff, stats, check, repair and cleanup.

use std::fs;

use super::{IMAGE, RESTORE, SPLIT, STRETCH, archive_image, assert_target_has, grow_image};
use crate::support::files::set_mtime;
use crate::support::sandbox::noise;
use crate::support::vault::Vault;

const CHECK: &str = "check plan.toml --read-data --json";

fn top_list(vault: &Vault) -> String {
    vault.chunk_of(IMAGE).replace("chunks/", "filetrees/")
}

#[test]
fn browsing_shows_a_split_file_as_one_file() {
    let vault = Vault::in_folder(SPLIT, "");
    let [_, second, third] = grow_image(&vault);
    let rows = vault.run("ls plan.toml --json").ok().json_lines();
    let [row] = &rows[..] else { panic!("{rows:?}") };
    assert_eq!((&row["path"], &row["kind"], &row["size"]), (&IMAGE.into(), &"file".into(), &(3 * STRETCH).into()));
    assert_eq!((&row["in_repository"], &row["hydration"]), (&true.into(), &"online".into()));

    let found = vault.run("find plan.toml *.img --json").ok().json_lines();
    let sizes: Vec<_> = found.iter().map(|version| version["size"].as_u64().unwrap() as usize / STRETCH).collect();
    assert_eq!(sizes, [3, 2, 1]);
    assert_eq!(found[0]["modified"].as_str().unwrap()[..19], row["modified"].as_str().unwrap()[..19]);

    let change = || vault.run("diff plan.toml --json").ok().json_lines()[0]["change"].clone();
    assert_eq!(change(), "modified");
    set_mtime(vault.source(IMAGE), (1_600_000_000, 0));
    vault.snapshot();
    assert_eq!(change(), "attributes");

    let distinct = vault.report("stats plan.toml")["deduplicated_bytes"].as_u64().unwrap() as usize;
    assert!((third.bytes.len()..4 * STRETCH).contains(&distinct), "{distinct}");
    vault.delete(&second.tar);
    assert_eq!(vault.run("ls plan.toml --json").json_lines()[0]["hydration"], "missing");
}

#[test]
fn a_lost_tar_is_traced_to_the_versions_that_need_it_and_is_healed_from_the_source() {
    for harm in [Vault::flip_bit, Vault::delete] {
        let vault = Vault::in_folder(SPLIT, "");
        let [first, _, third] = grow_image(&vault);
        harm(&vault, &third.tar);
        let report = vault.run(CHECK).exits(1).json();
        let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
        assert_eq!((&finding["blob"], &finding["affected_count"]), (&third.tar.clone().into(), &1.into()));
        assert_eq!(finding["affected"][0]["path"], IMAGE);
        assert_eq!(finding["affected"][0]["snapshots"][0], third.snapshot);
        vault.run("cleanup plan.toml").exits(1).says("nothing was deleted");
        vault.run(&format!("{RESTORE} --snapshot {}", first.snapshot)).ok();

        vault.run("repair plan.toml --drop-lost").ok();
        vault.archive();
        vault.assert_whole();
        vault.run(&format!("{RESTORE} --overwrite --snapshot {}", third.snapshot)).ok();
        assert_target_has(&vault, &third.bytes);
    }
}

#[test]
fn repair_keeps_the_entries_of_a_missing_tar_that_only_pieces_need() {
    let vault = Vault::in_folder(SPLIT, "");
    let lost = archive_image(&vault, noise(1, STRETCH));
    archive_image(&vault, noise(2, STRETCH));
    vault.delete(&lost.tar);
    vault.run("repair plan.toml").exits(1).says("the only copy of some content");
    vault.run("repair plan.toml --drop-lost").ok();
    let ran = vault.run("plan.toml").exits(3).says("a part of its content was lost").says(&lost.snapshot);
    assert_eq!(ran.stderr.matches("gone for good").count(), 1, "{ran:#?}");
}

#[test]
fn a_lost_index_is_rebuilt_with_every_piece() {
    let vault = Vault::in_folder(SPLIT, "");
    grow_image(&vault);
    fs::remove_dir_all(vault.path("vault/chunk-index")).unwrap();
    vault.run(RESTORE).exits(1).says("arius-run repair");
    vault.run("repair plan.toml").ok();
    vault.assert_whole();
    vault.assert_restores_source();
}

#[test]
fn a_lost_piece_list_is_named_by_every_reader_and_is_healed() {
    for harm in [Vault::flip_bit, Vault::delete] {
        let vault = Vault::in_folder(SPLIT, "");
        let image = archive_image(&vault, noise(1, STRETCH));
        vault.run(RESTORE).ok();
        let list = top_list(&vault);
        harm(&vault, &list);
        for reader in ["ls plan.toml", "find plan.toml disk.img", RESTORE, "cleanup plan.toml"] {
            vault.run(reader).exits(1).says(&list);
        }
        assert_target_has(&vault, &image.bytes);
        assert_eq!(vault.run(CHECK).exits(1).json()["findings"][0]["affected"][0]["path"], IMAGE);

        vault.run("repair plan.toml --drop-lost").ok();
        vault.archive();
        vault.assert_whole();
    }
}

#[test]
fn cleanup_repacks_the_pieces_that_are_still_needed_and_frees_the_rest() {
    let vault = Vault::in_folder(SPLIT, "keep = { last = 1 }\nsteps = ['archive']");
    let long = archive_image(&vault, noise(1, 4 * STRETCH));
    let old_list = top_list(&vault);
    archive_image(&vault, [&long.bytes[..STRETCH], b"a new end"].concat());
    assert_eq!(vault.report("cleanup plan.toml")["repacked"]["count"], 1);
    assert!(!vault.has(&long.tar) && !vault.has(&old_list));
    let stored: u64 = vault.blobs("chunks/").iter().map(|blob| blob.size).sum();
    assert!(stored < 3 * STRETCH as u64 / 2, "{stored}");
    vault.assert_whole();
    vault.assert_restores_source();
}

#[test]
fn the_last_snapshot_with_a_removed_split_file_is_kept() {
    let vault = Vault::in_folder(SPLIT, "remove-local = true\nremove-after = '0s'");
    let image = archive_image(&vault, noise(1, STRETCH));
    assert!(!vault.source(IMAGE).exists());
    fs::remove_file(vault.source("disk.img.pointer.arius")).unwrap();
    vault.set(SPLIT, "keep = { last = 1 }\nsteps = ['archive']");
    vault.write("other", "other");
    vault.snapshot();
    vault.run("cleanup plan.toml").ok();
    vault.run(&format!("forget plan.toml {}", image.snapshot)).exits(1).says(IMAGE);
    vault.run(&format!("{RESTORE} --no-pointers --snapshot {}", image.snapshot)).ok();
    assert_target_has(&vault, &image.bytes);
}
