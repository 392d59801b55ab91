//! The record of runs, in SQLite in the state folder. Losing it costs history, never data.

mod database;
mod presence;
mod record;
mod rows;
mod standing;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use database::Database;
pub use database::NewerJournal;
pub use presence::Presence;
pub use record::{Outcome, Progress, Run, StepRecord, Trigger};
use rows::{Json, json, run_of, step_of};
pub use standing::Standing;

const RUNS_PER_JOB: u32 = 500;
/// Bounds what jobs that no longer exist leave behind.
const RUNS_IN_ALL: u32 = 20_000;
const PROBLEMS_PER_STEP: usize = 50;

/// One manifest's part of the journal. Nothing is held open between calls, and reading creates nothing.
#[derive(Clone, Debug)]
pub struct Journal {
    database: Database,
    running: PathBuf,
    manifest: Vec<u8>,
}

impl Journal {
    /// How many of a job's runs decide its health.
    pub const RECENT_RUNS: u32 = 10;

    pub fn new(state_dir: &Path, manifest: &Path) -> Self {
        Self {
            database: Database::in_folder(state_dir),
            running: state_dir.join("running"),
            manifest: manifest.as_os_str().as_encoded_bytes().into(),
        }
    }

    /// Carries on the history of a manifest that has been moved, or is reached by another name, if this path has none.
    /// `routes` holds each job's [`Run::route`], by the job's name.
    pub fn following_moves(mut self, routes: &BTreeMap<&str, String>) -> Self {
        let Ok(Some(manifests)) = self.database.read(load_routes) else { return self };
        if manifests.contains_key(&self.manifest) {
            return self;
        }
        for (path, known) in manifests {
            let shared: Vec<_> = routes.iter().filter(|(job, _)| known.contains_key(**job)).collect();
            let has_same_jobs = shared.iter().all(|(job, route)| known[**job].as_ref() == Some(*route));
            if !shared.is_empty() && has_same_jobs && is_gone_or_same_file(&path, &self.manifest) {
                self.manifest = path;
                break;
            }
        }
        self
    }

    /// Fails with [`NewerJournal`] if a later version of this program wrote the journal.
    pub fn check_version(&self) -> Result<(), NewerJournal> {
        self.database.read(|_| Ok(())).err().and_then(|error| error.downcast().ok()).map_or(Ok(()), Err)
    }

    /// An unfinished run counts as running while this lives, and as interrupted after that.
    pub fn attend(&self, run: &Run) -> Result<Presence> {
        Presence::announce(&self.running, &run.id)
    }

    /// The job counts as watched while this lives.
    pub fn attend_watch(&self, job: &str) -> Result<Presence> {
        Presence::announce(&self.running, &format!("{}{}", self.watcher_prefix(job), record::new_id()))
    }

    pub fn is_watched(&self, job: &str) -> bool {
        presence::any_alive(&self.running, &self.watcher_prefix(job))
    }

    /// Records a run as it now stands. Returns where a damaged journal was moved, if one was in the way.
    pub fn save(&self, run: &Run) -> Result<Option<PathBuf>> {
        self.database.write(|connection| {
            self.save_run(connection, run)?;
            if run.finished.is_some() {
                self.save_standing(connection, run)?;
                self.prune(connection, run)?;
            } else if run.steps.is_empty() {
                // Damage that a write would not touch must not keep `status` from working for ever.
                self.load_runs(connection, Some(&run.job), Self::RECENT_RUNS)?;
            }
            Ok(())
        })
    }

    /// The newest runs first, of one job or of all.
    pub fn runs(&self, job: Option<&str>, limit: u32) -> Result<Vec<Run>> {
        Ok(self.database.read(|connection| self.load_runs(connection, job, limit))?.unwrap_or_default())
    }

    pub fn standing(&self, job: &str) -> Result<Standing> {
        Ok(self.database.read(|connection| self.load_standing(connection, job))?.unwrap_or_default())
    }

    fn load_runs(&self, connection: &Connection, job: Option<&str>, limit: u32) -> rusqlite::Result<Vec<Run>> {
        let query = "SELECT id, job, cause, started, finished, outcome, message FROM runs
                     WHERE manifest = ?1 AND (?2 IS NULL OR job = ?2) ORDER BY number DESC LIMIT ?3";
        let mut statement = connection.prepare(query)?;
        let runs = statement.query_map(params![self.manifest, job, limit], run_of)?;
        runs.map(|run| self.complete(connection, run?)).collect()
    }

    /// Adds the steps, and tells a run under way from one whose process died.
    fn complete(&self, connection: &Connection, mut run: Run) -> rusqlite::Result<Run> {
        let query = "SELECT step, outcome, seconds, error, summary, report, counts, problems FROM steps
                     WHERE run = ?1 ORDER BY position";
        run.steps = connection.prepare_cached(query)?.query_map([&run.id], step_of)?.collect::<Result<_, _>>()?;
        if run.outcome == Outcome::Running {
            match presence::message_of(&self.running.join(&run.id)) {
                Some(message) => run.progress = serde_json::from_slice(&message).ok(),
                None => run.outcome = Outcome::Interrupted,
            }
        }
        Ok(run)
    }

    fn save_run(&self, connection: &Connection, run: &Run) -> rusqlite::Result<()> {
        connection.execute(
            "INSERT INTO runs (id, manifest, job, cause, started, finished, outcome, message)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
             ON CONFLICT (id) DO UPDATE SET finished = ?6, outcome = ?7, message = ?8",
            params![
                run.id,
                self.manifest,
                run.job,
                run.trigger.to_string(),
                run.started.to_string(),
                run.finished.as_ref().map(Timestamp::to_string),
                run.outcome.to_string(),
                run.message,
            ],
        )?;
        for (position, step) in (0u32..).zip(&run.steps) {
            let mut problems = step.problems.clone();
            problems.listed.truncate(PROBLEMS_PER_STEP);
            connection.execute(
                "INSERT OR IGNORE INTO steps VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
                params![
                    run.id,
                    position,
                    step.step,
                    step.outcome.to_string(),
                    step.seconds,
                    step.error,
                    step.summary,
                    json(&step.report)?,
                    json(&step.counts)?,
                    json(&problems)?,
                ],
            )?;
        }
        Ok(())
    }

    fn load_standing(&self, connection: &Connection, job: &str) -> rusqlite::Result<Standing> {
        let query = "SELECT standing FROM jobs WHERE manifest = ?1 AND job = ?2";
        let found = connection.query_row(query, params![self.manifest, job], |row| row.get(0)).optional()?;
        Ok(found.map(|Json(standing)| standing).unwrap_or_default())
    }

    fn save_standing(&self, connection: &Connection, run: &Run) -> rusqlite::Result<()> {
        let standing = json(&self.load_standing(connection, &run.job)?.after(run))?;
        connection.execute("REPLACE INTO jobs VALUES (?1, ?2, ?3)", params![self.manifest, run.job, standing]).map(drop)
    }

    fn prune(&self, connection: &Connection, run: &Run) -> rusqlite::Result<()> {
        let ours = "FROM runs WHERE manifest = ?1 AND job = ?2";
        let from_newest = |rank: u32| format!("(SELECT number {ours} ORDER BY number DESC LIMIT 1 OFFSET {rank})");
        let job = params![self.manifest, run.job];
        if run.outcome == Outcome::Skipped {
            // A disk that is away for a week must not push the real runs out.
            connection
                .execute(&format!("DELETE {ours} AND outcome = 'skipped' AND number = {}", from_newest(1)), job)?;
        }
        connection.execute(&format!("DELETE {ours} AND number <= {}", from_newest(RUNS_PER_JOB)), job)?;
        let oldest = "(SELECT number FROM runs ORDER BY number DESC LIMIT 1 OFFSET ?1)";
        connection.execute(&format!("DELETE FROM runs WHERE number <= {oldest}"), [RUNS_IN_ALL]).map(drop)
    }

    fn watcher_prefix(&self, job: &str) -> String {
        format!("watch-{:016x}-", xxhash_rust::xxh3::xxh3_64(&[&self.manifest, job.as_bytes()].join(&0)))
    }
}

/// By the manifest's path, and then by the job's name.
type Routes = BTreeMap<Vec<u8>, BTreeMap<String, Option<String>>>;

fn load_routes(connection: &Connection) -> rusqlite::Result<Routes> {
    let mut routes = Routes::new();
    let mut statement = connection.prepare("SELECT manifest, job, standing FROM jobs")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let Json::<Standing>(standing) = row.get(2)?;
        routes.entry(row.get(0)?).or_default().insert(row.get(1)?, standing.route);
    }
    Ok(routes)
}

fn is_gone_or_same_file(old: &[u8], new: &[u8]) -> bool {
    let (Ok(old), Ok(new)) = (str::from_utf8(old), str::from_utf8(new)) else { return false };
    match std::fs::canonicalize(old) {
        Ok(old) => std::fs::canonicalize(new).is_ok_and(|new| new == old),
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn save(journal: &Journal, job: &str, outcome: Outcome) {
        let mut run = Run::starting(job, Trigger::Command, Timestamp::UNIX_EPOCH);
        (run.outcome, run.finished) = (outcome, Some(run.started));
        journal.save(&run).unwrap();
    }

    #[test]
    fn a_busy_job_is_bounded_and_forgets_neither_its_success_nor_its_neighbour() {
        let state = tempfile::tempdir().unwrap();
        let journal = Journal::new(state.path(), Path::new("/plan.toml"));
        save(&journal, "quiet", Outcome::Done);
        save(&journal, "busy", Outcome::Done);
        (0..RUNS_PER_JOB + 5).for_each(|_| save(&journal, "busy", Outcome::Failed));
        assert_eq!(journal.runs(Some("busy"), u32::MAX).unwrap().len(), RUNS_PER_JOB as usize);
        assert_eq!(journal.runs(Some("quiet"), u32::MAX).unwrap().len(), 1);
        assert_eq!(journal.standing("busy").unwrap().last_success, Some(Timestamp::UNIX_EPOCH));
    }

    #[test]
    fn skips_in_a_row_take_one_entry() {
        let state = tempfile::tempdir().unwrap();
        let journal = Journal::new(state.path(), Path::new("/plan.toml"));
        for outcome in [Outcome::Done, Outcome::Skipped, Outcome::Skipped, Outcome::Skipped] {
            save(&journal, "usb", outcome);
        }
        let outcomes: Vec<_> = journal.runs(None, 10).unwrap().iter().map(|run| run.outcome).collect();
        assert_eq!(outcomes, [Outcome::Skipped, Outcome::Done]);
    }
}
