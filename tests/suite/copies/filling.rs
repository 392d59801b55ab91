//! A run archives to each repository that it can reach.

use std::fs;

use super::{ALLOW, SPLIT_LENGTH, SPLITTING, cloud, write_files};
use crate::fast_hash::change_without_a_sign;
use crate::support::container::Container;
use crate::support::files::let_files_rest;
use crate::support::mounts::{Disk, Format};
use crate::support::proxy::{Fault, Operation};
use crate::support::sandbox::noise;
use crate::support::siblings::{REMOVABLE, REMOVING, Siblings};
use crate::support::tree::Tree;
use crate::support::vault::PLAIN;

/// Deleting the folder `many` then shrinks the source by more than the guards allow, without emptying it.
fn write_many_files(scene: &Siblings) {
    for number in 0..120 {
        scene.write(format!("many/{number}"), number.to_string());
    }
    scene.write("stays", "stays");
}

/// The folder `a` has the one snapshot from before the source shrank, and `b` has never been used.
fn shrunk_since_archived_to_a() -> Siblings {
    let scene = Siblings::new().folder("a", PLAIN).folder("b", PLAIN).listing("a", "");
    write_many_files(&scene);
    scene.run_job();
    fs::remove_dir_all(scene.source("many")).unwrap();
    scene
}

#[test]
fn the_source_is_read_once_and_each_repository_restores_alone() {
    let container = Container::in_memory();
    let scene = Siblings::new().folder("a", SPLITTING).folder("b", SPLITTING).table("c", &cloud(&container, "hot"));
    scene.set_job("c a b", "");
    let bytes = write_files(&scene, 1) + SPLIT_LENGTH as u64;
    scene.write("split", noise(9, SPLIT_LENGTH));

    let ran = scene.run_job();
    assert_eq!(ran.step_in("a")["counts"]["source_bytes_read"], bytes);
    assert_eq!(ran.step_in("a")["report"]["split_files"], 1);
    for follower in ["b", "c"] {
        let step = ran.step_in(follower);
        assert_eq!(step["counts"]["source_bytes_read"], 0);
        assert_eq!(step["report"]["snapshot"], ran.step_in("a")["report"]["snapshot"]);
    }
    // The chunks went over as they were, with no decoding.
    assert_eq!(ran.step_in("a")["counts"]["chunks_read"], 0);
    scene.assert_each_holds("a b c", &scene.source_tree());

    let unchanged = scene.run_job();
    for name in ["a", "b", "c"] {
        assert_eq!(unchanged.step_in(name)["report"]["changed"], false);
        assert_eq!(unchanged.step_in(name)["report"]["chunks"], 0);
    }
}

#[test]
fn a_second_cloud_reads_from_the_source_only_what_it_lacks() {
    let first = Container::in_memory();
    let proxy = first.proxy();
    let second = Container::in_memory();
    let scene =
        Siblings::new().table("a", &cloud(&proxy, "hot")).table("b", &cloud(&second, "cool")).listing("a b", "");
    write_files(&scene, 1);
    // A file that changed within a tick of its hashing would rightly be hashed again.
    let_files_rest();
    scene.run_job();
    let new_bytes = write_files(&scene, 2);

    assert_eq!(scene.run_job().step_in("b")["counts"]["source_bytes_read"], new_bytes);
    assert_eq!(proxy.count(Operation::Get, "chunks/"), 0);
    scene.assert_each_holds("a b", &scene.source_tree());
}

#[test]
fn siblings_share_the_recovery_key_and_keep_their_own_passphrases() {
    let scene = Siblings::new().folder("a", "passphrase = 'first'\nremovable = true");
    let scene = scene.folder("b", "passphrase = 'second'\nremovable = true").listing("a b", "");
    write_files(&scene, 1);
    scene.unplug("b");
    scene.run(ALLOW).ok().says("key export");

    // The two disks are never there together.
    scene.unplug("a");
    scene.plug_in("b");
    let ran = scene.run(ALLOW).ok();
    assert!(!ran.stderr.contains("key export"), "{ran:#?}");
    scene.plug_in("a");
    let key_of = |name| scene.run(&format!("key export plan.toml --repository {name}")).ok().stdout;
    assert_eq!(key_of("a"), key_of("b"));
    let config_of = |name| fs::read(scene.path(format!("{name}/vault/arius-run/config"))).unwrap();
    assert_ne!(config_of("a"), config_of("b"));
}

#[test]
fn one_that_fails_stops_no_other_and_catches_up_later() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let scene = Siblings::new().folder("a", PLAIN).folder("b", PLAIN).table("c", &cloud(&proxy, "hot"));
    scene.set_job("a b c", "steps = ['archive', 'check']");
    write_files(&scene, 1);
    scene.run_job();

    write_files(&scene, 2);
    scene.unplug("a");
    proxy.inject(|_| Some(Fault::REFUSED));
    scene.run("plan.toml").exits(1).says("archive (a)").says("archive (c)").says("check (b)");
    scene.assert_each_holds("b", &scene.source_tree());

    scene.plug_in("a");
    proxy.heal();
    scene.run_job();
    scene.assert_each_holds("a b c", &scene.source_tree());

    // Their histories have parted, and the next snapshot is one again.
    write_files(&scene, 3);
    let ran = scene.run_job();
    assert_eq!(ran.step_in("b")["report"]["copied_from"], "a");
    assert_eq!(ran.step_in("c")["report"]["snapshot"], ran.step_in("a")["report"]["snapshot"]);
    scene.assert_each_holds("a b c", &scene.source_tree());
}

#[test]
fn a_store_that_hangs_holds_up_no_other_snapshot() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let scene = Siblings::new().table("slow", &cloud(&proxy, "hot")).folder("a", PLAIN).folder("b", PLAIN);
    scene.set_job("slow a b", "");
    write_files(&scene, 1);
    proxy.inject(|_| Some(Fault::Stall));

    let running = scene.in_background("plan.toml");
    running.until(|| scene.snapshots("a").len() == 1 && scene.snapshots("b").len() == 1);
    // Neither is kept locked while the run waits.
    scene.run("cleanup plan.toml --repository a").ok();
    running.end_with(rustix::process::Signal::TERM).exits(75);
}

#[test]
fn a_blank_disk_does_not_carry_a_shrunken_source_past_the_guards_of_a_sibling() {
    let scene = Siblings::new().folder("new", PLAIN).folder("old", PLAIN).listing("old", "");
    write_many_files(&scene);
    scene.run_job();
    fs::remove_dir_all(scene.source("many")).unwrap();

    scene.set_job("new old", "");
    for _ in 0..2 {
        scene.run("plan.toml").exits(1).says("--allow-shrink");
    }
    assert_eq!(scene.snapshots("old").len(), 1);
}

#[test]
fn a_disk_that_comes_back_accepts_a_shrinking_that_its_sibling_was_allowed() {
    let container = Container::in_memory();
    let scene = Siblings::new().folder("usb", REMOVABLE).table("c", &cloud(&container, "hot")).listing("usb c", "");
    write_many_files(&scene);
    scene.run(ALLOW).ok();
    scene.unplug("usb");
    fs::remove_dir_all(scene.source("many")).unwrap();
    scene.run("plan.toml").exits(1);
    scene.run("plan.toml --allow-shrink").ok().says("skipped");

    scene.plug_in("usb");
    scene.run_job();
    scene.assert_each_holds("usb c", &scene.source_tree());
}

#[test]
fn repositories_with_different_keys_are_filled_but_take_no_pointers() {
    let scene = Siblings::new().folder("a", "passphrase = 'first'").folder("b", "passphrase = 'second'");
    write_files(&scene, 1);
    for alone in ["a", "b"] {
        scene.set_job(alone, "");
        scene.run_job();
    }
    write_files(&scene, 2);
    scene.set_job("a b", "");
    scene.run("plan.toml").ok().says("another key");
    scene.source_tree().assert_equals(&scene.restored_from("b", "latest"));

    let before = scene.source_tree();
    scene.set_job("a b", &format!("{REMOVING}min-copies = 1"));
    scene.run("plan.toml").exits(1).says("needs one key in all");
    before.assert_equals(&scene.source_tree());
}

#[test]
fn a_repository_shared_with_arius_gets_whole_what_its_sibling_splits() {
    let scene = Siblings::new().folder("a", SPLITTING).folder("b", "encrypt = false\nshared-with-arius = true");
    scene.set_job("a b", "");
    scene.write("split", noise(1, SPLIT_LENGTH));
    for _ in 0..2 {
        let ran = scene.run_job();
        assert_eq!(ran.step_in("a")["report"]["split_files"], 1);
        assert_eq!(ran.step_in("b")["report"]["split_files"], 0);
    }

    // A pointer must mean the same in both.
    scene.write("later", noise(2, SPLIT_LENGTH));
    let tree = scene.source_tree();
    scene.set_job("a b", REMOVING);
    assert_eq!(scene.run_job().step_in("a")["report"]["removed"]["count"], 2);
    scene.run_job();
    scene.assert_each_holds("a b", &tree);
}

#[test]
fn a_dry_run_changes_nothing_anywhere() {
    let scene = Siblings::two_folders(REMOVING);
    write_files(&scene, 1);
    let before = Tree::read(&scene.path(""));
    scene.run("plan.toml --dry-run").ok().says("archive (b)").says("would remove 3 files");
    before.assert_equals(&Tree::read(&scene.path("")));
}

#[test]
fn each_mistake_in_a_list_of_repositories_is_named() {
    let scene =
        Siblings::two_folders("").table("twin", "path = 'a/vault'\nencrypt = false").folder("e", "passphrase = 'x'");
    for (names, job, message) in [
        ("", "", "name at least one repository"),
        ("a a", "", "`a` is listed twice"),
        ("a twin", "", "are the same place"),
        ("a bb", "", "no repository has the name `bb`"),
        ("a b", "min-copies = 3", "from 1 to 2"),
        ("a b", "min-copies = 0", "from 1 to 2"),
        ("a e", REMOVING, "encrypt all of them or none"),
    ] {
        scene.set_job(names, job);
        scene.run("validate plan.toml").exits(2).says(message);
    }
    let scene = scene.folder("fixed", "encrypt = false\nstale-after = '1d'").listing("a", "");
    scene.run("validate plan.toml").exits(2).says("`removable = true`");
}

#[test]
#[ignore = "needs root"]
fn real_disks_take_turns_and_an_empty_mount_point_is_no_copy() {
    let scene = Siblings::new().folder("a", REMOVABLE).folder("b", REMOVABLE).listing("a b", REMOVING);
    write_files(&scene, 1);
    let tree = scene.source_tree();
    let first = Disk::new(Format::Exfat, scene.path("a"));
    assert_eq!(scene.run(ALLOW).ok().step_in("b")["outcome"], "skipped");
    assert!(!scene.path("b/vault").exists() && scene.source("large-1").exists());

    first.unmount();
    let second = Disk::new(Format::Ntfs, scene.path("b"));
    assert_eq!(scene.run_job().step_in("b")["report"]["removed"]["count"], 3);
    first.mount();
    scene.assert_each_holds("a b", &tree);

    // A disk that is back and has been wiped is no longer believed.
    write_files(&scene, 2);
    second.unmount();
    scene.run_job();
    fs::remove_dir_all(scene.path("a/vault")).unwrap();
    scene.run("plan.toml").ok().says("--allow-new-repository");
    first.unmount();
    second.mount();
    assert_eq!(scene.run_job().step_in("b")["report"]["removed"]["count"], 0);
}

#[test]
fn a_new_sibling_refuses_a_source_that_has_shrunk_since_the_others_saw_it() {
    let scene = shrunk_since_archived_to_a();
    scene.set_job("b a", "");
    scene.run("plan.toml").exits(1).says("has shrunk");
    assert_eq!((scene.snapshots("a").len(), scene.snapshots("b").len()), (1, 0));
}

#[test]
fn a_history_that_was_copied_in_later_does_not_pass_for_the_leaders_own() {
    let scene = shrunk_since_archived_to_a();
    scene.set_job("b", "");
    scene.run_job();
    scene.set_job("b a", "");
    scene.run("copy plan.toml --from a --to b").ok();
    scene.run("plan.toml").exits(1).says("has shrunk");
    assert_eq!(scene.snapshots("a").len(), 1);
}

#[test]
fn a_disk_that_was_away_when_a_file_rotted_still_pins_its_good_bytes() {
    let job = "steps = ['archive']\nkeep = { last = 1 }";
    let scene = Siblings::new().folder("nas", PLAIN).folder("usb", REMOVABLE).listing("nas usb", job);
    scene.write("photo", noise(1, 5000));
    let_files_rest();
    scene.run(ALLOW).ok();
    scene.unplug("usb");
    change_without_a_sign(&scene, 2500);
    scene.run("plan.toml").exits(3).says("possible disk damage");

    // From here on the disk is on its own, so no snapshot of the leader brings it the pin.
    scene.plug_in("usb");
    scene.set_job("usb", job);
    scene.run_job();
    scene.run("cleanup plan.toml --repository usb").ok().says("holds the last good bytes");
}
