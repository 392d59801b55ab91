//! The order of snapshots, the last holder of a file, the trash, and strangers' files among the blobs.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use arius_run::store::{Metadata, Tier};
use serde_json::Value;

use crate::support::container::Container;
use crate::support::files::{chmod, run_script, run_unprivileged};
use crate::support::proxy::{Fault, Operation};
use crate::support::sandbox::noise;
use crate::support::vault::{DAY, LARGE, PLAIN, Vault};

const NO_TRASH: &str = "encrypt = false\ntrash-for = '0s'\n";
const LAST: &str = "keep = { last = 1 }\n";
const REMOVE: &str = "remove-local = true\nremove-after = '0s'\n";

fn version(vault: &Vault, seed: u64) -> String {
    vault.write("large.bin", noise(seed, LARGE));
    vault.snapshot()
}

fn versions<const COUNT: usize>(vault: &Vault) -> [String; COUNT] {
    std::array::from_fn(|seed| version(vault, seed as u64))
}

/// One column of `snapshots`, oldest first.
fn column(vault: &Vault, key: &str) -> Vec<Value> {
    let report = vault.report("snapshots plan.toml");
    report["snapshots"].as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

/// Rewrites the `ariusRun` key of a snapshot.
fn edit_origin(vault: &Vault, name: &str, edit: impl FnOnce(&mut Value)) {
    vault.edit(&format!("snapshots/{name}"), |body, _| {
        let mut json: Value = serde_json::from_slice(&zstd::decode_all(&body[..]).unwrap()).unwrap();
        edit(&mut json["ariusRun"]);
        *body = zstd::encode_all(json.to_string().as_bytes(), 1).unwrap();
    });
}

#[test]
fn the_numbers_of_lost_snapshots_stay_taken_on_every_machine() {
    for on_another_machine in [false, true] {
        let vault = Vault::in_folder(NO_TRASH, LAST);
        let [_, second, third] = versions(&vault);
        vault.delete(&format!("snapshots/{second}"));
        vault.delete(&format!("snapshots/{third}"));
        if on_another_machine {
            fs::rename(vault.path("state"), vault.path("first-state")).unwrap();
        }
        let newest = version(&vault, 9);
        if on_another_machine {
            vault.lose_state();
            fs::rename(vault.path("first-state"), vault.path("state")).unwrap();
        }
        vault.run("repair plan.toml").ok();
        assert_eq!(column(&vault, "sequence"), [1, 2, 3, 4]);
        vault.run("cleanup plan.toml").ok();
        assert_eq!(vault.kept(), [newest]);
        vault.assert_restores_source();
    }
}

#[test]
fn the_numbers_of_forgotten_and_purged_snapshots_stay_taken() {
    let vault = Vault::in_folder(NO_TRASH, "");
    // Version 0.1.0 kept no mark.
    let lose_marks = || {
        for name in &vault.names("arius-run/sequences/") {
            vault.delete(name);
        }
        vault.lose_state();
    };
    versions::<2>(&vault);
    vault.run("forget plan.toml latest").ok();
    lose_marks();
    version(&vault, 3);
    assert_eq!(column(&vault, "sequence"), [1, 2, 3]);

    vault.run("forget plan.toml latest").ok();
    lose_marks();
    vault.run("cleanup plan.toml").ok();
    vault.lose_state();
    version(&vault, 4);
    assert_eq!(column(&vault, "sequence"), [1, 4]);
}

#[test]
fn the_snapshot_that_announces_a_repair_takes_a_new_number() {
    let vault = Vault::in_folder(&format!("{PLAIN}shared-with-arius = true"), "");
    let [_, second] = versions(&vault);
    vault.delete(&format!("snapshots/{second}"));
    vault.lose_state();
    vault.run("repair plan.toml").ok();
    assert_eq!(column(&vault, "sequence"), [1, 3]);
}

#[test]
fn numbers_that_were_used_twice_are_ordered_as_their_snapshots_were_made() {
    let vault = Vault::in_folder(NO_TRASH, LAST);
    let names: [String; 6] = versions(&vault);
    // What 0.1.0 left after it lost three snapshots, archived twice, and repaired.
    edit_origin(&vault, &names[4], |origin| {
        origin["sequence"] = 2.into();
        origin["previous"] = names[0].clone().into();
    });
    edit_origin(&vault, &names[5], |origin| origin["sequence"] = 3.into());
    assert_eq!(column(&vault, "name"), names.clone().map(Value::from));
    vault.run("cleanup plan.toml").ok();
    assert_eq!(vault.kept(), names[5..]);
}

#[test]
fn only_the_last_holder_of_a_lone_pointers_file_stays() {
    let vault = Vault::in_folder(NO_TRASH, &format!("{LAST}write-pointers = true"));
    vault.write("scan.pdf", "the only copy");
    version(&vault, 10);
    fs::remove_file(vault.source("scan.pdf")).unwrap();
    let [.., holder] = versions::<3>(&vault);
    vault.run("cleanup plan.toml").ok();
    assert_eq!(vault.kept(), [holder.as_str()]);

    fs::remove_file(vault.source("scan.pdf.pointer.arius")).unwrap();
    let [_, newest] = versions(&vault);
    vault.run("cleanup plan.toml").ok().says("holds a file's only copy");
    assert_eq!(vault.kept(), [holder.as_str(), &newest]);
    vault.run(&format!("restore plan.toml --snapshot {holder} --to out")).ok();
    assert_eq!(fs::read(vault.path("out/scan.pdf")).unwrap(), b"the only copy");
}

#[test]
fn a_snapshot_that_does_not_name_its_only_copies_stays_until_a_later_one_has_all_its_files() {
    let vault = Vault::in_folder(NO_TRASH, LAST);
    let mut names = Vec::new();
    for (path, content) in [("a", "a"), ("scan.pdf", "first"), ("scan.pdf", "second"), ("b", "b")] {
        vault.write(path, content);
        let name = vault.snapshot();
        edit_origin(&vault, &name, |origin| origin["onlyCopy"] = true.into());
        names.push(name);
    }
    vault.run("cleanup plan.toml").ok();
    assert_eq!(vault.kept(), [names[1].as_str(), &names[3]]);
}

#[test]
fn what_an_incomplete_snapshot_left_out_without_a_mark_keeps_its_last_version() {
    let vault = Vault::in_folder(NO_TRASH, LAST);
    vault.write("photos/one.jpg", "one");
    let [first, holder] = versions(&vault);
    fs::remove_dir_all(vault.source("photos")).unwrap();
    let [third, newest] = versions(&vault);
    for name in [&first, &holder, &third, &newest] {
        edit_origin(&vault, name, |origin| origin["complete"] = false.into());
    }
    vault.run("cleanup plan.toml").ok().says("the last version of a file that could not be read");
    assert_eq!(vault.kept(), [holder, newest]);
}

#[test]
fn a_path_that_was_only_carried_over_keeps_its_last_version() {
    let vault = Vault::in_folder(NO_TRASH, LAST);
    let archive = |seed, code| {
        vault.write("large.bin", noise(seed, LARGE));
        run_unprivileged(&vault, "plan.toml").exits(code);
        vault.kept().pop().unwrap()
    };
    // This folder is never read, so no snapshot is complete.
    vault.write("closed/secret", "never read");
    chmod(vault.source("closed"), 0);
    vault.write("photos/one.jpg", "one");
    archive(1, 3);
    chmod(vault.source("photos"), 0);
    archive(2, 3);
    let holder = archive(3, 3);
    run_unprivileged(&vault, "check plan.toml").ok();
    run_unprivileged(&vault, "cleanup plan.toml").ok();
    assert_eq!(vault.kept(), [holder.as_str()]);

    chmod(vault.source("photos"), 0o755);
    fs::remove_dir_all(vault.source("photos")).unwrap();
    let newest = archive(4, 3);
    run_unprivileged(&vault, "cleanup plan.toml").ok();
    run_unprivileged(&vault, &format!("forget plan.toml {holder}")).exits(1).says("photos/one.jpg");
    assert_eq!(vault.kept(), [holder, newest]);
    chmod(vault.source("closed"), 0o755);
}

#[test]
fn a_pinned_snapshot_outlives_keep_and_is_forgotten_only_with_yes() {
    let vault = Vault::in_folder(NO_TRASH, LAST);
    let [pinned, _, newest] = versions(&vault);
    edit_origin(&vault, &newest, |origin| origin["protects"] = vec![pinned.clone()].into());
    vault.run("cleanup plan.toml").ok();
    vault.run(&format!("forget plan.toml {pinned}")).exits(1).says("the last good bytes");
    assert_eq!(vault.kept(), [pinned.as_str(), &newest]);
    vault.run(&format!("forget plan.toml {pinned} --yes")).ok();
    assert_eq!(vault.kept(), [newest]);
}

#[test]
fn forget_asks_before_it_drops_an_only_copy() {
    let vault = Vault::in_folder(PLAIN, REMOVE);
    vault.write("taxes/scan.pdf", "the only copy");
    let first = vault.snapshot();
    vault.write("other.txt", "other");
    let second = vault.snapshot();
    let ran = vault.run("forget plan.toml latest").exits(1).says("other.txt").says("--yes");
    assert!(!ran.stderr.contains("scan.pdf"), "the first snapshot has it too");
    vault.run(&format!("forget plan.toml {first}")).ok();

    let on_terminal =
        |answer| run_script(&vault, &format!("echo {answer} | script -qec '$RUN forget plan.toml latest' /dev/null"));
    on_terminal("n").exits(1).says("taxes/scan.pdf").says("nothing was forgotten");
    assert_eq!(vault.kept(), [second]);
    on_terminal("y").ok();
    assert!(vault.kept().is_empty());
}

#[test]
fn forget_asks_before_it_drops_an_unreadable_snapshot() {
    let vault = Vault::in_folder(PLAIN, REMOVE);
    vault.write("scan.pdf", "the only copy");
    let name = vault.snapshot();
    vault.flip_bit(&format!("snapshots/{name}"));
    let forget = format!("forget plan.toml {name}");
    vault.run(&forget).exits(1).says("may have a file's only copy").says("`arius-run repair` restores it");
    vault.lose_state();
    let ran = vault.run(&forget).exits(1).says("--yes");
    assert!(!ran.stderr.contains("repair"), "no copy is left");
    assert_eq!(vault.kept(), [name]);
    vault.run(&format!("{forget} --yes")).ok();
    assert!(vault.kept().is_empty());
}

#[test]
fn forget_asks_when_damage_hides_what_the_newest_snapshot_left_out() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("scan.pdf", "the last version");
    let holder = version(&vault, 1);
    let holders_attributes = vault.names("arius-run/attributes/");
    fs::remove_file(vault.source("scan.pdf")).unwrap();
    // A pointer to content that the repository lacks is left out, even for root.
    vault.write("unknown.pointer.arius", "a".repeat(64));
    vault.run("plan.toml").exits(3);
    let checkpoint = vault.checkpoint();
    vault.run(&format!("forget plan.toml {holder}")).ok();

    vault.rewind(&checkpoint);
    for name in vault.names("arius-run/attributes/") {
        if !holders_attributes.contains(&name) {
            vault.delete(&name);
        }
    }
    vault.lose_state();
    vault.run(&format!("forget plan.toml {holder}")).exits(1).says("scan.pdf");
    assert!(vault.kept().contains(&holder));
}

#[test]
fn undo_takes_a_whole_snapshot_out_of_the_trash_even_after_a_crash() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, &format!("{PLAIN}tier = 'hot'"), "");
    let names: [String; 2] = versions(&vault);
    let chunk = vault.chunk_of("large.bin");
    vault.run("forget plan.toml latest --undo").exits(1).says("no snapshot in the trash");
    vault.run("forget plan.toml latest").ok();
    let checkpoint = vault.checkpoint();
    vault.delete(&chunk);
    vault.run("forget plan.toml latest --undo").exits(1).says(&format!("{chunk} is missing"));
    assert_eq!(vault.kept(), names[..1]);

    for (operation, prefix) in [(Operation::Put, "snapshots/"), (Operation::Delete, "arius-run/trash/")] {
        vault.rewind(&checkpoint);
        proxy.times(1, Fault::REFUSED, move |seen| seen.operation == operation && seen.blob.starts_with(prefix));
        let undo = format!("forget plan.toml {} --undo", names[1]);
        vault.run(&undo).exits(1);
        vault.assert_whole();
        vault.run(&undo).ok();
        assert_eq!(vault.kept(), names);
        assert!(vault.names("arius-run/trash/").is_empty());
        vault.assert_restores_source();
    }
}

#[test]
fn a_lost_snapshot_from_the_trash_goes_back_to_the_trash() {
    let vault = Vault::in_folder(PLAIN, "");
    let [kept, forgotten] = versions(&vault);
    vault.run("forget plan.toml latest").ok();
    let blob = format!("arius-run/trash/{forgotten}");
    vault.delete(&blob);
    vault.run("repair plan.toml").ok();
    assert_eq!(vault.kept(), [kept]);
    assert!(vault.has(&blob));
}

#[test]
fn strangers_files_are_ignored_and_left_alone() {
    let vault = Vault::in_folder(NO_TRASH, LAST);
    let [old, new] = versions(&vault);
    let body = vault.body(&format!("snapshots/{old}"));
    let shard = vault.names("chunk-index/").remove(0);
    let mut strangers = vec![format!("{shard} (1)"), format!("{} (1)", vault.chunk_of("large.bin"))];
    for prefix in ["snapshots/", "arius-run/trash/"] {
        strangers.push(format!("{prefix}{old} (1)"));
        strangers.push(format!("{prefix}{new}.sync-conflict-20270101-120000-ABCDEFG"));
        strangers.push(format!("{prefix}._{new}"));
        strangers.push(format!("{prefix}2027 notes.txt"));
    }
    let ours = ["", "snapshots/", "chunks/", "chunk-index/", "filetrees/", "chunks-rehydrated/"];
    let own_folders = ["trash/", "bundles/", "attributes/", "damaged/", "damaged/chunks/"];
    for prefix in ours.map(String::from).into_iter().chain(own_folders.map(|folder| format!("arius-run/{folder}"))) {
        strangers.extend([".DS_Store", "Thumbs.db"].map(|name| format!("{prefix}{name}")));
    }
    for name in &strangers {
        let path = vault.path("vault").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, &body).unwrap();
    }
    for command in ["snapshots", "check", "cleanup", "repair", "repair --drop-lost", "run", "cleanup", "check"] {
        vault.run(&format!("{command} plan.toml")).ok().says(&format!("snapshots/{old} (1)"));
    }
    assert!(!vault.has(&format!("snapshots/{old}")));
    for name in &strangers {
        assert!(vault.path("vault").join(name).exists(), "{name} was deleted");
    }
    vault.assert_restores_source();
}

#[test]
fn a_snapshot_that_a_sync_tool_renamed_keeps_its_data_and_comes_back() {
    let vault = Vault::in_folder(NO_TRASH, "");
    let [_, newest] = versions(&vault);
    let blob = format!("snapshots/{newest}");
    vault.put(&format!("{blob} (1)"), vault.body(&blob), Metadata::new(), Tier::Hot);
    vault.delete(&blob);
    vault.lose_state();
    vault.run("cleanup plan.toml").exits(1).says("nothing was deleted");
    vault.run("repair plan.toml").ok();
    vault.assert_restores_source();
}

#[test]
fn a_folder_with_only_a_desktops_litter_counts_as_empty() {
    let vault = Vault::in_folder(PLAIN, "");
    fs::create_dir_all(vault.path("vault/System Volume Information")).unwrap();
    fs::write(vault.path("vault/System Volume Information/WPSettings.dat"), "x").unwrap();
    fs::write(vault.path("vault/.DS_Store"), "x").unwrap();
    version(&vault, 1);
    vault.assert_restores_source();
}

#[test]
fn a_snapshot_dated_in_the_future_gets_a_warning() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("large.bin", "from the future");
    let ahead = (jiff::Timestamp::now() + 400 * DAY).to_string();
    vault.run_at(&ahead, "plan.toml").ok().says("dated in the future");
    let warning = format!("warning: snapshot {} is dated in the future", vault.kept()[0]);
    for command in ["run", "snapshots", "check", "cleanup"] {
        let ran = vault.run(&format!("{command} plan.toml")).ok();
        assert_eq!(ran.stderr.matches(&warning).count(), 1, "{command}: {}", ran.stderr);
    }
}

#[test]
fn a_cleanup_at_any_stage_of_a_reader_does_not_look_like_damage() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let settings = format!("{NO_TRASH}tier = 'hot'");
    let reader = Vault::behind(&proxy, &container, &settings, "");
    let cleaner = Vault::behind(&container, &container, &settings, LAST);
    reader.write("dead.bin", noise(1, 3000));
    reader.write("alive.bin", noise(2, 1000));
    version(&reader, 1);
    fs::remove_file(reader.source("dead.bin")).unwrap();
    version(&reader, 2);
    let checkpoint = reader.checkpoint();
    for (command, operation, prefix) in [
        ("check", Operation::Get, "snapshots/"),
        ("check", Operation::List, "chunks/"),
        ("check", Operation::Get, "filetrees/"),
        ("check --read-data", Operation::Get, "chunks/"),
        ("cleanup --dry-run", Operation::Get, "filetrees/"),
    ] {
        // The store is too busy for that request until the cleanup has run.
        let arrived = Arc::new(AtomicBool::new(false));
        let cleaned = Arc::new(AtomicBool::new(false));
        let flags = (arrived.clone(), cleaned.clone());
        proxy.inject(move |seen| {
            let waits = seen.operation == operation && seen.blob.starts_with(prefix) && !flags.1.load(SeqCst);
            flags.0.fetch_or(waits, SeqCst);
            waits.then_some(Fault::BUSY_503)
        });
        let reading = reader.in_background(&format!("{command} plan.toml"));
        reading.until(|| arrived.load(SeqCst));
        assert_eq!(cleaner.report("cleanup plan.toml")["repacked"]["count"], 1);
        cleaned.store(true, SeqCst);
        reading.wait().ok();
        reader.rewind(&checkpoint);
        cleaner.lose_state();
    }
}

#[test]
fn a_missing_chunk_that_no_snapshot_needs_fails_nothing() {
    for thin_chunks in [false, true] {
        let vault = Vault::in_folder(&format!("{PLAIN}thin-chunks = {thin_chunks}"), "");
        vault.write("small.txt", "small");
        let old = version(&vault, 1);
        let chunks = [vault.chunk_of("large.bin"), vault.tars().remove(0)];
        fs::remove_file(vault.source("small.txt")).unwrap();
        version(&vault, 2);
        vault.run(&format!("forget plan.toml {old}")).ok();
        vault.age("arius-run/trash/", 15 * DAY);
        vault.run("cleanup plan.toml").ok();
        for chunk in &chunks {
            vault.delete(chunk);
        }
        let checkpoint = vault.checkpoint();
        vault.run("check plan.toml").ok().says("no snapshot needs it");
        for command in ["repair", "cleanup"] {
            vault.rewind(&checkpoint);
            vault.run(&format!("{command} plan.toml")).ok();
            vault.assert_whole();
        }
    }
}
