//! Writes a textfile for the Prometheus node exporter.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::copy_status::CopyStatus;
use super::status::{Health, JobStatus};
use crate::journal::Outcome;
use crate::manifest::Manifest;
use crate::platform;

/// The start of the name under which the file is written, before it is moved into place.
pub(super) const TEMPORARY_PREFIX: &str = ".arius-run-metrics";

struct Gauge<Subject> {
    name: &'static str,
    help: &'static str,
    /// A job or a copy for which this is `None` gets no line.
    value: fn(&Subject) -> Option<f64>,
}

const GAUGES: [Gauge<JobStatus>; 11] = [
    Gauge {
        name: "healthy",
        help: "1 if `arius-run status` found nothing wrong when this file was written.",
        value: |job| Some(one_if(matches!(job.health, Health::Ok | Health::New))),
    },
    Gauge {
        name: "last_success_timestamp_seconds",
        help: "When the job last did all that was asked, or 0.",
        value: |job| Some(job.last_success.map_or(0.0, unix_seconds)),
    },
    Gauge {
        name: "next_run_timestamp_seconds",
        help: "When the job is or was next due.",
        value: |job| job.next_run.map(unix_seconds),
    },
    Gauge {
        name: "last_run_timestamp_seconds",
        help: "When the last run began.",
        value: |job| Some(unix_seconds(job.last_run.as_ref()?.started)),
    },
    Gauge {
        name: "last_run_success",
        help: "1 if the last run did all that was asked.",
        value: |job| Some(one_if(job.last_run.as_ref()?.outcome == Outcome::Done)),
    },
    Gauge {
        name: "last_run_duration_seconds",
        help: "How long the last run took.",
        value: |job| job.last_run.as_ref()?.seconds(),
    },
    Gauge {
        name: "last_run_problems",
        help: "Files and blobs that the last run named.",
        value: |job| Some(job.last_run.as_ref()?.problem_count() as f64),
    },
    Gauge {
        name: "last_run_stored_bytes",
        help: "Bytes that the last run added.",
        value: |job| Some(job.last_run.as_ref()?.archive_totals()?.stored_bytes as f64),
    },
    Gauge {
        name: "source_files",
        help: "Files in the source at the last run.",
        value: |job| Some(job.last_run.as_ref()?.archive_totals()?.files as f64),
    },
    Gauge {
        name: "source_bytes",
        help: "Bytes in the source at the last run.",
        value: |job| Some(job.last_run.as_ref()?.archive_totals()?.bytes as f64),
    },
    Gauge {
        name: "files_short_of_copies",
        help: "Files that had fewer copies than `min-copies` after the last archive.",
        value: |job| Some(job.files_short_of_copies? as f64),
    },
];

/// For each repository of a job that has several.
const COPY_GAUGES: [Gauge<CopyStatus>; 3] = [
    Gauge {
        name: "copy_last_archived_timestamp_seconds",
        help: "When the last run began that archived to this repository, or 0.",
        value: |copy| Some(copy.last_archived.map_or(0.0, unix_seconds)),
    },
    Gauge {
        name: "copy_age_seconds",
        help: "How old this copy was when this file was written.",
        value: |copy| Some(copy.age_seconds? as f64),
    },
    Gauge {
        name: "copy_stale",
        help: "1 if this removable disk has had no archive for longer than its `stale-after`.",
        value: |copy| Some(one_if(copy.stale)),
    },
];

/// Does nothing for a manifest without `metrics-file`.
pub(super) fn write(manifest: &Manifest, now: Timestamp) -> Result<()> {
    let Some(path) = &manifest.metrics_file else { return Ok(()) };
    let failure = || format!("cannot write the metrics file {}", path.display());
    let mut jobs = Vec::new();
    for job in &manifest.jobs {
        jobs.push(JobStatus::of(manifest, job, now).with_context(failure)?);
    }
    replace_file(path, &render(&jobs)).with_context(failure)
}

fn render(jobs: &[JobStatus]) -> String {
    let mut text = String::new();
    for gauge in GAUGES {
        text += &gauge.header();
        for status in jobs {
            text += &gauge.line(status, &status.job, &status.repository);
        }
    }
    if jobs.iter().all(|status| status.copies.is_empty()) {
        return text;
    }
    for gauge in COPY_GAUGES {
        text += &gauge.header();
        for status in jobs {
            for copy in &status.copies {
                text += &gauge.line(copy, &status.job, &copy.repository);
            }
        }
    }
    text
}

impl<Subject> Gauge<Subject> {
    fn header(&self) -> String {
        let Self { name, help, .. } = self;
        format!("# HELP arius_run_{name} {help}\n# TYPE arius_run_{name} gauge\n")
    }

    fn line(&self, subject: &Subject, job: &str, repository: &str) -> String {
        let Some(value) = (self.value)(subject) else { return String::new() };
        let job = escape_label(job);
        let repository = escape_label(repository);
        // The job's label is `name`, since Prometheus keeps the label `job` for itself.
        format!("arius_run_{}{{name=\"{job}\",repository=\"{repository}\"}} {value}\n", self.name)
    }
}

/// The exporter runs as another user, and must never see half a file.
fn replace_file(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    // Unlike `tempfile_in`, `make_in` keeps the temporary name out of the error.
    let mut file = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, |name| File::create_new(name))?;
    file.write_all(text.as_bytes())?;
    platform::set_mode(file.as_file(), 0o644)?;
    platform::persist(file, path)?;
    Ok(())
}

fn one_if(condition: bool) -> f64 {
    if condition { 1.0 } else { 0.0 }
}

fn unix_seconds(time: Timestamp) -> f64 {
    time.as_second() as f64
}

fn escape_label(name: &str) -> String {
    name.replace('\\', "\\\\").replace('"', "\\\"")
}
