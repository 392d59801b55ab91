//! What the stages of one run share.

use std::sync::{Arc, OnceLock};

use super::Options;
use super::entry_log::EntryLog;
use super::hard_links::LinkedReads;
use super::outputs::Outputs;
use super::siblings::Peers;
use super::split_policy::SplitPolicy;
use super::splitter::Splitter;
use crate::format::filetree::Form;
use crate::format::{ContentHash, TreeHash};
use crate::monitor::Monitor;
use crate::repository::chunks::{ChunkWriter, Packer};
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{TreeListing, TreeUploader};
use crate::repository::{Result, Writer};
use crate::source::Source;
use crate::source::hash_cache::HashCache;
use crate::source::verdict::{CacheTrust, ReusePolicy};

pub(super) struct RunContext {
    pub options: Options,
    pub source: Source,
    pub chunks: Arc<ChunkWriter>,
    pub packer: Packer,
    pub trees: Arc<TreeUploader>,
    pub splitter: Splitter,
    pub split_policy: SplitPolicy,
    pub entry_log: Arc<EntryLog>,
    pub outputs: Outputs,
    pub hash_cache: HashCache,
    pub reuse_policy: ReusePolicy,
    pub linked_reads: LinkedReads,
    /// The snapshot with the good bytes of a file that has changed without a sign. Each snapshot of the run pins it.
    pub pinned: OnceLock<String>,
    pub peers: Peers,
}

impl RunContext {
    pub(super) fn new(
        chunks: Arc<ChunkWriter>,
        tree_listing: TreeListing,
        options: &Options,
        source: Source,
        previous: Option<&StoredSnapshot>,
        peers: Peers,
    ) -> Result<Self> {
        let writer = &chunks.writer;
        let cache_trust = if options.fast_hash {
            CacheTrust::FastHash
        } else if options.watched_changes.is_some() || peers.has_hashed_for(writer, options)? {
            CacheTrust::Signals
        } else {
            CacheTrust::None
        };
        let now = writer.monitor.clock.now().as_second();
        let hash_cache_file = peers.hash_cache_file(writer, options)?;
        Ok(Self {
            options: options.clone(),
            source,
            packer: Packer::new(&chunks, writer.settings.tier),
            hash_cache: HashCache::open(&hash_cache_file, writer.state.is_read_only()),
            reuse_policy: ReusePolicy { cache_trust, rehash_after: options.rehash_after, now },
            linked_reads: LinkedReads::default(),
            pinned: OnceLock::new(),
            trees: TreeUploader::with_listing(&chunks, tree_listing),
            splitter: Splitter::default(),
            split_policy: SplitPolicy::new(peers.split_above(writer, options)?, previous),
            entry_log: Arc::new(EntryLog::new(writer.state.scratch())),
            outputs: Outputs::default(),
            peers,
            chunks,
        })
    }

    pub(super) fn writer(&self) -> &Arc<Writer> {
        &self.chunks.writer
    }

    pub(super) fn monitor(&self) -> &Monitor {
        &self.writer().monitor
    }

    /// The form and length of the file that a pointer names, if a snapshot of this run will be able to restore it.
    pub(super) fn find_restorable(&self, content: ContentHash, last_form: Option<Form>) -> Result<Option<(Form, u64)>> {
        let size_of = |content| self.chunks.locate(content).map(|placement| placement.restorable_size());
        // A file may have the very bytes of a piece list, and so the same hash. Its last version tells them apart.
        if last_form != Some(Form::Whole)
            && let Some(split) = self.trees.find_split(TreeHash(content.0), |piece| Ok(size_of(piece)?.is_some()))?
        {
            return Ok(Some((Form::Split, split.size)));
        }
        Ok(size_of(content)?.map(|size| (Form::Whole, size)))
    }
}
