//! Decides which archived files may be removed, and says what became of each. `source::removal` deletes them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::confirm::Confirmations;
use super::context::Context;
use super::pointers::Archived;
use super::{OnDisk, Report};
use crate::format::ContentHash;
use crate::format::path::PathKey;
use crate::monitor::{Severity, printable};
use crate::parallel::map_in_flight;
use crate::platform::{self, Beneath, Dir, FileTime, Stat};
use crate::repository;
use crate::source::pointers::PointerFile;
use crate::source::removal::{self, Candidate, KeptBecause, QUIET_WITHOUT_PROOF, Refusal};
use crate::source::secrets::Secrets;
use crate::store::{Credential, Location};

const RETRY_BUSY_AFTER: Duration = Duration::from_mins(1);
/// A program that opens a file of a group to write to it must wait until the whole group has been read.
const GROUP_BYTES: u64 = 16 << 20;
const GROUP_FILES: usize = 256;

pub struct Remover<'a> {
    context: &'a Context,
    root: Arc<Dir>,
    folders: Beneath,
    secrets: Secrets,
    confirmations: Confirmations<'a>,
}

impl<'a> Remover<'a> {
    pub fn new(context: &'a Context, settings: &'a repository::Options, root: Arc<Dir>) -> Self {
        let mut secrets = Vec::from_iter(settings.passphrase.clone());
        let mut folder = None;
        match &settings.store.location {
            Location::Folder(path) => folder = Some(path.as_path()),
            Location::Azure(azure) => match &azure.credential {
                Credential::Key(secret) | Credential::Sas(secret) | Credential::ConnectionString(secret) => {
                    secrets.push(secret.clone());
                }
                Credential::Login(_) => {}
            },
        }
        Self {
            context,
            folders: Beneath::new(root.clone()),
            root,
            secrets: Secrets::new(&context.options.own_files, secrets, context.repository().hasher()),
            confirmations: Confirmations::new(&context.writer, folder),
        }
    }

    /// The checks that come before its pointer is written.
    pub fn may_go(&mut self, file: &Archived, report: &mut Report) -> Result<(), KeptBecause> {
        if let Ok((dir, name)) = self.folders.parent_of(&file.path)
            && self.secrets.is_in_file(&dir, name, file.length, file.content)
        {
            let path = printable(&file.path);
            self.context
                .monitor()
                .notice(format!("{path}: not removed, since it is a secret or a file that runs need"));
            return Err(KeptBecause::OwnFile);
        }
        if let OnDisk::Pointers { remove_after } = self.context.options.on_disk
            && let Some(left) = remove_after.checked_sub(self.quiet_for(&file.stat)).filter(|left| !left.is_zero())
        {
            report.come_back_in(left);
            return Err(KeptBecause::TooRecent);
        }
        Ok(())
    }

    /// How long a file has been left alone. Its ctime counts, since a copy or a move keeps an old mtime.
    fn quiet_for(&self, stat: &Stat) -> Duration {
        // An mtime in the future was set on purpose, and says nothing about when the file was last written.
        let touched = if stat.mtime <= FileTime::now() { stat.mtime.max(stat.ctime) } else { stat.ctime };
        let nanos = self.context.monitor().clock.now().as_nanosecond() - touched.as_nanos();
        Duration::from_nanos(nanos.clamp(0, u64::MAX.into()) as u64)
    }

    /// The files' pointers must be durable.
    pub fn remove(&mut self, mut files: Vec<&Archived>, report: &mut Report) -> Result<()> {
        if self.context.options.dry_run || files.is_empty() {
            files.into_iter().for_each(|file| self.note(file, Ok(()), report));
            return Ok(());
        }
        let confirmed = self.confirmations.confirm(files.iter().map(|file| file.content))?;
        // While we hold the lock, no cleanup can take the chunks away.
        self.context.repository().store.confirm_lock()?;

        // The links to one file go one after another, since removing one changes the others.
        files.sort_by_key(|file| (file.stat.links > 1).then(|| file.stat.identity()));
        let (single, linked) = files.split_at(files.partition_point(|file| file.stat.links <= 1));
        let threads = platform::cores().max(2);
        let group_files = (platform::open_file_limit() / (8 * threads)).clamp(1, GROUP_FILES);
        let remove_group = |group| self.remove_group(group, &confirmed);
        let mut outcomes = map_in_flight(threads, groups(single, group_files), remove_group)?;
        for group in groups(linked, group_files) {
            outcomes.push(remove_group(group)?);
        }
        for (file, outcome) in files.iter().zip(outcomes.into_iter().flatten()) {
            let outcome = outcome.map_err(|refusal| self.report_refusal(file, refusal, report));
            self.note(file, outcome, report);
        }
        Ok(())
    }

    fn remove_group(&self, files: &[&Archived], confirmed: &HashSet<ContentHash>) -> Result<Vec<Result<(), Refusal>>> {
        let mut folders = Beneath::new(self.root.clone());
        let mut candidates = Vec::new();
        for file in files {
            candidates.push(self.candidate(&mut folders, file, confirmed));
        }
        Ok(removal::remove(candidates, self.context.repository().hasher(), self.context.monitor())?)
    }

    fn candidate<'f>(
        &self,
        folders: &mut Beneath,
        file: &'f Archived,
        confirmed: &HashSet<ContentHash>,
    ) -> Result<Candidate<'f>, Refusal> {
        if !confirmed.contains(&file.content) {
            return Err(Refusal::Kept(KeptBecause::ChunkUnconfirmed));
        }
        let (dir, name) = folders.parent_of(&file.path)?;
        if PointerFile::read(&dir, &file.pointer_name).is_none_or(|pointer| pointer.content != file.content) {
            return Err(Refusal::Kept(KeptBecause::NoPointer));
        }
        let quiet_for = self.quiet_for(&file.stat);
        Ok(Candidate { dir, name, scanned: &file.stat, length: file.length, content: file.content, quiet_for })
    }

    fn report_refusal(&self, file: &Archived, refusal: Refusal, report: &mut Report) -> KeptBecause {
        let monitor = self.context.monitor();
        let complain = |severity, cause: &str| monitor.problem(severity, &file.path, format!("not removed: {cause}"));
        let reason = match refusal {
            Refusal::Kept(reason) => reason,
            Refusal::Failed(error) => {
                complain(Severity::Incomplete, &error.to_string());
                return KeptBecause::Failed;
            }
        };
        match reason {
            KeptBecause::ChunkUnconfirmed => complain(
                Severity::Failure,
                "the repository does not confirm its chunk; the next run stores it again, and `arius-run check` says what else is affected",
            ),
            KeptBecause::NoPointer => complain(Severity::Incomplete, "its pointer changed or went missing"),
            KeptBecause::Changed => {
                complain(Severity::Incomplete, "it changed after it was archived");
                // The cached hash may be what was wrong, so the next run reads the file.
                self.context.cache.write(&[(PathKey::of(&file.path, false), None)]);
                report.come_back_in(RETRY_BUSY_AFTER);
            }
            KeptBecause::InUse => report.come_back_in(RETRY_BUSY_AFTER),
            KeptBecause::TooRecent => {
                report.come_back_in(QUIET_WITHOUT_PROOF.saturating_sub(self.quiet_for(&file.stat)))
            }
            KeptBecause::OwnFile | KeptBecause::Failed => {}
        }
        reason
    }

    pub fn note(&self, file: &Archived, outcome: Result<(), KeptBecause>, report: &mut Report) {
        let monitor = self.context.monitor();
        match outcome {
            Ok(()) => {
                report.removed.add(file.length);
                monitor.explain(&file.path, "replaced by its pointer");
            }
            Err(reason) => {
                report.count_kept(reason, file.length);
                monitor.explain(&file.path, format_args!("kept on disk ({})", <&str>::from(reason).replace('_', " ")));
            }
        }
    }
}

/// Splits files into groups that are quick to read. Adjacent links to one file are read once.
fn groups<'s, 'f>(files: &'s [&'f Archived], most_files: usize) -> Vec<&'s [&'f Archived]> {
    let mut groups = Vec::new();
    let mut start = 0;
    let mut bytes = 0u64;
    for (at, file) in files.iter().enumerate() {
        let is_link_to_last = at > start && files[at - 1].stat.identity() == file.stat.identity();
        let to_read = if is_link_to_last { 0 } else { file.length };
        let is_full = at - start >= most_files || to_read > 0 && bytes.saturating_add(to_read) > GROUP_BYTES;
        if at > start && is_full {
            groups.push(&files[start..at]);
            start = at;
            bytes = 0;
        }
        bytes = bytes.saturating_add(to_read);
    }
    groups.push(&files[start..]);
    groups
}
