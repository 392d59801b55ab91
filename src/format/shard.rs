//! A shard of the chunk index: which chunk holds each content.

use serde::{Deserialize, Serialize};

use super::{ChunkHash, ContentHash, Malformed, parse_lines, push_field};
use crate::cost::Tier;

/// A shard with more entries is split.
pub const MOST_ENTRIES: usize = 1024;
pub const LIMIT: u64 = 16 << 20;
const TIERS: [Tier; 4] = [Tier::Hot, Tier::Cool, Tier::Cold, Tier::Archive];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexEntry {
    pub content: ContentHash,
    pub chunk: ChunkHash,
    /// Arius records a symlink's own length here, so it is not always exact.
    pub size: u64,
    /// Of the whole chunk.
    pub stored_size: u64,
    /// As it was when the entry was written.
    pub tier: Tier,
}

impl IndexEntry {
    /// The length of the fixed-size form that local caches use.
    pub const PACKED: usize = 81;

    pub fn is_large(&self) -> bool {
        self.chunk == self.content.own_chunk()
    }

    /// Where to stop decoding a large chunk. Arius may record too small a `size`, for a link or a growing file, so
    /// this adds the most that gzip could make of the stored bytes.
    pub fn size_bound(&self) -> u64 {
        self.size.saturating_add(self.stored_size.saturating_mul(1032))
    }

    pub fn pack(&self, out: &mut Vec<u8>) {
        for field in [&self.content.0[..], &self.chunk.0, &self.size.to_le_bytes(), &self.stored_size.to_le_bytes()] {
            out.extend_from_slice(field);
        }
        out.push(self.tier as u8);
    }

    pub fn unpack(packed: &[u8; Self::PACKED]) -> Self {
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

    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let content = ContentHash::parse(fields.next()?)?;
        let tier = *TIERS.get(fields.next_back()?.parse::<usize>().ok()?.checked_sub(1)?)?;
        let (stored_size, size) = (fields.next_back()?.parse().ok()?, fields.next_back()?.parse().ok()?);
        let chunk = fields.next().map_or(Some(content.own_chunk()), ChunkHash::parse)?;
        fields.next().is_none().then_some(Self { content, chunk, size, stored_size, tier })
    }
}

/// The entries, sorted by content.
pub fn parse(text: &[u8]) -> Result<Vec<IndexEntry>, Malformed> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let is_remark = |line: &str| matches!(line.trim_start().chars().next(), None | Some('#'));
    let lines = parse_lines(text, |line| if is_remark(line) { Some(None) } else { IndexEntry::parse(line).map(Some) })?;
    Ok(normalised(lines.into_iter().flatten().collect()))
}

/// Sorts by content. Where a content repeats, the last entry wins.
pub fn normalised(mut entries: Vec<IndexEntry>) -> Vec<IndexEntry> {
    entries.reverse();
    entries.sort_by_key(|entry| entry.content);
    entries.dedup_by_key(|entry| entry.content);
    entries
}

pub fn write(entries: &[IndexEntry]) -> Vec<u8> {
    let mut text = Vec::with_capacity(entries.len() * 152);
    for entry in entries {
        text.extend_from_slice(&entry.content.digits());
        if !entry.is_large() {
            text.push(b' ');
            text.extend_from_slice(&entry.chunk.digits());
        }
        for number in [entry.size, entry.stored_size, entry.tier as u64 + 1] {
            push_field(&mut text, number);
        }
        text.push(b'\n');
    }
    text
}

/// Divides the sorted entries under `prefix` into shards that are neither too big nor empty.
pub fn split<'a>(prefix: &str, entries: &'a [IndexEntry]) -> Vec<(String, &'a [IndexEntry])> {
    if entries.is_empty() {
        return Vec::new();
    }
    if entries.len() <= MOST_ENTRIES {
        return vec![(prefix.to_owned(), entries)];
    }
    let next_digit = |entry: &IndexEntry| char::from(entry.content.digits()[prefix.len()]);
    let children = entries.chunk_by(|left, right| next_digit(left) == next_digit(right));
    children.flat_map(|child| split(&format!("{prefix}{}", next_digit(&child[0])), child)).collect()
}

/// Whether a lookup can lead to a shard of this name.
pub fn is_prefix(name: &str) -> bool {
    (2..=64).contains(&name.len()) && name.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}
