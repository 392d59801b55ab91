//! Pointer files, beside their files and alone.

use std::fs;

use crate::support::arius::sha256_hex;
use crate::support::files::{chmod, contents_under, mode_of, mtime_of, names_in, set_mtime, text_of};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox};
use crate::support::tree::Tree;

fn with_photo(job: &str) -> Sandbox {
    let sandbox = Sandbox::with(PLAIN_FOLDER, job);
    sandbox.write("photo", "photo");
    sandbox.archive();
    sandbox
}

#[test]
fn pointers_are_written_only_on_request_and_follow_their_files() {
    let sandbox = with_photo("");
    assert_eq!(names_in(sandbox.source("")), ["photo"]);
    sandbox.configure(PLAIN_FOLDER, "write-pointers = true");
    sandbox.run("plan.toml --dry-run").ok().says("would write 1 pointer");
    assert_eq!(names_in(sandbox.source("")), ["photo"]);

    let pointer = sandbox.source("photo.pointer.arius");
    for content in ["photo", "retouched"] {
        sandbox.write("photo", content);
        chmod(sandbox.source("photo"), 0o600);
        assert_eq!(sandbox.archive()["report"]["pointers_written"], 1);
        assert_eq!(text_of(&pointer), sha256_hex(content));
        assert_eq!((mtime_of(&pointer), mode_of(&pointer)), (mtime_of(sandbox.source("photo")), 0o600));
        let again = sandbox.archive();
        assert_eq!((&again["report"]["pointers_written"], &again["report"]["changed"]), (&0.into(), &false.into()));
    }
}

#[test]
fn a_restore_writes_pointers_when_the_job_does() {
    let sandbox = with_photo("");
    sandbox.run("restore plan.toml --to without").ok();
    sandbox.configure(PLAIN_FOLDER, "write-pointers = true");
    sandbox.run("restore plan.toml --to refused --no-pointers").ok();
    sandbox.run("restore plan.toml --to with").ok();
    assert_eq!(names_in(sandbox.path("without")), ["photo"]);
    assert_eq!(names_in(sandbox.path("refused")), ["photo"]);
    assert_eq!(text_of(sandbox.path("with/photo.pointer.arius")), sha256_hex("photo"));
}

#[test]
fn a_lone_pointer_stays_in_every_snapshot_whatever_the_options() {
    let sandbox = with_photo("write-pointers = true");
    fs::remove_file(sandbox.source("photo")).unwrap();
    for job in ["", "fast-hash = true", "exclude = ['*.arius', 'photo']"] {
        sandbox.configure(PLAIN_FOLDER, job);
        sandbox.write("other", job);
        assert_eq!(sandbox.archive()["report"]["pointer_only"], 1);
        sandbox.run("restore plan.toml --to back --path photo").ok().says("restored 1 file");
        assert_eq!(text_of(sandbox.path("back/photo")), "photo");
        fs::remove_dir_all(sandbox.path("back")).unwrap();
    }
}

#[test]
fn pointers_are_read_as_people_and_arius_5_saved_them() {
    let sandbox = with_photo("");
    let hash = sha256_hex("photo");
    let legacy = format!(r#"{{"binaryHash":"{hash}","other":1}}"#);
    let utf16: Vec<_> = format!("\u{feff}{hash}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    sandbox.write("padded.POINTER.Arius", format!("\u{feff} {}\r\n", hash.to_uppercase()));
    sandbox.write("utf16.pointer.arius", utf16);
    for name in ["legacy.pointer.arius", "photo.pointer.arius"] {
        sandbox.write(name, &legacy);
        set_mtime(sandbox.source(name), (1_500_000_000, 100));
    }
    assert_eq!(sandbox.archive()["report"]["pointer_only"], 3);
    for name in ["legacy.pointer.arius", "photo.pointer.arius"] {
        assert_eq!(
            (text_of(sandbox.source(name)), mtime_of(sandbox.source(name))),
            (hash.clone(), (1_500_000_000, 100))
        );
    }
    assert!(sandbox.archive()["report"]["snapshot"].is_null());
    sandbox.run("restore plan.toml --to back").ok();
    assert_eq!(names_in(sandbox.path("back")), ["legacy", "padded", "photo", "utf16"]);
    assert!(contents_under(sandbox.path("back")).values().all(|bytes| bytes == b"photo"));
}

#[test]
fn an_ordinary_file_with_the_suffix_is_archived_and_never_overwritten() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    sandbox.write("x.pointer.arius", "notes");
    sandbox.write("twice.pointer.arius.pointer.arius", sha256_hex("notes"));
    sandbox.archive();
    sandbox.assert_restores_source();

    sandbox.write("x", "its pointer's name is taken");
    let before = Tree::read(&sandbox.source("")).without_folder_times();
    sandbox.configure(PLAIN_FOLDER, "remove-local = true\nremove-after = '0s'");
    sandbox.run("plan.toml").exits(3).says("its pointer cannot be written");
    before.assert_equals(&Tree::read(&sandbox.source("")).without_folder_times());
    sandbox.assert_restores_source();
}

#[test]
fn a_lone_pointer_to_unknown_content_is_named() {
    let sandbox = with_photo("");
    sandbox.write("lost.pointer.arius", sha256_hex("never archived"));
    let ran = sandbox.run("plan.toml --json").exits(3).says("lost.pointer.arius").says("lacks its content");
    assert_eq!(ran.first_step()["report"]["complete"], false);
    assert!(sandbox.source("lost.pointer.arius").exists());
}

#[test]
fn a_lone_pointer_may_name_content_that_an_earlier_file_of_the_run_brings() {
    let sandbox = with_photo("");
    sandbox.write("a", "new");
    sandbox.write("b.pointer.arius", sha256_hex("new"));
    assert_eq!(sandbox.archive()["report"]["pointer_only"], 1);
    sandbox.run("restore plan.toml --to back").ok();
    assert_eq!(text_of(sandbox.path("back/b")), "new");
}

#[test]
fn a_pointer_that_arius_wrote_is_left_as_it_is() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "write-pointers = true");
    sandbox.write("photo", "photo");
    sandbox.write("photo.pointer.arius", sha256_hex("photo"));
    set_mtime(sandbox.source("photo"), (1_500_000_000, 123_456_789));
    set_mtime(sandbox.source("photo.pointer.arius"), (1_500_000_000, 123_456_700));
    assert_eq!(sandbox.archive()["report"]["pointers_written"], 0);
}
