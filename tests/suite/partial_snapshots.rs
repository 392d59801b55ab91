//! What a run publishes before it has finished, and what becomes of that.

use std::fs;

use rustix::process::Signal;

use crate::fast_hash::change_without_a_sign;
use crate::support::background::Background;
use crate::support::container::Container;
use crate::support::files::{contents_under, let_files_rest, names_in};
use crate::support::proxy::{Fault, Operation};
use crate::support::sandbox::noise;
use crate::support::vault::{LARGE, PLAIN, Vault};

/// The large file takes over a minute at this rate, and the others no time.
const SLOW: &str = "encrypt = false\nupload-limit = '200 kB/s'\n";
const NEVER_FINISHES: usize = 15 << 20;

/// A first snapshot, and then changes before and after a file that no run has time for.
fn change_source(vault: &Vault) -> String {
    vault.write("a/changed", "old");
    vault.write("a/becomes-file/inner", "inner");
    vault.write("z/unreached", "old");
    let first = vault.snapshot();
    vault.write("a/changed", noise(1, LARGE));
    vault.write("a/new", noise(2, LARGE));
    fs::remove_dir_all(vault.source("a/becomes-file")).unwrap();
    vault.write("a/becomes-file", noise(3, LARGE));
    vault.write("m", noise(4, NEVER_FINISHES));
    vault.write("z/unreached", noise(5, NEVER_FINISHES));
    let_files_rest();
    first
}

#[track_caller]
fn assert_latest_is_partial(vault: &Vault) {
    vault.run("snapshots plan.toml").ok().says("latest, partial");
    vault.run("restore plan.toml --no-pointers --to partial").exits(3).says("is partial");
    let mut expected = contents_under(vault.source(""));
    expected.retain(|path, _| path.starts_with("a"));
    expected.insert("z/unreached".into(), b"old".to_vec());
    assert!(contents_under(vault.path("partial")) == expected, "{:?}", contents_under(vault.path("partial")).keys());
    vault.assert_whole();
}

fn has_large_chunks(vault: &Vault) -> bool {
    vault.names("chunks/").len() - vault.tars().len() >= 3
}

#[test]
fn a_stopped_run_publishes_what_it_has_removes_nothing_and_is_superseded() {
    let removing = "remove-local = true\nremove-after = '0s'";
    let vault = Vault::in_folder(PLAIN, "");
    let first = change_source(&vault);
    vault.set(SLOW, removing);
    let running = vault.in_background("plan.toml");
    running.until(|| has_large_chunks(&vault));
    running.end_with(Signal::TERM).exits(75).says("published partial snapshot");
    assert_eq!(names_in(vault.source("a")), ["becomes-file", "changed", "new"]);
    assert_latest_is_partial(&vault);

    vault.set(PLAIN, removing);
    vault.lose_state();
    let step = vault.archive();
    assert_eq!(step["report"]["new_files"], 2);
    assert_eq!(vault.kept(), [first, step["report"]["snapshot"].as_str().unwrap().to_owned()]);
    vault.run("snapshots plan.toml").ok().says("partial, in the trash");
    vault.assert_whole();
}

#[test]
fn a_stopped_run_pins_the_good_bytes_of_a_file_that_has_rotted() {
    let job = "steps = ['archive']\nkeep = { last = 1 }";
    let vault = Vault::in_folder(PLAIN, job);
    vault.write("photo", noise(1, 2 * LARGE));
    let_files_rest();
    let good = vault.snapshot();
    change_without_a_sign(&vault, 2500);
    vault.write("video", noise(2, NEVER_FINISHES));
    vault.set(SLOW, job);
    let chunks_before = vault.names("chunks/").len();
    let running = vault.in_background("plan.toml");
    running.until(|| vault.names("chunks/").len() > chunks_before);
    running.end_with(Signal::TERM).says("published partial snapshot");

    vault.set(PLAIN, job);
    vault.run("plan.toml").exits(3).says("possible disk damage");
    vault.run("cleanup plan.toml").ok().says("holds the last good bytes");
    assert!(vault.kept().contains(&good));
}

#[test]
fn a_long_run_publishes_as_it_goes_and_survives_a_failed_try_and_a_kill() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, "encrypt = false\ntier = 'hot'", "");
    change_source(&vault);
    // As a split file it would leave a tar open, which could never be sent past the stalled blobs.
    vault.write("z/unreached", noise(5, 3 << 20));
    proxy.times(usize::MAX, Fault::Stall, |seen| seen.bytes_up > 1 << 20);
    // The first try fails half way through saving the index.
    let mut shard_writes = 0;
    proxy.inject(move |seen| {
        if seen.operation == Operation::Put && seen.blob.starts_with("chunk-index/") {
            shard_writes += 1;
            return (shard_writes == 2).then_some(Fault::REFUSED);
        }
        None
    });
    let mut command = vault.command("plan.toml");
    let running = Background::start(command.env("ARIUS_RUN_PARTIAL_EVERY", "100ms").env_remove("ARIUS_RUN_PATIENCE"));
    running.until(|| vault.run("ls plan.toml a --json").stdout.matches(&format!("\"size\":{LARGE}")).count() == 3);
    running.end_with(Signal::KILL);
    assert_latest_is_partial(&vault);
}

#[test]
fn a_first_run_that_times_out_publishes_only_if_it_has_stored_a_file() {
    let vault = Vault::in_folder(SLOW, "timeout = '3s'");
    vault.write("m", noise(4, NEVER_FINISHES));
    assert_ne!(vault.run("plan.toml").code, Some(0));
    assert!(vault.kept().is_empty());

    vault.write("a", vec![7; 2 << 20]);
    vault.run("plan.toml").says("published partial snapshot");
    vault.run("restore plan.toml --to back").exits(3);
    assert_eq!(names_in(vault.path("back")), ["a"]);
}
