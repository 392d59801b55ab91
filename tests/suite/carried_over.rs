//! A path that cannot be read keeps its last version, and a lone pointer's file never drops out in silence.

use std::fs;

use crate::removal::REMOVE;
use crate::support::arius::sha256_hex;
use crate::support::files::{chmod, contents_under, names_in, run_unprivileged, snapshot_of, text_of};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox};

fn restored_text(sandbox: &Sandbox, path: &str, exit_code: i32) -> String {
    let _ = fs::remove_dir_all(sandbox.path("back"));
    sandbox.run("restore plan.toml --to back --no-pointers").exits(exit_code);
    text_of(sandbox.path("back").join(path))
}

#[test]
fn an_unreadable_folder_or_file_outlives_retention() {
    let job = "steps = ['archive', 'cleanup']\nkeep = { last = 2 }";
    let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}trash-for = '0s'"), job);
    for name in ["photos/2024/beach", "letter", "lost+found/orphan"] {
        sandbox.write(name, name);
    }
    std::os::unix::fs::symlink("2024", sandbox.source("photos/latest")).unwrap();
    chmod(sandbox.source("lost+found"), 0);
    let first = snapshot_of(&run_unprivileged(&sandbox, "plan.toml --json").exits(3).first_step());
    chmod(sandbox.source("photos"), 0);
    chmod(sandbox.source("letter"), 0);
    for day in 0..4 {
        sandbox.write("diary", day.to_string());
        let ran = run_unprivileged(&sandbox, "plan.toml --json").exits(3).says("photos: carried over").says(&first);
        assert_eq!(ran.first_step()["report"]["carried_over"], 2);
    }
    assert!(!sandbox.path("vault/snapshots").join(first).exists());
    assert_eq!(run_unprivileged(&sandbox, "plan.toml --json").exits(3).first_step()["report"]["changed"], false);
    sandbox.run("check plan.toml --read-data").ok();
    assert_eq!(restored_text(&sandbox, "photos/latest/beach", 3), "photos/2024/beach");
    assert_eq!(names_in(sandbox.path("back")), ["diary", "letter", "photos"]);

    for name in ["photos", "letter", "lost+found"] {
        chmod(sandbox.source(name), 0o700);
    }
    run_unprivileged(&sandbox, "plan.toml").ok();
    sandbox.assert_restores_source();
}

#[test]
fn a_damaged_lone_pointer_is_named_and_its_file_keeps_its_last_version() {
    let hash = sha256_hex("photo");
    for damage in [&hash[..20], "", &"\0".repeat(64), &"0".repeat(64), &"x".repeat(5000)] {
        for name in ["photo", "\u{e9}t\u{e9}"] {
            let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE);
            let pointer = format!("{name}.pointer.arius");
            sandbox.write(name, "photo");
            sandbox.write("other", "other");
            sandbox.archive();
            sandbox.write(&pointer, damage);
            for _ in 0..2 {
                sandbox.run("plan.toml").exits(3).says(&pointer).says("carried over");
            }
            assert_eq!(restored_text(&sandbox, name, 3), "photo");
            assert_eq!(names_in(sandbox.path("back")).len(), 2);

            sandbox.write(&pointer, &hash);
            sandbox.archive();
            assert_eq!(restored_text(&sandbox, name, 0), "photo");
        }
    }
}

#[test]
fn a_lone_pointer_whose_name_a_folder_has_taken_is_named() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE);
    sandbox.write("scan", "scan");
    sandbox.archive();
    sandbox.write("scan/page", "page");
    sandbox.run("plan.toml").exits(3).says("scan.pointer.arius").says("rename");
}

#[test]
fn lone_pointers_stay_when_their_folder_is_excluded() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "write-pointers = true");
    for name in ["old/a/gone", "old/a/present", "old/b/present", "new"] {
        sandbox.write(name, name);
    }
    sandbox.archive();
    fs::remove_file(sandbox.source("old/a/gone")).unwrap();
    sandbox.configure(PLAIN_FOLDER, "write-pointers = true\nexclude = ['old/']");
    assert_eq!(sandbox.archive()["report"]["pointer_only"], 1);
    assert_eq!(sandbox.archive()["report"]["changed"], false);
    assert_eq!(restored_text(&sandbox, "old/a/gone", 0), "old/a/gone");
    assert_eq!(contents_under(sandbox.path("back")).len(), 2);
    assert_eq!(names_in(sandbox.path("back/old")), ["a"]);

    fs::remove_file(sandbox.source("old/a/gone.pointer.arius")).unwrap();
    assert_eq!(sandbox.archive()["report"]["files"], 1);
}

#[test]
fn a_lone_pointer_may_name_content_that_a_later_file_of_the_run_brings() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.write("a.pointer.arius", sha256_hex("new"));
    sandbox.write("z", "new");
    let report = sandbox.archive()["report"].clone();
    assert_eq!(report["pointer_only"], 1);
    assert_eq!(report["new_files"], 2);
    assert_eq!(restored_text(&sandbox, "a", 0), "new");
}
