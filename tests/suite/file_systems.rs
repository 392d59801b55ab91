//! exFAT, NTFS, bindfs and bind mounts, as source, repository and restore target, for root and for an ordinary user.

mod locks;
mod sudo;

use std::any::Any;
use std::fs;
use std::path::Path;
use std::process::Command;

use arius_run::store::folder::FolderStore;
use arius_run::store::{Condition, ErrorKind, Store};

use crate::store::when;
use crate::support::files::{NOBODY, contents_under, mtime_of, names_in, run_as_nobody, set_mtime, snapshot_of};
use crate::support::mounts::{Disk, Format, View};
use crate::support::sandbox::{RunOutput, Sandbox, noise};

const ON_DISK: &str = "path = 'disk/vault'\nencrypt = false\nbundle-below = '4KiB'\ntrash-for = '0s'\nlock-wait = '0s'";

#[derive(Clone, Copy, Debug)]
enum SetUp {
    Disk(Format),
    Bindfs,
    BindMount,
}

impl SetUp {
    /// It stays mounted until the result is dropped.
    fn mount(self, owner: u32, point: &Path) -> Box<dyn Any> {
        let original = point.with_extension("original");
        fs::create_dir(&original).unwrap();
        give(owner, &original);
        match self {
            Self::Disk(format) => Box::new(Disk::owned_by(owner, format, point)),
            Self::Bindfs => Box::new(View::bindfs(original, point)),
            Self::BindMount => Box::new(View::bind(original, point)),
        }
    }
}

fn give(owner: u32, path: &Path) {
    RunOutput::of(Command::new("chown").args(["-hR", &format!("{owner}:{owner}")]).arg(path)).ok();
}

/// Archives twice, cleans up, checks and restores, with the set-up at `point`.
fn round_trip(set_up: SetUp, user: u32, point: &str) {
    println!("{set_up:?} at {point}, as user {user}");
    let sandbox = Sandbox::with(ON_DISK, "keep = { last = 1 }");
    fs::create_dir(sandbox.path("disk")).unwrap();
    give(user, &sandbox.path(""));
    let _mount = set_up.mount(user, &sandbox.path(point));
    let run = |words: &str| if user == 0 { sandbox.run(words) } else { run_as_nobody(&sandbox, words) };

    sandbox.write("Album/large.bin", noise(1, 300_000));
    sandbox.write("Album/2024/café.txt", "small");
    sandbox.write("empty", "");
    set_mtime(sandbox.source("Album/2024/café.txt"), (1_600_000_000, 0));
    give(user, &sandbox.source(""));
    run("plan.toml").ok();
    let first_chunks = names_in(sandbox.path("disk/vault/chunks"));

    sandbox.write("Album/large.bin", noise(2, 300_000));
    let latest = snapshot_of(&run("plan.toml --json").ok().first_step());
    let unchanged = run("plan.toml --json").ok().first_step();
    assert_eq!(unchanged["report"]["chunks"], 0, "{unchanged:#}");

    run("cleanup plan.toml").ok();
    assert_eq!(names_in(sandbox.path("disk/vault/snapshots")), [latest]);
    assert_eq!(names_in(sandbox.path("disk/vault/chunks")).len(), first_chunks.len());
    run("check plan.toml --read-data").ok();

    // A USB disk's format keeps no modes, which a restore may name with exit code 3.
    let restored = run("restore plan.toml --to target/restored");
    let keeps_modes = point != "target" || !matches!(set_up, SetUp::Disk(_));
    assert!(restored.code == Some(0) || (restored.code == Some(3) && !keeps_modes), "{restored:#?}");
    assert!(contents_under(sandbox.path("target/restored")) == contents_under(sandbox.source("")));
    assert_eq!(mtime_of(sandbox.path("target/restored/Album/2024/café.txt")), (1_600_000_000, 0));
}

fn in_every_role(set_up: SetUp) {
    for user in [0, NOBODY] {
        for point in ["source", "disk", "target"] {
            round_trip(set_up, user, point);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn exfat_serves_in_every_role() {
    in_every_role(SetUp::Disk(Format::Exfat));
}

#[test]
#[ignore = "needs root"]
fn ntfs_serves_in_every_role() {
    in_every_role(SetUp::Disk(Format::Ntfs));
}

#[test]
#[ignore = "needs root"]
fn bindfs_serves_in_every_role() {
    in_every_role(SetUp::Bindfs);
}

#[test]
#[ignore = "needs root"]
fn a_bind_mount_serves_in_every_role() {
    in_every_role(SetUp::BindMount);
}

#[test]
#[ignore = "needs root"]
fn the_clock_of_a_repository_on_exfat_moves() {
    let sandbox = Sandbox::with(ON_DISK, "keep = { last = 1 }");
    let _disk = Disk::new(Format::Exfat, sandbox.path("disk"));
    sandbox.write("large.bin", noise(1, 10_000));
    sandbox.archive();
    // Pretend that the repository was made long ago.
    RunOutput::of(Command::new("touch").args(["-d", "2020-01-01"]).arg(sandbox.path("disk/vault/.arius-run/lock")))
        .ok();
    sandbox.write("large.bin", noise(2, 10_001));
    sandbox.archive();
    let before = names_in(sandbox.path("disk/vault/chunks")).len();
    sandbox.run("cleanup plan.toml").ok();
    assert_eq!(names_in(sandbox.path("disk/vault/chunks")).len(), before - 1);
}

#[test]
#[ignore = "needs root"]
fn two_versions_of_a_shard_within_one_tick_of_exfat_have_different_etags() {
    let sandbox = Sandbox::new();
    let disk = Disk::new(Format::Exfat, sandbox.path("disk"));
    let store = FolderStore::new(disk.point.clone());
    let name = "chunk-index/00";
    let mut previous = store.put(name, "version 0".into(), &when(Condition::Absent)).unwrap();
    for version in 1..5 {
        let stale = when(Condition::Matches(previous));
        previous = store.put(name, format!("version {version}").into(), &stale).unwrap();
        assert_eq!(store.list_page(name, None).unwrap().blobs[0].etag, previous);
        assert_eq!(store.put(name, "too late!".into(), &stale).unwrap_err().kind, ErrorKind::Conflict);
    }
}
