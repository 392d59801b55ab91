//! What the stages of one run share.

use std::sync::Arc;

use super::Options;
use super::hard_links::LinkedReads;
use crate::monitor::Monitor;
use crate::repository::{ChunkWriter, Packers, Repository};
use crate::source::hash_cache::HashCache;
use crate::source::scan::Source;
use crate::source::verdict::{Ladder, Reliance};

pub struct Context {
    pub options: Options,
    pub source: Source,
    pub writer: Arc<ChunkWriter>,
    pub packers: Packers,
    pub cache: HashCache,
    pub ladder: Ladder,
    pub linked_reads: LinkedReads,
}

impl Context {
    pub fn new(writer: Arc<ChunkWriter>, options: &Options, source: Source) -> Self {
        let repository = &writer.repository;
        let reliance = match (options.fast_hash, &options.watched_changes) {
            (true, _) => Reliance::FastHash,
            (false, Some(_)) => Reliance::Signals,
            (false, None) => Reliance::None,
        };
        let now = repository.monitor.clock.now().as_second();
        Self {
            options: options.clone(),
            source,
            packers: Packers::new(&writer, repository.settings.tier),
            cache: HashCache::open(&repository.state.hash_cache(&options.job, &options.source), options.dry_run),
            ladder: Ladder { reliance, rehash_after: options.rehash_after, now },
            linked_reads: LinkedReads::default(),
            writer,
        }
    }

    pub fn repository(&self) -> &Arc<Repository> {
        &self.writer.repository
    }

    pub fn monitor(&self) -> &Monitor {
        &self.repository().monitor
    }

    /// Arius would not notice an index that changed with no snapshot after it.
    pub fn may_save_early(&self) -> bool {
        !self.options.dry_run && !self.repository().settings.shared
    }
}
