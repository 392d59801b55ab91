//! What only the system calls show: that syncs come in time, and the instant between a last check and a removal.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::background::Background;
use crate::support::files::{in_place_of_binary, names_in, text_of};
use crate::support::kernel::Kernel;
use crate::support::sandbox::{Sandbox, binary, noise};
use crate::support::vault::{LARGE, PLAIN, Vault};

const REMOVE: &str = "remove-local = true\nremove-after = '0s'";

/// The binary under strace, which writes to `trace` in the sandbox.
fn under_strace(sandbox: &Sandbox, options: &str, words: &str) -> Command {
    let mut command = in_place_of_binary(sandbox, "strace");
    command.args(["-f", "-o", "trace"]).args(options.split(' '));
    command.arg(binary()).args(words.split(' '));
    command
}

/// Paths start at the sandbox.
enum Call {
    Write(PathBuf),
    Sync(PathBuf),
    SyncFileSystem(PathBuf),
    Rename(PathBuf, PathBuf),
    Delete(PathBuf),
}

impl Call {
    /// From a line such as `12 unlinkat(3</folder>, "name", 0) = 0`.
    fn parse(line: &str, sandbox: &Path) -> Option<Self> {
        let (name, arguments) = line.split_once(' ')?.1.trim_start().split_once('(')?;
        let between = |marks: &'static [char]| arguments.split(marks).skip(1).step_by(2);
        let path = |at| {
            let folder = Path::new(between(&['<', '>']).nth(at).unwrap_or_default());
            let path = folder.join(between(&['"']).nth(at).unwrap_or_default());
            Some(path.strip_prefix(sandbox).ok()?.to_owned())
        };
        match name {
            "write" | "pwrite64" => path(0).map(Self::Write),
            "fsync" => path(0).map(Self::Sync),
            "syncfs" => path(0).map(Self::SyncFileSystem),
            "rename" | "renameat" | "renameat2" => Some(Self::Rename(path(0)?, path(1)?)),
            "unlink" | "unlinkat" => path(0).map(Self::Delete),
            _ => None,
        }
    }
}

/// Replays a run as if each top folder were a disk that keeps only what was synced. No file may be renamed before its
/// bytes are synced. `watch` sees each call with the names that a power cut just before it could undo, and the result
/// is those that are left at the end.
fn replay(sandbox: &Sandbox, words: &str, watch: impl FnMut(&Call, &BTreeSet<PathBuf>)) -> BTreeSet<PathBuf> {
    replay_on(Kernel::Real, sandbox, words, watch)
}

fn replay_on(
    kernel: Kernel,
    sandbox: &Sandbox,
    words: &str,
    mut watch: impl FnMut(&Call, &BTreeSet<PathBuf>),
) -> BTreeSet<PathBuf> {
    let options = "-z -y -s0 -e trace=write,pwrite64,fsync,syncfs,/^rename,/^unlink";
    kernel.run(&mut under_strace(sandbox, options, words)).ok();
    let root = sandbox.path("").canonicalize().unwrap();
    let mut bytes = BTreeSet::new();
    let mut names = BTreeSet::<PathBuf>::new();
    for call in text_of(sandbox.path("trace")).lines().filter_map(|line| Call::parse(line, &root)) {
        watch(&call, &names);
        match call {
            Call::Write(file) => drop(bytes.insert(file)),
            Call::Sync(path) => {
                bytes.remove(&path);
                names.retain(|name| name.parent() != Some(&path));
            }
            Call::SyncFileSystem(_) if kernel != Kernel::Real => {}
            Call::SyncFileSystem(path) => {
                for unsynced in [&mut bytes, &mut names] {
                    unsynced.retain(|other| other.iter().next() != path.iter().next());
                }
            }
            Call::Rename(from, to) => {
                assert!(!bytes.contains(&from), "{to:?} got its name before its bytes were synced");
                names.insert(to);
            }
            Call::Delete(path) => drop(names.insert(path)),
        }
        // A lock that a power cut brings back has a dead holder.
        names.retain(|name| !name.to_string_lossy().starts_with("vault/.arius-run/lock."));
        names.retain(|name| !name.starts_with("state") && !name.starts_with("vault/.arius-run/tmp"));
    }
    names
}

fn with_files(repository: &str, job: &str) -> Vault {
    let vault = Vault::in_folder(&format!("{PLAIN}{repository}"), job);
    vault.write("large.bin", noise(1, LARGE));
    vault.write("folder/small.txt", "small");
    vault
}

#[test]
#[ignore = "needs strace"]
fn all_that_a_snapshot_names_is_on_disk_before_it() {
    // A few blobs are synced one by one, and many together.
    for folders in [0, 30] {
        let vault = with_files("", "");
        let mut snapshots = 0;
        for number in 0..folders {
            vault.write(format!("{number}/file"), number.to_string());
        }
        let left = replay(&vault, "plan.toml", |call, unsynced| {
            if let Call::Rename(_, to) = call {
                assert!(snapshots == 0 || !to.starts_with("vault"), "{to:?} came after the snapshot");
                if to.starts_with("vault/snapshots") {
                    snapshots += 1;
                }
                assert!(!to.starts_with("vault/snapshots") || unsynced.is_empty(), "{unsynced:?}");
            }
        });
        assert_eq!((snapshots, left), (1, BTreeSet::new()));
    }
}

#[test]
#[ignore = "needs strace"]
fn the_snapshot_and_the_pointer_are_on_disk_before_a_file_is_removed() {
    let vault = with_files("", REMOVE);
    let mut pointers = 0;
    let mut removed = 0;
    let is_aside = |path: &Path| path.extension().is_some_and(|extension| extension == "removing");
    replay(&vault, "plan.toml", |call, unsynced| match call {
        Call::Rename(_, to) if is_aside(to) => {
            assert!(pointers == 2 && unsynced.iter().all(|name| is_aside(name)), "{unsynced:?}");
            removed += 1;
        }
        Call::Rename(_, to) if to.starts_with("source") => pointers += 1,
        _ => {}
    });
    assert_eq!(removed, 2);
}

#[test]
#[ignore = "needs strace"]
fn a_restored_file_is_on_disk_before_it_replaces_another() {
    let vault = with_files("", "");
    let mut restored = 0;
    vault.archive();
    vault.write("large.bin", "to be replaced");
    vault.write("folder/small.txt", "to be replaced");
    let left = replay(&vault, "restore plan.toml --to source --overwrite", |call, _| {
        if matches!(call, Call::Rename(_, to) if to.starts_with("source")) {
            restored += 1;
        }
    });
    assert_eq!((restored, left), (2, BTreeSet::new()));
}

#[test]
#[ignore = "needs root and strace"]
fn without_a_syncfs_to_rely_on_each_file_and_folder_is_synced() {
    for kernel in Kernel::IMITATIONS {
        let vault = with_files("", REMOVE);
        for number in 0..30 {
            vault.write(format!("{number}/file"), number.to_string());
        }
        let is_aside = |path: &Path| path.extension().is_some_and(|extension| extension == "removing");
        let mut commits = 0;
        replay_on(kernel, &vault, "plan.toml", |call, unsynced| {
            if matches!(call, Call::Rename(_, to) if to.starts_with("vault/snapshots") || is_aside(to)) {
                assert!(unsynced.iter().all(|name| is_aside(name)), "{unsynced:?}");
                commits += 1;
            }
        });
        assert_eq!(commits, 1 + 32);

        let mut restored = 0;
        let left = replay_on(kernel, &vault, "restore plan.toml --to back --no-pointers", |call, _| {
            if matches!(call, Call::Rename(_, to) if to.starts_with("back")) {
                restored += 1;
            }
        });
        assert_eq!((restored, left), (32, BTreeSet::new()));
    }
}

#[test]
#[ignore = "needs strace"]
fn a_snapshot_and_its_index_entries_are_gone_for_good_before_its_chunks_go() {
    let vault = with_files("trash-for = '0s'", "keep = { last = 1 }");
    let mut deleted = 0;
    vault.archive();
    vault.write("large.bin", noise(2, LARGE));
    vault.archive();
    replay(&vault, "cleanup plan.toml", |call, unsynced| {
        if matches!(call, Call::Delete(blob) if blob.starts_with("vault/chunks")) {
            assert_eq!(*unsynced, BTreeSet::new());
            deleted += 1;
        }
    });
    assert_eq!(deleted, 1);
}

#[test]
#[ignore = "needs strace"]
fn a_version_that_is_saved_after_the_last_check_is_not_removed() {
    let sandbox = Sandbox::plain_with_a_file(REMOVE);
    // This stops the run at its first try to move the file aside. After this error it tries again without flags.
    let options = "-P first.txt -e trace=renameat2 -e inject=renameat2:error=EINVAL:signal=STOP:when=1";
    let run = Background::start(&mut under_strace(&sandbox, options, "plan.toml"));
    let stopped = || {
        let trace = fs::read_to_string(sandbox.path("trace")).ok()?;
        let line = trace.lines().find(|line| line.contains("stopped by SIGSTOP"))?;
        Pid::from_raw(line.split(' ').next()?.parse().ok()?)
    };
    run.until(|| stopped().is_some());
    fs::write(sandbox.path("saved"), "saved by an editor").unwrap();
    fs::rename(sandbox.path("saved"), sandbox.source("first.txt")).unwrap();
    kill_process(stopped().unwrap(), Signal::CONT).unwrap();
    run.wait().exits(3).says("changed after it was archived");
    assert_eq!(names_in(sandbox.source("")), ["first.txt", "first.txt.pointer.arius"]);
    assert_eq!(text_of(sandbox.source("first.txt")), "saved by an editor");
}

#[test]
#[ignore = "needs strace"]
fn a_restored_file_whose_sync_failed_never_replaces_another() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("photo", "archived");
    vault.archive();
    vault.write("photo", "edited since");
    // The delay makes a sync fall due during the download. The kernel, too, reports a lost write to one sync only.
    let options = "-e trace=utimensat,syncfs -e inject=utimensat:delay_exit=2100000 -e inject=syncfs:error=EIO:when=1";
    // Only calls on these paths count, and so not the one that asks whether the kernel has `syncfs`.
    let folder = vault.source("").canonicalize().unwrap();
    let temporary = folder.join(format!(".arius-run-{:032x}.partial", xxhash_rust::xxh3::xxh3_128(b"photo")));
    let options = format!("{options} -P {} -P {}", folder.display(), temporary.display());
    let mut restore = under_strace(&vault, &options, "restore plan.toml --to source --overwrite");
    Background::start(&mut restore).wait().exits(1).says("cannot sync");
    assert_eq!(names_in(vault.source("")), ["photo"]);
    assert_eq!(text_of(vault.source("photo")), "edited since");
}
