//! `remove-local` deletes a file only once `min-copies` repositories hold it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::{ALLOW, SPLIT_LENGTH, SPLITTING, cloud, write_files};
use crate::support::container::Container;
use crate::support::proxy::{Fault, Operation};
use crate::support::sandbox::{RunOutput, noise};
use crate::support::siblings::{REMOVABLE, REMOVING, Siblings, flip_bit};
use crate::support::vault::{LARGE, PLAIN};

fn removed(ran: &RunOutput) -> u64 {
    let steps = ran.json()["jobs"][0]["steps"].as_array().unwrap().clone();
    steps.iter().filter_map(|step| step["report"]["removed"]["count"].as_u64()).sum()
}

/// Two removable disks, of which `a` holds three files and has been unplugged, and `b` is new.
fn after_the_first_disk() -> Siblings {
    let scene = Siblings::new().folder("a", REMOVABLE).folder("b", REMOVABLE).listing("a b", REMOVING);
    write_files(&scene, 1);
    scene.unplug("b");
    let ran = scene.run(ALLOW).ok();
    assert_eq!(ran.step_in("a")["report"]["kept"]["too_few_copies"]["count"], 3);
    scene
}

fn swap_to_b(scene: &Siblings) -> RunOutput {
    scene.unplug("a");
    scene.plug_in("b");
    scene.run(ALLOW).ok()
}

#[test]
fn a_file_stays_until_every_repository_holds_it() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let scene = Siblings::new().folder("a", SPLITTING).table("c", &cloud(&proxy, "hot")).listing("a c", REMOVING);
    write_files(&scene, 1);
    scene.write("split", noise(9, SPLIT_LENGTH));
    let tree = scene.source_tree();

    proxy.inject(|seen| seen.blob.starts_with("snapshots/").then_some(Fault::REFUSED));
    scene.run("plan.toml").exits(1).says("kept 4 files").says("too few copies");
    proxy.heal();
    assert_eq!(removed(&scene.run_job()), 4);
    scene.run_job();
    scene.assert_each_holds("a c", &tree);
}

#[test]
fn a_partial_snapshot_in_a_sibling_is_no_copy() {
    let (quick, slow) = (Container::in_memory(), Container::in_memory());
    let proxy = slow.proxy();
    let limited = format!("{}upload-limit = '200 kB/s'", cloud(&proxy, "hot"));
    let scene = Siblings::new().table("a", &cloud(&quick, "hot")).table("b", &limited).listing("a b", REMOVING);
    scene.write("first", noise(1, 2 * LARGE));
    scene.write("never-finishes", noise(2, 15 << 20));
    let tree = scene.source_tree();

    let running = scene.in_background("plan.toml");
    running.until(|| proxy.count(Operation::Put, "chunks/") > 0);
    running.end_with(Signal::TERM).exits(75).says("published partial snapshot");
    tree.assert_equals(&scene.source_tree());

    let scene = scene.table("b", &cloud(&proxy, "hot")).listing("a b", REMOVING);
    assert_eq!(removed(&scene.run_job()), 2);
    scene.assert_each_holds("a b", &tree);
}

#[test]
fn a_sibling_that_fails_while_it_confirms_counts_for_nothing() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let scene = Siblings::new().folder("a", PLAIN).table("c", &cloud(&proxy, "hot")).listing("a c", "");
    write_files(&scene, 1);
    scene.run_job();
    scene.set_job("a c", REMOVING);
    proxy.inject(|seen| {
        (seen.operation == Operation::Head && seen.blob.starts_with("chunks/")).then_some(Fault::REFUSED)
    });
    let ran = scene.run("plan.toml --json").exits(1);
    assert_eq!(ran.step_in("c")["outcome"], "done");
    assert_eq!(removed(&ran), 0);
}

#[test]
fn a_sibling_must_read_back_every_chunk_piece_list_and_filetree() {
    for prefix in ["chunks", "filetrees"] {
        let scene = Siblings::new().folder("a", SPLITTING).folder("b", SPLITTING);
        scene.set_job("a b", "remove-local = true\nremove-after = '1h'");
        scene.write("split", noise(9, SPLIT_LENGTH));
        let tree = scene.source_tree();
        scene.run_job();
        let blobs = if prefix == "chunks" { scene.chunks("b") } else { scene.blobs("b", prefix) };
        flip_bit(blobs.iter().max_by_key(|blob| blob.metadata().unwrap().len()).unwrap());

        scene.set_job("a b", REMOVING);
        scene.run("plan.toml").exits(1).says("repository b does not confirm it");
        assert!(scene.source("split").exists());
        assert_eq!(removed(&scene.run_job()), 1);
        scene.assert_each_holds("a b", &tree);
    }
}

#[test]
fn a_disk_that_is_away_counts_for_what_it_was_seen_to_hold_and_no_more() {
    let scene = after_the_first_disk();
    scene.write("small/first-1", "changed since the disk left");
    scene.write("new", "new");
    assert_eq!(removed(&swap_to_b(&scene)), 2);
    assert!(scene.source("new").exists() && scene.source("small/first-1").exists());

    scene.unplug("b");
    scene.plug_in("a");
    assert_eq!(removed(&scene.run_job()), 2);
    scene.plug_in("b");
    scene.restored_from("a", "latest").assert_equals(&scene.restored_from("b", "latest"));
}

#[test]
fn files_that_wait_for_another_disk_are_read_back_only_once() {
    let scene = after_the_first_disk();
    let again = scene.run_job().step_in("a");
    assert_eq!(again["counts"]["chunks_read"], 0);
    assert_eq!(again["report"]["pointers_written"], 0);
    assert_eq!(removed(&swap_to_b(&scene)), 3);
}

#[test]
fn a_disk_counts_for_nothing_once_it_has_been_seen_to_lose_anything() {
    let misfortunes: [fn(&Siblings); 5] = [
        |scene| scene.lose_state(),
        |scene| drop(scene.run("forget plan.toml latest --yes --repository a").ok()),
        |scene| {
            flip_bit(&scene.chunks("a")[0]);
            scene.run("check plan.toml --repository a --read-data").exits(1);
        },
        |scene| {
            fs::write(&scene.blobs("a", "chunk-index")[0], "garbage").unwrap();
            scene.run("plan.toml").exits(1);
        },
        |scene| {
            for chunk in scene.chunks("a") {
                fs::remove_file(chunk).unwrap();
            }
            // The run sees that the chunks are gone, and is then refused.
            fs::rename(scene.path("source"), scene.path("elsewhere")).unwrap();
            fs::create_dir(scene.path("source")).unwrap();
            scene.run("plan.toml").exits(1);
            fs::rename(scene.path("elsewhere"), scene.path("source")).unwrap();
        },
    ];
    for misfortune in misfortunes {
        let scene = after_the_first_disk();
        misfortune(&scene);
        assert_eq!(removed(&swap_to_b(&scene)), 0);
    }
}

#[test]
fn one_disk_in_two_places_is_one_copy() {
    let scene = after_the_first_disk();
    fs::rename(scene.path("a"), scene.path("b")).unwrap();
    let ran = scene.run(ALLOW).ok();
    assert_eq!(ran.step_in("b")["report"]["kept"]["too_few_copies"]["count"], 3);
}

#[test]
fn a_disk_that_comes_back_takes_lone_pointers_and_their_attributes_from_a_sibling() {
    let container = Container::in_memory();
    let usb = format!("{SPLITTING}removable = true");
    let scene = Siblings::new().folder("usb", &usb).table("c", &(cloud(&container, "hot") + "split-above = '200KiB'"));
    scene.set_job("usb c", &format!("{REMOVING}min-copies = 1"));
    write_files(&scene, 1);
    let mut tree = scene.source_tree();
    scene.run(ALLOW).ok();

    scene.unplug("usb");
    write_files(&scene, 2);
    scene.write("split", noise(9, SPLIT_LENGTH));
    fs::set_permissions(scene.source("large-2"), fs::Permissions::from_mode(0o4750)).unwrap();
    tree.0.extend(scene.source_tree().0.into_iter().filter(|(path, _)| path.extension().is_none()));
    assert_eq!(removed(&scene.run_job()), 4);
    scene.run("status plan.toml").ok().says("no file with fewer");

    scene.plug_in("usb");
    scene.run("plan.toml").ok().says("from a sibling");
    scene.assert_each_holds("usb c", &tree);
}

#[test]
fn a_sibling_that_is_added_later_catches_up_in_either_place_of_the_list() {
    for names in ["old new", "new old"] {
        let scene = Siblings::new().folder("old", SPLITTING).folder("new", SPLITTING).listing("old", REMOVING);
        write_files(&scene, 1);
        scene.write("split", noise(9, SPLIT_LENGTH));
        let tree = scene.source_tree();
        scene.run_job();
        scene.set_job(names, REMOVING);
        scene.run_job();
        scene.assert_each_holds("old new", &tree);
    }
}

#[test]
fn content_that_is_only_archived_is_not_rehydrated_for_a_disk_and_stays_in_the_cloud() {
    let container = Container::in_memory();
    let proxy = container.proxy().like_azure();
    let scene = Siblings::new().folder("usb", PLAIN).table("c", &cloud(&proxy, "archive")).listing("c", REMOVING);
    write_files(&scene, 1);
    scene.run_job();
    scene.set_job("usb c", REMOVING);
    scene.write("new", "new");

    let ran = scene.run("plan.toml --json").exits(3).says("there is only the pointer");
    assert_eq!(proxy.count(Operation::Copy, ""), 0);
    assert_eq!(ran.step_in("c")["report"]["files"], 4);
    assert_eq!(ran.step_in("usb")["report"]["files_short_of_copies"], 3);
    // The disk's snapshot is no older, but it is not the one to restore.
    scene.run("plan.toml").exits(3);
    scene.run("ls plan.toml").ok().says("reading from repository c");

    scene.run("copy plan.toml --from c --to usb --max-cost 1").exits(75);
    proxy.release("chunks-rehydrated/");
    scene.run("copy plan.toml --from c --to usb").ok();
    assert_eq!(scene.run_job().step_in("usb")["report"]["files_short_of_copies"], 0);
}

#[test]
fn a_file_keeps_one_hash_whichever_disk_meets_it_first() {
    let scene = Siblings::new().folder("a", REMOVABLE).folder("b", REMOVABLE).listing("a b", REMOVING);
    scene.unplug("b");
    // A file of this size is split only where an earlier version is known, which is on the first disk alone.
    for seed in [1, 2] {
        scene.write("changing", noise(seed, (4 << 20) + seed as usize));
        scene.run(ALLOW).ok();
    }
    let ran = swap_to_b(&scene);
    assert_eq!(ran.step_in("b")["report"]["split_files"], 1);
    assert_eq!(removed(&ran), 1);
}

#[test]
fn a_file_with_the_secret_of_an_absent_sibling_is_never_removed() {
    let scene =
        Siblings::new().folder("a", "passphrase = 'first'").folder("b", "passphrase = 'second'\nremovable = true");
    scene.set_job("a b", &format!("{REMOVING}min-copies = 1"));
    scene.unplug("b");
    scene.write("note.txt", "second\n");
    scene.write("other.txt", "third\n");
    assert_eq!(removed(&scene.run_job()), 1);
    assert!(scene.source("note.txt").exists());
}

#[test]
fn a_disk_whose_cleanup_has_failed_does_not_count_once_it_is_away() {
    let scene = after_the_first_disk();
    for filetree in scene.blobs("a", "filetrees") {
        flip_bit(&filetree);
    }
    scene.set_job("a b", &format!("{REMOVING}\nsteps = ['cleanup', 'archive']"));
    scene.run("plan.toml").exits(1).says("filetrees/");
    scene.set_job("a b", REMOVING);
    assert_eq!(removed(&swap_to_b(&scene)), 0);
}
