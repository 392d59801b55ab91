//! Stays running: archives watched jobs when they change, and runs scheduled jobs when they are due.
//!
//! Jobs run one at a time, and nothing is open or locked in a repository between runs.

mod filter;
mod pacing;
mod sensor;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use sd_notify::NotifyState;

use super::plan::{due_at, unattended};
use super::{Allowances, Runner, Task, journal_of};
use crate::journal::{Presence, Run, Trigger};
use crate::manifest::{Job, Manifest};
use pacing::{Backoff, Pacing};
use sensor::Sensor;

const LONGEST_NAP: Duration = Duration::from_millis(250);
/// How often the journal is asked again, in case another process made the run or the clock was set.
const SCHEDULE_REFRESH: Duration = Duration::from_mins(10);

/// Runs until asked to stop. Setting `reload` makes it read the manifest again, once no job is running.
pub fn watch(
    runner: &Runner,
    path: &Path,
    names: &[String],
    reload: &AtomicBool,
    ended: &dyn Fn(&Manifest, &Run),
) -> Result<()> {
    let mut manifest = load(path, names)?;
    loop {
        let jobs = unattended(&manifest, names)?;
        let mut duties: Vec<_> = jobs.into_iter().map(|job| Duty::new(runner, &manifest, job)).collect();
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        let replacement = loop {
            if runner.stop.check().is_err() {
                let _ = sd_notify::notify(&[NotifyState::Stopping]);
                return Ok(());
            }
            if reload.swap(false, Relaxed) {
                match load(path, names) {
                    Ok(replacement) => break replacement,
                    Err(error) => runner.notice("watch", error.context("keeping the old manifest")),
                }
            }
            let mut nap = LONGEST_NAP;
            for duty in duties.iter_mut().take_while(|_| runner.stop.check().is_ok()) {
                duty.attend().inspect(|run| ended(&manifest, run));
                nap = nap.min(duty.time_to_settle());
            }
            std::thread::sleep(nap);
        };
        drop(duties);
        manifest = replacement;
        runner.notice("watch", "reloaded the manifest");
    }
}

fn load(path: &Path, names: &[String]) -> Result<Manifest> {
    let manifest = Manifest::load(path)?;
    unattended(&manifest, names)?;
    journal_of(&manifest).check_version()?;
    Ok(manifest)
}

/// One job in a watcher's care.
struct Duty<'a> {
    runner: &'a Runner,
    manifest: &'a Manifest,
    job: &'a Job,
    watching: Option<Watching>,
    /// When the schedule calls for it, and when the journal was asked.
    due: Option<(Timestamp, Instant)>,
    /// No scheduled run starts before this, whatever the journal says.
    held_until: Timestamp,
    schedule_backoff: Backoff,
}

struct Watching {
    sensor: Sensor,
    pacing: Pacing,
    /// Changes handed to runs that did not finish.
    unarchived: BTreeSet<PathBuf>,
    _presence: Option<Presence>,
}

impl<'a> Duty<'a> {
    fn new(runner: &'a Runner, manifest: &'a Manifest, job: &'a Job) -> Self {
        let watching = job.watch.map(|watch| Watching {
            _presence: journal_of(manifest).attend_watch(&job.name).ok(),
            sensor: Sensor::start(runner, manifest, job, watch),
            pacing: Pacing::starting(watch, Instant::now()),
            unarchived: BTreeSet::new(),
        });
        if let Some(schedule) = &job.schedule {
            runner.notice(&job.name, format!("scheduled for `{schedule}`"));
        }
        let schedule_backoff = Backoff::default();
        Self { runner, manifest, job, watching, due: None, held_until: Timestamp::MIN, schedule_backoff }
    }

    /// Runs the job if its time has come.
    fn attend(&mut self) -> Option<Run> {
        if self.is_due() {
            let run = self.run(Trigger::Schedule);
            self.hold_after(&run);
            return Some(run);
        }
        self.time_to_settle().is_zero().then(|| self.run(Trigger::Change))
    }

    fn time_to_settle(&mut self) -> Duration {
        let ready = self.watching.as_mut().and_then(|watching| watching.pacing.ready_at(watching.sensor.activity()));
        ready.map_or(Duration::MAX, |ready| ready.saturating_duration_since(Instant::now()))
    }

    fn is_due(&mut self) -> bool {
        let now = self.runner.clock.now();
        let is_known_to_wait = self.due.is_some_and(|(due, asked)| now < due && asked.elapsed() < SCHEDULE_REFRESH);
        // A hold ends by the next scheduled time, so a longer one means that the clock went back.
        let is_held = now < self.held_until && self.next_after(now).is_some_and(|next| self.held_until <= next);
        if self.job.schedule.is_none() || is_known_to_wait || is_held {
            return false;
        }
        self.due = due_at(self.job, &journal_of(self.manifest), now).map(|due| (due, Instant::now()));
        self.due.is_some_and(|(due, _)| due <= now)
    }

    /// Without this, a failing job or an unwritable journal would start run after run.
    fn hold_after(&mut self, run: &Run) {
        let now = self.runner.clock.now();
        self.held_until = match self.schedule_backoff.after(run.outcome) {
            _ if run.timed_out => self.next_after(now).unwrap_or(now),
            None => self.next_after(run.started).unwrap_or(now),
            Some(pause) => self.next_after(now).unwrap_or(now).min(now.checked_add(pause).unwrap_or(now)),
        };
    }

    fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.job.schedule.as_ref()?.next_after(time, &TimeZone::system())
    }

    fn run(&mut self, trigger: Trigger) -> Run {
        let (runner, manifest, job) = (self.runner, self.manifest, self.job);
        let task = Task { manifest, job, trigger, dry_run: false, allow: Allowances::default() };
        let _ = sd_notify::notify(&[NotifyState::Status(&format!("running {}", job.name))]);
        let run = match &mut self.watching {
            Some(watching) => watching.run(runner, &task),
            None => runner.run(&task, &|| None),
        };
        crate::platform::release_memory();
        let _ = sd_notify::notify(&[NotifyState::Status(&format!("waiting; {}: {}", job.name, run.outcome))]);
        run
    }
}

impl Watching {
    fn run(&mut self, runner: &Runner, task: &Task<'_>) -> Run {
        let started = Instant::now();
        self.unarchived.append(&mut self.sensor.take());
        let state = std::cell::RefCell::new((&mut self.sensor, &mut self.unarchived));
        let run = runner.run(task, &|| {
            let (sensor, unarchived) = &mut *state.borrow_mut();
            unarchived.append(&mut sensor.begin_archive());
            (task.trigger == Trigger::Change).then(|| unarchived.clone())
        });
        self.sensor.end_archive(run.archived_count("pointers_written").unwrap_or(0));
        let archived = run.archived("files").is_some();
        if archived || self.unarchived.len() > filter::MAX_PATHS {
            self.unarchived.clear();
        }
        let next_removal = run.archived("next_removal").and_then(|wait| serde_json::from_value(wait.clone()).ok());
        // A later step's failure is for the schedule to retry.
        let outcome =
            run.steps.iter().find(|step| archived && step.is_archive()).map_or(run.outcome, |step| step.outcome);
        self.pacing.record(started, Instant::now(), outcome, next_removal);
        if run.timed_out && !archived && task.job.schedule.is_some() {
            self.pacing.leave_to_schedule();
        }
        run
    }
}
