//! `get`: files come back in place, and stay for a while.

use std::fs;
use std::os::unix::fs::symlink;

use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::Value;

use super::{MIB, SPLITTING, in_archive_tier};
use crate::support::container::Container;
use crate::support::files::{chmod, mode_of, names_in, text_of};
use crate::support::mounts::{Disk, Format};
use crate::support::proxy::{Fault, Operation};
use crate::support::sandbox::{RunOutput, noise};
use crate::support::vault::{LARGE, PLAIN, Vault};

const REMOVING: &str = "remove-local = true\nremove-after = '0s'";

/// The report of an archive run some days from now.
fn archive_in(vault: &Vault, days: i64) -> Value {
    let then = Timestamp::now() + SignedDuration::from_hours(24 * days);
    vault.run_at(&then.to_string(), "plan.toml --json").ok().first_step()["report"].clone()
}

fn leave_only_pointers(vault: &Vault) {
    vault.write("trip/beach.jpg", "beach");
    vault.write("trip/dive.mp4", noise(1, MIB));
    vault.write("other.jpg", "other");
    archive_in(vault, 2);
    assert_eq!(names_in(vault.source("trip")), ["beach.jpg.pointer.arius", "dive.mp4.pointer.arius"]);
}

fn stay_and_go_again(vault: &Vault) {
    leave_only_pointers(vault);
    vault.run("get plan.toml source/trip").ok().says("restored 2 files").says("leaves these files alone until");
    assert!(fs::read(vault.source("trip/dive.mp4")).unwrap() == noise(1, MIB));
    assert!(!vault.source("other.jpg").exists());
    vault.write("trip/new.jpg", "never held");

    let report = archive_in(vault, 29);
    assert_eq!([&report["kept"]["brought_back"]["count"], &report["removed"]["count"]], [2, 1]);
    let chunks = vault.names("chunks/");
    let report = archive_in(vault, 31);
    assert_eq!([&report["removed"]["count"], &report["new_files"], &report["chunks"]], [2, 0, 0]);
    assert_eq!(vault.names("chunks/"), chunks);
    assert!(!vault.source("trip/beach.jpg").exists());
}

#[test]
fn files_stay_for_thirty_days_and_then_go_with_no_upload() {
    stay_and_go_again(&Vault::in_folder(SPLITTING, REMOVING));
}

#[test]
#[ignore = "needs root, loop devices, and exfat-fuse"]
fn files_come_back_on_exfat() {
    let vault = Vault::in_folder(SPLITTING, REMOVING);
    let _disk = Disk::new(Format::Exfat, vault.source(""));
    stay_and_go_again(&vault);
}

#[test]
fn a_path_is_taken_as_it_is_on_disk_and_the_last_keep_counts() {
    let vault = Vault::in_folder(PLAIN, REMOVING);
    leave_only_pointers(&vault);
    chmod(vault.source("trip"), 0o750);
    symlink("source/trip", vault.path("shortcut")).unwrap();
    let mut from_inside = vault.command("get ../../plan.toml beach.jpg.pointer.arius ../other.jpg");
    RunOutput::of(from_inside.current_dir(vault.source("trip"))).ok().says("restored 2 files");
    assert_eq!(mode_of(vault.source("trip")), 0o750);

    vault.run("get plan.toml shortcut/beach.jpg --keep 3d").ok().says("1 identical file");
    archive_in(&vault, 4);
    assert!(vault.source("other.jpg").exists() && !vault.source("trip/beach.jpg").exists());

    vault.run("get plan.toml trip").exits(2).says("lies in no source");
    vault.run("get plan.toml source/absent").exits(1).says("nothing at absent");
    vault.run("get plan.toml source --keep soon").exits(2);
    vault.run("get plan.toml source --dry-run").ok().says("would restore 2 files");
    assert!(!vault.source("trip/beach.jpg").exists());
}

#[test]
fn a_pointer_that_was_moved_since_the_last_run_gives_its_own_content() {
    let vault = Vault::in_folder(SPLITTING, REMOVING);
    leave_only_pointers(&vault);
    let move_pointer = |from: &str, to: &str| {
        let pointer = |path| vault.source(format!("{path}.pointer.arius"));
        fs::rename(pointer(from), pointer(to)).unwrap();
    };
    fs::create_dir_all(vault.source("sorted/videos")).unwrap();
    move_pointer("trip/dive.mp4", "sorted/videos/best.mp4");
    move_pointer("other.jpg", "trip/beach.jpg");
    vault.run("get plan.toml source/sorted source/trip/beach.jpg.pointer.arius").ok().says("restored 2 files");
    assert!(fs::read(vault.source("sorted/videos/best.mp4")).unwrap() == noise(1, MIB));
    assert_eq!(text_of(vault.source("trip/beach.jpg")), "other");

    vault.write("stranger.pointer.arius", "ab".repeat(32));
    vault.run("get plan.toml source/stranger").exits(1).says("no snapshot of this repository has the content");
}

#[test]
fn neither_an_edit_nor_a_newer_pointer_is_replaced_unasked() {
    let vault = Vault::in_folder(PLAIN, REMOVING);
    vault.write("note", "first");
    let first = archive_in(&vault, 2)["snapshot"].as_str().unwrap().to_owned();
    vault.write("note", "second");
    archive_in(&vault, 3);

    let older = format!("get plan.toml source/note --snapshot {first}");
    vault.run(&older).exits(3).says("its pointer stands for other content");
    assert!(!vault.source("note").exists());
    vault.run(&format!("{older} --overwrite")).ok();
    assert_eq!(text_of(vault.source("note")), "first");

    vault.write("note", "an edit");
    vault.run("get plan.toml source/note").exits(3).says("--overwrite");
    assert_eq!(text_of(vault.source("note")), "an edit");
}

#[test]
fn the_job_and_the_source_of_a_table_are_found() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.set_manifest(
        "state-dir = 'state'\nrepository.main = { path = 'vault', encrypt = false }\n\
         repository.usb = { path = 'usb', encrypt = false }\n\
         job.mail = { repository = 'usb', source = 'source/mail' }\n\
         job.home = { repository = 'main', source = { docs = 'source/1', music = 'source/2' } }",
    );
    let paths = ["mail/inbox", "1/folder/letter", "2/song"];
    for path in paths {
        vault.write(path, path);
    }
    vault.run("plan.toml").ok();
    let archived = vault.source_tree();
    fs::remove_dir_all(vault.source("1/folder")).unwrap();
    fs::remove_file(vault.source("2/song")).unwrap();
    fs::remove_file(vault.source("mail/inbox")).unwrap();

    vault.run("get plan.toml source/mail source/2").exits(2).says("different jobs");
    vault.run("get plan.toml source/mail/inbox").ok();
    vault.run("get plan.toml source/1/folder/letter source/2").ok().says("restored 2 files");
    archived.assert_equals(&vault.source_tree());

    fs::remove_dir_all(vault.source("2")).unwrap();
    vault.run("get plan.toml source/2/song").exits(1).says("cannot open the source");
    assert!(!vault.source("2").exists());
}

#[test]
fn archived_content_is_rehydrated_only_once_its_cost_is_accepted() {
    let container = Container::in_memory();
    let (proxy, vault) = in_archive_tier(&container, REMOVING);
    archive_in(&vault, 2);
    vault.run("get plan.toml source/cold.bin").exits(1).says("1 chunk to rehydrate").says("--max-cost");
    assert_eq!(proxy.count(Operation::Copy, "chunks"), 0);

    vault.run("get plan.toml source/cold.bin --max-cost 1").exits(75);
    proxy.release("chunks-rehydrated/");
    vault.run("get plan.toml source/cold.bin").ok().says("deleted 1 rehydrated chunk");
    assert!(fs::read(vault.source("cold.bin")).unwrap() == noise(1, LARGE));
    let report = archive_in(&vault, 31);
    assert_eq!([&report["removed"]["count"], &report["chunks"]], [1, 0]);
}

#[test]
fn a_get_that_is_killed_or_meets_faults_leaves_no_wrong_file_and_is_finished_by_the_next() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, &format!("{SPLITTING}tier = 'hot'"), REMOVING);
    leave_only_pointers(&vault);
    let snapshots = vault.kept();

    proxy.inject(|request| {
        let reads_chunk = request.operation == Operation::Get && request.blob.starts_with("chunks/");
        reads_chunk.then_some(Fault::Stall)
    });
    let running = vault.in_background("get plan.toml source");
    running.until(|| proxy.fired() > 0);
    running.end_with(Signal::KILL);
    proxy.heal();
    archive_in(&vault, 3);
    assert_eq!(vault.kept(), snapshots);

    proxy.at_random(1, 0.2, Fault::TRANSIENT);
    vault.run("get plan.toml source").ok().says("restored 3 files");
    assert!(fs::read(vault.source("trip/dive.mp4")).unwrap() == noise(1, MIB));
    assert_eq!(names_in(vault.source("trip")).len(), 4);
}
