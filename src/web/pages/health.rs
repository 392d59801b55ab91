//! How one job stands, as the overview and the job's own page show it.

use jiff::Timestamp;

use super::advice::Advice;
use super::{Badge, Tone};
use crate::manifest::{Job, RepositorySpec};
use crate::runner::status::{Health, JobStatus};
use crate::runner::watch::JobActivity;
use crate::web::error::Result;
use crate::web::progress::ProgressView;
use crate::web::request::Request;
use crate::web::words;

pub(super) struct JobHealth {
    pub(super) name: String,
    pub(super) source: String,
    pub(super) badge: Badge,
    pub(super) advice: Option<Advice>,
    pub(super) last_success: Option<Timestamp>,
    pub(super) last_backup: String,
    pub(super) next_run: String,
    pub(super) copies: Vec<CopyHealth>,
    /// How many files have fewer copies than are wanted, if any do.
    pub(super) short_of_copies: Option<String>,
    /// `None` unless a run is under way, or waits its turn.
    pub(super) progress: Option<ProgressView>,
    /// A run of another process is not ours to stop.
    pub(super) can_stop: bool,
    /// A repository whose recovery key has not been saved.
    pub(super) unsaved_key: Option<String>,
}

pub(super) struct CopyHealth {
    pub(super) name: String,
    pub(super) place: String,
    pub(super) icon: &'static str,
    pub(super) tone: Tone,
    pub(super) age: String,
}

impl JobHealth {
    pub(super) fn of(request: &Request, job: &Job) -> Result<Self> {
        let app = &request.app;
        let now = app.clock.now();
        // This comes first: a run that ends in between then shows once more as running, and not with its old health.
        let activity = app.remote_control.activity(&job.name);
        let status = JobStatus::of(&request.open.manifest, job, now)?;
        let progress = match (activity, &status.running) {
            (JobActivity::Stopping, _) => Some(ProgressView::waiting("Stopping")),
            (_, Some(run)) => Some(app.rates.view(format!("{} {}", run.started, job.name), run.progress.as_ref())),
            (JobActivity::Running, None) => Some(ProgressView::waiting("Getting ready")),
            (JobActivity::Queued, None) => Some(ProgressView::waiting("Waiting for its turn")),
            (JobActivity::Idle, None) => None,
        };
        Ok(Self {
            name: job.name.clone(),
            source: job.sources.to_string(),
            badge: badge(status.health),
            advice: Advice::for_job(status.health, status.reason.as_deref()).filter(|_| progress.is_none()),
            last_success: status.last_success,
            last_backup: words::capitalized(
                &status.last_success.map_or("never".into(), |time| words::moment(time, now)),
            ),
            next_run: next_run(job, &status, now),
            copies: job.repositories.iter().map(|spec| CopyHealth::of(spec, &status, now)).collect(),
            short_of_copies: status
                .files_short_of_copies
                .filter(|count| *count > 0)
                .map(|count| words::counted(count, "file")),
            progress,
            can_stop: matches!(activity, JobActivity::Queued | JobActivity::Running),
            unsaved_key: unsaved_key(job, &status),
        })
    }
}

fn badge(health: Health) -> Badge {
    match health {
        Health::Ok => Tone::Good.badge("Safe"),
        Health::New => Tone::Neutral.badge("Not backed up yet"),
        Health::Incomplete => Tone::Warning.badge("Some files missed"),
        Health::Overdue => Tone::Warning.badge("Overdue"),
        Health::Failing => Tone::Bad.badge("Failing"),
    }
}

fn next_run(job: &Job, status: &JobStatus, now: Timestamp) -> String {
    let scheduled = status.next_run.map(|time| if time <= now { "now".to_owned() } else { words::moment(time, now) });
    match (scheduled, job.watch) {
        (Some(time), Some(_)) => format!("When files change, and {time}"),
        (Some(time), None) => words::capitalized(&time),
        (None, Some(_)) => "When files change".to_owned(),
        (None, None) => "Only when you run it".to_owned(),
    }
}

impl CopyHealth {
    fn of(spec: &RepositorySpec, status: &JobStatus, now: Timestamp) -> Self {
        // A job with one repository has no list of copies, and stands as that repository does.
        let copy = status.copies.iter().find(|copy| copy.repository == spec.name);
        let last_archived = copy.map_or(status.last_success, |copy| copy.last_archived);
        let age = last_archived.map_or("no backup yet".to_owned(), |time| words::ago(time, now));
        let (tone, age) = match copy {
            Some(copy) if copy.failure.is_some() => (Tone::Bad, format!("failing · {age}")),
            Some(copy) if copy.stale => (Tone::Warning, format!("plug it in · {age}")),
            Some(copy) if copy.away => (Tone::Neutral, format!("away · {age}")),
            _ => (Tone::Neutral, age),
        };
        let icon = if spec.folder().is_some() { "disk" } else { "cloud" };
        Self { name: spec.name.clone(), place: spec.place.to_string(), icon, tone, age }
    }
}

/// Siblings have one key, which is easiest to get from one that is there.
fn unsaved_key(job: &Job, status: &JobStatus) -> Option<String> {
    let is_usable = |spec: &&RepositorySpec| {
        let copy = status.copies.iter().find(|copy| copy.repository == spec.name);
        spec.passphrase.is_some() && copy.is_none_or(|copy| !copy.away && copy.failure.is_none())
    };
    let spec = job.repositories.iter().find(is_usable).or(job.repositories.first())?;
    status.key_awaits_export.then(|| spec.name.clone())
}
