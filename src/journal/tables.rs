//! The journal's tables, and every statement that reads or writes them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::columns::{from_json, parsed, parsed_or_null, to_json};
use super::{JobState, Outcome, RecordedReport, Run, StepRecord};

/// The column `cause` holds a run's trigger, and `standing` holds a [`JobState`].
pub(super) const SCHEMA: &str = "
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, manifest BLOB NOT NULL, job TEXT NOT NULL,
        cause TEXT NOT NULL, started TEXT NOT NULL, finished TEXT, outcome TEXT NOT NULL, message TEXT
    );
    CREATE INDEX runs_by_job ON runs (manifest, job, number);
    CREATE TABLE steps (
        run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE, position INTEGER NOT NULL,
        step TEXT NOT NULL, outcome TEXT NOT NULL, seconds REAL NOT NULL, error TEXT, summary TEXT,
        report TEXT NOT NULL, counts TEXT NOT NULL, problems TEXT NOT NULL,
        PRIMARY KEY (run, position)
    );
    CREATE TABLE jobs (manifest BLOB NOT NULL, job TEXT NOT NULL, standing TEXT NOT NULL, PRIMARY KEY (manifest, job));
";

/// Made by the first run of a job with several repositories. A journal without it is whole, and older versions of
/// this program pass over it.
const STEP_REPOSITORIES: &str = "
    CREATE TABLE IF NOT EXISTS step_repositories (
        run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE, position INTEGER NOT NULL, repository TEXT NOT NULL,
        PRIMARY KEY (run, position)
    );
";

pub(super) const RUNS_PER_JOB: u32 = 500;
/// This bounds what jobs that no longer exist leave behind.
const RUNS_IN_ALL: u32 = 20_000;
const PROBLEMS_PER_STEP: usize = 50;

/// Each job's [`Run::source_and_repository`], by the job's name.
pub(super) type RecordedJobs = BTreeMap<String, Option<String>>;

/// The newest runs first, each with its steps.
pub(super) fn load_runs(connection: &Connection, manifest: &[u8], job: Option<&str>, limit: u32) -> Result<Vec<Run>> {
    let mut statement = connection.prepare(
        "SELECT id, job, cause, started, finished, outcome, message FROM runs
         WHERE manifest = ?1 AND (?2 IS NULL OR job = ?2) ORDER BY number DESC LIMIT ?3",
    )?;
    let mut runs = Vec::new();
    for run in statement.query_map(params![manifest, job, limit], run_from_row)? {
        let mut run = run?;
        run.steps = load_steps(connection, &run.id)?;
        runs.push(run);
    }
    Ok(runs)
}

fn load_steps(connection: &Connection, run_id: &str) -> Result<Vec<StepRecord>> {
    let mut statement = connection.prepare_cached(
        "SELECT step, outcome, seconds, error, summary, report, counts, problems FROM steps
         WHERE run = ?1 ORDER BY position",
    )?;
    let mut steps: Vec<StepRecord> = statement.query_map([run_id], step_from_row)?.collect::<Result<_>>()?;
    if connection.table_exists(None::<&str>, "step_repositories")? {
        let mut select =
            connection.prepare_cached("SELECT repository FROM step_repositories WHERE run = ?1 AND position = ?2")?;
        for (position, step) in steps.iter_mut().enumerate() {
            step.repository = select.query_row(params![run_id, position as i64], |row| row.get(0)).optional()?;
        }
    }
    Ok(steps)
}

fn run_from_row(row: &Row<'_>) -> Result<Run> {
    Ok(Run {
        id: row.get("id")?,
        job: row.get("job")?,
        trigger: parsed(row, "cause")?,
        started: parsed(row, "started")?,
        finished: parsed_or_null(row, "finished")?,
        outcome: parsed(row, "outcome")?,
        message: row.get("message")?,
        steps: Vec::new(),
        timed_out: false,
        chunks_committed: 0,
        source_and_repository: None,
        progress: None,
    })
}

fn step_from_row(row: &Row<'_>) -> Result<StepRecord> {
    Ok(StepRecord {
        step: parsed(row, "step")?,
        repository: None,
        outcome: parsed(row, "outcome")?,
        seconds: row.get("seconds")?,
        error: row.get("error")?,
        summary: row.get("summary")?,
        report: RecordedReport::Stored(from_json(row, "report")?),
        counts: from_json(row, "counts")?,
        problems: from_json(row, "problems")?,
    })
}

/// Adds the run or updates it, and adds those of its steps that are new.
pub(super) fn save_run(connection: &Connection, manifest: &[u8], run: &Run) -> Result<()> {
    connection.execute(
        "INSERT INTO runs (id, manifest, job, cause, started, finished, outcome, message)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
         ON CONFLICT (id) DO UPDATE SET finished = ?6, outcome = ?7, message = ?8",
        params![
            run.id,
            manifest,
            run.job,
            run.trigger.to_string(),
            run.started.to_string(),
            run.finished.as_ref().map(Timestamp::to_string),
            run.outcome.to_string(),
            run.message,
        ],
    )?;
    for (position, step) in run.steps.iter().enumerate() {
        let mut problems = step.problems.clone();
        problems.listed.truncate(PROBLEMS_PER_STEP);
        connection.execute(
            "INSERT OR IGNORE INTO steps VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
            params![
                run.id,
                position as i64,
                step.step.to_string(),
                step.outcome.to_string(),
                step.seconds,
                step.error,
                step.summary,
                to_json(&step.report)?,
                to_json(&step.counts)?,
                to_json(&problems)?,
            ],
        )?;
        if let Some(repository) = &step.repository {
            connection.execute_batch(STEP_REPOSITORIES)?;
            let insert = "INSERT OR IGNORE INTO step_repositories VALUES (?1, ?2, ?3)";
            connection.execute(insert, params![run.id, position as i64, repository])?;
        }
    }
    Ok(())
}

/// Deletes the runs that `newest` has made surplus.
pub(super) fn prune(connection: &Connection, manifest: &[u8], newest: &Run) -> Result<()> {
    if newest.outcome == Outcome::Skipped {
        // A skip replaces the skip before it, so that a disk that is away for a week does not push the real runs out.
        connection.execute(
            "DELETE FROM runs WHERE outcome = 'skipped' AND number =
             (SELECT number FROM runs WHERE manifest = ?1 AND job = ?2 ORDER BY number DESC LIMIT 1 OFFSET 1)",
            params![manifest, newest.job],
        )?;
    }
    connection.execute(
        "DELETE FROM runs WHERE manifest = ?1 AND job = ?2 AND number <=
         (SELECT number FROM runs WHERE manifest = ?1 AND job = ?2 ORDER BY number DESC LIMIT 1 OFFSET ?3)",
        params![manifest, newest.job, RUNS_PER_JOB],
    )?;
    connection.execute(
        "DELETE FROM runs WHERE number <= (SELECT number FROM runs ORDER BY number DESC LIMIT 1 OFFSET ?1)",
        [RUNS_IN_ALL],
    )?;
    Ok(())
}

pub(super) fn load_job_state(connection: &Connection, manifest: &[u8], job: &str) -> Result<JobState> {
    let query = "SELECT standing FROM jobs WHERE manifest = ?1 AND job = ?2";
    let state = connection.query_row(query, params![manifest, job], |row| from_json(row, "standing")).optional()?;
    Ok(state.unwrap_or_default())
}

pub(super) fn save_job_state(connection: &Connection, manifest: &[u8], job: &str, state: &JobState) -> Result<()> {
    connection.execute("REPLACE INTO jobs VALUES (?1, ?2, ?3)", params![manifest, job, to_json(state)?])?;
    Ok(())
}

/// The jobs of every manifest in the journal, by the manifest's path.
pub(super) fn load_recorded_jobs(connection: &Connection) -> Result<BTreeMap<Vec<u8>, RecordedJobs>> {
    let mut manifests = BTreeMap::<_, RecordedJobs>::new();
    let mut statement = connection.prepare("SELECT manifest, job, standing FROM jobs")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let state: JobState = from_json(row, "standing")?;
        let jobs = manifests.entry(row.get("manifest")?).or_default();
        jobs.insert(row.get("job")?, state.source_and_repository);
    }
    Ok(manifests)
}

pub(super) fn has_runs(connection: &Connection, manifest: &[u8]) -> Result<bool> {
    connection.prepare_cached("SELECT 1 FROM runs WHERE manifest = ?1")?.exists([manifest])
}

/// Files a manifest's runs and jobs under another path.
pub(super) fn move_manifest(connection: &Connection, from: &[u8], to: &[u8]) -> Result<()> {
    connection.execute("UPDATE runs SET manifest = ?2 WHERE manifest = ?1", [from, to])?;
    connection.execute("UPDATE OR REPLACE jobs SET manifest = ?2 WHERE manifest = ?1", [from, to])?;
    Ok(())
}
