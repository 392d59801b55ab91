//! A restore that is killed, stopped or left waiting for a rehydration goes on where it was.

use std::any::Any;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, chown, symlink};
use std::path::Path;

use rustix::process::Signal;

use super::{
    IMAGE, RESTORE, SPLIT, STRETCH, Version, allocated, archive_image, assert_target_has, behind_proxy, grow_image,
    sorted, take_downloads, unfinished_file_in, write_sparse,
};
use crate::support::files::{NOBODY, chmod, flip_byte, mode_of, names_in};
use crate::support::mounts::{Disk, Format, View};
use crate::support::proxy::{Fault, Operation, Proxy};
use crate::support::sandbox::noise;
use crate::support::vault::Vault;

const COPIES: &str = "chunks-rehydrated/";

/// Runs a restore that ends at the third tar, once the pieces of the others have been written.
fn restore_two_tars(proxy: &Proxy, vault: &Vault, versions: &[Version; 3], target: &str, signal: Signal) {
    let last_tar = versions[2].tar.clone();
    proxy.times(usize::MAX, Fault::Stall, move |seen| seen.operation == Operation::Get && seen.blob == last_tar);
    let running = vault.in_background(&format!("restore plan.toml --to {target}"));
    // Only the end of the second version differs from the third, and no piece is longer than this.
    let shared = &versions[1].bytes[..2 * STRETCH - (256 << 10)];
    running.until(|| {
        let files = names_in(vault.path(target)).into_iter().map(|name| fs::read(vault.path(target).join(name)));
        files.flatten().any(|bytes| bytes.starts_with(shared))
    });
    running.end_with(signal);
    proxy.heal();
    take_downloads(proxy);
}

/// Leaves the unfinished image with every piece of the first two tars, since the third is in the Archive tier.
fn restore_until_pending(proxy: &Proxy, vault: &Vault, versions: &[Version; 3], target: &str) {
    proxy.move_to_tier(&versions[2].tar, "Archive");
    vault.run(&format!("restore plan.toml --to {target} --max-cost 1")).exits(75).says("the same command resumes it");
    assert_eq!(proxy.release(COPIES), 1);
    take_downloads(proxy);
}

#[test]
fn a_restore_that_is_killed_or_stopped_resumes_without_its_state_folder() {
    let (proxy, vault) = behind_proxy("tier = 'hot'", "");
    let versions = grow_image(&vault);
    for signal in [Signal::KILL, Signal::TERM] {
        restore_two_tars(&proxy, &vault, &versions, "out", signal);
        assert_eq!(names_in(vault.path("out")).len(), 1);
        assert_eq!(mode_of(unfinished_file_in(&vault.path("out"))), 0o600);
        vault.lose_state();

        vault.run(RESTORE).ok();
        assert_target_has(&vault, &versions[2].bytes);
        assert!(!take_downloads(&proxy).contains(&versions[0].tar));
        fs::remove_dir_all(vault.path("out")).unwrap();
    }
}

#[test]
fn each_tar_is_rehydrated_and_downloaded_once_however_many_runs_it_takes() {
    let (proxy, vault) = behind_proxy("", "");
    let versions = grow_image(&vault);
    let hydration = || vault.run("ls plan.toml --json").ok().json_lines()[0]["hydration"].clone();
    assert_eq!(hydration(), "archived");
    vault.run(RESTORE).exits(1).says("3 chunks to rehydrate");
    let restore = format!("{RESTORE} --max-cost 1");
    for version in &versions {
        vault.run(&restore).exits(75).says("pending: 1 file, 3");
        assert!(!vault.path("out").join(IMAGE).exists());
        assert_eq!(hydration(), "rehydrating");
        assert_eq!(proxy.release(&version.tar.replace("chunks/", COPIES)), 1);
    }
    assert_eq!(hydration(), "online");
    vault.run(&restore).ok().says("deleted 3 rehydrated chunks");
    assert_target_has(&vault, &versions[2].bytes);
    assert_eq!(proxy.count(Operation::Copy, COPIES), 3);
    assert_eq!(take_downloads(&proxy), sorted(versions.iter().map(|version| &version.tar)));
}

#[test]
fn every_piece_of_an_unfinished_file_is_verified() {
    let (proxy, vault) = behind_proxy("tier = 'hot'", "");
    let versions = grow_image(&vault);
    restore_until_pending(&proxy, &vault, &versions, "out");
    flip_byte(unfinished_file_in(&vault.path("out")), 10);
    vault.run(RESTORE).ok();
    assert_target_has(&vault, &versions[2].bytes);
    assert_eq!(take_downloads(&proxy), sorted([&versions[0].tar, &versions[2].tar]));
}

#[test]
fn nothing_of_another_versions_unfinished_file_shows_through() {
    let (proxy, vault) = behind_proxy("tier = 'hot'", "");
    let versions = grow_image(&vault);
    restore_until_pending(&proxy, &vault, &versions, "out");
    write_sparse(&vault.source(IMAGE), 5 << 19, &[300_000]);
    // These zeros are too few to be a piece of their own.
    File::options().write(true).open(vault.source(IMAGE)).unwrap().write_all_at(&[0; 20_000], 500_000).unwrap();
    let bytes = fs::read(vault.source(IMAGE)).unwrap();
    vault.snapshot();

    vault.run(RESTORE).ok();
    assert_target_has(&vault, &bytes);
    assert!(allocated(&vault.path("out").join(IMAGE)) < 3 << 19);
}

#[test]
fn an_unfinished_file_goes_once_its_file_is_there_in_another_way() {
    let (proxy, vault) = behind_proxy("tier = 'hot'", "");
    let versions = grow_image(&vault);
    restore_until_pending(&proxy, &vault, &versions, "out");
    vault.write("../out/disk.img", &versions[2].bytes);
    vault.run(&format!("{RESTORE} --overwrite")).ok().says("1 identical file");
    assert_target_has(&vault, &versions[2].bytes);
}

/// `plant` puts something in the place of the unfinished file. It may lead to `outside`, which must not change.
fn assert_not_resumed(plant: impl Fn(&Path, &Path)) {
    let (proxy, vault) = behind_proxy("tier = 'hot'", "");
    let versions = grow_image(&vault);
    restore_until_pending(&proxy, &vault, &versions, "out");
    let unfinished = unfinished_file_in(&vault.path("out"));
    let outside = vault.path("outside");
    fs::rename(&unfinished, &outside).unwrap();
    let mut opened = File::open(&outside).unwrap();
    let before = fs::read(&outside).unwrap();
    plant(&outside, &unfinished);

    vault.run(RESTORE).ok();
    assert_target_has(&vault, &versions[2].bytes);
    let mut after = Vec::new();
    opened.read_to_end(&mut after).unwrap();
    assert!(after == before, "it was written to");
}

#[test]
fn an_unfinished_file_that_leads_elsewhere_or_that_others_can_read_is_not_written_to() {
    assert_not_resumed(|outside, unfinished| symlink(outside, unfinished).unwrap());
    assert_not_resumed(|outside, unfinished| fs::hard_link(outside, unfinished).unwrap());
    assert_not_resumed(|outside, unfinished| {
        fs::rename(outside, unfinished).unwrap();
        chmod(unfinished, 0o644);
    });
}

#[test]
#[ignore = "needs root"]
fn an_unfinished_file_of_another_user_is_not_written_to() {
    assert_not_resumed(|outside, unfinished| {
        fs::rename(outside, unfinished).unwrap();
        chown(unfinished, Some(NOBODY), None).unwrap();
    });
}

#[test]
#[ignore = "needs root"]
fn it_resumes_and_reuses_an_older_copy_on_exfat_ntfs_and_bindfs() {
    for format in [Some(Format::Exfat), Some(Format::Ntfs), None] {
        let (proxy, vault) = behind_proxy("tier = 'hot'", "");
        fs::create_dir(vault.path("branch")).unwrap();
        let _mount: Box<dyn Any> = match format {
            Some(format) => Box::new(Disk::owned_by(NOBODY, format, vault.path("disk"))),
            None => Box::new(View::bindfs(vault.path("branch"), vault.path("disk"))),
        };
        symlink("disk/out", vault.path("out")).unwrap();
        let versions = grow_image(&vault);
        restore_until_pending(&proxy, &vault, &versions, "disk/out");
        vault.run(RESTORE).ok();
        assert_target_has(&vault, &versions[2].bytes);
        assert_eq!(take_downloads(&proxy), [versions[2].tar.clone()], "{format:?}");

        let changed = archive_image(&vault, [noise(7, 999), vec![0; STRETCH], versions[2].bytes.clone()].concat());
        vault.run(&format!("{RESTORE} --overwrite")).ok();
        assert_target_has(&vault, &changed.bytes);
        assert_eq!(take_downloads(&proxy), [changed.tar], "{format:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_file_that_does_not_fit_leaves_the_older_copy_and_nothing_else() {
    for format in [Format::Ext4, Format::Exfat] {
        let vault = Vault::in_folder(SPLIT, "");
        let _disk = Disk::small(format, vault.path("disk"));
        vault.write(IMAGE, noise(1, STRETCH).repeat(20));
        vault.snapshot();
        vault.write("../disk/out/disk.img", "older");
        vault.run("restore plan.toml --to disk/out --overwrite").exits(1).says("cannot write to");
        assert_eq!(names_in(vault.path("disk/out")), [IMAGE]);
        assert_eq!(fs::read(vault.path("disk/out/disk.img")).unwrap(), b"older");
    }
}
