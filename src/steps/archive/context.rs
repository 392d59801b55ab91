//! What the stages of one run share.

use std::path::Path;
use std::sync::Arc;

use super::Options;
use super::hard_links::LinkedReads;
use crate::monitor::Monitor;
use crate::repository::Writer;
use crate::repository::chunks::{ChunkWriter, Packer};
use crate::source::Source;
use crate::source::hash_cache::HashCache;
use crate::source::verdict::{CacheTrust, ReusePolicy};

pub(super) struct RunContext {
    pub options: Options,
    pub source: Source,
    pub chunks: Arc<ChunkWriter>,
    pub packer: Packer,
    pub hash_cache: HashCache,
    pub reuse_policy: ReusePolicy,
    pub linked_reads: LinkedReads,
}

impl RunContext {
    pub(super) fn new(chunks: Arc<ChunkWriter>, options: &Options, source: Source) -> Self {
        let writer = &chunks.writer;
        let cache_trust = if options.fast_hash {
            CacheTrust::FastHash
        } else if options.watched_changes.is_some() {
            CacheTrust::Signals
        } else {
            CacheTrust::None
        };
        let now = writer.monitor.clock.now().as_second();
        // The sources of a table share a cache, which so outlasts the coming and going of any one.
        let cache_owner = options.sources.single_path().unwrap_or(Path::new(""));
        let hash_cache_file = writer.state.hash_cache_file(&options.job, cache_owner);
        Self {
            options: options.clone(),
            source,
            packer: Packer::new(&chunks, writer.settings.tier),
            hash_cache: HashCache::open(&hash_cache_file, writer.state.is_read_only()),
            reuse_policy: ReusePolicy { cache_trust, rehash_after: options.rehash_after, now },
            linked_reads: LinkedReads::default(),
            chunks,
        }
    }

    pub(super) fn writer(&self) -> &Arc<Writer> {
        &self.chunks.writer
    }

    pub(super) fn monitor(&self) -> &Monitor {
        &self.writer().monitor
    }

    /// Arius would not notice an index that changed with no snapshot after it.
    pub(super) fn may_save_index_early(&self) -> bool {
        !self.writer().settings.shared
    }
}
