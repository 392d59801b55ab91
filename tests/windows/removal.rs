//! `remove-local`, which deletes through a handle that denies writers.

use std::fs;

use crate::support::files::{contents_under, mode_of, names_in, text_of};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox, noise};
use crate::wine::{READ, REMOVE_LOCAL, SHARE_ALL, SHARE_READ, WRITE, drive, is_hidden, windows_path};

#[test]
fn files_become_pointers_and_come_back_with_their_flags() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE_LOCAL);
    for name in ["hidden", "plain", "read-only"] {
        sandbox.write(name, name);
    }
    fs::hard_link(sandbox.source("plain"), sandbox.source("link")).unwrap();
    sandbox.attrib("+r", r"source\read-only");
    sandbox.attrib("+h", r"source\hidden");
    let originals = contents_under(sandbox.source(""));

    assert_eq!(sandbox.archive_on_windows()["removed"]["count"], 4);
    let pointers = ["hidden", "link", "plain", "read-only"].map(|name| format!("{name}.pointer.arius"));
    assert_eq!(names_in(sandbox.source("")), pointers);
    assert_eq!(sandbox.archive_on_windows()["pointer_only"], 4);

    sandbox.windows("get plan.toml source").ok();
    for (path, content) in originals {
        assert_eq!(fs::read(sandbox.source(path)).unwrap(), content);
    }
    assert!(is_hidden(sandbox.source("hidden")));
    assert_eq!(mode_of(sandbox.source("read-only")) & 0o200, 0);
}

#[test]
fn a_file_stays_while_another_program_has_it_open() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE_LOCAL);
    for name in ["free", "viewed", "written"] {
        sandbox.write(name, name);
    }
    let writer = sandbox.hold(r"source\written", WRITE, SHARE_ALL);
    let viewer = sandbox.hold(r"source\viewed", READ, SHARE_READ);
    let report = sandbox.archive_on_windows();
    assert_eq!(report["removed"]["count"], 1);
    assert_eq!(report["kept"]["in_use"]["count"], 2);
    assert_eq!(text_of(sandbox.source("written")), "written");
    assert_eq!(text_of(sandbox.source("viewed")), "viewed");

    drop((writer, viewer));
    assert_eq!(sandbox.archive_on_windows()["removed"]["count"], 2);
}

#[test]
fn no_writer_gets_in_while_the_file_is_verified() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE_LOCAL);
    sandbox.write("video", noise(1, 100 << 20));
    let prober = sandbox.probe(r"source\video");
    // A run may find the file open, in the instant between two tries.
    let is_removed = (0..10).any(|_| sandbox.archive_on_windows()["removed"]["count"] == 1);
    assert!(is_removed);
    prober.wait().says("refused");
}

#[test]
fn a_file_that_no_restore_could_name_stays() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE_LOCAL);
    sandbox.write("dot.", "only copy");
    sandbox.write("aux.txt", "only copy");
    sandbox.write("Trip./photo", "only copy");
    let run = sandbox.windows("plan.toml --json").exits(3).says("could not bring it back");
    assert_eq!(run.first_step()["report"]["files"], 3);
    assert_eq!(text_of(sandbox.source("Trip./photo")), "only copy");
    assert_eq!(text_of(sandbox.source("dot.")), "only copy");
    assert_eq!(text_of(sandbox.source("aux.txt")), "only copy");
}

#[test]
fn a_file_on_a_network_drive_must_first_rest_for_a_day() {
    let share = tempfile::tempdir_in(drive("n:")).unwrap();
    fs::write(share.path().join("photo"), "photo").unwrap();
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE_LOCAL);
    let source = format!(r"'N:\{}'", share.path().file_name().unwrap().display());
    sandbox.set_manifest(&text_of(sandbox.path("plan.toml")).replace("'source'", &source));
    assert_eq!(sandbox.archive_on_windows()["kept"]["too_recent"]["count"], 1);
    assert_eq!(text_of(share.path().join("photo")), "photo");
}

#[test]
fn excluded_files_stay_however_their_paths_are_typed() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    let kept = ["A.PSD", "Camera Roll/cache/thumb", "Deep/er/full", "Trip [2019]/photo"];
    for name in kept.into_iter().chain(["photo"]) {
        sandbox.write(name, name);
    }
    let full_path = windows_path(&sandbox.source("Deep/er")).to_uppercase();
    let patterns = format!(r"['*.psd', 'camera roll\cache', '{full_path}', 'Trip [2019]']");
    sandbox.configure(PLAIN_FOLDER, &format!("{REMOVE_LOCAL}\nexclude = {patterns}"));
    let report = sandbox.archive_on_windows();
    assert_eq!(report["files"], 1);
    assert_eq!(report["removed"]["count"], 1);
    for name in kept {
        assert_eq!(text_of(sandbox.source(name)), name);
    }
}
