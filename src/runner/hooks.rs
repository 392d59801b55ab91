//! Runs the user's commands around a job.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{JobRun, WorkError};
use crate::clock::Stop;
use crate::journal::Run;
use crate::manifest::Program;
use crate::platform::process::{self, WaitError};
use crate::steps::archive;

/// How long `after` and `on-failure` may take. The job's `timeout` does not cut them short: they tidy up after it.
const CLOSING_TIMEOUT: Duration = Duration::from_hours(1);
/// How long they may go on once the program has been asked to stop.
const CLOSING_TIMEOUT_AFTER_STOP: Duration = Duration::from_secs(30);

type Variables = Vec<(&'static str, OsString)>;

pub(super) fn before(job_run: &JobRun<'_>, stop: &Stop) -> Result<(), WorkError> {
    let Some(program) = &job_run.job.hooks.before else { return Ok(()) };
    tracing::debug!("running the `before` hook");
    let failed = |error: anyhow::Error| WorkError::failed(error.context("the `before` hook"));
    let child = spawn(program, job_variables(job_run)).map_err(failed)?;
    match process::wait_or_end(child, || stop.check()) {
        Ok(status) => require_success(program, status).map_err(failed),
        Err(WaitError::Stopped(stopped)) => Err(WorkError::Postponed(format!("the `before` hook: {stopped}"))),
        Err(WaitError::Io(error)) => Err(failed(error.into())),
    }
}

pub(super) fn after(job_run: &JobRun<'_>, run: &Run, stop: &Stop) -> Result<()> {
    let Some(program) = &job_run.job.hooks.after else { return Ok(()) };
    tracing::debug!("running the `after` hook");
    run_closing_hook(program, job_run, run, stop).context("the `after` hook")
}

pub(super) fn on_failure(job_run: &JobRun<'_>, run: &Run, stop: &Stop) -> Result<()> {
    let Some(program) = &job_run.job.hooks.on_failure else { return Ok(()) };
    tracing::debug!("running the `on-failure` hook");
    run_closing_hook(program, job_run, run, stop).context("the `on-failure` hook")
}

fn run_closing_hook(program: &Program, job_run: &JobRun<'_>, run: &Run, stop: &Stop) -> Result<()> {
    let mut variables = job_variables(job_run);
    variables.extend(result_variables(run));
    let child = spawn(program, variables)?;
    let deadline = Stop::default().with_timeout(Some(CLOSING_TIMEOUT));
    let deadline_after_stop = OnceCell::new();
    let may_go_on = || {
        if stop.check().is_ok() {
            return deadline.check();
        }
        deadline_after_stop.get_or_init(|| Stop::default().with_timeout(Some(CLOSING_TIMEOUT_AFTER_STOP))).check()
    };
    match process::wait_or_end(child, may_go_on) {
        Ok(status) => require_success(program, status),
        Err(WaitError::Stopped(_)) => bail!("it took too long, and was ended"),
        Err(WaitError::Io(error)) => Err(error.into()),
    }
}

fn spawn(program: &Program, variables: Variables) -> Result<Child> {
    let mut command = program.command();
    // The hook's output goes to stderr, since our stdout is for results.
    command.envs(variables).stdin(Stdio::null()).stdout(std::io::stderr());
    process::prepare_child(&mut command);
    command.spawn().with_context(|| format!("cannot start `{}`", program.path.display()))
}

fn require_success(program: &Program, status: ExitStatus) -> Result<()> {
    ensure!(status.success(), "`{}` failed ({status})", program.path.display());
    Ok(())
}

fn job_variables(job_run: &JobRun<'_>) -> Variables {
    let folders: Vec<_> = job_run.job.sources.paths().map(Path::as_os_str).collect();
    vec![
        ("ARIUS_RUN_MANIFEST", job_run.manifest.path.clone().into()),
        ("ARIUS_RUN_JOB", job_run.job.name.clone().into()),
        ("ARIUS_RUN_SOURCE", folders.join(OsStr::new("\n"))),
        ("ARIUS_RUN_REPOSITORY", job_run.job.repository_names().into()),
        ("ARIUS_RUN_TRIGGER", job_run.trigger.to_string().into()),
    ]
}

fn result_variables(run: &Run) -> Variables {
    let nothing_archived = archive::Report::default();
    let archived = run.archive_report().unwrap_or(&nothing_archived);
    vec![
        ("ARIUS_RUN_OUTCOME", run.outcome.to_string().into()),
        ("ARIUS_RUN_MESSAGE", run.message.clone().unwrap_or_default().into()),
        ("ARIUS_RUN_PROBLEMS", run.problem_count().to_string().into()),
        ("ARIUS_RUN_SECONDS", format!("{:.0}", run.seconds().unwrap_or(0.0)).into()),
        ("ARIUS_RUN_SNAPSHOT", archived.snapshot.clone().unwrap_or_default().into()),
        ("ARIUS_RUN_FILES", archived.files.to_string().into()),
        ("ARIUS_RUN_BYTES", archived.bytes.to_string().into()),
        ("ARIUS_RUN_NEW_FILES", archived.new_files.to_string().into()),
        ("ARIUS_RUN_STORED_BYTES", archived.stored_bytes.to_string().into()),
    ]
}
