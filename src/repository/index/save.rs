//! Writing shards. New shards are durable before any old one goes, so a lookup is right at every instant.

use std::collections::BTreeMap;

use anyhow::Result;
use parking_lot::Mutex;

use super::{Index, Shard, State, blob_name, pack, under};
use crate::format::shard::{self, IndexEntry};
use crate::parallel::in_flight;
use crate::store::{Condition, ETag, WriteOptions};

#[derive(Clone, Copy, Debug, Default)]
pub struct ShardChanges {
    pub written: u64,
    pub deleted: u64,
}

#[derive(Default)]
struct Rewrite {
    written: Vec<(String, ETag)>,
    stale: Vec<String>,
}

impl Index {
    /// Stores the entries that were added.
    pub fn save(&self) -> Result<ShardChanges> {
        self.save_where(None)
    }

    /// Stores the entries that were added, and drops every entry that `keep` refuses.
    pub fn save_keeping(&self, keep: &(dyn Fn(&IndexEntry) -> bool + Sync)) -> Result<ShardChanges> {
        self.save_where(Some(keep))
    }

    fn save_where(&self, keep: Option<&(dyn Fn(&IndexEntry) -> bool + Sync)>) -> Result<ShardChanges> {
        let mut state = self.state.write();
        let mut additions: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        additions.extend(keep.iter().flat_map(|_| &state.reachable).map(|(prefix, _)| (prefix.clone(), Vec::new())));
        let mut unsaved = state.unsaved.sorted().into_iter().peekable();
        while let Some((start, slot)) = unsaved.next() {
            let prefix = state.route(&state.table.get(slot)?.content.digits()).to_owned();
            // Those that start with the same digits go to the same shard, with no need to read their hashes.
            let is_alike = |(next, _): &(u32, u32)| (next ^ start).leading_zeros() as usize >= 4 * prefix.len();
            let alike = std::iter::from_fn(|| unsaved.next_if(is_alike));
            let slots: Vec<_> = [slot].into_iter().chain(alike.map(|(_, slot)| slot)).collect();
            additions.entry(prefix).or_default().extend(slots);
        }
        if additions.is_empty() {
            return Ok(ShardChanges::default());
        }
        let rewrite = Mutex::<Rewrite>::default();
        in_flight(self.requests(), additions, |(prefix, slots)| {
            let stored = match state.shards.get(&prefix).map(|shard| self.load(&state, &prefix, shard)).transpose()? {
                Some(Ok(loaded)) => state.table.read(loaded.first_slot, loaded.starts.len())?,
                Some(Err(damage)) => anyhow::bail!("{damage}; `arius-run repair` rebuilds the index"),
                None => Vec::new(),
            };
            let added = slots.into_iter().map(|slot| state.table.get(slot));
            let mut entries = shard::normalised(stored.iter().copied().map(Ok).chain(added).collect::<Result<_>>()?);
            entries.retain(|entry| keep.is_none_or(|keep| keep(entry)));
            if entries != stored {
                return self.write_range(&state, &prefix, &entries, &rewrite);
            }
            rewrite.lock().stale.extend(under(&state.shards, &prefix).skip(1).cloned());
            Ok(())
        })?;
        self.finish(&mut state, rewrite.into_inner())
    }

    /// Replaces the whole index with the balanced shards of `roots`: the sorted entries under each two-digit prefix.
    pub fn replace_all(
        &self,
        roots: impl Iterator<Item = Result<(String, Vec<IndexEntry>)>> + Send,
    ) -> Result<ShardChanges> {
        let mut state = self.state.write();
        let rewrite = Mutex::default();
        in_flight(self.requests(), roots, |root| {
            let (prefix, entries) = root?;
            self.write_range(&state, &prefix, &entries, &rewrite)
        })?;
        let mut rewrite = rewrite.into_inner();
        rewrite.written.sort_by(|left, right| left.0.cmp(&right.0));
        let was_written = |name: &String| rewrite.written.binary_search_by(|(written, _)| written.cmp(name)).is_ok();
        rewrite.stale = state.shards.keys().filter(|name| !was_written(name)).cloned().collect();
        self.finish(&mut state, rewrite)
    }

    /// Each request holds a shard in memory.
    fn requests(&self) -> usize {
        self.repository.profile.small_requests.min(32)
    }

    fn write_range(&self, state: &State, prefix: &str, entries: &[IndexEntry], rewrite: &Mutex<Rewrite>) -> Result<()> {
        let shards = shard::split(prefix, entries);
        for (prefix, entries) in &shards {
            let condition =
                state.shards.get(prefix).map_or(Condition::Absent, |old| Condition::Matches(old.etag.clone()));
            let options = WriteOptions { deferred: true, ..self.repository.write_options(condition) };
            let name = blob_name(prefix);
            let etag = self.repository.write_blob(&name, shard::write(entries), &options)?;
            self.repository.cache.put(&name, &etag.0, &pack(entries));
            rewrite.lock().written.push((prefix.clone(), etag));
        }
        let stale = under(&state.shards, prefix).filter(|old| shards.iter().all(|(new, _)| new != *old));
        rewrite.lock().stale.extend(stale.cloned());
        Ok(())
    }

    fn finish(&self, state: &mut State, Rewrite { written, mut stale }: Rewrite) -> Result<ShardChanges> {
        let changes = ShardChanges { written: written.len() as u64, deleted: stale.len() as u64 };
        self.repository.store.flush()?;
        // Deepest first: a stale shard must be gone before the parent that hides it.
        stale.sort_by_key(|name| std::cmp::Reverse(name.len()));
        for level in stale.chunk_by(|left, right| left.len() == right.len()) {
            let names: Vec<_> = level.iter().map(|prefix| blob_name(prefix)).collect();
            self.repository.cache.remove(&names);
            self.repository.delete_all(names)?;
        }
        self.repository.cache.save();
        stale.iter().for_each(|prefix| drop(state.shards.remove(prefix)));
        let etags = state.shards.iter().map(|(prefix, shard)| (prefix.clone(), shard.etag.clone())).chain(written);
        *state = State::new(etags.map(|(prefix, etag)| (prefix, Shard::new(etag))).collect(), &self.repository)?;
        Ok(changes)
    }
}
