//! Deleting source files, each only if it is provably the one that was archived and nobody is writing to it.
//!
//! A file is read again in full, then renamed so that no program can open it any more, checked a last time, and only
//! then deleted. Deleting by its own name could hit a new version that an editor has just put there.

use std::cell::LazyCell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use strum::IntoStaticStr;
use xxhash_rust::xxh3::xxh3_128;

use super::listing::{Child, Role};
use super::reading::{Keep, SourceFile, Unreadable};
use crate::format::{ContentHash, Hasher, path};
use crate::monitor::{Monitor, printable};
use crate::platform::writers::{Lease, Writers};
use crate::platform::{self, Dir, FileSystem, Kind, Stat};

/// Where nothing can tell whether a program has a file open, the only evidence is that it has not changed for long.
pub const QUIET_WITHOUT_PROOF: Duration = Duration::from_hours(24);
const ASIDE_SUFFIX: &str = ".removing";

/// Why a file stays on disk under `remove-local`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum KeptBecause {
    TooRecent,
    InUse,
    Changed,
    NoPointer,
    ChunkUnconfirmed,
    OwnFile,
    Failed,
}

/// Why one file was not removed.
pub enum Refusal {
    Kept(KeptBecause),
    Failed(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

/// A file whose pointer and chunk are durable.
pub struct Candidate<'a> {
    pub dir: Arc<Dir>,
    pub name: &'a [u8],
    /// The file as the snapshot has it.
    pub scanned: &'a Stat,
    pub length: u64,
    pub content: ContentHash,
    /// How long it has been left alone.
    pub quiet_for: Duration,
}

/// A candidate that is open, under a lease if there is one to be had.
struct Opened<'a> {
    candidate: Candidate<'a>,
    source: SourceFile<'a>,
    lease: Lease,
}

/// Removes a few files together, so that they share each search for writers. Links to one file should be adjacent.
pub fn remove<'a>(
    candidates: Vec<Result<Candidate<'a>, Refusal>>,
    hasher: &Hasher,
    monitor: &'a Monitor,
) -> Result<Vec<Result<(), Refusal>>> {
    let writers: LazyCell<Writers> = LazyCell::new(Writers::find);
    let mut verified: Vec<Result<Opened<'a>, Refusal>> = Vec::new();
    for candidate in candidates {
        let mut file = candidate.and_then(|candidate| Opened::new(candidate, &writers, monitor));
        if let Ok(opened) = &file {
            let is_link_to_last = matches!(verified.last(), Some(Ok(last)) if opened.is_link_to(last));
            if !is_link_to_last && let Err(refusal) = opened.verify(hasher)? {
                file = Err(refusal);
            }
        }
        verified.push(file);
    }
    let set_aside: Vec<_> = verified.into_iter().map(|file| file.and_then(Opened::set_aside)).collect();
    let writers: LazyCell<Writers> = LazyCell::new(Writers::find);
    Ok(set_aside.into_iter().map(|file| file?.delete_or_put_back(&writers)).collect())
}

impl<'a> Opened<'a> {
    fn new(candidate: Candidate<'a>, writers: &LazyCell<Writers>, monitor: &'a Monitor) -> Result<Self, Refusal> {
        let Candidate { dir, name, scanned, .. } = &candidate;
        let stat = dir.stat(name)?;
        // Removing one hard link moves the change time of the others.
        let is_untouched = stat.ctime == scanned.ctime || stat.links < scanned.links;
        // Elsewhere a file gets a new inode number whenever the kernel has forgotten it.
        let is_same_inode = stat.identity() == scanned.identity() || FileSystem::of(&**dir)? != FileSystem::Native;
        if !is_untouched || !is_same_inode || !looks_the_same(&stat, scanned) {
            return Err(Refusal::Kept(KeptBecause::Changed));
        }
        let mut source = SourceFile::open(dir, name, stat, monitor).map_err(|Unreadable(error)| error)?;
        source.length = candidate.length;
        match Lease::take(&source.file, stat.uid)? {
            Lease::OpenForWriting => Err(Refusal::Kept(KeptBecause::InUse)),
            Lease::NotOwner => Err(Refusal::Failed(io::Error::other(
                "only its owner, root or a process with CAP_LEASE can tell whether a program is still writing it",
            ))),
            lease if lease != Lease::Proof && writers.has_file(name, &stat) => Err(Refusal::Kept(KeptBecause::InUse)),
            Lease::CannotTell if candidate.quiet_for < QUIET_WITHOUT_PROOF => {
                Err(Refusal::Kept(KeptBecause::TooRecent))
            }
            lease => Ok(Self { candidate, source, lease }),
        }
    }

    fn is_link_to(&self, other: &Self) -> bool {
        self.source.stat.links > 1
            && self.source.stat.same_signals(&other.source.stat)
            && self.candidate.content == other.candidate.content
    }

    /// Hashes the file again, whatever read or cache the snapshot's hash came from.
    fn verify(&self, hasher: &Hasher) -> Result<Result<(), Refusal>> {
        let is_as_archived = self.source.hash(hasher, Keep::Nothing, |_| {}).and_then(|hashed| {
            Ok(hashed.is_some_and(|hashed| hashed.content == self.candidate.content) && self.source.held_still()?)
        });
        Ok(match is_as_archived {
            Ok(true) => Ok(()),
            Ok(false) => Err(Refusal::Kept(KeptBecause::Changed)),
            Err(error) => Err(Refusal::Failed(error.downcast::<Unreadable>()?.0)),
        })
    }

    fn set_aside(self) -> Result<Self, Refusal> {
        let Candidate { dir, name, .. } = &self.candidate;
        dir.rename(name, &aside_name(name), false)?;
        Ok(self)
    }

    fn delete_or_put_back(self, writers: &LazyCell<Writers>) -> Result<(), Refusal> {
        let Candidate { dir, name, .. } = &self.candidate;
        let aside = aside_name(name);
        let outcome = self.delete(&aside, writers);
        if outcome.is_err()
            && let Err(error) = dir.rename(&aside, name, false)
        {
            return Err(io::Error::other(format!("it is now named {}: {error}", printable(&aside))).into());
        }
        outcome
    }

    fn delete(&self, aside: &[u8], writers: &LazyCell<Writers>) -> Result<(), Refusal> {
        let stat = &self.source.stat;
        let is_seen = || writers.has_name(aside) || writers.has_file(aside, stat);
        if self.lease != Lease::Proof && is_seen() {
            return Err(Refusal::Kept(KeptBecause::InUse));
        }
        let moved = self.candidate.dir.stat(aside)?;
        // Some pooled file systems derive the inode number from the path.
        let is_same_inode =
            [*stat, Stat::of(&self.source.file)?].iter().any(|open| open.identity() == moved.identity());
        if !is_same_inode || !looks_the_same(&moved, stat) {
            return Err(Refusal::Kept(KeptBecause::Changed));
        }
        if self.lease.is_broken(&self.source.file) {
            return Err(Refusal::Kept(KeptBecause::InUse));
        }
        Ok(self.candidate.dir.remove_file(aside)?)
    }
}

fn looks_the_same(now: &Stat, then: &Stat) -> bool {
    let facts = |stat: &Stat| (stat.kind, stat.size, stat.mtime, stat.mode, stat.uid, stat.gid);
    facts(now) == facts(then)
}

/// It follows from the file's name, so the pointer beside it tells the next run what the file was called.
fn aside_name(name: &[u8]) -> Vec<u8> {
    format!(".arius-run-{:032x}{ASIDE_SUFFIX}", xxh3_128(name)).into_bytes()
}

/// Gives their names back to files that a killed run had set aside.
pub struct Undo {
    pub hasher: Hasher,
    pub monitor: Monitor,
}

impl Undo {
    /// Says whether any file was renamed. One that cannot be is archived under the name that it has.
    pub(super) fn in_folder(&self, dir: &Dir, folder: &[u8], children: &[Child]) -> bool {
        let mut has_renamed = false;
        for child in children {
            let is_aside = child.name.ends_with(ASIDE_SUFFIX.as_bytes()) && platform::is_temporary_name(&child.name);
            if is_aside
                && child.kind == Kind::File
                && let Some(name) = self.original_name(dir, &child.name, children)
            {
                has_renamed |= self.put_back(dir, folder, &child.name, name);
            }
        }
        has_renamed
    }

    fn original_name<'c>(&self, dir: &Dir, aside: &[u8], children: &'c [Child]) -> Option<&'c [u8]> {
        let mut with_pointers = children.iter().filter(|child| child.role.is_some());
        if let Some(original) = with_pointers.find(|child| aside_name(&child.name) == aside) {
            return Some(&original.name);
        }
        // Version 0.1.0 chose a random name, so only the content tells.
        let file = SourceFile::open(dir, aside, dir.stat(aside).ok()?, &self.monitor).ok()?;
        let content = file.hash(&self.hasher, Keep::Nothing, |_| {}).ok()??.content;
        let stands_for_it = |role: &Role| matches!(role, Role::LonePointer(pointer) if pointer.content == content);
        let original = children.iter().find(|child| child.role.as_deref().is_some_and(stands_for_it))?;
        Some(&original.name)
    }

    fn put_back(&self, dir: &Dir, folder: &[u8], aside: &[u8], name: &[u8]) -> bool {
        // A newer file may have taken the name since.
        let names = [name.to_vec(), [name, b".recovered"].concat()];
        let Some(name) = names.iter().find(|name| dir.rename(aside, name, false).is_ok()) else { return false };
        let path = printable(path::join(folder, name));
        self.monitor.notice(format!("{path}: put back, since its removal was interrupted"));
        true
    }
}
