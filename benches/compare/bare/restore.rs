//! The least that a restore into an empty folder does.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use ring::aead::LessSafeKey;
use rustix::fs::{Mode, OFlags, RenameFlags};
use sha2::{Digest, Sha256};

use super::archive::LIST;
use super::frames::FrameReader;
use super::scan::{self, Folder, Run};
use super::{WRITE_LAG, write_behind};

/// A smaller file waits for the sync.
const WRITE_BEHIND_FROM: u64 = 64 << 10;
const WRITE_BEHIND_EVERY: u64 = 4 << 20;
const MAX_OPEN_FILES: usize = 128;

pub fn run(key: &LessSafeKey, repository: &Path) -> Result<()> {
    let folders: Vec<Folder> = postcard::from_bytes(&fs::read(repository.join(LIST))?)?;
    for folder in &folders[1..] {
        fs::create_dir(&folder.path)?;
    }
    // Some threads work while others wait for a sync.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2 * rayon::current_num_threads()).build()?;
    let runs = scan::runs(&folders);
    pool.install(|| {
        runs.iter().enumerate().par_bridge().try_for_each(|(number, run)| {
            write_files(run, FrameReader::new(key, File::open(repository.join(number.to_string()))?)?)?;
            rustix::fs::syncfs(File::open(".")?)?;
            name_files(run)
        })
    })?;
    folders.par_iter().try_for_each(finish_folder)
}

fn temporary_name(name: &CStr) -> String {
    format!(".{:x}", xxhash_rust::xxh3::xxh3_64(name.to_bytes()))
}

fn write_files(run: &Run<'_>, mut frames: FrameReader<'_>) -> Result<()> {
    let mut cached: VecDeque<(File, u64)> = VecDeque::new();
    for (folder, files) in run.by_folder() {
        let dir = File::open(&folder.path)?;
        for (name, attributes) in files {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let file = File::from(rustix::fs::openat(&dir, temporary_name(name), flags, Mode::RUSR | Mode::WUSR)?);
            fill(&file, attributes.size, &mut frames)?;
            attributes.give_to(&file)?;
            if attributes.size >= WRITE_BEHIND_FROM {
                write_behind(&file, 0)?;
                cached.push_back((file, attributes.size));
                let cached_bytes: u64 = cached.iter().map(|(_, size)| size).sum();
                let is_full = cached_bytes > WRITE_LAG || cached.len() > MAX_OPEN_FILES;
                if is_full && let Some((oldest, _)) = cached.pop_front() {
                    write_behind(&oldest, 0)?;
                }
            }
        }
    }
    cached.iter().try_for_each(|(file, _)| write_behind(file, 0))
}

fn fill(mut file: &File, size: u64, frames: &mut FrameReader<'_>) -> Result<()> {
    let mut hasher = Sha256::new();
    let mut written = 0;
    frames.read(size as usize, |bytes| {
        hasher.update(bytes);
        file.write_all(bytes)?;
        written += bytes.len() as u64;
        if written % WRITE_BEHIND_EVERY < bytes.len() as u64 {
            write_behind(file, written)?;
        }
        Ok(())
    })?;
    let mut stored_hash = [0; 32];
    let mut unfilled = stored_hash.as_mut_slice();
    frames.read(32, |bytes| Ok(unfilled.write_all(bytes)?))?;
    ensure!(hasher.finalize() == stored_hash, "a content has the wrong hash");
    Ok(())
}

fn name_files(run: &Run<'_>) -> Result<()> {
    for (folder, files) in run.by_folder() {
        let dir = File::open(&folder.path)?;
        for (name, _) in files {
            rustix::fs::renameat_with(&dir, temporary_name(name), &dir, name, RenameFlags::NOREPLACE)?;
        }
    }
    Ok(())
}

fn finish_folder(folder: &Folder) -> Result<()> {
    let dir = File::open(&folder.path)?;
    for (name, target) in &folder.symlinks {
        rustix::fs::symlinkat(target, &dir, name)?;
    }
    folder.attributes.give_to(&dir)
}
