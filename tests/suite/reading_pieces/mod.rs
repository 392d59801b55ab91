//! Split files on their way out of a repository, and in its upkeep.

mod forged_lists;
mod other_readers;
mod restoring;
mod resuming;
mod upkeep;

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::support::container::Container;
use crate::support::files::names_in;
use crate::support::proxy::{Operation, Proxy};
use crate::support::sandbox::noise;
use crate::support::vault::Vault;

/// With an `upload-limit`, a run fills one tar at a time.
const SPLIT: &str = "upload-limit = '10GB/s'\nencrypt = false\nsplit-above = '256KiB'\ntrash-for = '0s'\n";
const IMAGE: &str = "disk.img";
const STRETCH: usize = 1 << 20;
const RESTORE: &str = "restore plan.toml --to out";

/// A version of the image, and the tar that its archive run added.
struct Version {
    snapshot: String,
    bytes: Vec<u8>,
    tar: String,
}

#[track_caller]
fn archive_image(vault: &Vault, bytes: Vec<u8>) -> Version {
    let earlier_tars = if vault.path("state").exists() { vault.tars() } else { Vec::new() };
    vault.write(IMAGE, &bytes);
    let snapshot = vault.snapshot();
    let new_tars: Vec<_> = vault.tars().into_iter().filter(|tar| !earlier_tars.contains(tar)).collect();
    let [tar] = &new_tars[..] else { panic!("the run added {new_tars:?}") };
    Version { snapshot, bytes, tar: tar.clone() }
}

/// Archives the image three times, each time longer, so that its pieces lie in three tars.
fn grow_image(vault: &Vault) -> [Version; 3] {
    [1, 2, 3].map(|stretches| archive_image(vault, noise(1, 3 * STRETCH)[..stretches * STRETCH].to_vec()))
}

fn behind_proxy(settings: &str, job: &str) -> (Proxy, Vault) {
    let container = Container::in_memory();
    let proxy = container.proxy().like_azure();
    let vault = Vault::behind(&proxy, &container, &format!("{SPLIT}{settings}"), job);
    (proxy, vault)
}

/// The chunks that were downloaded since the last call, by the names of the originals.
fn take_downloads(proxy: &Proxy) -> Vec<String> {
    let gets = proxy.requests().into_iter().filter(|seen| seen.operation == Operation::Get);
    let names = gets.map(|seen| seen.blob.replace("chunks-rehydrated/", "chunks/"));
    let downloads = sorted(names.filter(|name| name.starts_with("chunks/")));
    proxy.forget_requests();
    downloads
}

fn sorted(names: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let mut names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    names.sort();
    names
}

/// Asserts that the target has this image, and nothing else.
#[track_caller]
fn assert_target_has(vault: &Vault, bytes: &[u8]) {
    assert_eq!(names_in(vault.path("out")), [IMAGE]);
    assert!(fs::read(vault.path("out").join(IMAGE)).unwrap() == bytes, "the image has other bytes");
}

#[track_caller]
fn unfinished_file_in(folder: &Path) -> PathBuf {
    let name = names_in(folder).into_iter().find(|name| name.ends_with(".partial"));
    folder.join(name.expect("an unfinished file"))
}

/// A file that is all hole, apart from a stretch of noise at each offset.
fn write_sparse(path: &Path, length: u64, offsets: &[u64]) {
    let file = File::create(path).unwrap();
    file.set_len(length).unwrap();
    for &offset in offsets {
        file.write_all_at(&noise(offset, STRETCH), offset).unwrap();
    }
}

fn allocated(path: &Path) -> u64 {
    fs::metadata(path).unwrap().blocks() * 512
}
