//! The first page: whether everything is safe.

use std::collections::BTreeSet;

use askama::Template;
use axum::response::Response;
use jiff::Timestamp;

use super::Tone;
use super::health::JobHealth;
use crate::manifest::RepositorySpec;
use crate::web::error::Result;
use crate::web::request::{Request, page};
use crate::web::{links, words};

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    verdict: Verdict,
    jobs: Vec<JobHealth>,
    unsaved_keys: BTreeSet<String>,
    repositories: &'a [RepositorySpec],
}

struct Verdict {
    tone: Tone,
    headline: String,
    detail: String,
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let manifest = &request.open.manifest;
    let mut jobs = Vec::new();
    for job in &manifest.jobs {
        jobs.push(JobHealth::of(request, job)?);
    }
    page(&Overview {
        verdict: Verdict::of(&jobs, request.app.clock.now()),
        unsaved_keys: jobs.iter().filter_map(|job| job.unsaved_key.clone()).collect(),
        jobs,
        repositories: &manifest.repositories,
    })
}

impl Verdict {
    fn of(jobs: &[JobHealth], now: Timestamp) -> Self {
        let Some(tone) = jobs.iter().map(|job| job.badge.tone).max() else {
            let detail = "Add a job to the manifest, and restart the server.".to_owned();
            return Self { tone: Tone::Neutral, headline: "No backup is set up yet".to_owned(), detail };
        };
        let unsafe_jobs: Vec<_> = jobs.iter().filter(|job| job.badge.tone != Tone::Good).collect();
        let headline = match unsafe_jobs.as_slice() {
            [] => "Everything is backed up".to_owned(),
            [job] if tone == Tone::Neutral => format!("“{}” has no backup yet", job.name),
            [job] => format!("“{}” needs your attention", job.name),
            several => format!("{} backups need your attention", several.len()),
        };
        let oldest = jobs.iter().filter_map(|job| job.last_success).min();
        let detail = match oldest {
            Some(time) if tone == Tone::Good && jobs.len() == 1 => {
                format!("The last backup ran {}.", words::ago(time, now))
            }
            Some(time) if tone == Tone::Good => format!("Each last ran {} or later.", words::moment(time, now)),
            _ if unsafe_jobs.iter().all(|job| job.progress.is_some()) => "A run is under way.".to_owned(),
            _ => "What to do is shown below.".to_owned(),
        };
        Self { tone, headline, detail }
    }
}
