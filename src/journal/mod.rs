//! The record of runs, in SQLite in the state folder. Losing it costs history, never data.

mod columns;
mod copy_state;
mod database;
mod job_state;
mod liveness;
mod record;
mod report;
mod tables;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::Connection;
use xxhash_rust::xxh3::xxh3_64;

use crate::platform;
pub(crate) use copy_state::CopyState;
use database::Database;
pub(crate) use database::{NewerJournal, Saved};
pub(crate) use job_state::JobState;
pub(crate) use liveness::LivenessFile;
pub(crate) use record::{Outcome, Progress, Run, StepRecord, Trigger};
pub(crate) use report::{RecordedReport, StepReport};

/// One manifest's part of the journal. Nothing is held open between calls, and reading creates nothing.
#[derive(Clone, Debug)]
pub(crate) struct Journal {
    database: Database,
    liveness_folder: PathBuf,
    /// The path under which the manifest's runs are recorded.
    manifest: Vec<u8>,
    /// The path that the manifest was moved from. Its runs stay there until the next one is saved.
    moved_from: Option<Vec<u8>>,
}

impl Journal {
    /// How many of a job's runs decide its health.
    pub(crate) const RECENT_RUNS: u32 = 10;

    pub(crate) fn new(state_dir: &Path, manifest: &Path) -> Self {
        Self {
            database: Database::in_folder(state_dir),
            liveness_folder: state_dir.join("running"),
            manifest: manifest.as_os_str().as_encoded_bytes().into(),
            moved_from: None,
        }
    }

    /// Carries on the history of a manifest that has been moved, or is reached by another name, if this path has none.
    /// `jobs` holds each job's [`Run::source_and_repository`], by the job's name.
    pub(crate) fn following_moves(mut self, jobs: &BTreeMap<&str, String>) -> Self {
        let manifests = match self.database.read(tables::load_recorded_jobs) {
            Ok(Some(manifests)) => manifests,
            Ok(None) => return self,
            Err(error) => {
                // The user is told by the next call that needs the journal.
                tracing::warn!("cannot look for the manifest's former path: {error:#}");
                return self;
            }
        };
        if manifests.contains_key(&self.manifest) {
            return self;
        }
        for (path, recorded) in manifests {
            if !has_same_jobs(jobs, &recorded) {
                continue;
            }
            match real_path(&path) {
                Ok(old) if real_path(&self.manifest).is_ok_and(|new| new == old) => self.manifest = path,
                // This is another manifest with the same jobs.
                Ok(_) => continue,
                Err(error) if error.kind() == io::ErrorKind::NotFound => self.moved_from = Some(path),
                Err(error) => {
                    // That manifest may still be in use, so it keeps its runs.
                    tracing::debug!(path = ?platform::os_path(&path), %error, "cannot find a recorded manifest");
                    continue;
                }
            }
            break;
        }
        self
    }

    /// Fails if a later version of this program wrote the journal. Any other trouble with it stops no run.
    pub(crate) fn check_version(&self) -> Result<(), NewerJournal> {
        self.database.check_version()
    }

    /// An unfinished run counts as running while the result lives, and as interrupted after that.
    pub(crate) fn announce_run(&self, run: &Run) -> Result<LivenessFile> {
        LivenessFile::create(&self.liveness_folder, &run.id)
    }

    /// The job counts as watched while the result lives.
    pub(crate) fn announce_watcher(&self, job: &str) -> Result<LivenessFile> {
        let name = watcher_prefix(&self.manifest, job) + &record::new_id();
        LivenessFile::create(&self.liveness_folder, &name)
    }

    pub(crate) fn is_watched(&self, job: &str) -> bool {
        let is_watched_as =
            |manifest: &[u8]| liveness::any_alive(&self.liveness_folder, &watcher_prefix(manifest, job));
        is_watched_as(&self.manifest) || self.moved_from.as_deref().is_some_and(is_watched_as)
    }

    /// Records a run as it now stands.
    pub(crate) fn save(&self, run: &Run) -> Result<Saved> {
        self.database.write(|connection| {
            // Left under a path that is gone, the runs would pass to the next copy of the manifest.
            let recorded_path = self.recorded_path(connection)?;
            if recorded_path != self.manifest {
                tables::move_manifest(connection, recorded_path, &self.manifest)?;
            }
            tables::save_run(connection, &self.manifest, run)?;
            if run.finished.is_some() {
                let state = tables::load_job_state(connection, &self.manifest, &run.job)?;
                tables::save_job_state(connection, &self.manifest, &run.job, &state.after(run))?;
                tables::prune(connection, &self.manifest, run)?;
            } else if run.steps.is_empty() {
                // This finds damage in the rows that `status` reads, which no write would otherwise touch and mend.
                tables::load_runs(connection, &self.manifest, Some(&run.job), Self::RECENT_RUNS)?;
            }
            Ok(())
        })
    }

    /// The newest runs first, of one job or of all.
    pub(crate) fn runs(&self, job: Option<&str>, limit: u32) -> Result<Vec<Run>> {
        let runs = self.database.read(|connection| self.load_runs(connection, job, limit))?;
        Ok(runs.unwrap_or_default())
    }

    pub(crate) fn job_state(&self, job: &str) -> Result<JobState> {
        let state = self
            .database
            .read(|connection| tables::load_job_state(connection, self.recorded_path(connection)?, job))?;
        Ok(state.unwrap_or_default())
    }

    /// Tells a run under way from one whose process died. That must happen inside the transaction:
    /// outside it, a run could finish in between, and be taken for interrupted.
    fn load_runs(&self, connection: &Connection, job: Option<&str>, limit: u32) -> rusqlite::Result<Vec<Run>> {
        let mut runs = tables::load_runs(connection, self.recorded_path(connection)?, job, limit)?;
        for run in &mut runs {
            if run.outcome != Outcome::Running {
                continue;
            }
            match liveness::read_if_alive(&self.liveness_folder.join(&run.id)) {
                // Nothing is published before the first step, and then the run has no progress to show.
                Some(published) => run.progress = serde_json::from_slice(&published).ok(),
                None => run.outcome = Outcome::Interrupted,
            }
        }
        Ok(runs)
    }

    /// The path under which the runs are now.
    fn recorded_path(&self, connection: &Connection) -> rusqlite::Result<&[u8]> {
        match &self.moved_from {
            Some(former) if !tables::has_runs(connection, &self.manifest)? => Ok(former),
            _ => Ok(&self.manifest),
        }
    }
}

/// Whether the two have a job's name in common, and every such job has the same source and repository in both.
fn has_same_jobs(jobs: &BTreeMap<&str, String>, recorded: &tables::RecordedJobs) -> bool {
    let mut has_common_job = false;
    for (name, current) in jobs {
        let Some(former) = recorded.get(*name) else { continue };
        if former.as_ref() != Some(current) {
            return false;
        }
        has_common_job = true;
    }
    has_common_job
}

fn real_path(recorded: &[u8]) -> io::Result<PathBuf> {
    platform::real_path(&platform::os_path(recorded))
}

fn watcher_prefix(manifest: &[u8], job: &str) -> String {
    let identity = [manifest, job.as_bytes()].join(&0);
    format!("watch-{:016x}-", xxh3_64(&identity))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::manifest::Step;
    use crate::steps::archive;

    fn finished_run(job: &str, outcome: Outcome) -> Run {
        let mut run = Run::starting(job, Trigger::Command, Timestamp::UNIX_EPOCH);
        run.outcome = outcome;
        run.finished = Some(run.started);
        run
    }

    fn save(journal: &Journal, job: &str, outcome: Outcome) {
        journal.save(&finished_run(job, outcome)).unwrap();
    }

    fn outcomes(journal: &Journal) -> Vec<Outcome> {
        journal.runs(None, 10).unwrap().iter().map(|run| run.outcome).collect()
    }

    #[test]
    fn a_busy_job_is_bounded_and_forgets_neither_its_success_nor_its_neighbour() {
        let state = tempfile::tempdir().unwrap();
        let journal = Journal::new(state.path(), Path::new("/plan.toml"));
        save(&journal, "quiet", Outcome::Done);
        save(&journal, "busy", Outcome::Done);
        for _ in 0..tables::RUNS_PER_JOB + 5 {
            save(&journal, "busy", Outcome::Failed);
        }
        assert_eq!(journal.runs(Some("busy"), u32::MAX).unwrap().len(), tables::RUNS_PER_JOB as usize);
        assert_eq!(journal.runs(Some("quiet"), u32::MAX).unwrap().len(), 1);
        assert_eq!(journal.job_state("busy").unwrap().last_success, Some(Timestamp::UNIX_EPOCH));
    }

    #[test]
    fn skips_in_a_row_take_one_entry() {
        let state = tempfile::tempdir().unwrap();
        let journal = Journal::new(state.path(), Path::new("/plan.toml"));
        for outcome in [Outcome::Done, Outcome::Skipped, Outcome::Skipped, Outcome::Skipped] {
            save(&journal, "usb", outcome);
        }
        assert_eq!(outcomes(&journal), [Outcome::Skipped, Outcome::Done]);
    }

    #[test]
    fn an_unfinished_run_is_running_only_while_it_is_announced() {
        let state = tempfile::tempdir().unwrap();
        let journal = Journal::new(state.path(), Path::new("/plan.toml"));
        let run = Run::starting("photos", Trigger::Command, Timestamp::UNIX_EPOCH);
        let liveness = journal.announce_run(&run).unwrap();
        journal.save(&run).unwrap();
        assert_eq!(outcomes(&journal), [Outcome::Running]);
        drop(liveness);
        assert_eq!(outcomes(&journal), [Outcome::Interrupted]);
    }

    #[test]
    fn a_report_comes_back_with_its_json_and_its_totals() {
        let state = tempfile::tempdir().unwrap();
        let journal = Journal::new(state.path(), Path::new("/plan.toml"));
        let report = archive::Report { files: 3, stored_bytes: 70, ..Default::default() };
        let mut run = finished_run("photos", Outcome::Done);
        run.steps.push(StepRecord {
            repository: None,
            step: Step::Archive,
            outcome: Outcome::Done,
            seconds: 1.5,
            error: None,
            summary: None,
            report: RecordedReport::Live(Box::new(StepReport::Archive(report))),
            counts: BTreeMap::new(),
            problems: Default::default(),
        });
        journal.save(&run).unwrap();
        let loaded = journal.runs(None, 1).unwrap().remove(0);
        assert_eq!(serde_json::to_string(&loaded).unwrap(), serde_json::to_string(&run).unwrap());
        let totals = loaded.archive_totals().unwrap();
        assert_eq!(totals.files, 3);
        assert_eq!(totals.stored_bytes, 70);
    }

    #[test]
    fn a_damaged_journal_is_moved_aside_by_the_next_write() {
        let state = tempfile::tempdir().unwrap();
        std::fs::write(state.path().join("journal.sqlite"), [7; 4096]).unwrap();
        let journal = Journal::new(state.path(), Path::new("/plan.toml"));
        assert!(journal.check_version().is_ok());
        assert!(journal.runs(None, 1).is_err());
        let saved = journal.save(&finished_run("photos", Outcome::Done)).unwrap();
        assert!(matches!(saved, Saved::InNewJournal { damaged } if damaged.exists()));
        assert_eq!(outcomes(&journal), [Outcome::Done]);
    }
}
