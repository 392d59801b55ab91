//! Readers take the cheapest sibling that has the snapshot, and a restore carries on from another.

use std::fs;

use super::{ALLOW, SPLIT_LENGTH, SPLITTING, cloud, write_files};
use crate::support::container::Container;
use crate::support::proxy::{Fault, Operation};
use crate::support::sandbox::noise;
use crate::support::siblings::{REMOVABLE, Siblings, flip_bit};
use crate::support::tree::Tree;
use crate::support::vault::PLAIN;

fn restored(scene: &Siblings) -> Tree {
    Tree::read(&scene.path("out")).without_folder_times()
}

#[test]
fn a_current_disk_is_read_with_no_request_to_the_cloud_and_a_stale_one_is_passed_over() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let scene = Siblings::new().table("c", &cloud(&proxy, "hot")).folder("usb", REMOVABLE).listing("c usb", "");
    write_files(&scene, 1);
    scene.run(ALLOW).ok();
    let first = scene.snapshots("usb").remove(0);
    proxy.forget_requests();
    for words in ["ls plan.toml", "snapshots plan.toml", "find plan.toml large*", "restore plan.toml --to first"] {
        scene.run(words).ok().says("reading from repository usb");
    }
    assert!(proxy.requests().is_empty());

    scene.unplug("usb");
    write_files(&scene, 2);
    scene.run_job();
    scene.run("ls plan.toml").ok().says("reading from repository c");
    scene.plug_in("usb");
    scene.run("restore plan.toml --to out").ok().says("reading from repository c");
    scene.source_tree().assert_equals(&restored(&scene));
    scene.run(&format!("ls plan.toml --snapshot {first}")).ok().says("reading from repository usb");

    // Without the journal the snapshots themselves are compared.
    scene.lose_state();
    scene.run("ls plan.toml").ok().says("reading from repository c");
    scene.run_job();
    scene.lose_state();
    scene.run("ls plan.toml").ok().says("reading from repository usb");
    scene.run("ls plan.toml --snapshot 1999").exits(1).says("no snapshot starts with");
}

#[test]
fn maintenance_names_its_repository() {
    let scene = Siblings::two_folders("");
    for words in ["check plan.toml", "repair plan.toml --job photos", "forget plan.toml latest"] {
        scene.run(words).exits(2).says("choose one of a, b with --repository");
    }
}

#[test]
fn a_restore_carries_on_from_a_sibling_says_so_and_has_the_next_run_heal() {
    for prefix in ["chunks", "filetrees", "arius-run/attributes", "chunk-index"] {
        let scene = Siblings::new().folder("a", SPLITTING).folder("b", SPLITTING).listing("a b", "");
        write_files(&scene, 1);
        scene.write("small/split", noise(9, SPLIT_LENGTH));
        fs::hard_link(scene.source("large-1"), scene.source("link")).unwrap();
        std::os::unix::fs::symlink("link", scene.source("symlink")).unwrap();
        scene.run_job();
        let blobs = if prefix == "chunks" { scene.chunks("a") } else { scene.blobs("a", prefix) };
        blobs.iter().for_each(flip_bit);
        if prefix == "chunk-index" {
            scene.lose_state();
        }

        let ran = scene.run("restore plan.toml --to out").ok().says("from the sibling b");
        assert!(!ran.stderr.contains("error:"), "{ran:#?}");
        Tree::read(&scene.source("")).assert_equals(&Tree::read(&scene.path("out")));
        if prefix != "chunk-index" {
            scene.run_job();
            scene.assert_each_holds("a", &scene.source_tree());
        }
    }
}

#[test]
fn a_sibling_gives_contents_for_a_snapshot_that_it_never_had() {
    let scene = Siblings::two_folders("").listing("a", "");
    write_files(&scene, 1);
    let tree = scene.source_tree();
    scene.run_job();
    write_files(&scene, 2);
    scene.set_job("a b", "");
    scene.run_job();
    scene.chunks("a").iter().for_each(flip_bit);

    let old = scene.snapshots("a").remove(0);
    scene.run(&format!("restore plan.toml --to alone --snapshot {old} --repository a")).exits(1);
    scene.run(&format!("restore plan.toml --to out --snapshot {old}")).ok().says("from the sibling b");
    tree.assert_equals(&restored(&scene));
}

#[test]
fn carrying_on_from_the_archive_tier_needs_its_cost_accepted() {
    let container = Container::in_memory();
    let proxy = container.proxy().like_azure();
    let scene = Siblings::new().folder("a", PLAIN).table("c", &cloud(&proxy, "archive")).listing("a c", "");
    write_files(&scene, 1);
    scene.run_job();
    fs::remove_file(&scene.chunks("a")[0]).unwrap();

    scene
        .run("restore plan.toml --to out")
        .exits(1)
        .says("not restored")
        .says("1 chunk to rehydrate")
        .says("--max-cost");
    assert_eq!(proxy.count(Operation::Copy, ""), 0);
    scene.run("restore plan.toml --to out --max-cost 1").exits(75);
    assert_eq!(proxy.release("chunks-rehydrated/"), 1);
    scene.run("restore plan.toml --to out").ok();
    scene.source_tree().assert_equals(&restored(&scene));
}

#[test]
fn carrying_on_overwrites_nothing_that_was_edited_meanwhile() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let scene = Siblings::new().folder("a", PLAIN).table("c", &cloud(&proxy, "hot")).listing("a c", "");
    write_files(&scene, 1);
    scene.run(ALLOW).ok();
    let large = scene.chunks("a").into_iter().max_by_key(|chunk| chunk.metadata().unwrap().len());
    fs::remove_file(large.unwrap()).unwrap();
    fs::create_dir(scene.path("out")).unwrap();
    fs::write(scene.path("out/large-1"), "to be replaced").unwrap();

    // The sibling gets its first request once the first attempt is over.
    let mut to_edit = Some(scene.path("out/small/first-1"));
    proxy.inject(move |_| {
        fs::write(to_edit.take()?, "edited").unwrap();
        None
    });
    scene.run("restore plan.toml --to out --overwrite").exits(3).says("has changed since the restore was asked for");
    assert_eq!(fs::read(scene.path("out/small/first-1")).unwrap(), b"edited");
    assert_eq!(fs::read(scene.path("out/large-1")).unwrap(), fs::read(scene.source("large-1")).unwrap());
}

#[test]
fn an_attempt_that_fails_counts_towards_the_accepted_cost() {
    let containers = [Container::in_memory(), Container::in_memory()];
    let proxies = containers.each_ref().map(Container::proxy);
    let scene = Siblings::new().table("c", &cloud(&proxies[0], "hot")).table("d", &cloud(&proxies[1], "hot"));
    scene.set_job("c d", "");
    write_files(&scene, 1);
    scene.run(ALLOW).ok();
    let preview = scene.run("restore plan.toml --to out --dry-run --json").ok().json();
    let limit = 1.5 * preview["quote"]["standard"]["total"].as_f64().unwrap();

    for proxy in &proxies {
        proxy.forget_requests();
        proxy.inject(|seen| {
            (seen.operation == Operation::Get && seen.blob.starts_with("chunks/")).then_some(Fault::REFUSED)
        });
    }
    let ran = scene.run(&format!("restore plan.toml --to out --max-cost {limit:.12}"));
    ran.says("did not carry on from the sibling");
    assert_eq!(proxies.iter().filter(|proxy| proxy.count(Operation::Get, "chunks/") > 0).count(), 1);
}
