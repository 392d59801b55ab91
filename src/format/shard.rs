//! A shard of the chunk index: which chunk holds each content.

use serde::{Deserialize, Serialize};

use super::text::{lines_of, push_field};
use super::{ChunkHash, ContentHash, Malformed};
use crate::cost::Tier;

/// A shard with more entries is split.
pub(crate) const MAX_ENTRIES: usize = 1024;
/// The longest shard that is read.
pub(crate) const LIMIT: u64 = 16 << 20;
/// In the order of `Tier`. A line numbers them from one.
const TIERS: [Tier; 4] = [Tier::Hot, Tier::Cool, Tier::Cold, Tier::Archive];
/// The most bytes that gzip can make of one stored byte.
const MAX_GZIP_RATIO: u64 = 1032;
const TYPICAL_LINE_LENGTH: usize = 152;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexEntry {
    pub content: ContentHash,
    pub chunk: ChunkHash,
    /// Arius records a symlink's own length here, so it is not always exact.
    pub size: u64,
    /// The stored length of the whole chunk.
    pub stored_size: u64,
    /// The chunk's tier when the entry was written. It is stored as [`Tier::as_indexed`] gives it.
    pub tier: Tier,
}

impl IndexEntry {
    /// The length of the fixed-size form that local caches use.
    pub(crate) const PACKED: usize = 81;

    pub(crate) fn is_large(&self) -> bool {
        self.chunk == self.content.own_chunk()
    }

    /// Where to stop decoding a large chunk. Arius may record too small a `size`, for a link or a growing file, so
    /// this adds the most that gzip could make of the stored bytes.
    pub(crate) fn size_bound(&self) -> u64 {
        self.size.saturating_add(self.stored_size.saturating_mul(MAX_GZIP_RATIO))
    }

    pub(crate) fn pack(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.content.0);
        out.extend_from_slice(&self.chunk.0);
        out.extend_from_slice(&self.size.to_le_bytes());
        out.extend_from_slice(&self.stored_size.to_le_bytes());
        out.push(self.tier.as_indexed() as u8);
    }

    pub(crate) fn unpack(packed: &[u8; Self::PACKED]) -> Self {
        fn field<const N: usize>(packed: &[u8], start: usize) -> [u8; N] {
            packed[start..].first_chunk().copied().unwrap_or([0; N])
        }
        Self {
            content: ContentHash(field(packed, 0)),
            chunk: ChunkHash(field(packed, 32)),
            size: u64::from_le_bytes(field(packed, 64)),
            stored_size: u64::from_le_bytes(field(packed, 72)),
            tier: TIERS[usize::from(packed[80] & 3)],
        }
    }

    /// A line is `content [chunk] size stored_size tier`. A large chunk is named after its content, and is left out.
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let content = ContentHash::parse(fields.next()?)?;
        let tier_number: usize = fields.next_back()?.parse().ok()?;
        let tier = *TIERS.get(tier_number.checked_sub(1)?)?;
        let stored_size = fields.next_back()?.parse().ok()?;
        let size = fields.next_back()?.parse().ok()?;
        let chunk = match fields.next() {
            Some(digits) => ChunkHash::parse(digits)?,
            None => content.own_chunk(),
        };
        if fields.next().is_some() {
            return None;
        }
        Some(Self { content, chunk, size, stored_size, tier })
    }
}

/// The entries, sorted by content. A byte order mark, blank lines and comments are passed over.
pub fn parse(text: &[u8]) -> Result<Vec<IndexEntry>, Malformed> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut entries = Vec::new();
    for line in lines_of(text)? {
        let trimmed = line.trim_start();
        if trimmed.is_empty() || trimmed.starts_with('#') {
            continue;
        }
        let entry = IndexEntry::parse(line).ok_or_else(|| Malformed::line(line.as_bytes()))?;
        entries.push(entry);
    }
    Ok(normalised(entries))
}

/// Sorts by content. Where a content repeats, the last entry wins.
pub(crate) fn normalised(mut entries: Vec<IndexEntry>) -> Vec<IndexEntry> {
    // The sort is stable and `dedup` keeps the first, so reversing makes it keep the last.
    entries.reverse();
    entries.sort_by_key(|entry| entry.content);
    entries.dedup_by_key(|entry| entry.content);
    entries
}

pub fn write(entries: &[IndexEntry]) -> Vec<u8> {
    let mut text = Vec::with_capacity(entries.len() * TYPICAL_LINE_LENGTH);
    for entry in entries {
        text.extend_from_slice(&entry.content.digits());
        if !entry.is_large() {
            text.push(b' ');
            text.extend_from_slice(&entry.chunk.digits());
        }
        push_field(&mut text, entry.size);
        push_field(&mut text, entry.stored_size);
        push_field(&mut text, entry.tier.as_indexed() as u64 + 1);
        text.push(b'\n');
    }
    text
}

/// Divides the sorted entries under `prefix` into shards that are neither too big nor empty.
pub fn split<'a>(prefix: &str, entries: &'a [IndexEntry]) -> Vec<(String, &'a [IndexEntry])> {
    if entries.is_empty() {
        return Vec::new();
    }
    if entries.len() <= MAX_ENTRIES {
        return vec![(prefix.to_owned(), entries)];
    }
    let next_digit = |entry: &IndexEntry| char::from(entry.content.digits()[prefix.len()]);
    let mut shards = Vec::new();
    for group in entries.chunk_by(|left, right| next_digit(left) == next_digit(right)) {
        let longer_prefix = format!("{prefix}{}", next_digit(&group[0]));
        shards.extend(split(&longer_prefix, group));
    }
    shards
}

/// Whether a lookup can lead to a shard of this name.
pub(crate) fn is_prefix(name: &str) -> bool {
    (2..=64).contains(&name.len()) && name.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}
