//! The siblings from which a repository can take content that the source no longer has.
//!
//! Each is opened only when something is needed, so a sibling that is slow or down costs a healthy run nothing.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Presence, Sibling};
use crate::cost::Volume;
use crate::format::path::PathKey;
use crate::format::{ContentHash, TreeHash};
use crate::monitor::Monitor;
use crate::repository::chunks::ChunkWriter;
use crate::repository::snapshots::{History, StoredSnapshot};
use crate::repository::trees::{Cursor, Entry, PathLookup, Selection, TreeUploader, Walk};
use crate::repository::{BlobId, CacheMode, Error, Index, Reader, Result, SiblingKey};
use crate::steps::copy::Transfer;

#[derive(Default)]
pub(in crate::steps::archive) struct Donors {
    /// Each is opened on first use. The cell holds `None` if that failed, or if the sibling does not exist yet.
    candidates: Vec<(Sibling, OnceLock<Option<Donor>>)>,
    monitor: Monitor,
    is_dry_run: bool,
    taken: Mutex<Volume>,
}

pub(super) struct Donor {
    name: String,
    pub reader: Arc<Reader>,
    pub index: Index,
    /// With the trash.
    pub history: History,
    /// The last key that was looked up in the job's latest snapshot, and the cursor that stands there.
    cursor: Mutex<Option<(PathKey, Cursor)>>,
}

impl Donors {
    pub(super) fn new(others: &[Sibling], is_dry_run: bool, monitor: &Monitor) -> Self {
        let present = others.iter().filter(|other| other.presence == Presence::Present);
        // A dry run must cost nothing.
        let usable =
            present.filter(|other| !is_dry_run || other.repository.options().store.location.folder().is_some());
        let candidates = usable.map(|other| (other.clone(), OnceLock::new())).collect();
        Self { candidates, monitor: monitor.clone(), is_dry_run, taken: Mutex::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.candidates.is_empty()
    }

    /// The contents that they have given so far.
    pub(crate) fn taken(&self) -> Volume {
        *self.taken.lock()
    }

    /// Takes the contents that lone pointers name, wherever one is online. A split file's lists come only once
    /// all its pieces have.
    pub(crate) fn supply_pointers(
        &self,
        chunks: &Arc<ChunkWriter>,
        uploader: &Arc<TreeUploader>,
        named: &[ContentHash],
    ) -> Result<()> {
        self.supply(chunks, named)?;
        let mut lacking = HashSet::new();
        for &content in named {
            if !chunks.has(content)? && chunks.writer.why_no_splitting().is_none() {
                lacking.insert(TreeHash(content.0));
            }
        }
        if lacking.is_empty() {
            return Ok(());
        }
        self.each_until_done(chunks, |donor, transfer| {
            let mut lists = Vec::new();
            for &list in &lacking {
                if donor.reader.has_blob(&BlobId::Tree(list))? {
                    lists.push(list);
                }
            }
            transfer.want_all_under(lists.iter().copied())?;
            transfer.copy_what_is_online()?;
            let mut trees = transfer.trees(uploader.clone());
            for list in lists {
                if trees.copy_tree(list)?.is_ok() {
                    lacking.remove(&list);
                }
            }
            trees.finish()?;
            Ok(lacking.is_empty())
        })
    }

    /// Takes those of the contents that the repository lacks, wherever one is online.
    pub(super) fn supply(&self, chunks: &Arc<ChunkWriter>, contents: &[ContentHash]) -> Result<()> {
        if contents.is_empty() {
            return Ok(());
        }
        self.each_until_done(chunks, |_donor, transfer| {
            for &content in contents {
                transfer.want(content)?;
            }
            transfer.copy_what_is_online()?;
            for &content in contents {
                if !chunks.has(content)? {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    /// Gives `take` one donor after another, the cheapest first, until it says that it has all it needs.
    /// A donor that fails is passed over.
    pub(super) fn each_until_done(
        &self,
        chunks: &Arc<ChunkWriter>,
        mut take: impl FnMut(&Donor, &Transfer<'_>) -> Result<bool>,
    ) -> Result<()> {
        for donor in self.with_key(chunks.writer.key()) {
            let before = chunks.uploaded().contents;
            let outcome = take(donor, &Transfer::new(&donor.reader, &donor.index, chunks));
            let after = chunks.uploaded().contents;
            let mut taken = self.taken.lock();
            *taken = taken.plus(Volume { count: after.count - before.count, bytes: after.bytes - before.bytes });
            drop(taken);
            match outcome {
                Ok(true) => break,
                Ok(false) => {}
                Err(error) => self.pass_over(donor, error, chunks)?,
            }
        }
        Ok(self.monitor.stop.check()?)
    }

    /// A file with this content in a sibling's latest snapshot. It is quick only if asked in the order of the keys.
    pub(crate) fn find_file(&self, own: &Reader, job: &str, key: &PathKey, content: ContentHash) -> Option<Entry> {
        self.with_key(own.key()).find_map(|donor| match donor.find(job, key) {
            Ok(entry) => entry.filter(|entry| entry.file().is_some_and(|file| file.content == content)),
            Err(error) => {
                tracing::warn!(sibling = donor.name, %error, "cannot read a sibling's latest snapshot");
                None
            }
        })
    }

    pub(super) fn with_key(&self, key: SiblingKey) -> impl Iterator<Item = &Donor> {
        let opened =
            self.candidates.iter().filter_map(|(sibling, donor)| donor.get_or_init(|| self.open(sibling)).as_ref());
        opened.filter(move |donor| donor.reader.key() == key)
    }

    fn open(&self, sibling: &Sibling) -> Option<Donor> {
        let cache_mode = if self.is_dry_run { CacheMode::Stateless } else { CacheMode::Cached };
        match Donor::open(sibling, cache_mode, &self.monitor.silent()) {
            Ok(donor) => donor,
            Err(error) => {
                self.monitor.notice(format!("cannot read the sibling {}: {error}", sibling.name));
                None
            }
        }
    }

    /// The error may have been the target's own. Then some contents count as on their way that will never arrive,
    /// and the run must not go on to name them in a snapshot.
    fn pass_over(&self, donor: &Donor, error: Error, chunks: &ChunkWriter) -> Result<()> {
        chunks.writer.wait_for_uploads()?;
        if matches!(error, Error::Stopped(_)) || chunks.has_uncommitted_contents() {
            return Err(error);
        }
        self.monitor.notice(format!("cannot take content from the sibling {}: {error}", donor.name));
        Ok(())
    }
}

impl Donor {
    /// `None` if it does not exist yet.
    fn open(sibling: &Sibling, cache_mode: CacheMode, monitor: &Monitor) -> Result<Option<Self>> {
        let probe = sibling.repository.probe(monitor)?;
        if !probe.exists() {
            return Ok(None);
        }
        let reader = probe.read(cache_mode)?;
        let index = Index::open(&reader)?;
        let history = History::load_with_trash(&reader)?;
        Ok(Some(Self { name: sibling.name.clone(), reader, index, history, cursor: Mutex::default() }))
    }

    pub(super) fn latest(&self, job: &str) -> Option<&StoredSnapshot> {
        self.history.latest(job)
    }

    fn find(&self, job: &str, key: &PathKey) -> Result<Option<Entry>> {
        let Some(latest) = self.latest(job) else { return Ok(None) };
        let mut slot = self.cursor.lock();
        let mut cursor = match slot.take() {
            Some((last_key, cursor)) if last_key < *key => cursor,
            // A cursor cannot go back.
            _ => Cursor::new(Walk::new(&self.reader, &latest.snapshot, Selection::default())?),
        };
        let found = cursor.find(key)?;
        *slot = Some((key.clone(), cursor));
        Ok(match found {
            PathLookup::Found(entry) => Some(entry),
            PathLookup::Absent | PathLookup::Damaged { .. } => None,
        })
    }
}
