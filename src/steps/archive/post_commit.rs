//! What happens in the source once the snapshot is committed: pointers are written, then files are removed.
//!
//! A file goes only after these steps, in this order:
//!
//! 1. `removal.rs` finds that it is no secret of ours, and has been quiet for `remove-after`.
//! 2. `editor.rs` writes its pointer durably.
//! 3. `siblings/quorum.rs` finds that enough of the job's repositories hold it, if it has several.
//! 4. `proof.rs` has the store confirm its chunks, reads its path back from the snapshot, and confirms the lock.
//!    `editor.rs` reads the pointer back.
//! 5. `source::removal` finds that nobody is writing to it, hashes it once more, and deletes it.

use std::io;

use super::Report;
use super::context::RunContext;
use super::editor::{self, SourceEditor};
use super::pointer_update::PointerUpdate;
use super::removal::RemovalPolicy;
use super::siblings::{Candidate, Quorum, Screened};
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
    mut quorum: Quorum<'_>,
    report: &mut Report,
) -> Result<()> {
    if updates.count() == 0 {
        return Ok(());
    }
    let outcome = run_batches(context, snapshot, updates, &mut quorum, report);
    if report.kept.contains_key(&KeptBecause::ChunkUnconfirmed) {
        quorum.note_damage_in_leader();
    }
    let saved = quorum.save(&outcome);
    outcome.and(saved)
}

fn run_batches(
    context: &RunContext,
    snapshot: &str,
    updates: Spool<PointerUpdate>,
    quorum: &mut Quorum<'_>,
    report: &mut Report,
) -> Result<()> {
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
        run_batch(&batch, &mut policy, &mut *editor, quorum, report)?;
        monitor.add(Counter::FilesDone, batch.len() as u64);
    }
}

fn run_batch(
    batch: &[PointerUpdate],
    policy: &mut RemovalPolicy<'_>,
    editor: &mut dyn SourceEditor,
    quorum: &mut Quorum<'_>,
    report: &mut Report,
) -> Result<()> {
    let mut pointers_to_write = Vec::new();
    let mut candidates = Vec::new();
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
        let too_few_copies = (!quorum.can_be_met(file)).then_some(KeptBecause::TooFewCopies);
        if let Some(reason) = policy.reason_to_keep(file, report).or(too_few_copies) {
            policy.note_kept(file, reason, report);
            if update.is_pointer_stale && reason != KeptBecause::OwnFile {
                pointers_to_write.push(update);
            }
            if matches!(reason, KeptBecause::TooRecent | KeptBecause::TooFewCopies) {
                candidates.push((update, Candidate { file, is_due: false }));
            }
            continue;
        }
        // Even a current pointer is written again: it gets the file's latest attributes, and one that a killed run
        // left may not be durable.
        pointers_to_write.push(update);
        candidates.push((update, Candidate { file, is_due: true }));
    }

    let unwritten = editor.write_pointers(&pointers_to_write)?;
    report.pointers_written += (pointers_to_write.len() - unwritten.len()) as u64;
    let mut screened = Vec::new();
    for (update, candidate) in candidates {
        if candidate.is_due && unwritten.contains(&update.pointer_path) {
            policy.note_kept(candidate.file, KeptBecause::NoPointer, report);
        } else {
            screened.push(candidate);
        }
    }
    let Screened { held, short } = quorum.screen(&screened)?;
    for file in short {
        policy.note_kept(file, KeptBecause::TooFewCopies, report);
    }
    for (file, outcome) in editor.remove(held)? {
        match outcome {
            Ok(()) => policy.note_removed(file, report),
            Err(refusal) => policy.note_refusal(file, refusal, report),
        }
    }
    Ok(())
}
