//! Storing content once: deduplication, large chunks, and picking up what an interrupted run left.

mod replacement;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use super::body::{Body, BodyWriter, Threads};
use super::damage::Tombstones;
use super::{Index, Repository, survive};
use crate::cost::{Tier, Volume};
use crate::format::layout::{self, ChunkKind, ChunkMetadata};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::monitor::Counter;
use crate::parallel::{both, in_flight};
use crate::store::{Condition, ErrorKind, WriteOptions};

/// Which stored contents count as held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    AllChunks,
    /// Arius can pack the wrong bytes into a tar, so its tars do not do as a file's only copy.
    VerifiedChunks,
}

/// What a run stored, or on a dry run would store if nothing compressed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uploaded {
    pub contents: Volume,
    pub chunks: Volume,
    pub members: u64,
    pub blocks: u64,
}

/// How a large chunk gets to its name.
enum Route {
    Direct(Condition),
    /// By way of this temporary name, since an archived blob has the chunk's own.
    Replacement(String),
}

pub struct ChunkWriter {
    pub repository: Arc<Repository>,
    pub index: Index,
    pub tombstones: Tombstones,
    trust: Trust,
    pub(super) dry_run: bool,
    /// On their way to the index, with their sizes. If one does not get there, the run fails.
    under_way: Mutex<HashMap<ContentHash, u64>>,
    /// Contents that a thread is working on. Another that has the same one waits for the outcome.
    claims: (Mutex<HashSet<ContentHash>>, Condvar),
    /// The tars that have a bundle manifest. Listed when first needed, which an unchanged run never does.
    bundles: Mutex<Option<HashSet<ChunkHash>>>,
    recovered: OnceLock<()>,
    recovering: Mutex<()>,
    /// Bundles whose members will all be in the index once it is saved.
    unsaved_bundles: Mutex<Vec<ChunkHash>>,
    marker_checked: Mutex<bool>,
    uploaded: Mutex<Uploaded>,
}

impl ChunkWriter {
    pub fn new(repository: &Arc<Repository>, index: Index, trust: Trust, dry_run: bool) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            repository: repository.clone(),
            index,
            tombstones: Tombstones::load(repository)?,
            trust,
            dry_run,
            under_way: Mutex::default(),
            claims: Default::default(),
            bundles: Mutex::default(),
            recovered: OnceLock::new(),
            recovering: Mutex::default(),
            unsaved_bundles: Mutex::default(),
            marker_checked: Mutex::new(dry_run),
            uploaded: Mutex::default(),
        }))
    }

    pub fn uploaded(&self) -> Uploaded {
        *self.uploaded.lock()
    }

    /// Whether the content need not be stored.
    pub fn holds(&self, content: ContentHash) -> Result<bool> {
        // A content enters the index before it leaves `under_way`, so this order never misses it.
        if self.under_way.lock().contains_key(&content) {
            return Ok(true);
        }
        let Some(entry) = self.entry(content)? else { return Ok(false) };
        if self.suffices(&entry)? {
            return Ok(true);
        }
        self.recover()?;
        self.entry(content)?.map_or(Ok(false), |entry| self.suffices(&entry))
    }

    /// `None` unless the content is stored or on its way.
    pub fn size_of(&self, content: ContentHash) -> Result<Option<u64>> {
        let under_way = self.under_way.lock().get(&content).copied();
        under_way.map_or_else(|| Ok(self.entry(content)?.map(|entry| entry.size)), |size| Ok(Some(size)))
    }

    /// Runs `store` only if the content is not held, and on one thread at a time.
    pub(super) fn unless_held<T>(&self, content: ContentHash, store: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let _claim = Claim::take(self, content);
        (!self.holds(content)?).then(store).transpose()
    }

    fn suffices(&self, entry: &IndexEntry) -> Result<bool> {
        Ok(self.trust == Trust::AllChunks || self.is_verified(entry)?)
    }

    /// The content's entry, if it is committed in a chunk that is not known to be damaged.
    pub fn entry(&self, content: ContentHash) -> Result<Option<IndexEntry>> {
        let was_recovered = self.recovered.get().is_some();
        let entry = self.undamaged_entry(content)?;
        if entry.is_some() || was_recovered {
            return Ok(entry);
        }
        self.recover()?;
        self.undamaged_entry(content)
    }

    fn undamaged_entry(&self, content: ContentHash) -> Result<Option<IndexEntry>> {
        Ok(self.index.lookup(content)?.filter(|entry| !self.tombstones.has_chunk(entry.chunk)))
    }

    /// Whether the chunk was shown to hold the content when it was written.
    pub fn is_verified(&self, entry: &IndexEntry) -> Result<bool> {
        Ok(entry.is_large() || self.with_bundles(|bundles| bundles.contains(&entry.chunk))?)
    }

    fn with_bundles<T>(&self, work: impl FnOnce(&mut HashSet<ChunkHash>) -> T) -> Result<T> {
        let mut bundles = self.bundles.lock();
        Ok(work(match &mut *bundles {
            Some(bundles) => bundles,
            unlisted => unlisted.insert(self.repository.hashes_under(layout::BUNDLES)?),
        }))
    }

    /// Indexes the tars and replacements that were committed by a run that did not get as far as saving the index.
    fn recover(&self) -> Result<()> {
        let _recovering = self.recovering.lock();
        if self.recovered.get().is_some() {
            return Ok(());
        }
        self.finish_replacements()?;
        let repository = &self.repository;
        let indexed: HashSet<_> = repository.cache.names(layout::BUNDLES).into_iter().collect();
        let mut tars = self.with_bundles(|bundles| bundles.iter().copied().collect::<Vec<_>>())?;
        tars.retain(|tar| !indexed.contains(&layout::bundle(*tar)) && !self.tombstones.has_chunk(*tar));
        in_flight(repository.profile.small_requests.min(8), tars, |tar| {
            // Without its manifest a tar's members are stored again, which costs only time.
            let members = survive(repository.read_bundle(tar))?.unwrap_or_default();
            let mut missing = Vec::new();
            for member in members {
                let is_held = self.undamaged_entry(member.content)?.map_or(Ok(false), |entry| self.suffices(&entry))?;
                missing.extend((!is_held).then_some(member));
            }
            let chunk = if missing.is_empty() { None } else { repository.head_chunk(tar)? };
            let whole = chunk.filter(|chunk| chunk.holds_data() && !chunk.is_cut_or_grown());
            let entries =
                whole.iter().flat_map(|chunk| missing.iter().map(|member| chunk.entry(member.content, member.size)));
            self.index_tar(tar, &entries.collect::<Vec<_>>())
        })?;
        self.recovered.get_or_init(|| ());
        Ok(())
    }

    /// For the members of a committed tar.
    pub(super) fn index_tar(&self, tar: ChunkHash, entries: &[IndexEntry]) -> Result<()> {
        let repository = &self.repository;
        if repository.settings.thin_chunks && !self.dry_run {
            in_flight(repository.profile.small_requests.min(64), entries, |entry| {
                repository.write_thin(entry).map(drop)
            })?;
        }
        self.with_bundles(|bundles| bundles.insert(tar))?;
        self.index_committed(entries)?;
        self.unsaved_bundles.lock().push(tar);
        Ok(())
    }

    fn index_committed(&self, entries: &[IndexEntry]) -> Result<()> {
        self.index.add(entries)?;
        let mut under_way = self.under_way.lock();
        for entry in entries {
            under_way.remove(&entry.content);
        }
        Ok(())
    }

    pub(super) fn note_under_way(&self, content: ContentHash, size: u64, is_member: bool) {
        self.under_way.lock().insert(content, size);
        let mut uploaded = self.uploaded.lock();
        uploaded.contents.add(size);
        uploaded.members += u64::from(is_member);
    }

    pub(super) fn note_chunk(&self, stored_size: u64) {
        if !self.dry_run {
            self.repository.monitor.add(Counter::ChunksCommitted, 1);
        }
        let mut uploaded = self.uploaded.lock();
        uploaded.chunks.add(stored_size);
        uploaded.blocks += Some(stored_size.div_ceil(self.repository.profile.block_size as u64))
            .filter(|blocks| *blocks > 1)
            .unwrap_or(0);
    }

    pub(super) fn begin_chunk(&self, name: String, size: Option<u64>, threads: Threads) -> Result<BodyWriter> {
        let mut checked = self.marker_checked.lock();
        if !*checked {
            self.repository.write_marker()?;
            *checked = true;
        }
        BodyWriter::new(&self.repository, name, size, threads)
    }

    pub(super) fn chunk_options(&self, kind: ChunkKind, stored_size: u64, tier: Tier) -> WriteOptions {
        WriteOptions {
            content_type: layout::content_type(
                self.repository.codec.keyring.is_some(),
                matches!(kind, ChunkKind::Tar { .. }),
            ),
            tier,
            metadata: ChunkMetadata { kind, stored_size: Some(stored_size) }.to_map(),
            ..WriteOptions::default()
        }
    }

    /// Stores a content as a chunk of its own, unless it is held. `pour` supplies the bytes, and returns false if
    /// they were not the ones that were hashed. Nothing is then stored, and so is the result false.
    pub fn store_large(
        self: &Arc<Self>,
        content: ContentHash,
        size: u64,
        pour: impl FnOnce(&mut dyn FnMut(Bytes) -> Result<()>) -> Result<bool>,
    ) -> Result<bool> {
        Ok(self.unless_held(content, || self.replace_large(content, size, pour))?.unwrap_or(true))
    }

    /// The same, whatever the index says. A whole large chunk under that name is still left alone.
    pub fn replace_large(
        self: &Arc<Self>,
        content: ContentHash,
        size: u64,
        pour: impl FnOnce(&mut dyn FnMut(Bytes) -> Result<()>) -> Result<bool>,
    ) -> Result<bool> {
        let Some(route) = self.find_route(content, size)? else { return Ok(true) };
        if self.dry_run {
            self.note_under_way(content, size, false);
            self.note_chunk(size);
            return Ok(true);
        }
        let name = match &route {
            Route::Direct(_) => layout::chunk(content.own_chunk()),
            Route::Replacement(temporary) => temporary.clone(),
        };
        if matches!(route, Route::Direct(Condition::Absent)) {
            self.clear_abandoned_blocks(&name, size)?;
        }
        let mut body = self.begin_chunk(name, Some(size), Threads::for_size(size))?;
        if !pour(&mut |piece| body.write(piece))? {
            return Ok(false);
        }
        let body = body.finish()?;
        self.note_under_way(content, size, false);
        let this = self.clone();
        body.submit(&self.repository, 0, move |body| this.commit_large(content, size, body, route))?;
        Ok(true)
    }

    fn commit_large(&self, content: ContentHash, size: u64, body: Body, route: Route) -> Result<()> {
        let tier = self.repository.settings.tier;
        let entry = IndexEntry { content, chunk: content.own_chunk(), size, stored_size: body.size, tier };
        let mut options = self.chunk_options(ChunkKind::Large { size: Some(size) }, entry.stored_size, tier);
        match route {
            Route::Replacement(temporary) => {
                // It must be online to be copied, and Hot has no minimum stay.
                options.tier = Tier::Hot;
                body.commit(&options)?;
                self.note_chunk(entry.stored_size);
                self.install_replacement(&temporary, entry, &options.metadata)
            }
            Route::Direct(condition) => {
                options.condition = condition;
                if let Err(error) = body.commit(&options) {
                    // Our own earlier try, or a dead writer's last request, may have landed since we looked.
                    let is_taken = matches!(ErrorKind::of(&error), Some(ErrorKind::Conflict | ErrorKind::Archived));
                    if is_taken && self.find_route(content, size)?.is_none() {
                        return Ok(());
                    }
                    return Err(error);
                }
                self.note_chunk(entry.stored_size);
                self.tombstones.clear(&self.repository, &layout::chunk(entry.chunk))?;
                self.index_committed(&[entry])
            }
        }
    }

    /// Indexes a large chunk that is already committed and returns `None`, or says how to write one.
    fn find_route(&self, content: ContentHash, size: u64) -> Result<Option<Route>> {
        let hash = content.own_chunk();
        let Some(taken) = self.repository.head_chunk(hash)? else { return Ok(Some(Route::Direct(Condition::Absent))) };
        let is_whole = taken.holds_data() && !taken.is_cut_or_grown() && !self.tombstones.has_chunk(hash);
        match taken.kind() {
            Some(ChunkKind::Large { .. }) if is_whole => {
                self.index_committed(&[taken.entry(content, size)])?;
                Ok(None)
            }
            Some(ChunkKind::Tar { .. } | ChunkKind::Unknown) if is_whole => {
                bail!("{} is taken by a chunk of another kind", layout::chunk(hash))
            }
            // What is left is debris, damage or a thin chunk.
            _ if taken.tier.is_online() => Ok(Some(Route::Direct(Condition::Always))),
            _ => Ok(Some(Route::Replacement(replacement::temporary_name(hash)))),
        }
    }

    /// Azure keeps the blocks of unfinished uploads until a week after the last one, and allows 100,000 under a name.
    /// Deleting the name, which must hold no blob, clears them.
    fn clear_abandoned_blocks(&self, name: &str, size: u64) -> Result<()> {
        let profile = self.repository.profile;
        // A shorter file would have to fail tens of thousands of times, so it is spared the request.
        if !profile.remote || size <= 2 * profile.block_size as u64 {
            return Ok(());
        }
        match self.repository.store.delete(name) {
            // A credential that may not delete can still upload.
            Err(error) if error.kind == ErrorKind::Denied => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// Whether this is a tar that was committed since the index was last saved.
    pub fn wrote(&self, tar: ChunkHash) -> bool {
        self.unsaved_bundles.lock().contains(&tar)
    }

    /// Waits until every chunk that was handed over is committed.
    pub fn drain(&self) -> Result<()> {
        self.repository.uploads.drain()
    }

    /// Makes the entries of the chunks committed so far durable.
    pub fn save_index(&self) -> Result<()> {
        let bundles = std::mem::take(&mut *self.unsaved_bundles.lock());
        let flush = || self.repository.store.flush();
        // Thin chunks go before the shards. Whatever else waits for a flush can go beside them.
        self.repository.settings.thin_chunks.then(flush).transpose()?;
        let (flushed, saved) = both(flush, || self.index.save());
        flushed.map_err(Into::into).and(saved)?;
        bundles.into_iter().for_each(|tar| self.repository.cache.put(&layout::bundle(tar), "", b""));
        Ok(())
    }
}

struct Claim<'a>(&'a ChunkWriter, ContentHash);

impl<'a> Claim<'a> {
    fn take(writer: &'a ChunkWriter, content: ContentHash) -> Self {
        let (claims, released) = &writer.claims;
        released.wait_while(&mut claims.lock(), |claims| !claims.insert(content));
        Self(writer, content)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.claims.0.lock().remove(&self.1);
        self.0.claims.1.notify_all();
    }
}
