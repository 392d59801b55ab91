//! One repository's size, growth and cost. The overview loads this afterwards, since it reads every snapshot.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use askama::Template;
use axum::response::Response;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::chart::Chart;
use crate::manifest::RepositorySpec;
use crate::runner::journal_of;
use crate::steps::browse::stats;
use crate::web::error::Result;
use crate::web::request::{Request, page};
use crate::web::words::size;

/// Other machines may write to the repository too, which no run here would show.
const MAX_AGE: Duration = Duration::from_hours(1);

/// By the repository's name. Each has a lock of its own, so that a slow one holds up no other.
#[derive(Default)]
pub(in crate::web) struct UsageCache {
    slots: Mutex<HashMap<String, Arc<Mutex<Option<Measurement>>>>>,
}

struct Measurement {
    taken: Instant,
    /// When the latest run had ended by then.
    last_run: Option<Timestamp>,
    usage: Usage,
}

#[derive(Template)]
#[template(path = "usage.html")]
struct Usage {
    stored: String,
    is_folder: bool,
    /// `None` for a store without prices.
    bill: Option<Bill>,
    /// `None` if nothing is stored.
    chart: Option<Chart>,
    is_uncertain: bool,
}

struct Bill {
    monthly: String,
    full_restore: String,
    price_list: &'static str,
    warning: Option<String>,
}

pub(in crate::web) fn show(request: &Request) -> Result<Response> {
    let manifest = &request.open.manifest;
    let spec = manifest.repository(request.required("repository")?)?;
    let recent_runs = journal_of(manifest).runs(None, 2)?;
    let last_run = recent_runs.iter().filter_map(|run| run.finished).max();
    let slot = request.app.usage.slots.lock().entry(spec.name.clone()).or_default().clone();
    let mut slot = slot.lock();
    let measurement = match slot.take().filter(|old| old.last_run == last_run && old.taken.elapsed() < MAX_AGE) {
        Some(current) => current,
        None => Measurement { taken: Instant::now(), last_run, usage: measure(request, spec)? },
    };
    page(&slot.insert(measurement).usage)
}

fn measure(request: &Request, spec: &RepositorySpec) -> Result<Usage> {
    let monitor = &request.monitor;
    let repository = request.open.repository(spec, &monitor.stop)?;
    let report =
        if repository.exists(monitor)? { stats::run(&repository, None, monitor)? } else { stats::Report::default() };
    let chunk_bytes: u64 = report.stored.values().map(|volume| volume.bytes).sum();
    let bill = report.cost.as_ref().map(|cost| Bill {
        monthly: cost.currency.format(cost.monthly),
        full_restore: cost.currency.format(cost.full_restore.total),
        price_list: cost.price_list,
        warning: report.versioning.clone(),
    });
    Ok(Usage {
        stored: size(chunk_bytes + report.metadata.bytes),
        is_folder: spec.folder().is_some(),
        bill,
        chart: Chart::of_growth(&report.jobs),
        is_uncertain: monitor.problems().count > 0,
    })
}
