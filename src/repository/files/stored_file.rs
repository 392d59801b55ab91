//! A file as the contents that it is made of.

use std::ops::Range;

use crate::format::ContentHash;

/// One content of a file: all of it, or one piece of a split file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub content: ContentHash,
    pub size: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct StoredFile {
    parts: Vec<Part>,
    /// Where in the file each part ends.
    ends: Vec<u64>,
}

/// Some bytes of one part.
pub(super) struct Span {
    pub part: Part,
    /// It counts from the start of the part, and is not empty.
    pub range: Range<u64>,
}

impl StoredFile {
    pub(crate) fn new(mut parts: Vec<Part>) -> Self {
        parts.retain(|part| part.size > 0);
        let mut ends = Vec::with_capacity(parts.len());
        let mut end = 0_u64;
        for part in &parts {
            end = end.saturating_add(part.size);
            ends.push(end);
        }
        Self { parts, ends }
    }

    pub(crate) fn size(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// What `range` covers, in order. Whatever lies past the end of the file is left out.
    pub(super) fn spans(&self, range: Range<u64>) -> impl Iterator<Item = Span> + Clone {
        let first = self.ends.partition_point(|&end| end <= range.start);
        let parts = self.parts[first..].iter().zip(&self.ends[first..]);
        parts.map_while(move |(&part, &end)| {
            let start = end - part.size;
            let within = range.start.saturating_sub(start)..range.end.min(end).saturating_sub(start);
            if within.is_empty() { None } else { Some(Span { part, range: within }) }
        })
    }
}
