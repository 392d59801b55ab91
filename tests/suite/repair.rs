//! Repair rebuilds the index from what the store holds, and loses nothing.

use arius_run::store::{Metadata, Tier};

use crate::support::container::Container;
use crate::support::proxy::{Fault, Operation, Proxy};
use crate::support::sandbox::noise;
use crate::support::vault::{LARGE, PLAIN, Vault};

const MARKER: &str = "chunk-index.repair-in-progress";

fn filled(vault: Vault) -> Vault {
    vault.write("a/one.txt", "one");
    vault.write("a/two.txt", "two");
    vault.write("large.bin", noise(1, LARGE));
    vault.snapshot();
    vault
}

fn on_azure(settings: &str) -> (Container, Proxy, Vault) {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = filled(Vault::behind(&proxy, &container, &format!("{PLAIN}tier = 'hot'\n{settings}"), ""));
    proxy.forget_requests();
    (container, proxy, vault)
}

fn delete_under(vault: &Vault, prefix: &str) {
    for name in &vault.names(prefix) {
        vault.delete(name);
    }
}

fn shard_text(vault: &Vault, name: &str) -> String {
    String::from_utf8(zstd::decode_all(&vault.body(name)[..]).unwrap()).unwrap()
}

fn index_text(vault: &Vault) -> String {
    vault.names("chunk-index/").iter().map(|name| shard_text(vault, name)).collect()
}

fn put_shard(vault: &Vault, name: &str, text: &str) {
    vault.put(name, zstd::encode_all(text.as_bytes(), 1).unwrap(), Metadata::new(), Tier::Cool);
}

#[test]
fn a_lost_index_comes_back_from_one_listing_and_the_bundle_manifests() {
    let (_, proxy, vault) = on_azure("");
    let index = index_text(&vault);
    delete_under(&vault, "chunk-index/");
    put_shard(&vault, "chunk-index/fffff", "");
    vault.put(&format!("chunks/{}", "d".repeat(64)), "an unfinished upload", Metadata::new(), Tier::Hot);
    let report = vault.report("repair plan.toml");
    let counts = [
        "listed_chunks",
        "skipped_chunks",
        "rebuilt_entries",
        "rebuilt_shards",
        "uploaded_shards",
        "deleted_stale_shards",
    ];
    assert_eq!(counts.map(|key| report[key].as_u64().unwrap()), [3, 1, 3, 3, 3, 1]);
    assert_eq!(index_text(&vault), index);
    assert_eq!((proxy.count(Operation::List, "chunks/"), proxy.count(Operation::Get, "chunks/")), (1, 0));
    assert_eq!((vault.state_files("cache.sqlite.bak"), vault.state_files(MARKER)), (1, 0));
    vault.assert_restores_source();
}

#[test]
fn any_one_source_of_evidence_is_enough_for_a_tar() {
    let vault = filled(Vault::in_folder(&format!("{PLAIN}thin-chunks = true"), ""));
    let index = index_text(&vault);
    let checkpoint = vault.checkpoint();
    let thin = ["a/one.txt", "a/two.txt"].map(|path| vault.chunk_of(path)).to_vec();
    let sources = [thin, vault.names("chunk-index/"), vault.names("arius-run/bundles/")];
    for left in &sources {
        for name in sources.iter().filter(|source| *source != left).flatten() {
            vault.delete(name);
        }
        vault.run("repair plan.toml").ok();
        assert_eq!(index_text(&vault), index);
        assert!(sources.iter().flatten().all(|name| vault.has(name)));
        vault.assert_whole();
        vault.rewind(&checkpoint);
    }
}

#[test]
fn an_old_entry_is_kept_when_its_chunk_has_lost_its_metadata() {
    let vault = filled(Vault::in_folder(PLAIN, ""));
    let index = index_text(&vault);
    for name in [vault.chunk_of("large.bin"), vault.tars().remove(0)] {
        vault.edit(&name, |_, metadata| metadata.clear());
    }
    delete_under(&vault, "arius-run/bundles/");
    vault.run("repair plan.toml").ok();
    assert_eq!(index_text(&vault), index);
    vault.assert_restores_source();
}

#[test]
fn metadata_may_come_from_a_sidecar_and_the_tier_never_does() {
    let (container, _proxy, vault) = on_azure("");
    let large = vault.chunk_of("large.bin");
    vault.edit(&large, |_, metadata| {
        vault.put(&large.replace("chunks/", "chunks-v5legacy-metadata/"), "", std::mem::take(metadata), Tier::Cool);
    });
    delete_under(&vault, "chunk-index/");
    container.move_to_tier(&large, "Archive");
    container.move_to_tier(&vault.tars()[0], "Cold");
    vault.run("repair plan.toml").ok();
    let index = index_text(&vault);
    assert_eq!(index.lines().count(), 3);
    for line in index.lines() {
        assert!(line.ends_with(if line.starts_with(&large[7..]) { " 4" } else { " 3" }), "{line}");
    }
}

#[test]
fn the_layout_is_balanced_both_ways_and_uploads_come_before_deletes() {
    let (_, proxy, vault) = on_azure("");
    let large = vault.chunk_of("large.bin");
    let root = format!("chunk-index/{}", &large[7..9]);
    let too_deep = format!("chunk-index/{}", &large[7..12]);
    put_shard(&vault, &too_deep, &shard_text(&vault, &root));
    vault.delete(&root);
    let tar = vault.tars().remove(0);
    let crowded = "chunk-index/00";
    assert!(!vault.has(crowded));
    let line = |number: u32| format!("00{:x}{number:061x} {} 1 1 1\n", number % 16, &tar[7..]);
    put_shard(&vault, crowded, &(0..1025).map(line).collect::<String>());

    proxy.forget_requests();
    let report = vault.report("repair plan.toml");
    assert_eq!([&report["rebuilt_entries"], &report["rebuilt_shards"], &report["deleted_stale_shards"]], [1028, 19, 2]);
    assert!(vault.has(&root) && !vault.has(&too_deep) && !vault.has(crowded));
    assert_eq!(vault.names(crowded).len(), 16);
    let writes = proxy.requests().into_iter().filter(|seen| seen.operation.is_write());
    assert!(writes.filter(|seen| seen.blob.starts_with("chunk-index/")).map(|seen| seen.operation).is_sorted());
    vault.assert_restores_source();
}

#[test]
fn a_missing_chunk_fails_the_repair_and_leaves_the_index() {
    for (thin, keeps_index) in [(true, false), (true, true), (false, true)] {
        let vault = filled(Vault::in_folder(&format!("{PLAIN}thin-chunks = {thin}"), ""));
        let tar = vault.tars().remove(0);
        vault.delete(&tar);
        if !keeps_index {
            delete_under(&vault, "chunk-index/");
        }
        let before = vault.etags();
        vault.run("repair plan.toml").exits(1).says(&format!("{tar} is missing")).says("--drop-lost");
        assert_eq!(vault.etags(), before);
        let listing = vault.run("ls plan.toml");
        if keeps_index {
            listing.ok();
        } else {
            listing.exits(1).says("chunk-index/");
        }
    }
}

#[test]
fn an_interrupted_repair_stops_no_reader() {
    let (_, proxy, vault) = on_azure("");
    proxy.times(1, Fault::REFUSED, |seen| seen.operation == Operation::Put && seen.blob.starts_with("chunk-index/"));
    vault.run("repair plan.toml").exits(1);
    let before = vault.etags();
    for reader in ["ls", "stats", "check", "restore --to out", "cleanup --dry-run", "run --dry-run"] {
        vault.run(&format!("{reader} plan.toml")).ok().says("has not finished");
    }
    vault.assert_restores_source();
    assert_eq!(vault.etags(), before);
}

#[test]
fn the_next_writer_finishes_an_interrupted_repair_and_so_does_a_restore_that_needs_it() {
    let (_, proxy, vault) = on_azure("");
    for writer in
        ["repair plan.toml", "plan.toml", "restore plan.toml --to out", "cleanup plan.toml", "forget plan.toml latest"]
    {
        delete_under(&vault, "chunk-index/");
        proxy.once(Fault::REFUSED, Operation::Put);
        vault.run("repair plan.toml").exits(1);
        assert_eq!(vault.state_files(MARKER), 1);
        vault.run(writer).ok();
        assert_eq!(vault.state_files(MARKER), 0, "after {writer}");
        vault.assert_whole();
    }
}

#[test]
fn thin_chunks_are_written_once_they_are_turned_on() {
    let vault = filled(Vault::in_folder(PLAIN, ""));
    vault.set(&format!("{PLAIN}thin-chunks = true"), "");
    vault.run("check plan.toml").exits(1).says("a thin chunk");
    assert_eq!(vault.report("repair plan.toml")["thin_chunks_written"], 2);
    assert!(vault.names("chunks/0-").is_empty(), "Arius's own repair is safe now");
    vault.assert_whole();
    assert_eq!(vault.report("repair plan.toml")["thin_chunks_written"], 0);
}

#[test]
fn the_config_and_both_keys_come_back_from_the_state_folder() {
    let vault = filled(Vault::in_folder("", ""));
    delete_under(&vault, "arius-run/keys/");
    vault.delete("arius-run/config");
    assert_eq!(vault.report("repair plan.toml")["restored"].as_array().unwrap().len(), 3);
    vault.lose_state();
    vault.assert_restores_source();
}

#[test]
fn an_archived_shard_is_not_taken_for_a_damaged_one() {
    let (container, _proxy, vault) = on_azure("");
    container.move_to_tier(&vault.names("chunk-index/")[0], "Archive");
    let before = vault.etags();
    for command in ["check", "cleanup", "repair --drop-lost"] {
        vault.run(&format!("{command} plan.toml")).exits(1).says("are archived");
    }
    assert_eq!(vault.etags(), before);
    // Only a restore can bring the shard back, so the failed repair must not stand in its way.
    vault.run("restore plan.toml --to out --max-cost 1").ok();
}

#[test]
fn in_a_shared_repository_a_snapshot_follows_the_new_index() {
    let vault = filled(Vault::in_folder(&format!("{PLAIN}shared-with-arius = true"), ""));
    let report = vault.report("repair plan.toml");
    assert_eq!(vault.kept()[1], report["snapshot"]);
    assert!(vault.archive()["report"]["snapshot"].is_null());
    vault.assert_whole();
}
