//! The wording of `stats`, with its chart of growth.

use std::collections::BTreeMap;

use super::Text;
use crate::cli::wording::{counted, size};
use crate::cost::{Tier, Volume};
use crate::monitor::printable;
use crate::steps::browse::stats::{Cost, Job, Report};

const CHART_ROWS: usize = 10;
const CHART_WIDTH: f64 = 30.0;

impl Text for Report {
    fn text(&self) -> String {
        let mut lines = Vec::new();
        for job in &self.jobs {
            lines.push(format!("job {}: {}", printable(&job.job), counted(job.snapshots, "snapshot")));
            lines.push(format!("  logical       {} (latest)", size_in(job.logical, "file")));
            lines.push(format!("  deduplicated  {}", size(job.deduplicated_bytes)));
            lines.extend(stored_by_tier(self, &job.stored));
            lines.push("  growth, deduplicated:".to_owned());
            lines.extend(growth_chart(job));
        }
        lines.push("repository".to_owned());
        lines.push(format!("  deduplicated  {}", size(self.deduplicated_bytes)));
        lines.extend(stored_by_tier(self, &self.stored));
        lines.push(format!("  metadata      {}", size_in(self.metadata, "blob")));
        if self.rehydrated_copies.count > 0 {
            lines.push(format!("  rehydrated    {}", size_in(self.rehydrated_copies, "chunk")));
        }
        if let Some(cost) = &self.cost {
            lines.extend(estimates(cost));
        }
        lines.extend(self.versioning.clone());
        lines.join("\n")
    }
}

fn estimates(cost: &Cost) -> [String; 3] {
    let mut full_restore = cost.currency.format(cost.full_restore.total);
    for (priority, other) in [("bulk", cost.full_restore_bulk), ("high", cost.full_restore_high)] {
        if let Some(other) = other {
            full_restore += &format!(", or {} at {priority} priority", cost.currency.format(other.total));
        }
    }
    [
        format!("estimated cost ({})", cost.price_list),
        format!("  storage       {} a month", cost.currency.format(cost.monthly)),
        format!("  full restore  {full_restore}"),
    ]
}

/// A size with its count, such as "1.5 MiB in 3 chunks".
fn size_in(volume: Volume, noun: &str) -> String {
    format!("{} in {}", size(volume.bytes), counted(volume.count, noun))
}

fn stored_by_tier(report: &Report, stored: &BTreeMap<Tier, Volume>) -> Vec<String> {
    // Tiers are worth naming only where they have prices.
    let has_tiers = report.cost.is_some();
    let mut lines = Vec::new();
    for (tier, volume) in stored {
        let mut line = format!("  stored        {}", size_in(*volume, "chunk"));
        if has_tiers {
            line += &format!(", {tier} tier");
        }
        lines.push(line);
    }
    lines
}

/// Draws a bar for the first snapshot, for the last, and for some at even steps between them.
fn growth_chart(job: &Job) -> Vec<String> {
    let rows = job.growth.len().min(CHART_ROWS);
    let mut lines = Vec::new();
    for row in 0..rows {
        let point = &job.growth[row * (job.growth.len() - 1) / (rows - 1).max(1)];
        let share = point.deduplicated_bytes as f64 / job.deduplicated_bytes.max(1) as f64;
        let bar = "#".repeat((share * CHART_WIDTH).ceil() as usize);
        lines.push(format!("    {} {:>10} {bar}", point.snapshot, size(point.deduplicated_bytes)));
    }
    lines
}
