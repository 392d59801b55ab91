//! What is particular to files on Windows: their signals, flags, long paths and locks.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::support::files::{chmod, contents_under, let_files_rest, mode_of, mtime_of, names_in, set_mtime, text_of};
use crate::support::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox};
use crate::wine::{READ, SHARE_ALL, SHARE_NOTHING, SHARE_READ, WRITE, drive, is_hidden};

const FAST_HASH: &str = "fast-hash = true";
const MTIME: (i64, i64) = (1_500_000_000, 123_456_700);

fn is_read_only(sandbox: &Sandbox, path: &str) -> bool {
    mode_of(sandbox.path(path)) & 0o200 == 0
}

#[test]
fn the_change_time_and_the_id_give_an_edit_away() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, FAST_HASH);
    for name in ["untouched", "edited", "replaced"] {
        sandbox.write(name, "old");
        set_mtime(sandbox.source(name), MTIME);
    }
    let_files_rest();
    sandbox.archive_on_windows();
    assert_eq!(sandbox.archive_on_windows()["verdicts"]["signals_match"], 3);

    sandbox.write("edited", "new");
    sandbox.write("draft", "NEW");
    fs::rename(sandbox.source("draft"), sandbox.source("replaced")).unwrap();
    set_mtime(sandbox.source("edited"), MTIME);
    set_mtime(sandbox.source("replaced"), MTIME);
    let report = sandbox.archive_on_windows();
    assert_eq!(report["verdicts"]["signals_match"], 1);
    assert_eq!(report["verdicts"]["ctime_unexplained"], 1);
    assert_eq!(report["new_files"], 2);
}

#[test]
fn no_signal_is_trusted_on_a_network_drive() {
    let share = tempfile::tempdir_in(drive("n:")).unwrap();
    fs::write(share.path().join("photo"), "photo").unwrap();
    let sandbox = Sandbox::with(PLAIN_FOLDER, FAST_HASH);
    let source = format!(r"'N:\{}'", share.path().file_name().unwrap().display());
    sandbox.set_manifest(&text_of(sandbox.path("plan.toml")).replace("'source'", &source));
    // A file that was written within the last two seconds is hashed again in any case.
    for _ in 0..100 {
        let verdicts = &sandbox.archive_on_windows()["verdicts"];
        assert!(verdicts["signals_match"].is_null());
        if verdicts["fingerprint_matches"] == 1 {
            return;
        }
    }
    panic!("the fingerprint never decided");
}

#[test]
fn the_hash_cache_of_the_other_system_is_not_used() {
    let sandbox = Sandbox::plain_with_a_file(FAST_HASH);
    // The cache of a table is not named after a path, so both systems open the same one.
    sandbox.set_manifest(&text_of(sandbox.path("plan.toml")).replace("'source'", "{ top = 'source' }"));
    let_files_rest();
    sandbox.archive();
    assert_eq!(sandbox.archive()["report"]["reused"], 1);
    let on_windows = sandbox.windows("plan.toml --allow-moved-source --json").ok().first_step();
    assert_eq!(on_windows["report"]["verdicts"]["cache_miss"], 1);
    let on_linux = sandbox.run("plan.toml --allow-moved-source --json").ok().first_step();
    assert_eq!(on_linux["report"]["verdicts"]["cache_miss"], 1);
}

#[test]
fn flags_times_and_hard_links_survive_a_trip_through_linux() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    for name in ["plain", "read-only", "folder/hidden"] {
        sandbox.write(name, name);
    }
    fs::hard_link(sandbox.source("plain"), sandbox.source("link")).unwrap();
    set_mtime(sandbox.source("plain"), MTIME);
    sandbox.attrib("+r", r"source\read-only");
    sandbox.attrib("+h", r"source\folder\hidden");
    sandbox.attrib("+h", r"source\folder");
    sandbox.archive_on_windows();
    let assert_comes_back = |target: &str| {
        sandbox.windows(&format!("restore plan.toml --to {target}")).ok();
        let path = |name| sandbox.path(target).join(name);
        assert!(is_read_only(&sandbox, &format!("{target}/read-only")));
        assert!(!is_read_only(&sandbox, &format!("{target}/plain")));
        assert!(is_hidden(path("folder")) && is_hidden(path("folder/hidden")));
        assert!(!is_hidden(path("plain")));
        assert_eq!(mtime_of(path("plain")), MTIME);
        assert_eq!(path("link").metadata().unwrap().nlink(), 2);
    };
    assert_comes_back("direct");

    fs::remove_dir_all(sandbox.source("")).unwrap();
    sandbox.run("restore plan.toml --to source").ok();
    assert_eq!(mode_of(sandbox.source("read-only")), 0o400);
    assert_eq!(mode_of(sandbox.source("plain")), 0o600);
    assert_eq!(sandbox.source("plain").metadata().unwrap().uid(), sandbox.path("").metadata().unwrap().uid());
    sandbox.run("plan.toml --allow-moved-source").ok();
    assert_comes_back("through-linux");
}

#[test]
fn overwrite_replaces_a_read_only_file_and_puts_flags_right() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    for name in ["edited", "locked", "hidden"] {
        sandbox.write(name, "archived");
    }
    sandbox.archive_on_windows();
    sandbox.windows("restore plan.toml --to out").ok();
    fs::write(sandbox.path("out/edited"), "edited").unwrap();
    sandbox.attrib("+r", r"out\edited");
    sandbox.attrib("+r", r"out\locked");
    sandbox.attrib("+h", r"out\hidden");

    assert_eq!(sandbox.windows("restore plan.toml --to out --json").exits(3).json()["kept"], 3);
    sandbox.windows("restore plan.toml --to out --overwrite").ok();
    assert_eq!(contents_under(sandbox.path("out")), contents_under(sandbox.source("")));
    assert!(!is_read_only(&sandbox, "out/edited") && !is_read_only(&sandbox, "out/locked"));
    assert!(!is_hidden(sandbox.path("out/hidden")));
}

#[test]
fn long_paths_are_archived_and_restored() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    let deep = ["a folder with a name of some length"; 30].join("/");
    sandbox.write(format!("{deep}/{}", "n".repeat(255)), "deep");
    sandbox.archive_on_windows();
    let target = ["target-with-a-name-of-some-length"; 10].join("/");
    sandbox.windows(&format!("restore plan.toml --to {target}")).ok();
    assert_eq!(contents_under(sandbox.path(target)), contents_under(sandbox.source("")));
}

#[test]
fn a_locked_file_is_named_and_keeps_its_last_version() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    sandbox.write("mail.pst", "old");
    sandbox.archive_on_windows();
    sandbox.write("mail.pst", "newer");
    sandbox.write("log.txt", "a log");
    let _outlook = sandbox.hold(r"source\mail.pst", READ | WRITE, SHARE_NOTHING);
    let _logger = sandbox.hold(r"source\log.txt", WRITE, SHARE_ALL);

    let run = sandbox.windows("plan.toml --json").exits(3).says("mail.pst");
    assert_eq!(run.first_step()["report"]["carried_over"], 1);
    sandbox.windows("restore plan.toml --to out").exits(3);
    assert_eq!(text_of(sandbox.path("out/mail.pst")), "old");
    assert_eq!(text_of(sandbox.path("out/log.txt")), "a log");
}

#[test]
fn a_restore_leaves_a_locked_file_as_it_is() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.archive_on_windows();
    fs::create_dir(sandbox.path("out")).unwrap();
    fs::write(sandbox.path("out/first.txt"), "open in an editor").unwrap();
    let _editor = sandbox.hold(r"out\first.txt", READ, SHARE_READ);
    sandbox.windows("restore plan.toml --to out --overwrite").exits(1).says("first.txt: not restored");
    assert_eq!(names_in(sandbox.path("out")), ["first.txt"]);
    assert_eq!(text_of(sandbox.path("out/first.txt")), "open in an editor");
}

/// Wine lists a symlink to a folder as a reparse point, and cannot say where it leads.
#[test]
fn a_scan_does_not_enter_a_link_to_a_folder() {
    let sandbox = Sandbox::plain_with_a_file("");
    fs::create_dir(sandbox.path("outside")).unwrap();
    fs::write(sandbox.path("outside/private"), "private").unwrap();
    symlink("../outside", sandbox.source("junction")).unwrap();
    let run = sandbox.windows("plan.toml --json").exits(3).says("junction");
    assert_eq!(run.first_step()["report"]["files"], 1);
}

#[test]
fn what_windows_cannot_make_is_named() {
    let sandbox = Sandbox::plain_with_a_file("");
    symlink("first.txt", sandbox.source("symlink")).unwrap();
    RunOutput::of(std::process::Command::new("mkfifo").arg(sandbox.source("fifo"))).ok();
    chmod(sandbox.source("first.txt"), 0o444);
    sandbox.archive();
    sandbox.windows("restore plan.toml --to out").exits(3).says("symlink: left out").says("fifo: left out");
    assert_eq!(names_in(sandbox.path("out")), ["first.txt"]);
    assert!(is_read_only(&sandbox, "out/first.txt"));
}
