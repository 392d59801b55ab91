//! Copies the needed members of mostly unused tars into new ones. In a folder, the new tars are read back before the
//! old ones are deleted.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::Report;
use super::plan::{ChunkPlan, SparseTar};
use crate::cost::Volume;
use crate::format::{ChunkHash, ContentHash};
use crate::monitor::Severity;
use crate::parallel::map_in_flight;
use crate::platform;
use crate::repository::chunks::{self, ChunkSource, ChunkWriter, Deduplicate, Packer, copy_members, for_arius};
use crate::repository::index::Lookup;
use crate::repository::trees::Usage;
use crate::repository::{BlobId, Index, Result, Writer};

/// The members of each new tar.
type NewTars = BTreeMap<ChunkHash, Vec<ContentHash>>;

pub(super) struct Repacked {
    /// Its index places each repacked content in its new tar, or in the old one after a rollback. The caller saves it.
    pub chunks: Arc<ChunkWriter>,
    /// The old tars whose needed members are all in new ones.
    pub emptied_tars: Vec<ChunkHash>,
}

pub(super) fn run(chunks: &Arc<ChunkWriter>, plan: &ChunkPlan, usage: &Usage, report: &mut Report) -> Result<Repacked> {
    let writer = &chunks.writer;
    let mut emptied_tars = Vec::new();
    let mut needed = Vec::new();
    for (tier, tars) in &plan.to_repack {
        let packer = Packer::new(chunks, *tier);
        for &SparseTar { hash, unused_bytes } in tars {
            let copy = copy_needed_members(chunks, hash, usage, &packer)?;
            if writer.folder().is_some() {
                needed.extend(copy.needed);
            }
            if copy.is_complete {
                emptied_tars.push(hash);
            } else {
                report.repacked.count -= 1;
                report.repacked.bytes -= unused_bytes;
            }
        }
        packer.finish()?;
    }
    writer.wait_for_uploads()?;

    // A cloud bills for reading, so only a folder's tars are read back.
    if let Some(folder) = writer.folder() {
        let new_tars = group_by_new_tar(chunks, plan, needed)?;
        if !all_read_back(writer, folder, &new_tars)? {
            report.repacked = Volume::default();
            return Ok(Repacked { chunks: roll_back(writer, &new_tars)?, emptied_tars: Vec::new() });
        }
    }
    Ok(Repacked { chunks: chunks.clone(), emptied_tars })
}

/// What came of copying from one old tar.
struct TarCopy {
    /// The needed members that the tar was seen to have.
    needed: Vec<ContentHash>,
    is_complete: bool,
}

/// Reports the tar as a failure if it cannot copy them all.
fn copy_needed_members(chunks: &ChunkWriter, tar: ChunkHash, usage: &Usage, packer: &Packer) -> Result<TarCopy> {
    let needed = RefCell::new(Vec::new());
    let is_needed = |content| match chunks.index.look_up(content)? {
        Lookup::Found { slot, entry } if entry.chunk == tar && usage.uses(slot) => {
            needed.borrow_mut().push(content);
            Ok(true)
        }
        Lookup::Found { .. } | Lookup::Absent => Ok(false),
        Lookup::Unknown(damage) => Err(damage.into()),
    };
    let copied = copy_members(&chunks.writer, tar, packer, is_needed)?;
    let is_complete = copied.members == usage.chunks[&tar].count;
    if !is_complete {
        let problem = match copied.damage {
            Some(damage) => damage.problem(),
            None => "lacks a member, or has one with the wrong hash".to_owned(),
        };
        let message = format!("{problem}, so it was kept; run `arius-run check --read-data`");
        chunks.writer.monitor.problem(Severity::Failure, BlobId::Chunk(tar).to_string(), message);
        chunks.writer.state.note_damage()?;
    }
    Ok(TarCopy { needed: needed.into_inner(), is_complete })
}

/// A content that could not be copied is still in its old tar, and is left out.
fn group_by_new_tar(chunks: &ChunkWriter, plan: &ChunkPlan, contents: Vec<ContentHash>) -> Result<NewTars> {
    let mut new_tars = NewTars::new();
    for content in contents {
        if let Some(entry) = chunks.index.get(content)?
            && !plan.listed.contains_key(&entry.chunk)
        {
            new_tars.entry(entry.chunk).or_default().push(content);
        }
    }
    Ok(new_tars)
}

/// Whether the disk gives back every member of every new tar. Each tar that it does not is reported as a failure.
fn all_read_back(writer: &Writer, folder: &Path, new_tars: &NewTars) -> Result<bool> {
    let verdicts = map_in_flight(platform::cores(), new_tars, |(tar, members)| -> Result<bool> {
        let problem = match chunks::read_back(writer, folder, ChunkSource::tar(*tar))? {
            Some(good) if members.iter().all(|member| good.contains(member)) => return Ok(true),
            Some(_) => "did not read back as it was written",
            None => "could not be read back",
        };
        let message = format!("{problem}, so nothing was repacked and the old tars were kept; the disk may be failing");
        writer.monitor.problem(Severity::Failure, BlobId::Chunk(*tar).to_string(), message);
        Ok(false)
    })?;
    Ok(!verdicts.contains(&false))
}

/// Deletes the new tars, and returns a writer with the stored index, which still names the old ones.
fn roll_back(writer: &Arc<Writer>, new_tars: &NewTars) -> Result<Arc<ChunkWriter>> {
    let index = Index::open(writer)?;
    // Thin chunks were pointed at the new tars as those were committed.
    writer.flush()?;
    if writer.settings.thin_chunks {
        for content in new_tars.values().flatten() {
            for_arius::write_thin_chunk(writer, &index.require(*content)?)?;
        }
        writer.flush()?;
    }
    writer.delete_all(new_tars.keys().copied().map(BlobId::Chunk))?;
    writer.delete_all(new_tars.keys().copied().map(BlobId::BundleManifest))?;
    ChunkWriter::new(writer, index, Deduplicate::AgainstAnyChunk)
}
