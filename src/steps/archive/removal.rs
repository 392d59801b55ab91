//! Decides which archived files are due to be removed, and reports what became of each.

use std::time::Duration;

use super::context::RunContext;
use super::pointer_update::ArchivedFile;
use super::siblings::Peers;
use super::{OnDisk, Report};
use crate::format::path::PathKey;
use crate::monitor::Severity;
use crate::platform::{FileTime, FolderCursor, Root, Stat};
use crate::repository;
use crate::source::removal::{KeptBecause, MIN_IDLE_WITHOUT_LEASE, NotRemoved};
use crate::source::secrets::Secrets;
use crate::steps::holds::Holds;
use crate::store::Secret;

/// The explanation for each file that is removed, or that a dry run would remove.
pub(crate) const REPLACED_BY_POINTER: &str = "replaced by its pointer";
pub(super) const RETRY_BUSY_AFTER: Duration = Duration::from_mins(1);

pub(super) struct RemovalPolicy<'a> {
    context: &'a RunContext,
    folders: FolderCursor,
    secrets: Secrets,
    holds: Holds,
}

impl<'a> RemovalPolicy<'a> {
    pub(super) fn new(context: &'a RunContext, root: Root) -> Self {
        let writer = context.writer();
        let secrets =
            Secrets::new(&context.options.own_files, secrets_of(&writer.options, &context.peers), writer.hasher());
        let holds = Holds::read_only(&writer.options.state_dir, &context.options.job);
        Self { context, folders: FolderCursor::new(root), holds, secrets }
    }

    /// The checks that come before a file's pointer is written. `None` if it passes them.
    pub(super) fn reason_to_keep(&mut self, file: &ArchivedFile, report: &mut Report) -> Option<KeptBecause> {
        // A folder that cannot be opened can take no pointer, and hides whether the file is a secret.
        let Ok((dir, name)) = self.folders.parent_of(&file.path) else { return Some(KeptBecause::NoPointer) };
        let whole_content = if file.piece_size.is_none() { Some(file.content) } else { None };
        if self.secrets.is_in_file(&dir, name, file.length, whole_content) {
            let path = file.path.display();
            self.context.monitor().notice(format!(
                "{path}: not removed, since it is a secret or a file that runs need, or cannot be read to tell"
            ));
            return Some(KeptBecause::OwnFile);
        }
        let held_for = self.holds.time_left(&file.path, self.context.monitor().clock.now());
        if !held_for.is_zero() {
            report.schedule_removal_in(held_for);
            return Some(KeptBecause::BroughtBack);
        }
        if let OnDisk::Pointers { remove_after } = self.context.options.on_disk {
            let time_left = remove_after.saturating_sub(quiet_for(self.context, &file.stat));
            if !time_left.is_zero() {
                report.schedule_removal_in(time_left);
                return Some(KeptBecause::TooRecent);
            }
        }
        None
    }

    pub(super) fn note_removed(&self, file: &ArchivedFile, report: &mut Report) {
        report.removed.add(file.length);
        self.context.monitor().explain(&file.path, REPLACED_BY_POINTER);
    }

    pub(super) fn note_kept(&self, file: &ArchivedFile, reason: KeptBecause, report: &mut Report) {
        report.count_kept(reason, file.length);
        let reason = reason.describe();
        self.context.monitor().explain(&file.path, format_args!("kept on disk ({reason})"));
    }

    /// For a file that was due, and failed one of the last checks.
    pub(super) fn note_refusal(&self, file: &ArchivedFile, refusal: NotRemoved, report: &mut Report) {
        let monitor = self.context.monitor();
        let complain = |severity, cause: &str| monitor.problem(severity, &file.path, format!("not removed: {cause}"));
        let reason = match refusal {
            NotRemoved::Kept(reason) => reason,
            NotRemoved::Failed(error) => {
                complain(Severity::Incomplete, &error.to_string());
                KeptBecause::Failed
            }
        };
        match reason {
            KeptBecause::ChunkUnconfirmed => complain(
                Severity::Failure,
                "the repository does not confirm its chunk, or its path in the snapshot; the next run stores what it can again, and `arius-run check` says what else is affected",
            ),
            KeptBecause::NoPointer => complain(Severity::Incomplete, "its pointer changed or went missing"),
            KeptBecause::Changed => {
                complain(Severity::Incomplete, "it changed after it was archived");
                // The cached hash may be what was wrong, so the next run reads the file.
                self.context.hash_cache.write(&[(PathKey::of(&file.path, false), None)]);
                report.schedule_removal_in(RETRY_BUSY_AFTER);
            }
            KeptBecause::InUse => report.schedule_removal_in(RETRY_BUSY_AFTER),
            KeptBecause::TooRecent => {
                report.schedule_removal_in(MIN_IDLE_WITHOUT_LEASE.saturating_sub(quiet_for(self.context, &file.stat)));
            }
            KeptBecause::BroughtBack | KeptBecause::OwnFile | KeptBecause::Failed | KeptBecause::TooFewCopies => {}
        }
        self.note_kept(file, reason, report);
    }
}

/// How long a file has been left alone. Its ctime counts, since a copy or a move keeps an old mtime.
pub(super) fn quiet_for(context: &RunContext, stat: &Stat) -> Duration {
    // An mtime in the future was set on purpose, and says nothing about when the file was last written.
    let touched = if stat.mtime <= FileTime::now() { stat.mtime.max(stat.ctime) } else { stat.ctime };
    let nanos = context.monitor().clock.now().as_nanosecond() - touched.as_nanos();
    Duration::from_nanos(nanos.clamp(0, u64::MAX.into()) as u64)
}

/// Whatever opens this repository or a sibling. A file that holds one of them must stay, or nothing could be restored.
fn secrets_of(options: &repository::Options, peers: &Peers) -> Vec<Secret> {
    let mut secrets = Vec::from_iter(options.passphrase.clone());
    secrets.extend(options.store.location.secrets().into_iter().cloned());
    secrets.extend(peers.secrets().cloned());
    secrets
}
