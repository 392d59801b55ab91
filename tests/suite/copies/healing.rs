//! What one repository loses comes back from a sibling.

use std::fs;

use super::{SPLIT_LENGTH, SPLITTING, write_files};
use crate::support::sandbox::noise;
use crate::support::siblings::{REMOVING, Siblings, flip_bit};
use crate::support::tree::Tree;

/// Two snapshots. Nothing of the first is left in the source.
fn with_an_old_snapshot() -> (Siblings, String, Tree) {
    let scene = Siblings::new().folder("a", SPLITTING).folder("b", SPLITTING).listing("a b", "");
    write_files(&scene, 1);
    scene.write("split", noise(9, SPLIT_LENGTH));
    let tree = scene.source_tree();
    scene.run_job();
    for name in ["large-1", "small/first-1", "small/second-1", "split"] {
        fs::remove_file(scene.source(name)).unwrap();
    }
    write_files(&scene, 2);
    scene.run_job();
    let old = scene.snapshots("a").remove(0);
    (scene, old, tree)
}

#[test]
fn lost_chunks_come_back_in_the_next_run_also_for_old_snapshots() {
    for name in ["a", "b"] {
        let (scene, old, tree) = with_an_old_snapshot();
        for chunk in scene.chunks(name) {
            fs::remove_file(chunk).unwrap();
        }
        scene.run("plan.toml").ok().says("from a sibling");
        tree.assert_equals(&scene.restored_from(name, &old));
        scene.assert_each_holds("a b", &scene.source_tree());
        assert_eq!(scene.run_job().step_in(name)["report"]["chunks"], 0);
    }
}

#[test]
fn whatever_a_check_finds_damaged_comes_back_in_the_next_run() {
    for name in ["a", "b"] {
        for prefix in ["chunks", "filetrees", "arius-run/attributes", "snapshots"] {
            let (scene, old, tree) = with_an_old_snapshot();
            let blobs = if prefix == "chunks" { scene.chunks(name) } else { scene.blobs(name, prefix) };
            for (position, blob) in blobs.iter().enumerate() {
                if position == 1 {
                    fs::remove_file(blob).unwrap();
                } else {
                    flip_bit(blob);
                }
            }
            eprintln!("{prefix} of {name}");
            scene.run(&format!("check plan.toml --read-data --repository {name}")).exits(1);
            scene.run_job();
            tree.assert_equals(&scene.restored_from(name, &old));
            scene.assert_each_holds("a b", &scene.source_tree());
        }
    }
}

#[test]
fn two_damaged_siblings_mend_each_other_when_the_files_are_long_removed() {
    let scene = Siblings::two_folders(REMOVING);
    write_files(&scene, 1);
    let tree = scene.source_tree();
    assert_eq!(scene.run_job().step_in("a")["report"]["removed"]["count"], 3);
    fs::remove_file(&scene.chunks("a")[0]).unwrap();
    fs::remove_file(&scene.chunks("b")[1]).unwrap();
    scene.run_job();
    scene.assert_each_holds("a b", &tree);
}

#[test]
fn what_a_repair_has_given_up_comes_back_too() {
    let (scene, old, tree) = with_an_old_snapshot();
    for chunk in scene.chunks("b") {
        fs::remove_file(chunk).unwrap();
    }
    scene.run("repair plan.toml --repository b --drop-lost");
    scene.run_job();
    tree.assert_equals(&scene.restored_from("b", &old));
}

#[test]
fn damage_does_not_spread_to_a_new_sibling() {
    let scene = Siblings::two_folders("").listing("a", "");
    write_files(&scene, 1);
    scene.run_job();
    scene.chunks("a").iter().for_each(flip_bit);

    scene.set_job("a b", "");
    scene.run("plan.toml").ok().says("is damaged");
    scene.assert_each_holds("b", &scene.source_tree());
    scene.run_job();
    scene.assert_each_holds("a", &scene.source_tree());
}

#[test]
fn a_snapshot_that_was_forgotten_does_not_come_back() {
    let (scene, old, _tree) = with_an_old_snapshot();
    scene.run(&format!("forget plan.toml {old} --repository b --yes")).ok();
    flip_bit(&scene.chunks("b")[0]);
    scene.run("check plan.toml --repository b --read-data").exits(1);
    scene.run_job();
    scene.run("copy plan.toml --from a --to b").ok().says("skipped 1 snapshot");
    assert!(!scene.snapshots("b").contains(&old));
}
