//! Every command on every kind of store, and an archive that passes from one system to the other.

use std::fs;

use crate::support::container::Container;
use crate::support::files::{contents_under, text_of};
use crate::support::sandbox::{FOLDER, PLAIN_FOLDER, Sandbox, noise};
use crate::wine::{REMOVE_LOCAL, drive, windows_path};

const SPLITS: &str = "split-above = '4MiB'\n";

fn fill(sandbox: &Sandbox) {
    sandbox.write("note.txt", "a note");
    sandbox.write("empty", "");
    sandbox.write("été 写真/large.jpg", noise(1, 1_500_000));
    sandbox.write("mail/split.pst", noise(2, 5 << 20));
}

fn goes_through_every_command(repository: &str) {
    let sandbox = Sandbox::with(&format!("{repository}\n{SPLITS}trash-for = '0s'"), "keep = { last = 5 }");
    fill(&sandbox);
    let first = sandbox.archive_on_windows();
    assert_eq!(first["files"], 4);
    assert_eq!(first["split_files"], 1);
    let first_name = first["snapshot"].as_str().unwrap();
    sandbox.write("note.txt", "a longer note");
    assert_eq!(sandbox.archive_on_windows()["new_files"], 1);

    sandbox.windows("ls plan.toml").ok().says("été 写真");
    sandbox.windows("find plan.toml *.jpg").ok().says("été 写真/large.jpg");
    sandbox.windows("diff plan.toml").ok().says("note.txt");
    assert_eq!(sandbox.windows("cat plan.toml note.txt").ok().stdout, "a longer note");
    let binary = sandbox.windows_command(r"cat plan.toml mail\split.pst").output().unwrap();
    assert!(binary.stdout == noise(2, 5 << 20));

    sandbox.windows(&format!("forget plan.toml {first_name} --yes")).ok();
    sandbox.windows("repair plan.toml").ok();
    sandbox.windows("cleanup plan.toml").ok();
    sandbox.windows("check plan.toml --read-data").ok().says("checked 1 snapshot").says("no damage found");

    sandbox.windows("restore plan.toml --to on-windows").ok();
    sandbox.run("restore plan.toml --to on-linux").ok();
    let source = contents_under(sandbox.source(""));
    assert!(contents_under(sandbox.path("on-windows")) == source);
    assert!(contents_under(sandbox.path("on-linux")) == source);
}

#[test]
fn every_command_works_on_an_encrypted_folder() {
    goes_through_every_command(FOLDER);
}

#[test]
fn every_command_works_on_azure() {
    let container = Container::in_memory();
    goes_through_every_command(&format!("{}tier = 'hot'\nencrypt = false", container.toml()));
}

#[test]
fn every_command_works_on_s3() {
    let bucket = Container::on_moto();
    goes_through_every_command(&format!("{}tier = 'standard'\nencrypt = false", bucket.toml()));
}

#[test]
fn a_repository_can_lie_on_a_network_drive() {
    let share = tempfile::tempdir_in(drive("n:")).unwrap();
    let name = share.path().file_name().unwrap().display();
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.configure(&format!("path = 'N:\\{name}\\vault'\nencrypt = false"), "");
    sandbox.archive_on_windows();
    sandbox.write("second.txt", "second");
    sandbox.archive_on_windows();
    assert_eq!(share.path().join("vault/snapshots").read_dir().unwrap().count(), 2);
    sandbox.windows("check plan.toml --read-data").ok().says("no damage found");
}

#[test]
fn an_archive_is_continued_on_the_other_system_without_an_upload() {
    let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}{SPLITS}"), "fast-hash = true");
    fill(&sandbox);
    sandbox.archive();
    sandbox.windows("restore plan.toml --to moved").ok();
    assert!(contents_under(sandbox.path("moved")) == contents_under(sandbox.source("")));
    fs::remove_dir_all(sandbox.source("")).unwrap();
    fs::rename(sandbox.path("moved"), sandbox.source("")).unwrap();
    sandbox.lose_state();

    sandbox.windows("plan.toml").exits(1).says("--allow-moved-source");
    let on_windows = sandbox.windows("plan.toml --allow-moved-source --json").ok().first_step();
    assert_eq!(on_windows["report"]["files"], 4);
    assert_eq!(on_windows["report"]["new_bytes"], 0);

    sandbox.write("from windows.txt", "new");
    sandbox.archive_on_windows();
    let on_linux = sandbox.run("plan.toml --allow-moved-source --json").ok().first_step();
    assert_eq!(on_linux["report"]["files"], 5);
    assert_eq!(on_linux["report"]["new_bytes"], 0);
}

#[test]
fn pointers_from_linux_bring_files_back_on_windows() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE_LOCAL);
    sandbox.write("album/photo.jpg", "a photo");
    sandbox.archive();
    let report = sandbox.windows("plan.toml --allow-moved-source --json").ok().first_step()["report"].clone();
    assert_eq!(report["pointer_only"], 1);
    let pointer = windows_path(&sandbox.source("album/photo.jpg.pointer.arius"));
    sandbox.windows(&format!("get plan.toml {pointer}")).ok();
    assert_eq!(text_of(sandbox.source("album/photo.jpg")), "a photo");
}

#[test]
fn copies_are_filled_and_an_absent_drive_is_skipped() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.set_manifest(
        r"state-dir = 'state'
        repository.first = { path = 'first', encrypt = false }
        repository.second = { path = 'second', encrypt = false }
        repository.third = { path = 'third', encrypt = false }
        repository.usb = { path = 'Q:\vault', encrypt = false, removable = true }
        job.photos = { source = 'source', repository = ['first', 'second', 'usb'] }",
    );
    sandbox.windows("plan.toml").ok().says(r"Q:\vault is absent");
    sandbox.windows("copy plan.toml --from second --to third").ok();
    for name in ["first", "second", "third"] {
        sandbox.windows(&format!("restore plan.toml --repository {name} --to from-{name}")).ok();
        assert_eq!(text_of(sandbox.path(format!("from-{name}/first.txt"))), "first");
    }
}
