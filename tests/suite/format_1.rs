//! A repository and a journal that the first release wrote. Every later release must pass these tests as they are.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::support::files::{is_root, names_in};
use crate::support::sandbox::{RunOutput, Sandbox, noise};
use crate::support::tree::Tree;

const PLAN: &str = include_str!("../fixtures/format-1/plan.toml");
const RECOVERY_KEY: &str = include_str!("../fixtures/format-1/recovery-key");
/// The date and the job of each snapshot. The first is in the trash, and the last has a lone pointer.
const SNAPSHOTS: [(&str, &str); 4] =
    [("2026-01-03", "photos"), ("2026-01-05", "photos"), ("2026-01-07", "scans"), ("2026-01-08", "scans")];

pub fn untar(archive: &Path, folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    let mut tar = Command::new("tar");
    RunOutput::of(tar.args(["--xattrs", "--xattrs-include=*", "-xpf"]).arg(archive).arg("-C").arg(folder)).ok();
}

pub fn unpacked() -> Sandbox {
    let sandbox = Sandbox::new();
    untar(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1/files.tar.gz"), &sandbox.path(""));
    sandbox.set_manifest(PLAN);
    sandbox
}

/// The fixture's files belong to root. Anyone else gets them as their own, and is told so.
#[track_caller]
pub fn restore(sandbox: &Sandbox, words: &str) {
    let output = sandbox.run(&format!("restore plan.toml {words}"));
    if is_root() {
        output.ok();
    } else {
        output.exits(3).says("only root can give them");
    }
}

fn assert_restores(sandbox: &Sandbox, snapshot: &str) {
    let expected = tempfile::tempdir_in(sandbox.path("")).unwrap();
    untar(&sandbox.path(format!("expected/{snapshot}.tar")), expected.path());
    let target = tempfile::tempdir_in(sandbox.path("")).unwrap();
    let folder = target.path().file_name().unwrap().display();
    restore(sandbox, &format!("--no-pointers --snapshot {snapshot} --to {folder}"));
    Tree::read(expected.path()).assert_equals(&Tree::read(target.path()));
}

#[test]
fn it_checks_clean_and_restores_by_passphrase_and_by_recovery_key() {
    for secret in ["the format 1 passphrase", RECOVERY_KEY.trim()] {
        let sandbox = unpacked();
        sandbox.set_manifest(&PLAN.replace("the format 1 passphrase", secret));
        sandbox.run("check plan.toml --read-data").ok().says("no damage found");
        for (snapshot, _) in SNAPSHOTS {
            assert_restores(&sandbox, snapshot);
        }
        assert_eq!(sandbox.run("key export plan.toml").ok().stdout, RECOVERY_KEY);
    }
}

#[test]
fn its_snapshots_are_listed_and_its_holes_come_back() {
    let sandbox = unpacked();
    let listed = sandbox.run("snapshots plan.toml --json").ok().json();
    let rows = listed["snapshots"].as_array().unwrap();
    let named: Vec<_> =
        rows.iter().map(|row| (&row["name"].as_str().unwrap()[..10], row["job"].as_str().unwrap())).collect();
    assert_eq!(named, SNAPSHOTS);
    let flags: Vec<_> = rows.iter().map(|row| (row["trashed"].is_string(), row["only_copy"] == true)).collect();
    assert_eq!(flags, [(true, false), (false, false), (false, true), (false, true)]);
    restore(&sandbox, "--job photos --path sparse --to restored");
    assert!(fs::metadata(sandbox.path("restored/sparse")).unwrap().blocks() < 256);
}

#[test]
fn it_can_be_archived_to_repaired_and_cleaned_up() {
    let sandbox = unpacked();
    untar(&sandbox.path("expected/2026-01-05.tar"), &sandbox.path("photos"));
    fs::write(sandbox.path("photos/new.txt"), "new").unwrap();
    let run = sandbox.run("plan.toml --json --allow-moved-source --allow-new-repository").ok().json();
    let report = |job: usize| &run["jobs"][job]["steps"][0]["report"];
    assert_eq!((report(0)["new_files"].as_u64(), report(1)["pointer_only"].as_u64()), (Some(1), Some(2)), "{run}");
    assert_eq!(report(0)["created_repository"], false);
    Tree::read(&sandbox.path("photos")).assert_equals(&sandbox.restored("latest --job photos"));

    fs::remove_dir_all(sandbox.path("vault/chunk-index")).unwrap();
    for words in ["repair plan.toml", "cleanup plan.toml", "check plan.toml --read-data"] {
        sandbox.run(words).ok();
    }
    for (snapshot, _) in SNAPSHOTS {
        assert_restores(&sandbox, snapshot);
    }
}

#[test]
fn it_splits_no_file_until_it_is_upgraded_which_uploads_nothing() {
    let sandbox = unpacked();
    untar(&sandbox.path("expected/2026-01-05.tar"), &sandbox.path("photos"));
    let archive_with = |seed| {
        fs::write(sandbox.path("photos/changing"), noise(seed, 4 << 20)).unwrap();
        let words = "plan.toml --job photos --json --allow-moved-source --allow-new-repository";
        sandbox.run(words).ok().first_step()["report"].clone()
    };
    archive_with(1);
    assert_eq!(archive_with(2)["split_files"], 0);

    let chunks = names_in(sandbox.path("vault/chunks"));
    let old_config = fs::read(sandbox.path("vault/arius-run/config")).unwrap();
    sandbox.run("upgrade plan.toml").ok().says("from format 1 to 2");
    // This is what an upgrade leaves if it is cut off before its last write.
    fs::write(sandbox.path("vault/arius-run/config"), old_config).unwrap();
    sandbox.run("check plan.toml").ok();
    sandbox.run("upgrade plan.toml").ok().says("from format 1 to 2");
    sandbox.run("upgrade plan.toml").ok().says("already has format 2");
    assert_eq!(archive_with(2)["chunks"], 0);
    assert_eq!(names_in(sandbox.path("vault/chunks")), chunks);

    assert_eq!(archive_with(3)["split_files"], 1);
    sandbox.run("check plan.toml --read-data").ok();
    for (snapshot, _) in SNAPSHOTS {
        assert_restores(&sandbox, snapshot);
    }
}

#[test]
fn it_takes_no_output_of_a_command_until_it_is_upgraded() {
    let sandbox = unpacked();
    let repository = PLAN.lines().find(|line| line.starts_with("repository =")).unwrap();
    let source = "source = { rows = { command = ['sh', '-c', 'touch ran; echo rows'] } }";
    sandbox.set_manifest(&format!("{PLAN}\n[job.database]\n{source}\n{repository}"));
    sandbox.run("plan.toml --job database").exits(1).says("arius-run upgrade");
    assert!(!sandbox.path("ran").exists());
    sandbox.run("upgrade plan.toml").ok();
    sandbox.run("plan.toml --job database").ok();
}

#[test]
fn its_journal_is_read_and_added_to() {
    let sandbox = unpacked();
    // The journal files runs under the manifest's path, and this manifest has moved.
    let journal = rusqlite::Connection::open(sandbox.path("state/journal.sqlite")).unwrap();
    let plan = sandbox.path("plan.toml").canonicalize().unwrap();
    for table in ["runs", "jobs"] {
        journal.execute(&format!("UPDATE {table} SET manifest = ?1"), [plan.as_os_str().as_encoded_bytes()]).unwrap();
    }
    let jobs = || -> Vec<String> {
        let history = sandbox.run("history plan.toml --json").ok().json();
        history["runs"].as_array().unwrap().iter().map(|run| run["job"].as_str().unwrap().into()).collect()
    };
    assert_eq!(jobs(), ["scans", "scans", "photos", "photos", "photos"]);
    sandbox.run("history plan.toml -v").ok().says("2026-01-05 12:00").says("1 lone pointer");
    sandbox.run("plan.toml --job scans --allow-moved-source --allow-new-repository").ok();
    assert_eq!(jobs().len(), 6);
}
