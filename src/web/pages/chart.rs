//! The chart of a repository's growth, as coordinates for an SVG drawing.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::format::snapshot::time_in_name;
use crate::steps::browse::stats;
use crate::web::words;

/// The drawing is this wide and this high, and the browser stretches it.
const SIDE: f64 = 1000.0;

pub(super) struct Chart {
    /// The points of the line, as SVG takes them.
    pub(super) points: String,
    pub(super) first_date: String,
    pub(super) last_date: String,
    pub(super) first_size: String,
    pub(super) last_size: String,
}

impl Chart {
    /// The sum of all jobs' distinct contents, over time. `None` without a snapshot.
    pub(super) fn of_growth(jobs: &[stats::Job]) -> Option<Self> {
        let totals = running_totals(jobs);
        let (&first_time, &first_total) = totals.first_key_value()?;
        let (&last_time, &last_total) = totals.last_key_value()?;
        let seconds = last_time.duration_since(first_time).as_secs_f64();
        let height_of = |total: u64| SIDE - SIDE * total as f64 / last_total.max(1) as f64;
        // Snapshots that fall on one column leave only their last point.
        let mut columns = BTreeMap::from([(SIDE as u32, height_of(last_total))]);
        for (time, total) in &totals {
            let share = if seconds > 0.0 { time.duration_since(first_time).as_secs_f64() / seconds } else { 0.0 };
            columns.insert((SIDE * share) as u32, height_of(*total));
        }
        let points: Vec<_> = columns.iter().map(|(x, y)| format!("{x},{y:.0}")).collect();
        Some(Self {
            points: points.join(" "),
            first_date: words::date(first_time),
            last_date: words::date(last_time),
            first_size: words::size(first_total),
            last_size: words::size(last_total),
        })
    }
}

fn running_totals(jobs: &[stats::Job]) -> BTreeMap<Timestamp, u64> {
    let mut totals = BTreeMap::<Timestamp, u64>::new();
    for job in jobs {
        let mut before = 0;
        for point in &job.growth {
            let Some(time) = time_in_name(&point.snapshot) else { continue };
            *totals.entry(time).or_default() += point.deduplicated_bytes.saturating_sub(before);
            before = point.deduplicated_bytes;
        }
    }
    let mut total = 0;
    for added in totals.values_mut() {
        total += *added;
        *added = total;
    }
    totals
}
