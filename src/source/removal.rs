//! Deleting a source file, only if it is provably the one that was archived.

use anyhow::Result;
use strum::IntoStaticStr;

use super::reading::{Keep, SourceFile, Unreadable};
use crate::format::{ContentHash, Hasher};
use crate::monitor::{Monitor, printable};
use crate::platform::{self, Dir, NoLease, ReadLease, Stat};

/// Why a file stays on disk under `remove-local`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum KeptBecause {
    TooRecent,
    InUse,
    Changed,
    NoPointer,
    ChunkUnconfirmed,
    Failed,
}

/// `scanned` is the file as the snapshot has it. The pointer and the chunk must be durable.
///
/// The file is hashed again here, whatever read or cache the snapshot's hash came from.
pub fn remove(
    dir: &Dir,
    name: &[u8],
    scanned: &Stat,
    content: ContentHash,
    hasher: &Hasher,
    monitor: &Monitor,
) -> Result<Result<(), KeptBecause>> {
    let stat = dir.stat(name).map_err(Unreadable)?;
    // Removing one hard link moves the change time of the others.
    let untouched = stat.ctime == scanned.ctime || stat.links < scanned.links;
    if !untouched || !is_same_file(&stat, scanned) {
        return Ok(Err(KeptBecause::Changed));
    }
    let source = SourceFile::open(dir, name, stat, monitor)?;
    let lease = match ReadLease::take(&source.file, stat.uid) {
        Ok(lease) => lease,
        Err(NoLease::OpenForWriting) => return Ok(Err(KeptBecause::InUse)),
        Err(NoLease::NotOwner) => {
            let cause =
                "only its owner, root or a process with CAP_LEASE can tell whether a program is still writing it";
            return Err(Unreadable(std::io::Error::other(cause)).into());
        }
    };
    let hashed = source.hash(hasher, Keep::Nothing, |_| {})?;
    if hashed.is_none_or(|hashed| hashed.content != content) || !source.held_still()? {
        return Ok(Err(KeptBecause::Changed));
    }
    // Deleting by name could hit a new version that an editor has just put there. Once the name is out of
    // everyone's reach, what is under it can be checked with no race left.
    let aside = platform::removal_name();
    dir.rename(name, &aside, false).map_err(Unreadable)?;
    let outcome = match dir.stat(&aside) {
        Ok(moved) if !is_same_file(&moved, &stat) => Ok(Err(KeptBecause::Changed)),
        Ok(_) if lease.is_broken() => Ok(Err(KeptBecause::InUse)),
        Ok(_) => dir.remove_file(&aside).map(Ok),
        Err(error) => Err(error),
    };
    if !matches!(outcome, Ok(Ok(()))) {
        dir.rename(&aside, name, false).map_err(|error| {
            Unreadable(std::io::Error::other(format!(
                "it was not removed, and is now named {}: {error}",
                printable(&aside)
            )))
        })?;
    }
    Ok(outcome.map_err(Unreadable)?)
}

fn is_same_file(now: &Stat, then: &Stat) -> bool {
    let facts = |stat: &Stat| (stat.identity(), stat.size, stat.mtime, stat.mode, stat.uid, stat.gid);
    facts(now) == facts(then)
}
