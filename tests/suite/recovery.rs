//! Getting data back after a disaster, as docs/recovery.md describes it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use crate::attributes::ODD_NAMES;
use crate::support::files::{contents_under, flip_byte, mtime_of, names_in, set_mtime, snapshot_of, text_of};
use crate::support::sandbox::{FOLDER, PASSPHRASE, PLAIN_FOLDER, RunOutput, Sandbox, noise};
use crate::support::tree::Tree;

#[test]
fn the_recovery_key_and_a_manifest_with_no_job_restore_from_bodies_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("in/photo", "photo");
    sandbox.archive();
    fs::write(sandbox.path("key"), sandbox.run("key export plan.toml").ok().stdout).unwrap();
    let disaster = "state-dir = 'new'\n[repository.vault]\npath = 'vault'\npassphrase = { file = 'key' }";
    fs::write(sandbox.path("rescue.toml"), disaster).unwrap();
    sandbox.run("ls rescue.toml in").ok().says("photo");

    sandbox.set_manifest(&text_of(sandbox.path("plan.toml")).replace("job.photos", "job.music"));
    sandbox.archive();
    fs::remove_dir_all(sandbox.path("vault/.arius-run")).unwrap();
    sandbox.run("snapshots rescue.toml").ok().says("photos").says("music");
    assert_ne!(sandbox.run("restore rescue.toml --to back").says("--job").code, Some(0));
    sandbox.run("restore rescue.toml --job photos --to back").ok();
    Tree::read(&sandbox.source("")).assert_equals(&Tree::read(&sandbox.path("back")));
}

pub fn recover(sandbox: &Sandbox, secret: &str, words: &str) -> RunOutput {
    fs::write(sandbox.path("secret"), secret).unwrap();
    let mut script = Command::new("python3");
    script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/recover.py")).current_dir(sandbox.path(""));
    RunOutput::of(script.args(["--secret-file", "secret", "vault"]).args(words.split_whitespace()))
}

#[test]
#[ignore = "needs Python"]
fn the_script_restores_with_the_passphrase_or_the_recovery_key() {
    for setting in ["", "encrypt = false", "shared-with-arius = true"] {
        let sandbox = Sandbox::with(&format!("{FOLDER}\n{setting}"), "");
        for name in ODD_NAMES.map(OsStr::from_bytes) {
            sandbox.write(Path::new(name).join(name), name.as_bytes());
        }
        sandbox.write("streamed", noise(1, 1 << 16).repeat(260));
        sandbox.write("member", noise(2, 300_000));
        sandbox.write("twin", noise(2, 300_000));
        sandbox.write("empty", "");
        set_mtime(sandbox.source("twin"), (-86_400, 0));
        let snapshot = snapshot_of(&sandbox.archive());
        recover(&sandbox, PASSPHRASE, "").ok().says(&snapshot).says("photos");
        recover(&sandbox, &format!("{PASSPHRASE}\r\n"), &format!("{snapshot} back")).ok();
        assert!(contents_under(sandbox.path("back")) == contents_under(sandbox.source("")));
        assert_eq!(mtime_of(sandbox.path("back/twin")), (-86_400, 0));
        if setting != "encrypt = false" {
            recover(&sandbox, "wrong", "").exits(1).says("wrong passphrase");
        }
        if setting.is_empty() {
            let key = sandbox.run("key export plan.toml").ok().stdout;
            fs::remove_dir_all(sandbox.path("vault/arius-run/keys")).unwrap();
            recover(&sandbox, &key, &format!("{snapshot} by-key")).ok();
            assert!(contents_under(sandbox.path("by-key")) == contents_under(sandbox.source("")));
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn the_script_names_what_is_damaged_and_restores_the_rest() {
    let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}bundle-below = '4KiB'"), "");
    sandbox.write("damaged", noise(1, 9000));
    sandbox.write("whole", "whole");
    let snapshot = snapshot_of(&sandbox.archive());
    flip_byte(sandbox.path("vault/chunks").join(crate::support::arius::sha256_hex(noise(1, 9000))), 4000);
    recover(&sandbox, "", &format!("{snapshot} back")).exits(1).says("back/damaged' was not restored");
    assert_eq!(names_in(sandbox.path("back")), ["whole"]);
    recover(&sandbox, "", &format!("{snapshot} back")).exits(1).says("exists");
    recover(&sandbox, "", "latest other").exits(1).says("no snapshot is named 'latest'");
}
