//! Lookups for a reader, which holds no lock: a writer may move contents and reshape the shards meanwhile.

use anyhow::Result;

use super::{Index, State, list};
use crate::format::ContentHash;
use crate::format::shard::IndexEntry;
use crate::repository::{Damaged, survive};

/// A lost shard makes thousands of lookups fail, and they must not each cost a listing.
const MOST_RECHECKS: u32 = 4;

impl Index {
    /// Takes up what writers have changed, and says whether they have. Entries then have new numbers.
    pub fn refresh(&self) -> Result<bool> {
        let shards = list(&self.repository, "")?;
        let mut state = self.state.write();
        let listed = shards.iter().map(|(name, shard)| (name, &shard.etag));
        if listed.eq(state.shards.iter().map(|(name, shard)| (name, &shard.etag))) {
            return Ok(false);
        }
        *state = State::new(shards, &self.repository)?;
        Ok(true)
    }

    /// The entry of a content that a snapshot names. The index must have that, so its absence is damage.
    pub fn home_of(&self, content: ContentHash) -> Result<Result<IndexEntry, Damaged>> {
        if let Ok(Some(entry)) = survive(self.lookup(content))? {
            return Ok(Ok(entry));
        }
        // A listing that is taken while shards split or merge can miss both the old ones and the new.
        let mut rechecks = self.rechecks.lock();
        if *rechecks < MOST_RECHECKS && !self.refresh()? {
            *rechecks += 1;
        }
        drop(rechecks);
        let found = survive(self.lookup(content))?;
        Ok(found.and_then(|entry| entry.ok_or_else(|| self.blame_for_absence(content))))
    }

    fn blame_for_absence(&self, content: ContentHash) -> Damaged {
        let name = self.shard_for(content);
        if self.state.read().shard_of(content).is_some() {
            Damaged::new(&name, "it lacks content that a snapshot names")
        } else {
            Damaged::missing(&name)
        }
    }
}
