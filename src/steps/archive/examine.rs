//! The first parallel stage: stat each entry, and settle all that can be settled without opening a file.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;

use super::Options;
use crate::format::ContentHash;
use crate::format::attributes::Record;
use crate::format::path::PathKey;
use crate::monitor::Monitor;
use crate::parallel::Ordered;
use crate::platform::{self, Attributes, FileSystem, Kind, Stat};
use crate::repository::{ChunkWriter, Packer, Packers};
use crate::source::hash_cache::{HashCache, Row};
use crate::source::pointers::PointerFile;
use crate::source::scan::{Found, Scan, Source, What};
use crate::source::verdict::{Ladder, Reliance, Verdict};

pub const BATCH_ENTRIES: usize = 256;

/// Each folder under way holds a file descriptor, and well under this many batches are ever under way.
pub fn folders_per_batch() -> usize {
    (platform::open_file_limit() / 160).max(1)
}

/// What the stages of one run share.
pub struct Context {
    pub options: Options,
    pub source: Source,
    pub writer: Arc<ChunkWriter>,
    pub packers: Packers,
    pub cache: HashCache,
    pub ladder: Ladder,
}

impl Context {
    pub fn new(writer: Arc<ChunkWriter>, options: &Options, source: Source) -> Self {
        let repository = &writer.repository;
        let reliance = match (options.fast_hash, &options.watched_changes) {
            (true, _) => Reliance::FastHash,
            (false, Some(_)) => Reliance::Signals,
            (false, None) => Reliance::None,
        };
        let ladder =
            Ladder { reliance, rehash_after: options.rehash_after, now: repository.monitor.clock.now().as_second() };
        let cache = HashCache::open(&repository.state.hash_cache(&options.job, &options.source), options.dry_run);
        let packers = Packers::new(&writer, repository.settings.tier);
        Self { options: options.clone(), source, writer, packers, cache, ladder }
    }

    pub fn monitor(&self) -> &Monitor {
        &self.writer.repository.monitor
    }

    /// Arius would not notice an index that changed with no snapshot after it.
    pub fn may_save_early(&self) -> bool {
        !self.options.dry_run && !self.writer.repository.settings.shared
    }
}

pub struct Item {
    pub found: Found,
    pub fate: Fate,
}

pub enum Fate {
    /// `found` says it all.
    AsFound,
    /// A symlink or a special file.
    Recorded(Record),
    /// A lone pointer, with its own attributes and the size of its content.
    Pointer(Stat, Record),
    UnknownPointer,
    Unread(Unread),
    File(File),
    Failed(io::Error),
}

impl Fate {
    /// Hands over a file's content, if it still waits for a tar.
    pub fn pack(&mut self, packer: &mut Packer) -> Result<()> {
        let Self::File(file) = self else { return Ok(()) };
        file.to_pack.take().map_or(Ok(()), |bytes| packer.add_unless_held(file.row.content, bytes))
    }
}

pub struct Unread {
    pub stat: Stat,
    pub row: Option<Row>,
    pub verdict: Verdict,
    /// Nothing suggests new content, so hashing need keep nothing for an upload.
    pub seems_held: bool,
}

pub struct File {
    pub row: Row,
    pub row_is_new: bool,
    pub record: Record,
    pub verdict: Verdict,
    /// The content, if it is for a tar.
    pub to_pack: Option<Vec<Bytes>>,
    /// What the content was before, if it changed while no signal did.
    pub silently_was: Option<ContentHash>,
    /// How much of it the progress has counted already.
    pub counted: u64,
}

impl File {
    pub fn new(row: Row, xattrs: Vec<platform::Xattr>, verdict: Verdict) -> Self {
        let record = Record::new(Kind::File, Attributes::new(&row.stat, xattrs));
        let record = Record { size: row.stat.size, sparse: row.sparse, ..record };
        Self { row, row_is_new: false, record, verdict, to_pack: None, silently_was: None, counted: 0 }
    }
}

/// The hash cache has rows of vanished files after the first key, up to the second, and between the rest.
pub type StaleRows = (PathKey, PathKey, Vec<PathKey>);

#[derive(Default)]
pub struct Batch {
    pub items: Vec<Item>,
    pub stale_rows: Vec<StaleRows>,
}

pub fn batches(context: &Arc<Context>, mut scan: Scan) -> impl Iterator<Item = Result<Batch>> + use<> {
    let mut last_key = PathKey::default();
    let scanned = std::iter::from_fn(move || {
        let (mut batch, mut folders) = (Vec::with_capacity(BATCH_ENTRIES), 0);
        while batch.len() < BATCH_ENTRIES
            && folders < folders_per_batch()
            && let Some(found) = scan.next()
        {
            folders += usize::from(matches!(found.what, What::Folder { .. }));
            batch.push(found);
        }
        let after = std::mem::replace(&mut last_key, batch.last()?.key.clone());
        Some((1, (after, last_key.clone(), batch)))
    });
    let context = context.clone();
    let read_ahead = (platform::cores() * 3).min(24) as u64;
    Ordered::new(scanned, read_ahead, move |(after, last, batch)| examine_batch(&context, after, last, batch))
}

fn examine_batch(context: &Context, after: PathKey, last: PathKey, batch: Vec<Found>) -> Result<Batch> {
    context.monitor().stop.check()?;
    let is_leaf = |found: &Found| matches!(found.what, What::Leaf(_));
    let leaves: Vec<_> = batch.iter().filter(|found| is_leaf(found)).map(|found| &found.key).collect();
    let (mut rows, has_strays) = context.cache.range(&after, &last, &leaves);
    let stale_rows = Vec::from_iter(has_strays.then(|| (after, last, leaves.into_iter().cloned().collect())));
    let mut items = Vec::with_capacity(batch.len());
    for found in batch {
        let fate = match &found.what {
            What::Folder { .. } | What::Unreadable(_) => Fate::AsFound,
            What::LonePointer(pointer) => examine_pointer(context, &found, pointer)?,
            What::Leaf(_) => match (found.dir.stat(found.name()), rows.pop_front().flatten()) {
                (Ok(stat), row) if stat.kind == Kind::File => examine_file(context, &found, stat, row)?,
                (stat, _) => {
                    stat.and_then(|stat| record_other(&found, &stat)).map_or_else(Fate::Failed, Fate::Recorded)
                }
            },
        };
        items.push(Item { found, fate });
    }
    Ok(Batch { items, stale_rows })
}

fn examine_file(context: &Context, found: &Found, stat: Stat, row: Option<Row>) -> Result<Fate> {
    let mut verdict = context.ladder.judge(&found.key, &stat, found.file_system == FileSystem::Native, row.as_ref());
    let watched = context.options.watched_changes.as_ref();
    if verdict.reuses() && watched.is_some_and(|paths| paths.contains(Path::new(OsStr::from_bytes(&found.path)))) {
        verdict = Verdict::SeenChanging;
    }
    let plausible = row.filter(|row| verdict.reuses() || !row.racy && row.stat.same_signals(&stat));
    let seems_held = plausible.map_or(Ok(false), |row| context.writer.holds(row.content))?;
    if verdict.reuses() && !seems_held {
        verdict = Verdict::NotInRepository;
    }
    Ok(match row.filter(|_| verdict == Verdict::SignalsMatch) {
        // Changing an extended attribute moves the ctime, so a file that had none still has none.
        Some(row) => {
            let xattrs = if row.has_xattrs { found.dir.xattrs_of(found.name()) } else { Ok(Vec::new()) };
            xattrs.map_or_else(Fate::Failed, |xattrs| Fate::File(File::new(Row { stat, ..row }, xattrs, verdict)))
        }
        None => Fate::Unread(Unread { stat, row, verdict, seems_held }),
    })
}

pub fn examine_pointer(context: &Context, found: &Found, pointer: &PointerFile) -> Result<Fate> {
    let Some(size) = context.writer.size_of(pointer.content)? else { return Ok(Fate::UnknownPointer) };
    let name = PointerFile::name_for(found.name(), Some(pointer));
    let fate = found.dir.stat(&name).and_then(|stat| {
        let record = Record::new(Kind::File, Attributes::new(&stat, found.dir.xattrs_of(&name)?));
        Ok(Fate::Pointer(stat, Record { size, ..record }))
    });
    Ok(fate.unwrap_or_else(Fate::Failed))
}

fn record_other(found: &Found, stat: &Stat) -> io::Result<Record> {
    let mut record = Record::new(stat.kind, Attributes::new(stat, found.dir.xattrs_of(found.name())?));
    match stat.kind {
        Kind::Symlink => record.target = found.dir.read_link(found.name())?,
        Kind::CharacterDevice | Kind::BlockDevice => record.size = stat.rdev,
        Kind::Folder => return Err(io::Error::other("it became a folder while it was being scanned")),
        _ => {}
    }
    Ok(record)
}
