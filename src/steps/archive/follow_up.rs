//! What happens in the source once the snapshot is committed: pointers are written, then files are removed.
//!
//! A file goes only after these steps, in this order:
//!
//! 1. `removal.rs` finds that it is no secret of ours, and has been quiet for `remove-after`.
//! 2. `editor.rs` writes its pointer durably.
//! 3. `confirm.rs` has the store confirm its chunk, and `editor.rs` confirms the lock and reads the pointer back.
//! 4. `source::removal` finds that nobody is writing to it, hashes it once more, and deletes it.

use std::io;
use std::sync::Arc;

use super::context::RunContext;
use super::editor::{self, SourceEditor};
use super::removal::RemovalPolicy;
use super::task::Task;
use super::{Report, source_error};
use crate::monitor::Counter;
use crate::repository::Result;
use crate::source::removal::KeptBecause;
use crate::spool::Spool;

/// How many files' pointers share one sync.
const BATCH: usize = 4096;

pub(super) fn run(context: &RunContext, tasks: Spool<Task>, report: &mut Report) -> Result<()> {
    if tasks.count() == 0 {
        return Ok(());
    }
    let monitor = context.monitor();
    monitor.begin(if context.options.removes_local() { "removing" } else { "writing pointers" });
    monitor.set(Counter::FilesTotal, tasks.count());
    let root = Arc::new(context.source.open().map_err(source_error)?);
    let mut policy = RemovalPolicy::new(context, root.clone());
    let mut editor = editor::for_run(context, root);
    let mut tasks = tasks.into_items()?;
    loop {
        monitor.stop.check()?;
        let batch: Vec<Task> = tasks.by_ref().take(BATCH).collect::<io::Result<_>>()?;
        if batch.is_empty() {
            return Ok(());
        }
        run_batch(&batch, &mut policy, &mut *editor, report)?;
        monitor.add(Counter::FilesDone, batch.len() as u64);
    }
}

fn run_batch(
    batch: &[Task],
    policy: &mut RemovalPolicy<'_>,
    editor: &mut dyn SourceEditor,
    report: &mut Report,
) -> Result<()> {
    let mut pointers_to_write = Vec::new();
    let mut due = Vec::new();
    for task in batch {
        if !task.can_have_pointer() {
            if let Some(file) = &task.to_remove {
                policy.note_kept(file, KeptBecause::NoPointer, report);
            }
            continue;
        }
        let Some(file) = &task.to_remove else {
            // The task exists only because the pointer is stale.
            pointers_to_write.push(task);
            continue;
        };
        if let Some(reason) = policy.reason_to_keep(file, report) {
            policy.note_kept(file, reason, report);
            if task.is_pointer_stale && reason != KeptBecause::OwnFile {
                pointers_to_write.push(task);
            }
            continue;
        }
        // Even a current pointer is written again: it gets the file's latest attributes, and one that a killed run
        // left may not be durable.
        pointers_to_write.push(task);
        due.push((task, file));
    }

    let unwritten = editor.write_pointers(&pointers_to_write)?;
    report.pointers_written += (pointers_to_write.len() - unwritten.len()) as u64;
    let mut files = Vec::new();
    for (task, file) in due {
        if unwritten.contains(&task.pointer_path) {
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
