//! Decides from the evidence which chunk the new index names for each content.

use super::evidence::Evidence;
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
    survey.evidence.for_each_content(|content, evidence| {
        chunks.writer.monitor.stop.check()?;
        match resolver.best_entry(content, evidence) {
            Some(entry) => resolver.add_entry(entry, evidence)?,
            None => resolver.add_loss(content, evidence),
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
    fn best_entry(&self, content: ContentHash, all_evidence: &[Evidence]) -> Option<IndexEntry> {
        let mut best: Option<(Rank, IndexEntry)> = None;
        for evidence in all_evidence {
            let Some(entry) = self.entry_from(content, evidence) else { continue };
            let rank = Rank {
                has_wrong_length: self.survey.wrong_length.contains(&entry.chunk),
                credibility: match evidence {
                    Evidence::LargeChunk(_) | Evidence::BundleManifest { .. } => Credibility::Verified,
                    Evidence::OldIndex { .. } => Credibility::OldIndex,
                    Evidence::ThinChunk { .. } => Credibility::ThinChunk,
                },
                is_a_move: !old_index_names(entry.chunk, all_evidence),
            };
            if best.as_ref().is_none_or(|(best_rank, _)| rank < *best_rank) {
                best = Some((rank, entry));
            }
        }
        best.map(|(_rank, entry)| entry)
    }

    /// `None` if the chunk is gone or has a tombstone. The tier and the stored size never come from the evidence.
    fn entry_from(&self, content: ContentHash, evidence: &Evidence) -> Option<IndexEntry> {
        let entry = match *evidence {
            Evidence::LargeChunk(entry) => entry,
            Evidence::OldIndex { chunk, size }
            | Evidence::BundleManifest { tar: chunk, size }
            | Evidence::ThinChunk { tar: chunk, size } => {
                let mut entry = self.survey.possible_tars.get(&chunk)?.entry(content, size);
                if let Some(old_size) = self.survey.old_sizes.get(&chunk) {
                    entry.stored_size = *old_size;
                }
                entry
            }
        };
        if self.chunks.tombstones.contains_chunk(entry.chunk) { None } else { Some(entry) }
    }

    /// Adds the entry, and for a tar's member whatever it lacks of a thin chunk and a line in a manifest.
    fn add_entry(&mut self, entry: IndexEntry, all_evidence: &[Evidence]) -> Result<()> {
        self.new_index.entries.push(&entry)?;
        if entry.is_large() {
            return Ok(());
        }

        let thin_chunk = all_evidence.iter().find(|evidence| matches!(evidence, Evidence::ThinChunk { .. }));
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
    fn add_loss(&mut self, content: ContentHash, all_evidence: &[Evidence]) {
        if all_evidence.iter().any(|evidence| matches!(evidence, Evidence::OldIndex { .. })) {
            self.new_index.dropped_entries += 1;
        }
        for evidence in all_evidence {
            let (Evidence::OldIndex { chunk, .. } | Evidence::ThinChunk { tar: chunk, .. }) = *evidence else {
                continue;
            };
            // A chunk with a tombstone has been given up already.
            if self.chunks.tombstones.contains_chunk(chunk) {
                continue;
            }
            self.new_index.lost.push(LostContent { content, chunk });
            if matches!(evidence, Evidence::ThinChunk { .. }) {
                self.new_index.missing_thin_parents.insert(chunk);
            }
        }
    }
}

fn old_index_names(wanted: ChunkHash, all_evidence: &[Evidence]) -> bool {
    all_evidence.iter().any(|evidence| matches!(evidence, Evidence::OldIndex { chunk, .. } if *chunk == wanted))
}
