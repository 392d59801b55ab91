//! A textfile for the Prometheus node exporter.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::status::{Health, JobStatus};
use crate::journal::{Outcome, Run};
use crate::manifest::Manifest;

/// The start of the name under which the file is written, before it is moved into place.
pub(super) const TEMPORARY_PREFIX: &str = ".arius-run-metrics";

type Gauge = (&'static str, &'static str, fn(&JobStatus) -> Option<f64>);

const GAUGES: [Gauge; 10] = [
    ("healthy", "1 if `arius-run status` found nothing wrong when this file was written.", |job| {
        Some(f64::from(matches!(job.health, Health::Ok | Health::New)))
    }),
    ("last_success_timestamp_seconds", "When the job last did all that was asked, or 0.", |job| {
        Some(job.last_success.map_or(0.0, epoch))
    }),
    ("next_run_timestamp_seconds", "When the job is or was next due.", |job| job.next_run.map(epoch)),
    ("last_run_timestamp_seconds", "When the last run began.", |job| Some(epoch(last(job)?.started))),
    ("last_run_success", "1 if the last run did all that was asked.", |job| {
        Some(f64::from(last(job)?.outcome == Outcome::Done))
    }),
    ("last_run_duration_seconds", "How long the last run took.", |job| last(job)?.seconds()),
    ("last_run_problems", "Files and blobs that the last run named.", |job| Some(last(job)?.problem_count() as f64)),
    ("last_run_stored_bytes", "Bytes that the last run added.", |job| last(job)?.archived("stored_bytes")?.as_f64()),
    ("source_files", "Files in the source at the last run.", |job| last(job)?.archived("files")?.as_f64()),
    ("source_bytes", "Bytes in the source at the last run.", |job| last(job)?.archived("bytes")?.as_f64()),
];

pub(super) fn write(manifest: &Manifest, now: Timestamp) -> Result<()> {
    let Some(path) = &manifest.metrics_file else { return Ok(()) };
    let jobs: Result<Vec<_>> = manifest.jobs.iter().map(|job| JobStatus::of(manifest, job, now)).collect();
    jobs.and_then(|jobs| replace(path, &render(&jobs)))
        .with_context(|| format!("cannot write the metrics file {}", path.display()))
}

fn render(jobs: &[JobStatus]) -> String {
    let mut text = String::new();
    for (name, help, value_of) in GAUGES {
        text += &format!("# HELP arius_run_{name} {help}\n# TYPE arius_run_{name} gauge\n");
        for (status, value) in jobs.iter().filter_map(|status| Some((status, value_of(status)?))) {
            // Prometheus keeps the label `job` for itself.
            let (job, repository) = (label(&status.job), label(&status.repository));
            text += &format!("arius_run_{name}{{name=\"{job}\",repository=\"{repository}\"}} {value}\n");
        }
    }
    text
}

/// The exporter runs as another user, and must never see half a file.
fn replace(path: &Path, text: &str) -> Result<()> {
    // Unlike `tempfile_in`, this keeps the temporary name out of the error.
    let create = |name: &Path| File::create_new(name);
    let mut file = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(path.parent().unwrap_or(path), create)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.persist(path).map_err(|error| error.error)?;
    Ok(())
}

fn last(status: &JobStatus) -> Option<&Run> {
    status.last_run.as_ref()
}

fn epoch(time: Timestamp) -> f64 {
    time.as_second() as f64
}

fn label(name: &str) -> String {
    name.replace('\\', "\\\\").replace('"', "\\\"")
}
