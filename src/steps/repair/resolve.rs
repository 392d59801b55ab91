//! Decides from the hints which chunk the new index names for each content.

use super::hints::LocationHint;
use super::new_index::{LostContent, NewIndex};
use super::survey::Survey;
use crate::format::bundle::Member;
use crate::format::layout::ChunkKind;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::repository::Result;
use crate::repository::chunks::ChunkWriter;

pub(super) fn run(chunks: &ChunkWriter, survey: &Survey) -> Result<NewIndex> {
    let mut resolver = Resolver { chunks, survey, new_index: NewIndex::new(chunks.writer.state.scratch()) };
    survey.hints.for_each_content(|content, hints| {
        chunks.writer.monitor.stop.check()?;
        match resolver.best_entry(content, hints) {
            Some(entry) => resolver.add_entry(entry, hints)?,
            None => resolver.add_loss(content, hints),
        }
        Ok(())
    })?;
    Ok(resolver.new_index)
}

/// How good a chunk is as a content's place. The lowest wins, and an earlier field counts for more than a later one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    has_wrong_length: bool,
    credibility: Credibility,
    /// Among equals, the content stays where the index had it.
    is_a_move: bool,
}

/// The most credible comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Credibility {
    /// The chunk was shown to hold the content when it was written.
    Verified,
    OldIndex,
    ThinChunk,
}

struct Resolver<'a> {
    chunks: &'a ChunkWriter,
    survey: &'a Survey,
    new_index: NewIndex,
}

impl Resolver<'_> {
    fn best_entry(&self, content: ContentHash, hints: &[LocationHint]) -> Option<IndexEntry> {
        let mut best: Option<(Rank, IndexEntry)> = None;
        for hint in hints {
            let Some(entry) = self.entry_from(content, hint) else { continue };
            let rank = Rank {
                has_wrong_length: self.survey.wrong_length.contains(&entry.chunk),
                credibility: match hint {
                    LocationHint::LargeChunk(_) | LocationHint::BundleManifest { .. } => Credibility::Verified,
                    LocationHint::OldIndex { .. } => Credibility::OldIndex,
                    LocationHint::ThinChunk { .. } => Credibility::ThinChunk,
                },
                is_a_move: !old_index_names(entry.chunk, hints),
            };
            if best.as_ref().is_none_or(|(best_rank, _)| rank < *best_rank) {
                best = Some((rank, entry));
            }
        }
        best.map(|(_rank, entry)| entry)
    }

    /// `None` if the chunk is gone or has a damage flag. The tier and the stored size never come from the hint.
    fn entry_from(&self, content: ContentHash, hint: &LocationHint) -> Option<IndexEntry> {
        let entry = match *hint {
            LocationHint::LargeChunk(entry) => entry,
            LocationHint::OldIndex { chunk, size }
            | LocationHint::BundleManifest { tar: chunk, size }
            | LocationHint::ThinChunk { tar: chunk, size } => {
                let mut entry = self.survey.possible_tars.get(&chunk)?.entry(content, size);
                if let Some(old_size) = self.survey.old_sizes.get(&chunk) {
                    entry.stored_size = *old_size;
                }
                entry
            }
        };
        if self.chunks.damage_flags.contains_chunk(entry.chunk) { None } else { Some(entry) }
    }

    /// Adds the entry, and for a tar's member whatever it lacks of a thin chunk and a line in a manifest.
    fn add_entry(&mut self, entry: IndexEntry, hints: &[LocationHint]) -> Result<()> {
        self.new_index.entries.push(&entry)?;
        if entry.is_large() {
            return Ok(());
        }

        let thin_chunk = hints.iter().find(|hint| matches!(hint, LocationHint::ThinChunk { .. }));
        let needs_thin_chunk = match thin_chunk {
            Some(thin_chunk) => self.entry_from(entry.content, thin_chunk).is_none(),
            None => self.chunks.writer.settings.thin_chunks,
        };
        if needs_thin_chunk {
            self.new_index.thin_chunks.push(&entry)?;
        }

        let is_our_tar = self.survey.possible_tars[&entry.chunk].kind() == Some(ChunkKind::Tar { ours: true });
        if is_our_tar && !self.survey.with_manifest.contains(&entry.chunk) {
            let member = Member { content: entry.content, size: entry.size };
            self.new_index.manifests.entry(entry.chunk).or_default().push(member);
        }
        Ok(())
    }

    /// Notes a content that no usable chunk holds.
    fn add_loss(&mut self, content: ContentHash, hints: &[LocationHint]) {
        if hints.iter().any(|hint| matches!(hint, LocationHint::OldIndex { .. })) {
            self.new_index.dropped_entries += 1;
        }
        for hint in hints {
            let (LocationHint::OldIndex { chunk, .. } | LocationHint::ThinChunk { tar: chunk, .. }) = *hint else {
                continue;
            };
            // A chunk with a damage flag has been given up already.
            if self.chunks.damage_flags.contains_chunk(chunk) {
                continue;
            }
            self.new_index.lost.push(LostContent { content, chunk });
            if matches!(hint, LocationHint::ThinChunk { .. }) {
                self.new_index.missing_thin_parents.insert(chunk);
            }
        }
    }
}

fn old_index_names(wanted: ChunkHash, hints: &[LocationHint]) -> bool {
    hints.iter().any(|hint| matches!(hint, LocationHint::OldIndex { chunk, .. } if *chunk == wanted))
}
