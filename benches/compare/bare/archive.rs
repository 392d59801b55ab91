//! The least that a first archive does.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;
use ring::aead::LessSafeKey;
use rustix::fs::{Mode, OFlags};
use sha2::{Digest, Sha256};

use super::frames::FrameWriter;
use super::scan::{self, Folder, Run};

pub const LIST: &str = "list";

pub fn run(key: &LessSafeKey, repository: &Path) -> Result<()> {
    fs::create_dir(repository)?;
    let folders = scan::folders_under(".".into())?;
    let runs = scan::runs(&folders);
    let list = || store_list(&folders, repository);
    let contents = || {
        let numbered = runs.iter().enumerate().par_bridge();
        numbered.try_for_each(|(number, run)| store_run(key, run, &File::create(repository.join(number.to_string()))?))
    };
    let (listed, stored) = rayon::join(list, contents);
    listed?;
    stored?;

    rustix::fs::syncfs(File::open(repository)?)?;
    for number in 0..folders.len() {
        fs::rename(repository.join(format!("new-{number}")), repository.join(format!("folder-{number}")))?;
    }
    Ok(())
}

/// Arius's format has a blob for each folder. The restore reads only the list of them all.
fn store_list(folders: &[Folder], repository: &Path) -> Result<()> {
    for (number, folder) in folders.iter().enumerate() {
        fs::write(repository.join(format!("new-{number}")), postcard::to_stdvec(folder)?)?;
    }
    Ok(fs::write(repository.join(LIST), postcard::to_stdvec(folders)?)?)
}

/// Each content is followed by its hash.
fn store_run(key: &LessSafeKey, run: &Run<'_>, blob: &File) -> Result<()> {
    let mut frames = FrameWriter::new(key, blob)?;
    for (folder, files) in run.by_folder() {
        let dir = File::open(&folder.path)?;
        for (name, attributes) in files {
            let mut file = File::from(rustix::fs::openat(&dir, name, OFlags::RDONLY, Mode::empty())?);
            rustix::fs::flistxattr(&file, &mut [0_u8; 1024])?;
            let mut hasher = Sha256::new();
            frames.write(attributes.size as usize, |place| {
                file.read_exact(place)?;
                hasher.update(place);
                Ok(())
            })?;
            // Only this shows whether the file changed while it was read.
            rustix::fs::fstat(&file)?;
            let hash = hasher.finalize();
            let mut unwritten = hash.as_slice();
            frames.write(hash.len(), |place| Ok(unwritten.read_exact(place)?))?;
        }
    }
    frames.end_frame()
}
