//! One listing of the shards: which of them decides for a content, and reading them.
//!
//! A shard is named by a prefix of hex digits. One that grows too big is split into children with longer prefixes.
//! Where both exist, the parent decides, so a split or a merge takes effect with one write or one delete.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::OnceLock;

use super::table::Table;
use super::unsaved::Unsaved;
use crate::format::shard::{self, IndexEntry};
use crate::format::{ContentHash, Malformed, layout};
use crate::repository::{BlobId, Damage, Error, Reader, Result};
use crate::store::ETag;

/// The shortest prefix of a shard, and the length of a hash, in hex digits.
const ROOT_DIGITS: usize = 2;
const HASH_DIGITS: usize = 64;

/// The stored shards, by prefix.
pub(super) type Listing = BTreeMap<String, ETag>;

pub(super) struct Shards {
    pub etags: Listing,
    /// The shards that no parent hides, in order.
    reachable: Vec<Shard>,
    /// For each of those, the leading bits of the lowest hash that it can have.
    lowest_bits: Vec<u32>,
    /// The entries of the shards that have been read, and the new ones.
    pub table: Table,
    pub unsaved: Unsaved,
}

pub(super) struct Shard {
    pub prefix: String,
    loaded: OnceLock<Result<LoadedShard, Damage>>,
}

/// Where a shard's entries lie in the table.
pub(super) struct LoadedShard {
    pub first_slot: u32,
    /// Of each entry's hash, in the order of the slots, which is sorted.
    leading_bits: Vec<u32>,
    /// The first and the last of those.
    bounds: (u32, u32),
}

impl LoadedShard {
    fn new(first_slot: u32, leading_bits: Vec<u32>) -> Self {
        let lowest = leading_bits.first().copied().unwrap_or(0);
        let highest = leading_bits.last().copied().unwrap_or(0);
        Self { first_slot, leading_bits, bounds: (lowest, highest) }
    }

    /// The slots of the entries whose hashes start with these bits.
    pub(super) fn slots(&self, bits: u32) -> impl Iterator<Item = u32> {
        let start = self.count_below(bits);
        let count = self.leading_bits[start..].iter().take_while(|other| **other == bits).count();
        let first = self.first_slot + start as u32;
        first..first + count as u32
    }

    /// Hashes are spread evenly, so a guess lands close. A binary search would wait for memory at every step.
    fn count_below(&self, bits: u32) -> usize {
        let (lowest, highest) = self.bounds;
        let distance = u64::from(bits.min(highest).saturating_sub(lowest));
        let span = u64::from(highest.saturating_sub(lowest)) + 1;
        let guess = (distance * self.leading_bits.len() as u64 / span) as usize;
        let (before, after) = self.leading_bits.split_at(guess);
        let too_many = before.iter().rev().take_while(|other| **other >= bits).count();
        let too_few = after.iter().take_while(|other| **other < bits).count();
        guess - too_many + too_few
    }
}

impl Shards {
    pub(super) fn new(etags: Listing, reader: &Reader) -> Result<Self> {
        let mut reachable = Vec::new();
        let mut lowest_bits = Vec::new();
        for prefix in reachable_prefixes(&etags) {
            let lowest_hash = ContentHash::parse(format!("{prefix:0<HASH_DIGITS$}"));
            lowest_bits.push(lowest_hash.map_or(0, leading_bits));
            reachable.push(Shard { prefix: prefix.clone(), loaded: OnceLock::new() });
        }
        let table = Table::new(reader.state.scratch())?;
        Ok(Self { etags, reachable, lowest_bits, table, unsaved: Unsaved::default() })
    }

    pub(super) fn reachable(&self) -> &[Shard] {
        &self.reachable
    }

    pub(super) fn named(&self, prefix: &str) -> Option<&Shard> {
        let position = self.reachable.binary_search_by(|shard| shard.prefix.as_str().cmp(prefix)).ok()?;
        Some(&self.reachable[position])
    }

    /// The stored shard that decides for a content, if there is one.
    pub(super) fn shard_of(&self, content: ContentHash) -> Option<&Shard> {
        let bits = leading_bits(content);
        let end = self.lowest_bits.partition_point(|lowest| *lowest <= bits);
        // Only shards with prefixes of over eight digits can share their lowest bits, so this nearly always runs once.
        for position in (0..end).rev() {
            if self.lowest_bits[position] != self.lowest_bits[end - 1] {
                break;
            }
            let shard = &self.reachable[position];
            if starts_with(content, &shard.prefix) {
                return Some(shard);
            }
        }
        None
    }

    /// The prefix of the shard that decides for a content, or of the one to create for it.
    pub(super) fn prefix_for(&self, content: ContentHash) -> String {
        let digits = content.to_string();
        for length in ROOT_DIGITS..HASH_DIGITS {
            let prefix = &digits[..length];
            let is_split = self.at_or_under(prefix).next().is_some_and(|first| first != prefix);
            if !is_split {
                return prefix.to_owned();
            }
        }
        digits
    }

    /// The stored shard with this prefix, if there is one, and then its descendants.
    pub(super) fn at_or_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a String> {
        let from_prefix = self.etags.range::<str, _>((Included(prefix), Unbounded));
        from_prefix.map(|(other, _etag)| other).take_while(move |other| other.starts_with(prefix))
    }

    /// Reads a shard into the table, unless that has been tried. A damaged one gives the same error each time.
    pub(super) fn load<'a>(&self, reader: &Reader, shard: &'a Shard) -> Result<&'a LoadedShard> {
        let loaded = match shard.loaded.get() {
            Some(loaded) => loaded,
            None => {
                reader.monitor.stop.check_grace()?;
                let loaded = match fetch_packed(reader, &shard.prefix, &self.etags[&shard.prefix]) {
                    Ok(packed) => Ok(self.add_to_table(&packed)?),
                    Err(Error::Damage(damage)) => Err(damage),
                    Err(error) => return Err(error),
                };
                shard.loaded.get_or_init(|| loaded)
            }
        };
        loaded.as_ref().map_err(|damage| damage.clone().into())
    }

    fn add_to_table(&self, packed: &[u8]) -> Result<LoadedShard> {
        let (entries, _) = packed.as_chunks();
        let leading_bits = entries.iter().map(|entry| leading_bits(IndexEntry::unpack(entry).content)).collect();
        Ok(LoadedShard::new(self.table.append(packed)?, leading_bits))
    }

    pub(super) fn entries_of(&self, loaded: &LoadedShard) -> Result<Vec<IndexEntry>> {
        self.table.read(loaded.first_slot, loaded.leading_bits.len())
    }
}

fn starts_with(content: ContentHash, prefix: &str) -> bool {
    let digits = content.0.into_iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    prefix.chars().zip(digits).all(|(wanted, digit)| wanted.to_digit(16) == Some(digit.into()))
}

fn reachable_prefixes(listing: &Listing) -> impl Iterator<Item = &String> {
    let has_parent = |prefix: &str| (ROOT_DIGITS..prefix.len()).any(|length| listing.contains_key(&prefix[..length]));
    listing.keys().filter(move |prefix| !has_parent(prefix))
}

/// The shards whose prefixes start with `digits`.
pub(super) fn list(reader: &Reader, digits: &str) -> Result<Listing> {
    let mut listing = Listing::new();
    for blob in reader.store.list(&format!("{}{digits}", layout::SHARDS)) {
        let blob = blob?;
        // Any other name, such as that of a copy `ab (1)`, is not ours to read or delete.
        if let BlobId::Shard(prefix) = BlobId::parse(&blob.name) {
            listing.insert(prefix, blob.etag);
        }
    }
    Ok(listing)
}

pub(super) fn read(reader: &Reader, prefix: &str) -> Result<(Vec<IndexEntry>, ETag)> {
    reader.read_blob(&BlobId::Shard(prefix.to_owned()), shard::LIMIT, |text| {
        let entries = shard::parse(&text)?;
        // The entries are sorted, so the two ends tell about all of them.
        for entry in entries.first().into_iter().chain(entries.last()) {
            if !entry.content.digits().starts_with(prefix.as_bytes()) {
                return Err(Malformed::new("it holds another shard's entries"));
            }
        }
        Ok(entries)
    })
}

/// A shard's entries as the table holds them, from the cache if it has this version.
fn fetch_packed(reader: &Reader, prefix: &str, etag: &ETag) -> Result<Vec<u8>> {
    if let Some(packed) = reader.cache.get(&cache_key(prefix), &etag.0) {
        return Ok(packed);
    }
    match read(reader, prefix) {
        Ok((entries, etag)) => {
            let packed = pack(&entries);
            reader.cache.put(&cache_key(prefix), &etag.0, &packed);
            Ok(packed)
        }
        Err(Error::Damage(Damage::Missing(_))) => Ok(pack(&read_successors(reader, prefix)?)),
        Err(error) => Err(error),
    }
}

/// Readers take no lock, so a writer may have split or merged a shard since it was listed.
fn read_successors(reader: &Reader, prefix: &str) -> Result<Vec<IndexEntry>> {
    let listing = list(reader, &prefix[..ROOT_DIGITS])?;
    let mut entries = Vec::new();
    for other in reachable_prefixes(&listing) {
        if other.starts_with(prefix) || prefix.starts_with(other.as_str()) {
            let (more, _etag) = read(reader, other)?;
            entries.extend(more);
        }
    }
    Ok(entries)
}

pub(super) fn cache_key(prefix: &str) -> String {
    BlobId::Shard(prefix.to_owned()).to_string()
}

pub(super) fn pack(entries: &[IndexEntry]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(entries.len() * IndexEntry::PACKED);
    for entry in entries {
        entry.pack(&mut packed);
    }
    packed
}

/// The first eight hex digits of a hash, as a number.
pub(super) fn leading_bits(content: ContentHash) -> u32 {
    let [a, b, c, d, ..] = content.0;
    u32::from_be_bytes([a, b, c, d])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guess_finds_what_a_binary_search_does_however_the_hashes_are_spread() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..200 {
            let mut leading_bits: Vec<u32> = (0..length).map(|_| random.u32(..) >> random.u32(..32)).collect();
            leading_bits.sort_unstable();
            let shard = LoadedShard::new(0, leading_bits.clone());
            let near_entries = leading_bits.iter().flat_map(|bits| [bits.wrapping_sub(1), *bits, bits.wrapping_add(1)]);
            for bits in near_entries.chain([0, u32::MAX]) {
                assert_eq!(shard.count_below(bits), leading_bits.partition_point(|other| *other < bits));
            }
        }
    }
}
