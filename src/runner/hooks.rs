//! The user's commands around a job.

use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::Task;
use crate::clock::{Stop, Stopped};
use crate::journal::Run;
use crate::manifest::Program;
use crate::platform;

/// How long `after` and `on-failure` may take. The job's `timeout` does not cut them short: they tidy up after it.
const CLOSING_TIME: Duration = Duration::from_hours(1);
const CLOSING_TIME_AFTER_STOP: Duration = Duration::from_secs(30);

type Variables = Vec<(&'static str, OsString)>;

pub(super) fn before(task: &Task<'_>, stop: &Stop) -> Result<()> {
    let Some(program) = &task.job.hooks.before else { return Ok(()) };
    call(program, job_variables(task), || stop.check()).context("the `before` hook")
}

pub(super) fn after(task: &Task<'_>, run: &Run, stop: &Stop) -> Result<()> {
    close(task.job.hooks.after.as_ref(), task, run, stop).context("the `after` hook")
}

pub(super) fn on_failure(task: &Task<'_>, run: &Run, stop: &Stop) -> Result<()> {
    close(task.job.hooks.on_failure.as_ref(), task, run, stop).context("the `on-failure` hook")
}

fn close(program: Option<&Program>, task: &Task<'_>, run: &Run, stop: &Stop) -> Result<()> {
    let Some(program) = program else { return Ok(()) };
    let limit = Stop::default().with_timeout(Some(CLOSING_TIME));
    let hurried = std::cell::OnceCell::new();
    let go_on = || match stop.check() {
        Ok(()) => limit.check(),
        Err(_) => hurried.get_or_init(|| Stop::default().with_timeout(Some(CLOSING_TIME_AFTER_STOP))).check(),
    };
    call(program, [job_variables(task), result_variables(run)].concat(), go_on)
        .map_err(|error| if error.is::<Stopped>() { anyhow!("it took too long, and was ended") } else { error })
}

fn call(program: &Program, variables: Variables, go_on: impl Fn() -> Result<(), Stopped>) -> Result<()> {
    let name = program.path.display();
    let mut command = program.command();
    // Our stdout is for results.
    command.envs(variables).stdin(Stdio::null()).stdout(std::io::stderr());
    platform::process::prepare_child(&mut command);
    let child = command.spawn().with_context(|| format!("cannot start `{name}`"))?;
    let status = platform::wait_for_child(child, go_on)?;
    ensure!(status.success(), "`{name}` failed ({status})");
    Ok(())
}

fn job_variables(task: &Task<'_>) -> Variables {
    vec![
        ("ARIUS_RUN_MANIFEST", task.manifest.path.clone().into()),
        ("ARIUS_RUN_JOB", task.job.name.clone().into()),
        ("ARIUS_RUN_SOURCE", task.job.source.clone().into()),
        ("ARIUS_RUN_REPOSITORY", task.job.repository.name.clone().into()),
        ("ARIUS_RUN_TRIGGER", task.trigger.to_string().into()),
    ]
}

fn result_variables(run: &Run) -> Variables {
    let count = |field| run.archived_count(field).unwrap_or(0).to_string().into();
    vec![
        ("ARIUS_RUN_OUTCOME", run.outcome.to_string().into()),
        ("ARIUS_RUN_MESSAGE", run.message.clone().unwrap_or_default().into()),
        ("ARIUS_RUN_PROBLEMS", run.problem_count().to_string().into()),
        ("ARIUS_RUN_SECONDS", format!("{:.0}", run.seconds().unwrap_or(0.0)).into()),
        ("ARIUS_RUN_SNAPSHOT", run.archived("snapshot").and_then(Value::as_str).unwrap_or_default().into()),
        ("ARIUS_RUN_FILES", count("files")),
        ("ARIUS_RUN_BYTES", count("bytes")),
        ("ARIUS_RUN_NEW_FILES", count("new_files")),
        ("ARIUS_RUN_STORED_BYTES", count("stored_bytes")),
    ]
}
