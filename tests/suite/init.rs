//! `init` by flags.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::azurite::{ACCOUNT, KEY};
use crate::support::container::Container;
use crate::support::files::run_script;
use crate::support::sandbox::{FOLDER, PASSPHRASE, PLAIN_FOLDER, RunOutput, Sandbox};
use crate::support::tree::Tree;

#[test]
fn it_writes_a_manifest_that_runs_and_a_private_passphrase() {
    let sandbox = Sandbox::new();
    sandbox.write("My \"Photos\"/a", "a");
    fs::create_dir(sandbox.path("etc")).unwrap();
    let mut init = sandbox.command("init etc/new.toml --path vault --schedule weekly --on-disk files-and-pointers");
    RunOutput::of(init.args(["--fast-hash", "--source", "source/My \"Photos\""])).ok().says("recovery key");
    assert_eq!(sandbox.path("etc/new.pass").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let text = fs::read_to_string(sandbox.path("etc/new.toml")).unwrap();
    assert!(!text.contains(fs::read_to_string(sandbox.path("etc/new.pass")).unwrap().trim()));

    // Turn on every commented key, and keep the state inside the sandbox.
    let uncommented = ["removable", "exclude", "steps", "keep"]
        .iter()
        .fold(text, |text, key| text.replace(&format!("# {key} = "), &format!("{key} = ")));
    fs::write(sandbox.path("etc/new.toml"), format!("state-dir = 'state'\n{uncommented}")).unwrap();
    sandbox.run("validate etc/new.toml").ok().says("weekly").says("archive, cleanup");
    sandbox.run("etc/new.toml --allow-new-repository").ok().says("my-photos: archive").says("wrote 1 pointer");
    assert!(sandbox.path("vault/snapshots").is_dir());
}

#[test]
fn it_writes_a_manifest_for_azure() {
    let sandbox = Sandbox::new();
    // With no key file, `init` makes no request.
    let ran = sandbox.run("init --source source --account nas --container inbox --key-file key --on-disk pointers");
    ran.ok().says("cannot tell whether a repository exists");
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

fn archived(repository: &str) -> Sandbox {
    let sandbox = Sandbox::with(repository, "");
    sandbox.write("photo", "photo");
    sandbox.archive();
    sandbox
}

#[track_caller]
fn assert_needs_the_real_passphrase(sandbox: &Sandbox, place: &str) {
    let init = format!("init new.toml --source source {place}");
    sandbox.run(&init).exits(2).says("exists there already").says("--passphrase-file");
    fs::write(sandbox.path("given"), "a guess").unwrap();
    sandbox.run(&format!("{init} --passphrase-file given")).exits(1).says("wrong passphrase");
    assert!(!sandbox.path("new.toml").exists() && !sandbox.path("new.pass").exists());
    fs::write(sandbox.path("given"), PASSPHRASE).unwrap();
    sandbox.run(&format!("{init} --passphrase-file given")).ok().says("exists already");
    sandbox.run("snapshots new.toml").ok().says("1 snapshot");
}

#[test]
fn an_existing_repository_needs_its_real_passphrase() {
    assert_needs_the_real_passphrase(&archived(FOLDER), "--path vault");

    // Like a repository of Arius's, it has no config. macOS has also left its own files in it.
    let of_arius = archived(&format!("{FOLDER}\nshared-with-arius = true"));
    fs::remove_dir_all(of_arius.path("vault/arius-run")).unwrap();
    for number in 0..6 {
        fs::write(of_arius.path(format!("vault/snapshots/._{number}")), "resource fork").unwrap();
    }
    assert_needs_the_real_passphrase(&of_arius, "--path vault");

    let container = Container::in_memory();
    let sandbox = archived(&(container.toml() + "tier = 'hot'"));
    fs::write(sandbox.path("key"), KEY).unwrap();
    let Container { name, endpoint, .. } = &container;
    let account = format!("--account {ACCOUNT} --endpoint {endpoint} --key-file key");
    assert_needs_the_real_passphrase(&sandbox, &format!("{account} --container {name}"));
    let ran = sandbox.run(&format!("init other.toml --source source {account} --container absent")).ok();
    assert_eq!(ran.says("recovery key").stderr, "");
}

#[test]
fn on_a_terminal_it_asks_until_the_passphrase_opens_the_repository() {
    let sandbox = archived(FOLDER);
    let script = format!(
        "touch screen
         prompts() {{ for _ in $(seq 900); do [ $(grep -c 'recovery key:' screen) -ge $1 ] && return; sleep 0.1; done; }}
         (prompts 1; echo a guess; prompts 2; echo {PASSPHRASE}) |
             script -qec '$RUN init new.toml --source source --path vault' /dev/null >> screen
         cat screen"
    );
    run_script(&sandbox, &script).ok().says("wrong passphrase");
    sandbox.run("snapshots new.toml").ok().says("1 snapshot");
}

#[test]
fn an_existing_repository_without_encryption_gets_no_passphrase() {
    let sandbox = archived(PLAIN_FOLDER);
    sandbox.run("init new.toml --source source --path vault").ok().says("not encrypted");
    assert!(!sandbox.path("new.pass").exists());
    sandbox.run("snapshots new.toml").ok().says("1 snapshot");
}

#[test]
fn it_writes_a_manifest_with_a_second_copy() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "a");
    let init = "init new.toml --source source --path first --copy-to second --copy-to-removable usb/vault";
    sandbox.run(init).ok().says("key export new.toml --repository local");
    let text = fs::read_to_string(sandbox.path("new.toml")).unwrap();
    fs::write(sandbox.path("new.toml"), format!("state-dir = 'state'\n{text}")).unwrap();
    sandbox.run("new.toml").ok().says("archive (copy-2)").says("archive (copy-3): skipped");
    assert!(sandbox.path("first/snapshots").is_dir() && sandbox.path("second/snapshots").is_dir());

    sandbox.run("init other.toml --source source --path third --copy-to second").exits(1).says("wrong passphrase");
    sandbox.run("init other.toml --source source --path third --copy-to third").exits(2).says("the same place");
    assert!(!sandbox.path("other.toml").exists());
}
