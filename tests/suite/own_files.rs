//! `remove-local` never touches a repository, a state folder, the manifest or a secret, however it reaches them.

use std::fs;

use crate::removal::REMOVE;
use crate::support::files::{contents_under, names_in, text_of};
use crate::support::mounts::View;
use crate::support::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox};

#[test]
#[ignore = "needs root"]
fn a_passphrase_and_a_manifest_that_are_named_through_a_mount_stay() {
    for mount in [View::bind, View::bindfs] {
        let sandbox = Sandbox::new();
        let manifest = format!(
            "state-dir = '../state'\n[repository.main]\npath = '../vault'\npassphrase = {{ file = 'vault.pass' }}\n\
             [job.photos]\nsource = '../source'\nrepository = 'main'\n{REMOVE}"
        );
        sandbox.write("arius/vault.pass", "open sesame\n");
        sandbox.write("arius/plan.toml", manifest);
        sandbox.write("photo", "photo");
        let _view = mount(sandbox.source("arius"), sandbox.path("config"));
        let report = sandbox.run("config/plan.toml --json").ok().says("vault.pass").first_step()["report"].clone();
        assert_eq!(names_in(sandbox.source("arius")), ["plan.toml", "vault.pass"]);
        assert_eq!(report["kept"]["own_file"]["count"], 2);
        assert_eq!(report["removed"]["count"], 1);
    }
}

#[test]
fn a_secret_stays_whichever_way_it_is_fetched() {
    let sandbox = Sandbox::with("path = 'vault'\npassphrase = { env = 'PASS' }", REMOVE);
    let run = |words: &str| RunOutput::of(sandbox.command(words).env("PASS", "open sesame")).ok();
    sandbox.write("copy.txt", "\u{feff}open sesame\r\n");
    sandbox.write("secrets.env", "OTHER=1\nexport PASS='open sesame'\n");
    sandbox.write("story.txt", "he said open sesame, and went in");
    run("plan.toml");
    sandbox.write("recovery.key", run("key export plan.toml").stdout);
    sandbox.write("reversed", "emases nepo\n");
    sandbox.configure("path = 'vault'\npassphrase = { command = ['rev', 'source/reversed'] }", REMOVE);
    sandbox.archive();
    let expected = ["copy.txt", "recovery.key", "reversed", "secrets.env", "story.txt.pointer.arius"];
    assert_eq!(names_in(sandbox.source("")), expected);
}

#[test]
#[ignore = "needs root"]
fn the_repository_and_the_state_folder_are_left_out_of_a_fuse_view_of_their_disk() {
    let sandbox = Sandbox::new();
    sandbox.set_manifest(&format!(
        "state-dir = 'source/state'\n[repository.main]\npath = 'source/vault'\nencrypt = false\n\
         [job.photos]\nsource = 'pool'\nrepository = 'main'\n{REMOVE}"
    ));
    sandbox.write("photo", "photo");
    let _view = View::bindfs(sandbox.source(""), sandbox.path("pool"));
    for _ in 0..2 {
        assert_eq!(sandbox.archive()["report"]["files"], 1);
    }
    assert_eq!(sandbox.run("plan.toml --dry-run --json").ok().first_step()["report"]["files"], 1);
    let is_pointer = |path: &&std::path::PathBuf| path.extension().is_some_and(|extension| extension == "arius");
    assert_eq!(contents_under(sandbox.source("")).keys().filter(is_pointer).count(), 1);
    sandbox.run("check plan.toml --read-data").ok();
}

#[test]
#[ignore = "needs root"]
fn a_view_of_a_part_of_the_repository_is_never_touched() {
    for mount in [View::bind, View::bindfs] {
        let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE);
        sandbox.write("photo", "photo");
        sandbox.archive();
        let _view = mount(sandbox.path("vault/filetrees"), sandbox.source("trees"));
        sandbox.archive();
        assert!(names_in(sandbox.path("vault/filetrees")).iter().all(|name| name.len() == 64));
        sandbox.run("check plan.toml --read-data").ok();
    }
}

#[test]
fn the_repository_and_state_folder_of_another_manifest_are_archived_and_never_touched() {
    let other = Sandbox::plain_with_a_file("");
    other.archive();
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE);
    for folder in ["vault", "state"] {
        fs::rename(other.path(folder), sandbox.source(folder)).unwrap();
    }
    let before = contents_under(sandbox.source(""));
    assert_eq!(sandbox.archive()["report"]["files"], before.len());
    assert!(contents_under(sandbox.source("")) == before);

    let inside = text_of(sandbox.path("plan.toml")).replace("'source'", "'source/vault/chunks'");
    sandbox.set_manifest(&inside);
    sandbox.run("plan.toml --allow-moved-source").ok();
    assert!(contents_under(sandbox.source("")) == before);
}

#[test]
fn a_dry_run_writes_nothing_into_its_own_folders_when_it_meets_another_repository() {
    let other = Sandbox::plain_with_a_file("");
    other.archive();
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.archive();
    fs::rename(other.path("vault"), sandbox.source("vault")).unwrap();
    let long_ago = std::time::UNIX_EPOCH + std::time::Duration::from_hours(1);
    for folder in ["vault", "state"] {
        fs::File::open(sandbox.path(folder)).unwrap().set_modified(long_ago).unwrap();
    }
    let predicted = sandbox.run("plan.toml --dry-run --json").ok().first_step()["report"].clone();
    for folder in ["vault", "state"] {
        assert_eq!(fs::metadata(sandbox.path(folder)).unwrap().modified().unwrap(), long_ago, "{folder}");
    }
    assert_eq!(predicted["files"], sandbox.archive()["report"]["files"]);
}
