//! One writer at a time, through every kind of mount.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use arius_run::store::folder::FolderStore;
use arius_run::store::{Condition, ErrorKind, Store, WriteOptions};

use super::ON_DISK;
use crate::store::{body, put, when};
use crate::support::background::Background;
use crate::support::files::{names_in, set_mtime};
use crate::support::kernel::Kernel;
use crate::support::mounts::{Disk, Format, View};
use crate::support::sandbox::{Sandbox, noise};

/// One repository at `disk/vault`, which `a/` and `b/` show as two hosts would see it, with caches that last.
struct Shared {
    _views: [View; 2],
    sandbox: Sandbox,
}

impl Shared {
    fn new() -> Self {
        let sandbox = Sandbox::with(ON_DISK, "");
        fs::create_dir(sandbox.path("disk")).unwrap();
        sandbox.write("first.bin", noise(1, 10_000));
        sandbox.archive();
        let views = ["a", "b"].map(|name| {
            let mut bindfs = Command::new("bindfs");
            bindfs.args(["-o", "attr_timeout=600,entry_timeout=600"]);
            View::mount(&mut bindfs, &sandbox.path("disk"), &sandbox.path(name))
        });
        Self { _views: views, sandbox }
    }

    fn store(&self, view: &str) -> FolderStore {
        FolderStore::new(self.sandbox.path(view).join("vault"))
    }

    /// Points the manifest at a view.
    fn through(&self, view: &str, repository: &str) -> &Sandbox {
        self.sandbox.configure(&format!("{}\n{repository}", ON_DISK.replace("disk/", &format!("{view}/"))), "");
        &self.sandbox
    }

    /// A run that holds the lock until it is killed.
    fn slow_run(&self, view: &str) -> Background {
        self.sandbox.write("slow.bin", noise(2, 4 << 20));
        let run = self.through(view, "upload-limit = '10KiB/s'").in_background("plan.toml");
        let private = self.sandbox.path("disk/vault/.arius-run");
        // The second entry is a heartbeat.
        run.until(|| names_in(&private).iter().filter(|name| name.starts_with("lock.")).count() >= 2);
        run
    }
}

#[test]
#[ignore = "needs root"]
fn a_writer_on_one_mount_stops_writers_on_every_other() {
    let shared = Shared::new();
    for (holding, other) in [("a", "b"), ("a", "disk"), ("disk", "b"), ("b", "b")] {
        let holder = shared.store(holding);
        holder.try_lock().unwrap();
        shared.through(other, "").run("cleanup plan.toml").exits(75).says("locked by another run");
        shared.sandbox.run("check plan.toml").ok();
        holder.confirm_lock().unwrap();
        holder.unlock();
        shared.sandbox.run("cleanup plan.toml").ok();
    }
}

#[test]
#[ignore = "needs root"]
fn a_run_that_was_killed_on_this_machine_delays_nobody() {
    let shared = Shared::new();
    let run = shared.slow_run("a");
    shared.through("b", "").run("cleanup plan.toml").exits(75);
    run.end_with(Signal::KILL);
    shared.sandbox.archive();
    shared.sandbox.assert_restores_source();
    assert_eq!(names_in(shared.sandbox.path("disk/vault/.arius-run")), ["lock", "metadata", "tmp"]);
}

#[test]
#[ignore = "needs root"]
fn a_holder_that_was_overruled_deletes_nothing_and_writes_no_snapshot() {
    let shared = Shared::new();
    let holder = shared.store("a");
    holder.try_lock().unwrap();
    holder.confirm_lock().unwrap();
    // This is what another host does once the lease has run out.
    let private = shared.sandbox.path("disk/vault/.arius-run");
    for name in names_in(&private).iter().filter(|name| name.starts_with("lock.")) {
        fs::remove_file(private.join(name)).unwrap();
    }
    let chunk = holder.list_page("chunks/", None).unwrap().blobs.remove(0).name;
    assert_eq!(holder.delete(&chunk).unwrap_err().kind, ErrorKind::LockLost);
    let fenced = WriteOptions { fenced: true, ..WriteOptions::default() };
    assert_eq!(holder.put("snapshots/late", "x".into(), &fenced).unwrap_err().kind, ErrorKind::LockLost);
    shared.sandbox.run("check plan.toml").ok();
}

#[test]
fn the_claim_of_another_host_holds_until_it_has_been_silent_for_a_lease() {
    let sandbox = Sandbox::with(&ON_DISK.replace("disk/", ""), "");
    sandbox.write("first.txt", "first");
    sandbox.archive();
    let claim = sandbox.path("vault/.arius-run/lock.1-2-3-4-5.6");
    fs::write(&claim, "").unwrap();
    sandbox.run("cleanup plan.toml").exits(75);
    set_mtime(&claim, (jiff::Timestamp::now().as_second() - 60, 0));
    sandbox.run("cleanup plan.toml").ok();
    assert!(!claim.exists());
}

#[test]
#[ignore = "needs root"]
fn a_blob_that_changed_through_another_mount_is_seen_as_it_is_now() {
    let shared = Shared::new();
    let reader = shared.store("a");
    let writer = shared.store("b");
    let name = "chunk-index/zz";
    put(&writer, name, "short");
    assert_eq!(reader.head(name).unwrap().unwrap().size, 5);
    writer.put(name, "much longer".into(), &when(Condition::Always)).unwrap();
    assert_eq!(reader.list_page(name, None).unwrap().blobs[0].size, 11);
    assert_eq!(body(&reader, name), b"much longer");
    reader.head(name).unwrap().unwrap();
    writer.delete(name).unwrap();
    assert!(reader.head(name).unwrap().is_none());
}

#[test]
#[ignore = "needs root"]
fn a_mounts_caches_hide_nothing_that_another_writer_did() {
    for kernel in [Kernel::Real, Kernel::Old] {
        let shared = Shared::new();
        for (round, view) in ["a", "b", "a", "b"].into_iter().enumerate() {
            // These files are enough to rewrite shards that the other view has seen.
            for number in 0..100 {
                shared.sandbox.write(format!("{round}/{number}"), format!("{round} {number}"));
            }
            for words in ["plan.toml", "cleanup plan.toml", "check plan.toml"] {
                kernel.run(&mut shared.through(view, "").command(words)).ok();
            }
        }
        shared.through("disk", "").assert_restores_source();
    }
}

#[test]
#[ignore = "needs root"]
fn cleanup_takes_the_lock_and_frees_space_on_a_full_disk() {
    for format in [Format::Ext4, Format::Xfs, Format::Exfat, Format::Ntfs] {
        println!("{format:?}");
        let sandbox = Sandbox::with(ON_DISK, "keep = { last = 1 }");
        let disk = Disk::small(format, sandbox.path("disk"));
        for version in [1, 2] {
            sandbox.write("large.bin", noise(version, 1_000_000 + version as usize));
            sandbox.archive();
        }
        // What an interrupted run leaves: a filetree that no snapshot names.
        let orphan = sandbox.path("disk/vault/filetrees").join("0".repeat(64));
        fs::write(&orphan, noise(3, 100_000)).unwrap();
        sandbox.configure(ON_DISK, "");
        disk.fill();
        sandbox.run("cleanup plan.toml").ok();
        assert!(!orphan.exists());
    }
}
