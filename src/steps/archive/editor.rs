//! Every change that an archive makes to its source. A dry run gets an editor that makes none.

use std::collections::HashSet;
use std::io;

use super::context::RunContext;
use super::pointer_update::{ArchivedFile, PointerUpdate};
use super::proof::Proof;
use super::removal::quiet_for;
use crate::format::path::TreePathBuf;
use crate::format::pointer;
use crate::monitor::Severity;
use crate::parallel::map_in_flight;
use crate::platform::{self, FolderCursor, Root};
use crate::repository::{Context, Result};
use crate::source::pointers::{PointerFile, PointerWriter};
use crate::source::removal::{self, Candidate, KeptBecause, NotRemoved, RemovalRecovery};

/// A program that opens a file of a group to write to it must wait until the whole group has been read.
const GROUP_BYTES: u64 = 16 << 20;
const GROUP_FILES: usize = 256;
/// The files being removed may hold one in this many of the process's file descriptors.
const DESCRIPTOR_SHARE: usize = 8;

/// A file, and whether it was removed.
pub(super) type Removal<'a> = (&'a ArchivedFile, Result<(), NotRemoved>);

pub(super) trait SourceEditor {
    /// Returns the paths of the pointers that could not be written. The others are durable.
    fn write_pointers(&mut self, updates: &[&PointerUpdate]) -> Result<HashSet<TreePathBuf>>;

    /// The files' pointers must be durable.
    fn remove<'f>(&mut self, files: Vec<&'f ArchivedFile>) -> Result<Vec<Removal<'f>>>;
}

/// `snapshot` names the committed one that holds the source as it was scanned.
pub(super) fn for_run<'a>(
    context: &'a RunContext,
    snapshot: &'a str,
    root: Root,
) -> Result<Box<dyn SourceEditor + 'a>> {
    if context.options.dry_run {
        return Ok(Box::new(DryRunEditor));
    }
    Ok(Box::new(RealEditor { context, root, proof: Proof::new(&context.chunks, snapshot)? }))
}

/// Lets the scan rename back the files that a killed run had renamed for deletion. `None` on a dry run.
pub(super) fn removal_recovery(context: &RunContext) -> Option<RemovalRecovery> {
    if context.options.dry_run {
        return None;
    }
    Some(RemovalRecovery { hasher: context.writer().hasher().clone(), monitor: context.monitor().clone() })
}

struct DryRunEditor;

impl SourceEditor for DryRunEditor {
    fn write_pointers(&mut self, _updates: &[&PointerUpdate]) -> Result<HashSet<TreePathBuf>> {
        Ok(HashSet::new())
    }

    fn remove<'f>(&mut self, files: Vec<&'f ArchivedFile>) -> Result<Vec<Removal<'f>>> {
        Ok(files.into_iter().map(|file| (file, Ok(()))).collect())
    }
}

struct RealEditor<'a> {
    context: &'a RunContext,
    root: Root,
    proof: Proof<'a>,
}

impl SourceEditor for RealEditor<'_> {
    fn write_pointers(&mut self, updates: &[&PointerUpdate]) -> Result<HashSet<TreePathBuf>> {
        let mut unwritten = HashSet::new();
        let mut note = |pointer_path: &[u8], outcome: io::Result<()>| {
            if let Err(error) = outcome {
                self.report_unwritten(pointer_path, &error);
                unwritten.insert(pointer_path.to_vec().into());
            }
        };
        let mut writer = PointerWriter::new(self.root.clone());
        for update in updates {
            let staged =
                writer.stage_over(update.pointer_path.to_vec(), update.old_content, update.content, &update.attributes);
            note(&update.pointer_path, staged);
        }
        writer.publish(note).context("cannot make the pointers durable")?;
        Ok(unwritten)
    }

    fn remove<'f>(&mut self, files: Vec<&'f ArchivedFile>) -> Result<Vec<Removal<'f>>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let unproven = self.proof.unproven(&files)?;

        let (mut linked, single): (Vec<&ArchivedFile>, Vec<_>) =
            files.into_iter().partition(|file| file.stat.links > 1);
        let threads = platform::cores().max(2);
        let most_files = (platform::open_file_limit() / (DESCRIPTOR_SHARE * threads)).clamp(1, GROUP_FILES);
        let remove_group = |group| self.remove_group(group, &unproven);
        let mut removals = map_in_flight(threads, groups(&single, most_files), remove_group)?;
        // The links to one file go one after another, since removing one changes the others.
        linked.sort_by_key(|file| (file.stat.device, file.stat.inode));
        for group in groups(&linked, most_files) {
            removals.push(remove_group(group)?);
        }
        Ok(removals.into_iter().flatten().collect())
    }
}

impl RealEditor<'_> {
    fn report_unwritten(&self, pointer_path: &[u8], error: &io::Error) {
        let cause = match error.kind() {
            io::ErrorKind::AlreadyExists => "another file has that name, perhaps in other letter case".to_owned(),
            _ => error.to_string(),
        };
        let file = pointer::target_name(pointer_path).unwrap_or(pointer_path);
        let message = format!("archived and left as it is, since its pointer cannot be written: {cause}");
        self.context.monitor().problem(Severity::Incomplete, file, message);
    }

    fn remove_group<'f>(
        &self,
        files: &[&'f ArchivedFile],
        unproven: &HashSet<TreePathBuf>,
    ) -> Result<Vec<Removal<'f>>> {
        let mut folders = FolderCursor::new(self.root.clone());
        let mut candidates = Vec::new();
        for file in files {
            candidates.push(self.candidate(&mut folders, file, unproven));
        }
        let outcomes = removal::remove(candidates, self.context.writer().cutter(), self.context.monitor())?;
        Ok(files.iter().copied().zip(outcomes).collect())
    }

    fn candidate<'f>(
        &self,
        folders: &mut FolderCursor,
        file: &'f ArchivedFile,
        unproven: &HashSet<TreePathBuf>,
    ) -> Result<Candidate<'f>, NotRemoved> {
        if unproven.contains(&file.path) {
            return Err(NotRemoved::Kept(KeptBecause::ChunkUnconfirmed));
        }
        let (dir, name) = folders.parent_of(&file.path)?;
        let pointer = PointerFile::read(&dir, &file.pointer_name);
        if pointer.is_none_or(|pointer| pointer.content != file.content) {
            return Err(NotRemoved::Kept(KeptBecause::NoPointer));
        }
        let quiet_for = quiet_for(self.context, &file.stat);
        Ok(Candidate {
            dir,
            name,
            scanned: &file.stat,
            length: file.length,
            content: file.content,
            piece_size: file.piece_size,
            quiet_for,
        })
    }
}

/// Splits files into groups that are quick to read. Adjacent links to one file are read once.
fn groups<'s, 'f>(files: &'s [&'f ArchivedFile], most_files: usize) -> Vec<&'s [&'f ArchivedFile]> {
    let mut groups = Vec::new();
    let mut start = 0;
    let mut bytes = 0u64;
    for (position, file) in files.iter().enumerate() {
        let is_first = position == start;
        let is_link_to_last = !is_first && files[position - 1].stat.id() == file.stat.id();
        let bytes_to_read = if is_link_to_last { 0 } else { file.length };
        let has_too_many_bytes = bytes_to_read > 0 && bytes.saturating_add(bytes_to_read) > GROUP_BYTES;
        if !is_first && (position - start >= most_files || has_too_many_bytes) {
            groups.push(&files[start..position]);
            start = position;
            bytes = 0;
        }
        bytes = bytes.saturating_add(bytes_to_read);
    }
    groups.push(&files[start..]);
    groups
}
