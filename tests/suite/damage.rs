//! Each kind of blob is deleted, cut short or changed. Check names it, and the commands that check gives heal it.

use serde_json::Value;

use crate::support::container::Container;
use crate::support::sandbox::noise;
use crate::support::vault::{LARGE, PLAIN, Vault};

#[derive(Clone, Copy, Debug)]
enum Damage {
    Delete,
    Truncate,
    FlipBit,
}

impl Damage {
    /// All that an empty blob has to lose is its metadata.
    fn apply(self, vault: &Vault, name: &str) {
        match (self, vault.store.head(name).unwrap().unwrap().size) {
            (Self::Delete, _) => vault.delete(name),
            (Self::Truncate, 0) => vault.edit(name, |_, metadata| metadata.clear()),
            (Self::Truncate, _) => vault.edit(name, |body, _| body.truncate(body.len() / 2)),
            (Self::FlipBit, 0) => vault.edit(name, |_, metadata| match metadata.get_mut("parent_chunk_hash") {
                Some(parent) => parent.replace_range(..1, if parent.starts_with('0') { "1" } else { "0" }),
                None => drop(metadata.insert("arius_type".into(), "larfe".into())),
            }),
            (Self::FlipBit, _) => vault.flip_bit(name),
        }
    }
}

fn findings(vault: &Vault) -> Vec<Value> {
    vault.run("check plan.toml --read-data --json").exits(1).json()["findings"].as_array().unwrap().clone()
}

fn matrix(vault: &Vault, settings: &str) {
    vault.write("a/small.txt", "small");
    vault.write("a/other.txt", "other");
    vault.write("large.bin", noise(1, LARGE));
    let kept = vault.snapshot();
    let tree = vault.source_tree();
    let settings = format!("{settings}{}", vault.recovery_key_line());
    vault.set(&settings, "");
    let tar = vault.tars().remove(0);
    let filetree = vault.names("filetrees/").remove(0);
    let attributes = vault.names("arius-run/attributes/");
    assert_eq!(attributes.len(), 2, "a segment and a list");
    let large = vault.chunk_of("large.bin");
    let mut victims = vec![
        "arius-run/config".to_owned(),
        "arius-run/keys/1".into(),
        "arius-run/keys/2".into(),
        format!("snapshots/{kept}"),
        filetree,
        format!("chunk-index/{}", &large[7..9]),
        large,
        tar.replace("chunks/", "arius-run/bundles/"),
        tar,
        vault.chunk_of("a/small.txt"),
        vault.names("chunks/0-").remove(0),
    ];
    victims.extend(attributes);
    vault.write("later.txt", "later");
    let trashed = vault.snapshot();
    vault.run(&format!("forget plan.toml {trashed}")).ok();
    victims.push(format!("arius-run/trash/{trashed}"));
    // The source is again what the kept snapshot has, down to the time of its root.
    std::fs::remove_file(vault.source("later.txt")).unwrap();
    let (seconds, nanoseconds) = vault.restored(&kept).0[std::path::Path::new("")].mtime;
    let time = std::time::UNIX_EPOCH + std::time::Duration::new(seconds as u64, nanoseconds as u32);
    std::fs::File::open(vault.source("")).unwrap().set_modified(time).unwrap();

    let checkpoint = vault.checkpoint();
    for (victim, harm) in
        victims.iter().flat_map(|v| [Damage::Delete, Damage::Truncate, Damage::FlipBit].map(|h| (v, h)))
    {
        eprintln!("{harm:?} {victim}");
        harm.apply(vault, victim);
        let findings = findings(vault);
        // A snapshot that is gone is known by its name alone.
        let names = |finding: &&Value| {
            let blob = finding["blob"].as_str().unwrap();
            blob == victim || matches!(harm, Damage::Delete) && blob == victim.replace("arius-run/trash/", "snapshots/")
        };
        let finding = findings.iter().find(names).unwrap_or_else(|| panic!("not named in {findings:#?}"));
        if finding["mend"].as_str().unwrap().contains("--drop-lost") {
            vault.run("repair plan.toml --drop-lost").ok();
            vault.archive();
        } else {
            vault.run("repair plan.toml").ok();
        }
        vault.assert_whole();
        vault.assert_restores(&kept, &tree);
        vault.rewind(&checkpoint);
    }
}

#[test]
fn every_kind_of_damage_is_named_and_healed_in_a_folder() {
    let settings = "thin-chunks = true\n";
    matrix(&Vault::in_folder(settings, ""), settings);
}

#[test]
fn every_kind_of_damage_is_named_and_healed_on_azurite() {
    let container = Container::on_azurite();
    let settings = "thin-chunks = true\ntier = 'hot'\n";
    matrix(&Vault::behind(&container, &container, settings, ""), settings);
}

#[test]
fn a_finding_names_the_files_the_snapshots_and_the_command() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("a/photo.jpg", noise(1, LARGE));
    let first = vault.snapshot();
    vault.write("b/copy.jpg", noise(1, LARGE));
    vault.write("unharmed.txt", "unharmed");
    let second = vault.snapshot();
    let chunk = vault.chunk_of("a/photo.jpg");
    vault.delete(&chunk);
    let ran = vault.run("check plan.toml").exits(1).says(&format!("{chunk} is missing"));
    let ran = ran.says(&format!("affects a/photo.jpg in snapshots {first}, {second}"));
    let ran = ran.says(&format!("affects b/copy.jpg in snapshot {second}")).says("arius-run repair --drop-lost");
    assert!(!ran.stdout.contains("unharmed"));
}

#[test]
fn check_trusts_no_cache() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("a/file.txt", "file");
    vault.snapshot();
    vault.assert_restores_source();
    for prefix in ["filetrees/", "chunk-index/", "snapshots/", "arius-run/attributes/"] {
        // Bit rot leaves the size, the time and so the ETag as they were.
        let name = vault.names(prefix).remove(0);
        let path = vault.path("vault").join(&name);
        let good = vault.body(&name);
        let time = path.metadata().unwrap().modified().unwrap();
        let rewrite = |bytes: &[u8]| {
            std::fs::write(&path, bytes).unwrap();
            std::fs::File::open(&path).unwrap().set_modified(time).unwrap();
        };
        rewrite(&vec![0; good.len()]);
        vault.run("check plan.toml").exits(1).says(&format!("{name} is damaged"));
        rewrite(&good);
    }
    vault.assert_whole();
}

#[test]
fn a_share_of_the_data_rotates_through_all_of_it() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, &format!("{PLAIN}tier = 'hot'"), "");
    for seed in 0..8 {
        vault.write(format!("{seed}.bin"), noise(seed, LARGE));
    }
    vault.snapshot();
    proxy.forget_requests();
    for _ in 0..4 {
        assert_eq!(vault.report("check plan.toml --read-data 25%")["read"]["count"], 2);
    }
    for seed in 0..8 {
        assert_eq!(proxy.count(crate::support::proxy::Operation::Get, &vault.chunk_of(&format!("{seed}.bin"))), 1);
    }
    container.move_to_tier(&vault.chunk_of("0.bin"), "Archive");
    let ran = vault.run("check plan.toml --read-data").ok();
    ran.says("read and hashed 7 chunks").says("archived and so unread: 1 chunk");
}

#[test]
fn healing_mends_old_snapshots_and_names_what_is_gone_for_good() {
    let settings = format!("{PLAIN}trash-for = '0s'");
    let vault = Vault::in_folder(&settings, "fast-hash = true");
    vault.write("stays.bin", noise(1, LARGE));
    vault.write("old/left.bin", noise(2, LARGE));
    let old = vault.snapshot();
    let chunks = ["stays.bin", "old/left.bin"].map(|path| vault.chunk_of(path));
    std::fs::remove_dir_all(vault.source("old")).unwrap();
    vault.snapshot();
    for chunk in &chunks {
        vault.flip_bit(chunk);
    }
    assert_eq!(findings(&vault).len(), 2);
    vault.run("check plan.toml").exits(1).says("an earlier check");

    assert_eq!(vault.report("repair plan.toml --drop-lost")["lost_paths"], 2);
    let ran = vault.run("plan.toml").exits(3).says("old/left.bin").says(&format!("gone for good from snapshot {old}"));
    assert!(!ran.stderr.contains("stays.bin"));
    vault.run(&format!("restore plan.toml --snapshot {old} --to out")).exits(1).says("old/left.bin");
    assert_eq!(std::fs::read(vault.path("out/stays.bin")).unwrap(), noise(1, LARGE));
    vault.archive();

    vault.run("check plan.toml").exits(1).says("arius-run forget");
    vault.run(&format!("forget plan.toml {old}")).ok();
    vault.run("cleanup plan.toml").ok();
    vault.assert_whole();
    assert!(!vault.has(&chunks[1]) && vault.names("arius-run/damaged/").is_empty());
}

#[test]
fn a_filetree_that_the_source_cannot_heal_leads_to_forget() {
    let vault = Vault::in_folder(&format!("{PLAIN}trash-for = '0s'"), "");
    vault.write("file.txt", "one");
    let old = vault.snapshot();
    let tree = vault.names("filetrees/").remove(0);
    vault.write("file.txt", "two");
    vault.snapshot();
    vault.flip_bit(&tree);
    vault.run("repair plan.toml --drop-lost").ok();
    vault.run("plan.toml").exits(3).says("gone for good");
    vault.run("check plan.toml").exits(1).says("arius-run forget");
    vault.run(&format!("forget plan.toml {old}")).ok();
    vault.run("cleanup plan.toml").ok();
    vault.assert_whole();
}

#[test]
fn an_unchanged_source_brings_back_filetrees_and_attributes_that_were_lost_together() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("folder/file.txt", "one");
    let snapshot = vault.snapshot();
    for name in [vault.names("filetrees/"), vault.names("arius-run/attributes/")].concat().iter() {
        vault.delete(name);
    }
    vault.archive();
    vault.assert_whole();
    vault.assert_restores(&snapshot, &vault.source_tree());
}

#[test]
fn the_good_members_of_a_damaged_tar_are_saved() {
    let vault = Vault::in_folder(PLAIN, "");
    for seed in 100..300 {
        vault.write(format!("{seed}.bin"), noise(seed, LARGE - 1));
    }
    vault.snapshot();
    vault.edit(&vault.tars()[0], |body, _| body.truncate(body.len() * 3 / 4));
    let report = vault.report("repair plan.toml --drop-lost");
    let saved = report["salvaged_files"].as_u64().unwrap();
    let lost = report["lost_paths"].as_u64().unwrap();
    assert!(saved >= 100 && saved + lost == 200, "{report}");
    vault.run("restore plan.toml --path 100.bin --to out").ok();
    assert_eq!(vault.archive()["report"]["new_files"], lost);
    vault.assert_whole();
}

#[test]
fn salvaged_files_are_salvaged_again_when_their_new_tar_is_lost() {
    let vault = Vault::in_folder(PLAIN, "");
    for seed in 100..300 {
        vault.write(format!("{seed}.bin"), noise(seed, LARGE - 1));
    }
    vault.snapshot();
    let cut = vault.tars().remove(0);
    vault.edit(&cut, |body, _| body.truncate(body.len() * 3 / 4));
    let first = vault.report("repair plan.toml --drop-lost");
    assert_eq!(vault.report("repair plan.toml --drop-lost")["salvaged_files"], 0);

    for is_emptied in [false, true] {
        for tar in vault.tars().iter().filter(|tar| **tar != cut) {
            if is_emptied {
                vault.edit(tar, |body, _| body.clear());
            } else {
                vault.delete(tar);
            }
        }
        let again = vault.report("repair plan.toml --drop-lost");
        assert_eq!(again["salvaged_files"], first["salvaged_files"]);
        assert_eq!(again["lost_paths"], first["lost_paths"]);
    }
    vault.run("restore plan.toml --path 100.bin --to out").ok();
    assert_eq!(std::fs::read(vault.path("out/100.bin")).unwrap(), noise(100, LARGE - 1));
}

#[test]
fn a_damaged_chunk_in_the_archive_tier_is_replaced_without_being_read() {
    let container = Container::in_memory();
    let proxy = container.proxy().like_azure();
    let vault = Vault::behind(&proxy, &container, PLAIN, "");
    vault.write("photo.jpg", noise(1, LARGE));
    vault.snapshot();
    let chunk = vault.chunk_of("photo.jpg");
    let whole = vault.store.head(&chunk).unwrap().unwrap();
    vault.delete(&chunk);
    vault.put(&chunk, "cut", whole.metadata, whole.tier);
    vault.run("check plan.toml").exits(1).says("it has 3 bytes");
    vault.run("repair plan.toml --drop-lost").ok();
    vault.archive();
    vault.assert_whole();
    assert_eq!(vault.store.head(&chunk).unwrap().unwrap().size, whole.size);
    assert_eq!(proxy.count(crate::support::proxy::Operation::Get, "chunks/"), 0);
}

#[test]
fn a_snapshot_with_no_copy_is_given_up_only_when_asked() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("file.txt", "one");
    let old = format!("snapshots/{}", vault.snapshot());
    vault.write("file.txt", "two");
    vault.snapshot();
    vault.flip_bit(&old);
    vault.lose_state();
    vault.run("check plan.toml").exits(1).says(&old).says("--drop-lost");
    vault.run("repair plan.toml").exits(3).says(&old);
    assert!(vault.has(&old));
    vault.run("repair plan.toml --drop-lost").ok().says("gave up snapshot");
    assert!(vault.has(&format!("arius-run/damaged/{old}")));
    vault.assert_whole();
}

#[test]
fn after_an_archive_has_healed_by_itself_no_maintenance_fails() {
    for harm in [Damage::Delete, Damage::FlipBit] {
        let vault = Vault::in_folder(PLAIN, "");
        vault.write("small.bin", noise(1, 2000));
        vault.write("large.bin", noise(1, LARGE));
        vault.snapshot();
        for chunk in [vault.chunk_of("large.bin"), vault.tars().remove(0)] {
            harm.apply(&vault, &chunk);
        }
        assert_eq!(findings(&vault).len(), 2);
        vault.archive();
        for command in ["check", "cleanup", "repair"] {
            vault.run(&format!("{command} plan.toml")).ok();
        }
        vault.assert_whole();
        vault.assert_restores_source();
    }
}
