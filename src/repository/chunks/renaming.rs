//! What a content of one repository is called in another. Hashes are keyed, so under another key they all differ.

use std::collections::HashMap;

use parking_lot::RwLock;

use super::ChunkWriter;
use crate::format::ContentHash;
use crate::repository::{Reader, Result};

pub(crate) enum Renaming {
    SameKey,
    OtherKey { source_id: String, learnt: RwLock<HashMap<ContentHash, ContentHash>> },
}

impl Renaming {
    pub(crate) fn between(source: &Reader, target: &Reader) -> Self {
        if source.key() == target.key() {
            return Self::SameKey;
        }
        Self::OtherKey { source_id: source.config().id(), learnt: RwLock::default() }
    }

    pub(crate) fn keeps_hashes(&self) -> bool {
        matches!(self, Self::SameKey)
    }

    /// The hash under which the target holds a content of the source, if it does.
    pub(crate) fn find_in(&self, target: &ChunkWriter, content: ContentHash) -> Result<Option<ContentHash>> {
        match self.renamed(&target.writer, content) {
            Some(renamed) if target.has(renamed)? => Ok(Some(renamed)),
            _ => Ok(None),
        }
    }

    /// The target's cache remembers it too, so that a later copy need not read the content again.
    pub(super) fn note(&self, target: &Reader, content: ContentHash, renamed: ContentHash) {
        if let Self::OtherKey { source_id, learnt } = self {
            learnt.write().insert(content, renamed);
            target.cache.put(&cache_key(source_id, content), "", &renamed.0);
        }
    }

    fn renamed(&self, target: &Reader, content: ContentHash) -> Option<ContentHash> {
        let Self::OtherKey { source_id, learnt } = self else { return Some(content) };
        if let Some(renamed) = learnt.read().get(&content) {
            return Some(*renamed);
        }
        let cached = target.cache.get(&cache_key(source_id, content), "")?;
        cached.try_into().ok().map(ContentHash)
    }
}

fn cache_key(source_id: &str, content: ContentHash) -> String {
    format!("renamed/{source_id}/{content}")
}
