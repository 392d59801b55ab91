//! `copy`.

use std::fs;
use std::time::{Duration, SystemTime};

use super::{SPLIT_LENGTH, SPLITTING, cloud, write_files};
use crate::changes::before;
use crate::support::arius::AriusWriter;
use crate::support::container::Container;
use crate::support::proxy::{LoggedRequest, Operation};
use crate::support::sandbox::{RunOutput, noise};
use crate::support::siblings::{REMOVABLE, Siblings, flip_bit};
use crate::support::tree::Tree;
use crate::support::vault::PLAIN;

const COPY: &str = "copy plan.toml --from a --to b";

/// Archives three states of the source to `a` alone, and returns them.
fn make_history(scene: &Siblings) -> Vec<Tree> {
    scene.set_job("a", "");
    let mut trees = Vec::new();
    for seed in 1..=3 {
        write_files(scene, seed);
        scene.write("small/split", noise(seed, SPLIT_LENGTH));
        std::os::unix::fs::symlink("nowhere", scene.source(format!("link-{seed}"))).unwrap();
        trees.push(scene.source_tree());
        scene.run_job();
    }
    trees
}

#[track_caller]
fn assert_has_history(scene: &Siblings, trees: &[Tree]) {
    assert_eq!(scene.snapshots("b"), scene.snapshots("a"));
    for (name, tree) in scene.snapshots("b").iter().zip(trees) {
        tree.assert_equals(&scene.restored_from("b", name));
    }
    scene.assert_each_holds("b", trees.last().unwrap());
}

#[test]
fn it_copies_history_and_then_only_what_is_missing() {
    let scene = Siblings::new().folder("a", SPLITTING).folder("b", SPLITTING);
    let trees = make_history(&scene);
    let before = Tree::read(&scene.path(""));
    scene.run(&format!("{COPY} --dry-run")).ok().says("would copy 3 snapshots");
    before.assert_equals(&Tree::read(&scene.path("")));

    // The newest goes first, and the older ones must not then pass for later.
    scene.run(&format!("{COPY} --snapshot latest")).ok().says("created the target").says("copied 1 snapshot");
    scene.run(&format!("{COPY} --job photos")).ok().says("copied 2 snapshots").says("already had 1");
    assert_has_history(&scene, &trees);
    let again = scene.run(&format!("{COPY} --json")).ok().json();
    assert_eq!(again["chunks"]["count"], 0);

    scene.set_job("b", "");
    assert_eq!(scene.archive()["report"]["chunks"], 0);
}

#[test]
fn older_history_goes_before_the_snapshots_that_the_target_has_made_itself() {
    let scene = Siblings::new().folder("a", SPLITTING).folder("b", PLAIN);
    make_history(&scene);
    write_files(&scene, 4);
    scene.set_job("b", "keep = { last = 1 }");
    scene.run_job();
    let own = scene.snapshots("b");
    scene.run(COPY).ok().says("copied 3 snapshots");
    scene.assert_each_holds("b", &scene.source_tree());
    scene.run("cleanup plan.toml --repository b").ok();
    assert_eq!(scene.snapshots("b"), own);
}

#[test]
fn a_new_target_is_a_sibling_with_a_passphrase_of_its_own() {
    let scene =
        Siblings::new().folder("a", "passphrase = 'first'").folder("b", "passphrase = 'second'").listing("a", "");
    write_files(&scene, 1);
    scene.run_job();
    scene.run(COPY).ok().says("with the key of the source");
    let key_of = |name| scene.run(&format!("key export plan.toml --repository {name}")).ok().stdout;
    assert_eq!(key_of("a"), key_of("b"));
}

#[test]
fn under_another_key_everything_is_hashed_anew_and_read_only_once() {
    let scene = Siblings::new().folder("a", SPLITTING).folder("b", "passphrase = 'second'");
    let trees = make_history(&scene);
    let first = scene.snapshots("a").remove(0);
    scene.run(&format!("{COPY} --snapshot {first}")).ok().says("Pointer files").says("key export");
    let key = scene.run("key export plan.toml --repository b").ok().stdout;
    let scene = scene.folder("b", &format!("passphrase = '{}'", key.trim())).listing("a", "");

    let rest = scene.run(&format!("{COPY} --json")).ok().json();
    assert_eq!(rest["rekeyed"], true);
    assert!(rest["needed_chunks"]["count"].as_u64().unwrap() < scene.chunks("a").len() as u64);
    assert_has_history(&scene, &trees);
}

#[test]
fn a_repository_of_arius_is_copied_with_its_snapshots() {
    let scene = Siblings::new().table("a", "path = 'vault'\nencrypt = false").folder("b", PLAIN).listing("a", "");
    AriusWriter::in_vault(&scene, "").repository(2020, &[("old", "old"), ("other", "other")]);
    scene.run(COPY).ok().says("copied 1 snapshot");
    let contents = |name| Vec::from_iter(scene.restored_from(name, "latest").0.into_values().map(|node| node.content));
    assert_eq!(contents("a"), contents("b"));
    scene.run("check plan.toml --repository b --read-data").ok();
}

#[test]
fn damage_in_the_source_costs_only_the_snapshots_that_need_it() {
    let scene = Siblings::new().folder("a", SPLITTING).folder("b", PLAIN).listing("a", "");
    write_files(&scene, 1);
    scene.run_job();
    scene.chunks("a").iter().for_each(flip_bit);
    fs::remove_file(scene.source("large-1")).unwrap();
    fs::remove_dir_all(scene.source("small")).unwrap();
    write_files(&scene, 2);
    scene.run_job();

    scene.run(COPY).exits(1).says("copied 1 snapshot").says("could not copy 1 snapshot").says("large-1");
    scene.assert_each_holds("b", &scene.source_tree());
}

#[test]
fn what_is_archived_needs_its_cost_accepted_and_is_asked_for_once() {
    let container = Container::in_memory();
    let proxy = container.proxy().like_azure();
    let scene = Siblings::new().table("a", &cloud(&proxy, "archive")).folder("b", PLAIN).listing("a", "");
    write_files(&scene, 1);
    scene.run_job();

    scene.run(COPY).exits(1).says("2 chunks to rehydrate").says("--max-cost");
    scene.run(&format!("{COPY} --max-cost 0")).exits(1);
    scene.run(&format!("{COPY} --dry-run")).ok();
    assert_eq!(proxy.count(Operation::Copy, ""), 0);
    scene.run(&format!("{COPY} --max-cost 1")).exits(75).says("pending: 1 snapshot");
    scene.lose_state();
    scene.run(COPY).exits(75);
    assert_eq!(proxy.count(Operation::Copy, ""), 2);
    assert!(scene.snapshots("b").is_empty());

    let waiting = scene.in_background(&format!("{COPY} --wait"));
    waiting.until_it_says("waiting for the rehydration");
    proxy.release("chunks-rehydrated/");
    waiting.wait().ok().says("deleted 2 rehydrated chunks");
    scene.assert_each_holds("b", &scene.source_tree());
}

#[test]
fn split_files_go_into_format_1_only_after_an_upgrade() {
    let scene =
        Siblings::new().folder("a", SPLITTING).table("b", "path = 'vault'\npassphrase = 'the format 1 passphrase'");
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/files.tar.gz");
    RunOutput::of(std::process::Command::new("tar").args(["-xf", fixture, "-C"]).arg(scene.path(""))).ok();
    scene.lose_state();
    let trees = make_history(&scene);
    let before = Tree::read(&scene.path("vault/snapshots"));
    scene.run(COPY).exits(1).says("arius-run upgrade");
    before.assert_equals(&Tree::read(&scene.path("vault/snapshots")));

    scene.run("upgrade plan.toml --repository b").ok();
    scene.run(COPY).ok();
    trees[2].assert_equals(&scene.restored_from("b", &scene.snapshots("a")[2]));
}

#[test]
fn each_refusal_names_its_cause() {
    let scene = Siblings::two_folders("").folder("usb", REMOVABLE);
    let scene = scene.folder("shared", "encrypt = false\nshared-with-arius = true").listing("a", "");
    scene.run(COPY).exits(1).says("there is no repository");
    write_files(&scene, 1);
    scene.run_job();
    scene.unplug("usb");
    for (words, code, message) in [
        ("--to a", 2, "the same repository"),
        ("--to c", 2, "no repository `c`"),
        ("--to b --job other", 1, "job other has no snapshot"),
        ("--to b --snapshot 1999", 1, "no snapshot starts with"),
        ("--to usb", 1, "is absent"),
        ("--to shared", 1, "shared with Arius"),
    ] {
        scene.run(&format!("copy plan.toml --from a {words}")).exits(code).says(message);
    }
    assert!(!scene.path("b/vault").exists() && !scene.path("shared/vault").exists());

    scene.run(COPY).ok();
    fs::remove_dir_all(scene.path("b/vault")).unwrap();
    scene.run(COPY).exits(1).says("--allow-new-repository");
    scene.run(&format!("{COPY} --allow-new-repository")).ok();
}

#[test]
fn it_follows_contents_that_a_cleanup_of_the_source_moves_meanwhile() {
    let proxy = Container::in_memory().proxy();
    let scene = Siblings::new().folder("a", &format!("{PLAIN}trash-for = '0s'")).table("b", &cloud(&proxy, "hot"));
    scene.set_job("a", "steps = ['archive']");
    scene.write("stays", "stays");
    scene.write("goes", noise(1, 4000));
    scene.run_job();
    fs::remove_file(scene.source("goes")).unwrap();
    scene.run_job();
    scene.run(&format!("forget plan.toml {} --yes --repository a", scene.snapshots("a")[0])).ok();
    let old_tar = scene.chunks("a").remove(0);
    fs::File::open(&old_tar).unwrap().set_modified(SystemTime::now() - Duration::from_hours(48)).unwrap();

    // The target is asked for this once the source's index has been read.
    let mut cleanup = scene.command("cleanup plan.toml --repository a");
    let is_planning = |seen: &LoggedRequest| seen.blob == "arius-run/bundles/";
    before(&proxy, 1, is_planning, move || drop(RunOutput::of(&mut cleanup).ok()));
    scene.run(COPY).ok();
    assert!(!old_tar.exists());
    scene.assert_each_holds("b", &scene.source_tree());
}
