//! A repository with split files, as format 2 first stored them. Every later release must pass these tests as they are.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::format_1::{restore, untar};
use crate::support::files::text_of;
use crate::support::sandbox::Sandbox;
use crate::support::tree::Tree;

const PLAN: &str = include_str!("../fixtures/format-2/plan.toml");
const RECOVERY_KEY: &str = include_str!("../fixtures/format-2/recovery-key");
/// The date of each snapshot, and the folder in it that GNU tar has recorded.
const SNAPSHOTS: [(&str, &str); 3] = [("2026-02-01", "work"), ("2026-02-02", "work"), ("2026-02-03", "")];

/// The manifest has the recovery key, which spares each command its Argon2.
fn unpacked() -> Sandbox {
    let sandbox = Sandbox::new();
    untar(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2/files.tar.gz"), &sandbox.path(""));
    sandbox.set_manifest(&PLAN.replace("the format 2 passphrase", RECOVERY_KEY.trim()));
    sandbox
}

fn assert_snapshots_restore(sandbox: &Sandbox) {
    for (snapshot, folder) in SNAPSHOTS {
        let expected = sandbox.path(format!("expected/{snapshot}"));
        untar(&expected.with_extension("tar"), &expected);
        restore(sandbox, &format!("--no-pointers --snapshot {snapshot} --to {snapshot}"));
        Tree::read(&expected).assert_equals(&Tree::read(&sandbox.path(snapshot).join(folder)));
    }
}

#[test]
fn it_checks_clean_and_restores() {
    let sandbox = unpacked();
    assert_snapshots_restore(&sandbox);
    assert!(fs::metadata(sandbox.path("2026-02-01/work/disk.img")).unwrap().blocks() * 512 < 4 << 20);
    let output: String = (1..=3000).map(|number| format!("{number}\n")).collect();
    assert_eq!(text_of(sandbox.path("2026-02-02/db.sql")), output);

    sandbox.set_manifest(PLAN);
    sandbox.run("check plan.toml --read-data").ok().says("no damage found");
}

#[test]
fn its_files_are_cut_as_they_were_and_it_can_be_repaired_and_cleaned_up() {
    let sandbox = unpacked();
    untar(&sandbox.path("expected/2026-02-02.tar"), &sandbox.path("work"));
    let run = sandbox.run("plan.toml --json --allow-moved-source --allow-new-repository").ok().json();
    let report = |job: usize| &run["jobs"][job]["steps"][0]["report"];
    assert_eq!(report(0)["chunks"], 0, "other cuts would upload every split file again: {run}");
    assert_eq!(report(1)["pointer_only"], 1, "{run}");

    fs::remove_dir_all(sandbox.path("vault/chunk-index")).unwrap();
    for words in ["repair plan.toml", "cleanup plan.toml", "check plan.toml --read-data"] {
        sandbox.run(words).ok();
    }
    assert_snapshots_restore(&sandbox);
}
