//! Deleting source files, each only if it is provably the one that was archived and nobody is writing to it.
//!
//! A few files go through these stages together:
//!
//! 1. Each is compared with what the scan saw, opened, leased, checked for writers, and hashed again in full.
//! 2. Each is renamed for deletion, so that no program can open it by its name any more.
//! 3. Each is checked a last time, and then deleted, or else given its name back.
//!
//! Deleting a file by its own name could hit a new version that an editor has just put there. If the run is killed
//! after stage 2, the next scan gives the file its name back: see [`super::recovery`].

use std::cell::LazyCell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::reading::{ReadError, Retain, SourceFile};
pub(crate) use super::recovery::RemovalRecovery;
use super::splitting;
use crate::clock::Stopped;
use crate::format::ContentHash;
use crate::format::cutting::Cutter;
use crate::format::pieces::PieceSize;
use crate::monitor::{Monitor, printable};
use crate::platform::writers::{ReadLease, Writers};
use crate::platform::{Dir, FileSystem, Stat, deletion_name, removal};

/// Where nothing can tell whether a program has a file open, the only evidence is that it has not changed for long.
pub(crate) const MIN_IDLE_WITHOUT_LEASE: Duration = Duration::from_hours(24);

/// Why a file stays on disk under `remove-local`. Reports list the reasons in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeptBecause {
    BroughtBack,
    Changed,
    ChunkUnconfirmed,
    Failed,
    InUse,
    NoPointer,
    OwnFile,
    TooFewCopies,
    TooRecent,
}

impl KeptBecause {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::BroughtBack => "brought back by get",
            Self::Changed => "changed",
            Self::ChunkUnconfirmed => "chunk unconfirmed",
            Self::Failed => "failed",
            Self::InUse => "in use",
            Self::NoPointer => "no pointer",
            Self::OwnFile => "own file",
            Self::TooFewCopies => "too few copies",
            Self::TooRecent => "too recent",
        }
    }
}

/// Why one file was not removed.
#[derive(Debug)]
pub(crate) enum NotRemoved {
    Kept(KeptBecause),
    Failed(io::Error),
}

impl From<io::Error> for NotRemoved {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

/// A file whose pointer and chunk are durable.
pub(crate) struct Candidate<'a> {
    pub dir: Arc<Dir>,
    pub name: &'a [u8],
    /// The file as the snapshot has it.
    pub scanned: &'a Stat,
    pub length: u64,
    pub content: ContentHash,
    /// `None` if it is stored whole.
    pub piece_size: Option<PieceSize>,
    /// How long the file has gone without a change.
    pub quiet_for: Duration,
}

/// Removes a few files together, so that they share each search for writers. Links to one file should be adjacent.
///
/// Returns one outcome for each candidate, in order. A stop is noticed only before any file has been renamed.
pub(crate) fn remove<'a>(
    candidates: Vec<Result<Candidate<'a>, NotRemoved>>,
    cutter: &Cutter,
    monitor: &'a Monitor,
) -> Result<Vec<Result<(), NotRemoved>>, Stopped> {
    let writers_before: LazyCell<Writers> = LazyCell::new(Writers::find);
    let mut verified: Vec<Result<Verified<'a>, NotRemoved>> = Vec::new();
    for candidate in candidates {
        let previous = verified.last().and_then(|file| file.as_ref().ok());
        let outcome = match candidate {
            Ok(candidate) => Verified::new(candidate, previous, &writers_before, cutter, monitor),
            Err(why_not) => Err(VerifyError::NotRemoved(why_not)),
        };
        match outcome {
            Ok(file) => verified.push(Ok(file)),
            Err(VerifyError::NotRemoved(why_not)) => verified.push(Err(why_not)),
            Err(VerifyError::Stopped(stopped)) => return Err(stopped),
        }
    }

    let mut renamed = Vec::new();
    for file in verified {
        renamed.push(file.and_then(Verified::rename_for_deletion));
    }

    // This search starts after the last rename, so it sees every program that opened a file by its old name.
    let writers_after: LazyCell<Writers> = LazyCell::new(Writers::find);
    let mut outcomes = Vec::new();
    for file in renamed {
        outcomes.push(file.and_then(|file| file.delete_or_put_back(&writers_after)));
    }
    Ok(outcomes)
}

enum VerifyError {
    /// This file stays, and the others go on.
    NotRemoved(NotRemoved),
    Stopped(Stopped),
}

impl From<KeptBecause> for VerifyError {
    fn from(reason: KeptBecause) -> Self {
        Self::NotRemoved(NotRemoved::Kept(reason))
    }
}

impl From<io::Error> for VerifyError {
    fn from(error: io::Error) -> Self {
        Self::NotRemoved(NotRemoved::Failed(error))
    }
}

impl From<ReadError> for VerifyError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Unreadable(error) => error.into(),
            ReadError::Stopped(stopped) => Self::Stopped(stopped),
        }
    }
}

/// An open file that has the archived content and no known writer. It holds a lease, if the file system grants one.
struct Verified<'a> {
    candidate: Candidate<'a>,
    source: SourceFile<'a>,
    lease: ReadLease,
}

impl<'a> Verified<'a> {
    /// `previous` is the file before this one. A hard link to it need not be hashed again.
    fn new(
        candidate: Candidate<'a>,
        previous: Option<&Self>,
        writers: &LazyCell<Writers>,
        cutter: &Cutter,
        monitor: &'a Monitor,
    ) -> Result<Self, VerifyError> {
        let stat = candidate.dir.stat(candidate.name)?;
        if !is_as_scanned(&candidate, &stat)? {
            return Err(KeptBecause::Changed.into());
        }
        let file = match removal::open(&candidate.dir, candidate.name, &stat) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => return Err(KeptBecause::InUse.into()),
            opened => opened?,
        };
        let mut source = SourceFile::new(file, stat, monitor);
        source.length = candidate.length;
        let lease = ReadLease::take(&source.file, stat.uid)?;
        check_no_writer(&candidate, &stat, lease, writers)?;

        let is_already_hashed = previous.is_some_and(|previous| previous.is_same_file(&stat, candidate.content));
        if !is_already_hashed {
            check_content(&source, &candidate, cutter)?;
        }
        Ok(Self { candidate, source, lease })
    }

    /// Whether `stat` describes another hard link to this file, and one that was archived with the same content.
    fn is_same_file(&self, stat: &Stat, content: ContentHash) -> bool {
        stat.links > 1 && stat.same_signals(&self.source.stat) && content == self.candidate.content
    }

    fn rename_for_deletion(self) -> Result<RenamedForDeletion<'a>, NotRemoved> {
        let deletion_name = deletion_name(self.candidate.name);
        removal::rename(&self.candidate.dir, &self.source.file, self.candidate.name, &deletion_name)?;
        tracing::debug!(name = printable(self.candidate.name), to = printable(&deletion_name), "renamed for deletion");
        Ok(RenamedForDeletion { file: self, deletion_name })
    }
}

/// Whether `stat` shows the same file that the scan saw, with no sign of a change.
fn is_as_scanned(candidate: &Candidate<'_>, stat: &Stat) -> io::Result<bool> {
    let scanned = candidate.scanned;
    // Removing one hard link moves the change time of the others.
    let is_untouched = stat.ctime == scanned.ctime || stat.links < scanned.links;
    // Where the file system is not native, a file gets a new inode number whenever the kernel has forgotten it.
    let is_same_inode = stat.id() == scanned.id() || FileSystem::of(&*candidate.dir)? != FileSystem::Native;
    Ok(is_untouched && is_same_inode && has_same_metadata(stat, scanned))
}

/// Compares what a rename leaves as it was, and so not the change time.
fn has_same_metadata(now: &Stat, before: &Stat) -> bool {
    now.kind == before.kind
        && now.size == before.size
        && now.mtime == before.mtime
        && now.mode == before.mode
        && now.uid == before.uid
        && now.gid == before.gid
}

fn check_no_writer(
    candidate: &Candidate<'_>,
    stat: &Stat,
    lease: ReadLease,
    writers: &LazyCell<Writers>,
) -> Result<(), VerifyError> {
    match lease {
        ReadLease::Held => Ok(()),
        ReadLease::OpenForWriting => Err(KeptBecause::InUse.into()),
        ReadLease::NotOwner => {
            let cause =
                "only its owner, root or a process with CAP_LEASE can tell whether a program is still writing it";
            Err(io::Error::other(cause).into())
        }
        ReadLease::HeldOnThisMount | ReadLease::AllWritersVisible | ReadLease::CannotTell => {
            if writers.has_file(candidate.name, stat) {
                return Err(KeptBecause::InUse.into());
            }
            if lease == ReadLease::CannotTell && candidate.quiet_for < MIN_IDLE_WITHOUT_LEASE {
                return Err(KeptBecause::TooRecent.into());
            }
            Ok(())
        }
    }
}

/// Hashes the file again, whichever read or cache the snapshot's hash came from.
fn check_content(source: &SourceFile<'_>, archived: &Candidate<'_>, cutter: &Cutter) -> Result<(), VerifyError> {
    let content = match archived.piece_size {
        Some(piece_size) => splitting::identify(source, cutter, piece_size)?,
        None => Some(source.hash(cutter.hasher(), Retain::Nothing, |_| {})?.content),
    };
    if content != Some(archived.content) || !source.has_length(archived.length)? || !source.is_unchanged()? {
        return Err(KeptBecause::Changed.into());
    }
    Ok(())
}

/// A verified file that has been renamed. Only such a file can be deleted.
struct RenamedForDeletion<'a> {
    file: Verified<'a>,
    deletion_name: Vec<u8>,
}

impl RenamedForDeletion<'_> {
    fn delete_or_put_back(self, writers: &LazyCell<Writers>) -> Result<(), NotRemoved> {
        let Err(why_not) = self.delete(writers) else {
            return Ok(());
        };
        let Verified { candidate, source, .. } = &self.file;
        if let Err(error) = removal::rename(&candidate.dir, &source.file, &self.deletion_name, candidate.name) {
            let message = format!("it is now named {}: {error}", printable(&self.deletion_name));
            return Err(NotRemoved::Failed(io::Error::other(message)));
        }
        tracing::debug!(name = printable(candidate.name), ?why_not, "renamed back");
        Err(why_not)
    }

    fn delete(&self, writers: &LazyCell<Writers>) -> Result<(), NotRemoved> {
        let Verified { candidate, source, lease } = &self.file;
        let name = &self.deletion_name;
        if *lease != ReadLease::Held && (writers.has_name(name) || writers.has_file(name, &source.stat)) {
            return Err(NotRemoved::Kept(KeptBecause::InUse));
        }

        // The rename may have hit a new version that took the name after we had opened the old one.
        let renamed = candidate.dir.stat(name)?;
        let open = Stat::of(&source.file)?;
        // Some pooled file systems derive the inode number from the path, so the rename may have changed it.
        let is_same_inode = renamed.id() == source.stat.id() || renamed.id() == open.id();
        if !is_same_inode || !has_same_metadata(&renamed, &source.stat) {
            return Err(NotRemoved::Kept(KeptBecause::Changed));
        }

        if lease.is_broken(&source.file) {
            return Err(NotRemoved::Kept(KeptBecause::InUse));
        }
        removal::delete(&candidate.dir, &source.file, name)?;
        tracing::debug!(name = printable(candidate.name), "deleted");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::format::Hasher;

    const ARCHIVED: &[u8] = b"archived";

    /// A folder with one archived file, `photo`.
    struct Fixture {
        folder: tempfile::TempDir,
        dir: Arc<Dir>,
        scanned: Stat,
        monitor: Monitor,
    }

    impl Fixture {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("photo"), ARCHIVED).unwrap();
            let dir = Arc::new(Dir::open(folder.path()).unwrap());
            let scanned = dir.stat(b"photo").unwrap();
            Self { folder, dir, scanned, monitor: Monitor::default() }
        }

        fn candidate(&self, content: &[u8]) -> Candidate<'_> {
            Candidate {
                dir: self.dir.clone(),
                name: b"photo",
                scanned: &self.scanned,
                length: self.scanned.size,
                content: Hasher::new(b"").hash(content),
                piece_size: None,
                quiet_for: MIN_IDLE_WITHOUT_LEASE,
            }
        }

        fn remove(&self, content: &[u8]) -> Result<Result<(), NotRemoved>, Stopped> {
            let mut outcomes = remove(vec![Ok(self.candidate(content))], &Cutter::new(b""), &self.monitor)?;
            Ok(outcomes.remove(0))
        }

        fn photo(&self) -> Vec<u8> {
            fs::read(self.folder.path().join("photo")).unwrap()
        }
    }

    #[test]
    fn a_file_goes_only_if_it_has_the_archived_content() {
        let fixture = Fixture::new();
        assert!(matches!(fixture.remove(b"ARCHIVED"), Ok(Err(NotRemoved::Kept(KeptBecause::Changed)))));
        assert_eq!(fixture.photo(), ARCHIVED);
        assert!(matches!(fixture.remove(ARCHIVED), Ok(Ok(()))));
        assert_eq!(fs::read_dir(fixture.folder.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_file_that_is_open_for_writing_stays() {
        let fixture = Fixture::new();
        let _writer = fs::File::options().append(true).open(fixture.folder.path().join("photo")).unwrap();
        assert!(matches!(fixture.remove(ARCHIVED), Ok(Err(NotRemoved::Kept(KeptBecause::InUse)))));
        assert_eq!(fixture.photo(), ARCHIVED);
    }

    #[test]
    fn a_stop_leaves_the_file_under_its_name() {
        let fixture = Fixture::new();
        fixture.monitor.stop.request();
        assert!(matches!(fixture.remove(ARCHIVED), Err(Stopped::Requested)));
        assert_eq!(fixture.photo(), ARCHIVED);
    }

    #[test]
    fn a_version_that_is_saved_after_the_verification_is_put_back() {
        let fixture = Fixture::new();
        let writers: LazyCell<Writers> = LazyCell::new(Writers::default);
        let verified = Verified::new(fixture.candidate(ARCHIVED), None, &writers, &Cutter::new(b""), &fixture.monitor);
        let verified = verified.ok().unwrap();
        fs::write(fixture.folder.path().join("draft"), b"improved").unwrap();
        fixture.dir.rename(b"draft", b"photo", true).unwrap();

        let outcome = verified.rename_for_deletion().unwrap().delete_or_put_back(&writers);
        assert!(matches!(outcome, Err(NotRemoved::Kept(KeptBecause::Changed))));
        assert_eq!(fixture.photo(), b"improved");
    }
}
