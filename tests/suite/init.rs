//! `init` by flags.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::sandbox::{Ran, Sandbox};
use crate::support::tree::Tree;

#[test]
fn it_writes_a_manifest_that_runs_and_a_private_passphrase() {
    let sandbox = Sandbox::new();
    sandbox.write("My \"Photos\"/a", "a");
    fs::create_dir(sandbox.path("etc")).unwrap();
    let mut init = sandbox.command("init etc/new.toml --path vault --schedule weekly --on-disk files-and-pointers");
    Ran::of(init.args(["--fast-hash", "--source", "source/My \"Photos\""])).ok().says("recovery key");
    assert_eq!(sandbox.path("etc/new.pass").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let text = fs::read_to_string(sandbox.path("etc/new.toml")).unwrap();
    assert!(!text.contains(fs::read_to_string(sandbox.path("etc/new.pass")).unwrap().trim()));

    // With every commented key turned on, and the state kept inside the sandbox.
    let uncommented = ["removable", "exclude", "steps", "keep"]
        .iter()
        .fold(text, |text, key| text.replace(&format!("# {key} = "), &format!("{key} = ")));
    fs::write(sandbox.path("etc/new.toml"), format!("state-dir = 'state'\n{uncommented}")).unwrap();
    sandbox.run("validate etc/new.toml").ok().says("weekly").says("archive, cleanup");
    sandbox.run("etc/new.toml").ok().says("my-photos: archive").says("wrote 1 pointer");
    assert!(sandbox.path("vault/snapshots").is_dir());
}

#[test]
fn it_writes_a_manifest_for_azure() {
    let sandbox = Sandbox::new();
    sandbox.run("init --source source --account nas --container inbox --key-file key --on-disk pointers").ok();
    sandbox.run("validate arius-run.toml").ok().says("nas/inbox, archive tier").says("pointers only");
}

#[test]
fn a_refusal_leaves_nothing_behind_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("taken.pass"), "precious").unwrap();
    let before = Tree::read(&sandbox.path("")).without_folder_times();
    for (words, code, message) in [
        ("plan.toml --source source --path vault", 1, "overwrites nothing"),
        ("taken.toml --source source --path vault", 1, "overwrites nothing"),
        ("nowhere/new.toml --source source --path vault", 2, "cannot find its folder"),
        ("--source source", 2, "no terminal"),
        ("--source source --path vault --schedule sometimes", 2, "five cron fields"),
        ("--source source --account nas --container No_Good --key-file key", 2, "a container's name"),
        ("source/in.toml --source source --path vault --on-disk pointers", 2, "it would remove"),
    ] {
        sandbox.run(&format!("init {words}")).exits(code).says(message);
    }
    before.assert_equals(&Tree::read(&sandbox.path("")).without_folder_times());
}
