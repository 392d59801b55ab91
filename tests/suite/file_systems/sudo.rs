//! Root, with a user's manifest, repository and state folder.

use std::fs;
use std::os::unix::fs::symlink;

use super::give;
use crate::support::files::{NOBODY, names_in, run_as_nobody, text_of};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox, noise};
use crate::support::tree::Tree;

fn users_sandbox() -> Sandbox {
    let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}bundle-below = '4KiB'"), "keep = { last = 1 }");
    sandbox.write("large.bin", noise(1, 3 << 20));
    sandbox.write("small.txt", "small");
    give(NOBODY, &sandbox.path(""));
    sandbox
}

#[track_caller]
fn assert_all_is_the_users(sandbox: &Sandbox, after: &str) {
    for folder in ["vault", "state"].into_iter().filter(|folder| sandbox.path(folder).exists()) {
        for (path, node) in Tree::read(&sandbox.path(folder)).0 {
            assert_eq!(node.owner, (NOBODY, NOBODY), "{folder}/{} after {after}", path.display());
        }
    }
}

#[test]
#[ignore = "needs root"]
fn what_root_adds_to_a_users_repository_is_the_users() {
    let sandbox = users_sandbox();
    run_as_nobody(&sandbox, "plan.toml").ok();
    sandbox.write("small.txt", "changed");
    let commands = ["", "restore --to out", "check --read-data", "status", "repair", "cleanup", "history"];
    for command in commands {
        sandbox.lose_state();
        fs::create_dir(sandbox.path("state")).unwrap();
        give(NOBODY, &sandbox.path("state"));
        sandbox.run(&format!("{command} plan.toml")).ok();
        assert_all_is_the_users(&sandbox, command);
    }
    sandbox.write("small.txt", "changed again");
    run_as_nobody(&sandbox, "plan.toml").ok();
    run_as_nobody(&sandbox, "check plan.toml --read-data").ok();
}

#[test]
#[ignore = "needs root"]
fn a_first_run_under_sudo_leaves_nothing_of_roots_even_if_it_is_killed() {
    let sandbox = users_sandbox();
    sandbox.configure(&format!("{PLAIN_FOLDER}upload-limit = '10KiB/s'"), "");
    let run = sandbox.in_background("plan.toml");
    let repositories = sandbox.path("state/repositories");
    let has_log = |id: &String| {
        let mut files = repositories.join(id).read_dir().unwrap().flatten();
        files.any(|file| {
            file.file_name().to_string_lossy().ends_with("-wal") && file.metadata().is_ok_and(|stat| stat.len() > 0)
        })
    };
    run.until(|| names_in(&repositories).iter().any(has_log));
    run.end_with(rustix::process::Signal::KILL);
    assert_all_is_the_users(&sandbox, "a kill");
    sandbox.configure(PLAIN_FOLDER, "");
    run_as_nobody(&sandbox, "plan.toml").ok();
}

#[test]
#[ignore = "needs root"]
fn a_kill_before_sqlite_has_set_an_owner_locks_nobody_out() {
    let sandbox = users_sandbox();
    run_as_nobody(&sandbox, "plan.toml").ok();
    fs::write(sandbox.path("state/journal.sqlite-journal"), "").unwrap();
    run_as_nobody(&sandbox, "plan.toml").ok();
    assert_eq!(sandbox.recorded_outcomes().len(), 2);
    assert_all_is_the_users(&sandbox, "the user's run");
}

#[test]
#[ignore = "needs root"]
fn root_follows_no_symlink_in_a_users_repository_or_state() {
    let links = [
        ("vault/.arius-run/lock", "roots/file"),
        ("vault/.arius-run/tmp", "roots"),
        ("vault/chunks", "roots"),
        ("state/journal.sqlite", "roots/absent"),
    ];
    for (link, target) in links {
        let sandbox = users_sandbox();
        run_as_nobody(&sandbox, "plan.toml").ok();
        fs::create_dir(sandbox.path("roots")).unwrap();
        fs::write(sandbox.path("roots/file"), "root's own").unwrap();
        fs::rename(sandbox.path(link), sandbox.path("aside")).unwrap();
        symlink(sandbox.path(target), sandbox.path(link)).unwrap();
        sandbox.write("large.bin", noise(2, 10_000));

        let ran = sandbox.run("plan.toml");
        assert!(matches!(ran.code, Some(0 | 1)), "{ran:#?}");
        assert_eq!(names_in(sandbox.path("roots")), ["file"], "through {link}");
        assert_eq!(text_of(sandbox.path("roots/file")), "root's own");
        assert!(Tree::read(&sandbox.path("roots")).0.values().all(|node| node.owner == (0, 0)));
    }
}
