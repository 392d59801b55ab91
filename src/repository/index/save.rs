//! Writing shards. New shards are durable before any old one goes, so a lookup is right at every instant.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::shards::{self, Listing, Shards};
use super::{Index, needs_repair};
use crate::format::shard::{self, IndexEntry};
use crate::parallel::{in_flight, map_in_flight};
use crate::repository::{BlobId, Error, Result, Writer};
use crate::store::{Condition, WriteOptions};

/// Each request holds a shard in memory.
const MAX_SHARDS_IN_FLIGHT: usize = 64;
const BITS_PER_DIGIT: usize = 4;

/// How many shards a save wrote and deleted.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ShardChanges {
    pub written: u64,
    pub deleted: u64,
}

/// Every entry whose hash starts with one byte, sorted.
pub(crate) struct RootEntries {
    pub first_byte: u8,
    pub entries: Vec<IndexEntry>,
}

/// The shards that have been written, and the prefixes of those that they make obsolete.
#[derive(Default)]
struct Rewrite {
    written: Listing,
    obsolete: Vec<String>,
}

/// Says whether an entry stays in the index.
type Filter<'a> = &'a (dyn Fn(&IndexEntry) -> bool + Sync);

impl Index {
    /// Stores the entries that were added.
    pub(crate) fn save(&self, writer: &Writer) -> Result<ShardChanges> {
        let mut shards = self.shards.write();
        let additions = additions_by_shard(&shards)?;
        rewrite_shards(writer, &mut shards, additions, &|_| true)
    }

    /// Stores the entries that were added, and drops every entry that `keep` refuses.
    pub(crate) fn save_keeping(&self, writer: &Writer, keep: Filter<'_>) -> Result<ShardChanges> {
        let mut shards = self.shards.write();
        let mut additions = additions_by_shard(&shards)?;
        for shard in shards.reachable() {
            additions.entry(shard.prefix.clone()).or_default();
        }
        rewrite_shards(writer, &mut shards, additions, keep)
    }

    /// Replaces the whole index with balanced shards of these entries.
    pub(crate) fn replace_all(
        &self,
        writer: &Writer,
        roots: impl Iterator<Item = Result<RootEntries>> + Send,
    ) -> Result<ShardChanges> {
        let mut shards = self.shards.write();
        let rewrites = map_in_flight(shards_in_flight(writer), roots, |root| {
            let RootEntries { first_byte, entries } = root?;
            write_range(writer, &shards, &format!("{first_byte:02x}"), &entries)
        })?;
        let mut rewrite = Rewrite::merge(rewrites);
        rewrite.obsolete = shards.etags.keys().filter(|old| !rewrite.written.contains_key(*old)).cloned().collect();
        finish(writer, &mut shards, rewrite)
    }
}

impl Rewrite {
    fn merge(rewrites: Vec<Self>) -> Self {
        let mut merged = Self::default();
        for rewrite in rewrites {
            merged.written.extend(rewrite.written);
            merged.obsolete.extend(rewrite.obsolete);
        }
        merged
    }
}

fn shards_in_flight(writer: &Writer) -> usize {
    writer.profile.small_requests.min(MAX_SHARDS_IN_FLIGHT)
}

/// The slots of the unsaved entries, by the prefix of the shard that each belongs in.
fn additions_by_shard(shards: &Shards) -> Result<BTreeMap<String, Vec<u32>>> {
    let mut additions: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    let mut unsaved = shards.unsaved.sorted().into_iter().peekable();
    while let Some(first) = unsaved.next() {
        let prefix = shards.prefix_for(shards.table.get(first.slot)?.content);
        let prefix_bits = BITS_PER_DIGIT * prefix.len();
        let slots = additions.entry(prefix).or_default();
        slots.push(first.slot);
        // Those that start with the same digits go to the same shard, with no need to read their hashes.
        while let Some(next) = unsaved.next_if(|next| next.bits_in_common_with(&first) >= prefix_bits) {
            slots.push(next.slot);
        }
    }
    Ok(additions)
}

fn rewrite_shards(
    writer: &Writer,
    shards: &mut Shards,
    additions: BTreeMap<String, Vec<u32>>,
    keep: Filter<'_>,
) -> Result<ShardChanges> {
    if additions.is_empty() {
        return Ok(ShardChanges::default());
    }
    let rewrites = Mutex::new(Vec::new());
    let outcome = in_flight(shards_in_flight(writer), additions, |(prefix, slots)| -> Result<()> {
        let rewrite = rewrite_shard(writer, shards, &prefix, &slots, keep)?;
        rewrites.lock().push(rewrite);
        Ok(())
    });
    let rewrite = Rewrite::merge(rewrites.into_inner());
    if let Err(error) = outcome {
        // The entries stay unsaved. A later save writes these shards again, on condition of the ETags that they now have.
        if writer.flush().is_ok() {
            shards.etags.extend(rewrite.written);
        }
        return Err(error);
    }
    finish(writer, shards, rewrite)
}

fn rewrite_shard(writer: &Writer, shards: &Shards, prefix: &str, added: &[u32], keep: Filter<'_>) -> Result<Rewrite> {
    let stored = stored_entries(writer, shards, prefix)?;
    let mut entries = stored.clone();
    for slot in added {
        entries.push(shards.table.get(*slot)?);
    }
    let mut entries = shard::normalised(entries);
    entries.retain(keep);
    if entries != stored {
        return write_range(writer, shards, prefix, &entries);
    }
    // The shard stays as it is. Any under it were left by an interrupted split.
    let obsolete = shards.at_or_under(prefix).skip(1).cloned().collect();
    Ok(Rewrite { written: Listing::new(), obsolete })
}

fn stored_entries(writer: &Writer, shards: &Shards, prefix: &str) -> Result<Vec<IndexEntry>> {
    let Some(shard) = shards.named(prefix) else { return Ok(Vec::new()) };
    match shards.load(writer, shard) {
        Ok(loaded) => shards.entries_of(loaded),
        Err(Error::Damage(damage)) => Err(needs_repair(&damage)),
        Err(error) => Err(error),
    }
}

/// Stores all the entries under a prefix, as one shard or as several.
fn write_range(writer: &Writer, shards: &Shards, prefix: &str, entries: &[IndexEntry]) -> Result<Rewrite> {
    let mut written = Listing::new();
    for (prefix, entries) in shard::split(prefix, entries) {
        let condition = match shards.etags.get(&prefix) {
            Some(etag) => Condition::Matches(etag.clone()),
            None => Condition::Absent,
        };
        let options = WriteOptions { deferred: true, ..writer.write_options(condition) };
        let etag = writer.write_blob(&BlobId::Shard(prefix.clone()), shard::write(entries), &options)?;
        writer.cache.put(&shards::cache_key(&prefix), &etag.0, &shards::pack(entries));
        written.insert(prefix, etag);
    }
    let obsolete = shards.at_or_under(prefix).filter(|old| !written.contains_key(*old)).cloned().collect();
    Ok(Rewrite { written, obsolete })
}

/// Makes the new shards durable, deletes the obsolete ones, and starts again from the new listing.
fn finish(writer: &Writer, shards: &mut Shards, rewrite: Rewrite) -> Result<ShardChanges> {
    let Rewrite { written, mut obsolete } = rewrite;
    let changes = ShardChanges { written: written.len() as u64, deleted: obsolete.len() as u64 };
    writer.flush()?;
    // Deepest first: an obsolete shard must be gone before the parent that hides it.
    obsolete.sort_by_key(|prefix| Reverse(prefix.len()));
    for level in obsolete.chunk_by(|left, right| left.len() == right.len()) {
        let cache_keys: Vec<_> = level.iter().map(|prefix| shards::cache_key(prefix)).collect();
        writer.cache.remove(&cache_keys);
        writer.delete_all(level.iter().cloned().map(BlobId::Shard))?;
    }
    writer.cache.save();

    let mut etags = shards.etags.clone();
    for prefix in &obsolete {
        etags.remove(prefix);
    }
    etags.extend(written);
    *shards = Shards::new(etags, writer)?;
    tracing::debug!(changes.written, changes.deleted, "saved the index");
    Ok(changes)
}
