//! What happens in the source once the snapshot is committed: pointers are written, then files are removed.
//!
//! A file goes only after these steps, in this order:
//!
//! 1. `removal.rs` finds that it is no secret of ours, and has been quiet for `remove-after`.
//! 2. `editor.rs` writes its pointer durably.
//! 3. `confirm.rs` has the store confirm its chunk, and `snapshot_check.rs` reads its path back from the snapshot.
//! 4. `editor.rs` confirms the lock and reads the pointer back.
//! 5. `source::removal` finds that nobody is writing to it, hashes it once more, and deletes it.

use std::io;

use super::Report;
use super::context::RunContext;
use super::editor::{self, SourceEditor};
use super::pointer_update::PointerUpdate;
use super::removal::RemovalPolicy;
use crate::monitor::Counter;
use crate::repository::Result;
use crate::source::removal::KeptBecause;
use crate::spool::Spool;

/// How many files' pointers share one sync.
const BATCH: usize = 4096;

pub(super) fn run(
    context: &RunContext,
    snapshot: &str,
    updates: Spool<PointerUpdate>,
    report: &mut Report,
) -> Result<()> {
    if updates.count() == 0 {
        return Ok(());
    }
    let monitor = context.monitor();
    monitor.begin(if context.options.removes_local() { "removing" } else { "writing pointers" });
    monitor.set(Counter::FilesTotal, updates.count());
    let root = context.source.open()?;
    let mut policy = RemovalPolicy::new(context, root.clone());
    let mut editor = editor::for_run(context, snapshot, root)?;
    let mut updates = updates.into_items()?;
    loop {
        monitor.stop.check()?;
        let batch: Vec<PointerUpdate> = updates.by_ref().take(BATCH).collect::<io::Result<_>>()?;
        if batch.is_empty() {
            return Ok(());
        }
        run_batch(&batch, &mut policy, &mut *editor, report)?;
        monitor.add(Counter::FilesDone, batch.len() as u64);
    }
}

fn run_batch(
    batch: &[PointerUpdate],
    policy: &mut RemovalPolicy<'_>,
    editor: &mut dyn SourceEditor,
    report: &mut Report,
) -> Result<()> {
    let mut pointers_to_write = Vec::new();
    let mut due = Vec::new();
    for update in batch {
        if !update.can_have_pointer() {
            if let Some(file) = &update.to_remove {
                policy.note_kept(file, KeptBecause::NoPointer, report);
            }
            continue;
        }
        let Some(file) = &update.to_remove else {
            // The update exists only because the pointer is stale.
            pointers_to_write.push(update);
            continue;
        };
        if let Some(reason) = policy.reason_to_keep(file, report) {
            policy.note_kept(file, reason, report);
            if update.is_pointer_stale && reason != KeptBecause::OwnFile {
                pointers_to_write.push(update);
            }
            continue;
        }
        // Even a current pointer is written again: it gets the file's latest attributes, and one that a killed run
        // left may not be durable.
        pointers_to_write.push(update);
        due.push((update, file));
    }

    let unwritten = editor.write_pointers(&pointers_to_write)?;
    report.pointers_written += (pointers_to_write.len() - unwritten.len()) as u64;
    let mut files = Vec::new();
    for (update, file) in due {
        if unwritten.contains(&update.pointer_path) {
            policy.note_kept(file, KeptBecause::NoPointer, report);
        } else {
            files.push(file);
        }
    }

    for (file, outcome) in editor.remove(files)? {
        match outcome {
            Ok(()) => policy.note_removed(file, report),
            Err(refusal) => policy.note_refusal(file, refusal, report),
        }
    }
    Ok(())
}
