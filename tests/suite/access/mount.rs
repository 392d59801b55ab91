//! `mount`, on the real FUSE.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;

use arius_run::store::Tier;
use rustix::process::Signal;

use super::{MIB, SPLITTING, in_archive_tier, write_every_kind};
use crate::support::arius::AriusWriter;
use crate::support::background::Background;
use crate::support::container::Container;
use crate::support::files::{names_in, text_of};
use crate::support::mounts::enter_private_namespace;
use crate::support::proxy::Operation;
use crate::support::sandbox::{PASSPHRASE, RunOutput, Sandbox, noise};
use crate::support::tree::Tree;
use crate::support::vault::{DAY, LARGE, PLAIN, Vault};

fn is_mounted(sandbox: &Sandbox) -> bool {
    let mounts = fs::read_to_string("/proc/thread-self/mounts").unwrap();
    mounts.contains(sandbox.path("mnt").to_str().unwrap())
}

fn mount(sandbox: &Sandbox) -> Background {
    enter_private_namespace();
    let running = sandbox.in_background("mount plan.toml mnt");
    running.until(|| is_mounted(sandbox));
    running
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn snapshots_are_as_they_were_archived_and_new_ones_appear() {
    let vault = Vault::in_folder(SPLITTING, "");
    write_every_kind(&vault);
    for number in 0..1500 {
        vault.write(format!("many/{number}"), "");
    }
    let first = vault.snapshot();
    let archived = Tree::read(&vault.source(""));
    let running = mount(&vault);
    let latest = vault.path("mnt/photos/latest");
    archived.assert_equals(&Tree::read(&latest));
    assert_eq!(latest.join("same-letter.txt").metadata().unwrap().nlink(), 2);
    assert_eq!(fs::write(latest.join("new"), "").unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);
    assert!(!latest.join("new").exists());

    assert_eq!(names_in(vault.path("mnt/photos")), [first.as_str(), "latest"]);
    vault.write("new", "new");
    let second = vault.snapshot();
    assert_eq!(names_in(vault.path("mnt/photos")), [first.as_str(), second.as_str(), "latest"]);
    vault.write("new", "newer");
    let third = vault.snapshot();
    assert_eq!(text_of(vault.path(format!("mnt/photos/{third}/new"))), "newer");
    running.until(|| latest.join("new").exists());
    archived.assert_equals(&Tree::read(&vault.path("mnt/photos").join(first)));
    assert_eq!(running.end_with(Signal::INT).ok().stderr, "");
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn a_signal_unmounts_even_what_is_in_use_and_an_unmount_ends_the_program() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("a", "a");
    vault.snapshot();
    for signal in [Signal::TERM, Signal::HUP] {
        let running = mount(&vault);
        let _in_use = File::open(vault.path("mnt/photos/latest/a")).unwrap();
        running.end_with(signal).ok();
        assert!(!is_mounted(&vault));
    }
    let running = mount(&vault);
    running.until(|| RunOutput::of(Command::new("umount").arg(vault.path("mnt"))).code == Some(0));
    running.wait().ok();
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn a_listing_reads_no_chunk_and_a_read_only_its_own_tars_once() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, &format!("{SPLITTING}tier = 'hot'"), "");
    // Each run adds a tar, with the next part of one file and more of a folder.
    let mut disk = Vec::new();
    for run in 0..3 {
        disk.extend(noise(run, 3 * MIB));
        vault.write("disk.img", &disk);
        for number in 0..20 {
            vault.write(format!("notes/{number}-{run}"), format!("{number} of {run}"));
        }
        vault.snapshot();
    }
    let running = mount(&vault);
    proxy.forget_requests();
    RunOutput::of(Command::new("ls").arg("-lR").arg(vault.path("mnt"))).ok().says("19-2");
    assert_eq!(proxy.count(Operation::Get, "chunks/"), 0);

    let mut bytes = [0; 4096];
    File::open(vault.path("mnt/photos/latest/disk.img")).unwrap().read_exact_at(&mut bytes, 4_500_000).unwrap();
    assert!(bytes == disk[4_500_000..][..4096]);
    assert_eq!(proxy.count(Operation::Get, "chunks/"), 1);

    vault.source_tree().assert_equals(&Tree::read(&vault.path("mnt/photos/latest")).without_folder_times());
    assert_eq!(proxy.count(Operation::Get, "chunks/"), vault.tars().len());
    running.end_with(Signal::INT).ok();
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn archived_content_gives_an_error_and_a_line_and_nothing_is_rehydrated() {
    let container = Container::in_memory();
    let (proxy, vault) = in_archive_tier(&container, "");
    let running = mount(&vault);
    let cold = vault.path("mnt/photos/latest/cold.bin");
    assert_eq!(cold.metadata().unwrap().len(), LARGE as u64);
    assert_eq!(fs::read(&cold).unwrap_err().raw_os_error(), Some(libc::EIO));
    assert_eq!(running.stderr().lines().count(), 1);
    assert_eq!(proxy.count(Operation::Copy, "chunks"), 0);

    vault.run("restore plan.toml --to out --max-cost 1").exits(75);
    proxy.release("chunks-rehydrated/");
    assert!(fs::read(&cold).unwrap() == noise(1, LARGE));
    running.end_with(Signal::INT).ok().says("cold.bin: its content is archived").says("arius-run get");
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn no_byte_of_a_damaged_file_is_served() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("bad.bin", noise(1, MIB));
    vault.write("good", "good");
    vault.snapshot();
    vault.flip_bit(&vault.chunk_of("bad.bin"));
    let running = mount(&vault);
    let bad = File::open(vault.path("mnt/photos/latest/bad.bin")).unwrap();
    assert_eq!(bad.read_at(&mut [0], 0).unwrap_err().raw_os_error(), Some(libc::EIO));
    assert_eq!(text_of(vault.path("mnt/photos/latest/good")), "good");
    drop(bad);
    running.end_with(Signal::INT).says("is damaged");
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn a_file_that_a_cleanup_has_repacked_is_still_read() {
    let vault = Vault::in_folder(&format!("{PLAIN}trash-for = '0s'"), "keep = { last = 1 }");
    vault.write("stays", "stays");
    vault.write("goes", noise(1, LARGE - 1));
    vault.snapshot();
    fs::remove_file(vault.source("goes")).unwrap();
    vault.snapshot();
    let old_tars = vault.tars();
    let running = mount(&vault);
    // A read that fails makes the mount learn where the file is, and cache nothing of it.
    let tar = vault.path("vault").join(&old_tars[0]);
    fs::rename(&tar, vault.path("aside")).unwrap();
    fs::read(vault.path("mnt/photos/latest/stays")).unwrap_err();
    fs::rename(vault.path("aside"), &tar).unwrap();

    vault.age("", DAY);
    vault.run("cleanup plan.toml").ok();
    vault.run("cleanup plan.toml").ok();
    assert!(!vault.has(&old_tars[0]));
    assert_eq!(text_of(vault.path("mnt/photos/latest/stays")), "stays");
    running.end_with(Signal::INT).ok();
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn a_snapshot_of_arius_has_its_sizes_and_contents() {
    let sandbox = Sandbox::new();
    AriusWriter::in_vault(&sandbox, PASSPHRASE).repository(2024, &[("a.txt", "one"), ("b.txt", "three")]);
    let running = mount(&sandbox);
    assert_eq!(sandbox.path("mnt/arius/latest/b.txt").metadata().unwrap().len(), 5);
    assert_eq!(text_of(sandbox.path("mnt/arius/latest/a.txt")), "one");
    running.end_with(Signal::INT).ok();
}

#[test]
fn a_folder_that_is_in_use_or_in_a_source_is_refused() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("a", "a");
    vault.snapshot();
    vault.run("mount plan.toml vault").exits(1).says("not empty");
    vault.run("mount plan.toml source/mnt").exits(2).says("lies in the source of job photos");
    vault.run("mount plan.toml mnt --job other").exits(1).says("has no snapshot here");
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn a_file_whose_size_the_index_lacks_is_listed_and_cannot_be_read() {
    let sandbox = Sandbox::new();
    let arius = AriusWriter::in_vault(&sandbox, PASSPHRASE);
    let mut index = arius.tar(&[("", "")]);
    index.push(arius.large(b"sizeless", Tier::Hot).replacen(" 8 ", " 0 ", 1));
    arius.index(&index);
    let lines = [arius.file_line("empty", ""), arius.file_line("lost", "lost"), arius.file_line("zero", "sizeless")];
    arius.snapshot(2024, &arius.tree(&lines.concat()));
    let running = mount(&sandbox);
    let folder = sandbox.path("mnt/arius/latest");
    assert_eq!(names_in(&folder), ["empty", "lost", "zero"]);
    assert_eq!(text_of(folder.join("empty")), "");
    for name in ["lost", "zero"] {
        assert_eq!(fs::read(folder.join(name)).unwrap_err().raw_os_error(), Some(libc::EIO), "{name}");
    }
    running.end_with(Signal::INT).says("the index has another size");
}
