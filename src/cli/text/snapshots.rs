//! The wording of `snapshots`.

use super::Text;
use crate::cli::wording::{counted, local_time, size};
use crate::monitor::printable;
use crate::steps::browse::snapshots::{Report, Row};

impl Text for Report {
    fn text(&self) -> String {
        let mut lines = Vec::new();
        for rows in self.snapshots.chunk_by(|left, right| left.job == right.job) {
            lines.push(printable(job_heading(rows)));
            lines.extend(rows.iter().map(Row::text));
        }
        lines.push(counted(self.snapshots.len() as u64, "snapshot"));
        lines.join("\n")
    }
}

/// Names the job, with the newest source that its snapshots record.
fn job_heading(rows: &[Row]) -> String {
    let job = &rows[0].job;
    for row in rows.iter().rev() {
        if let (Some(host), Some(source)) = (&row.host, &row.source) {
            return format!("job {job} ({host}:{source})");
        }
    }
    format!("job {job}")
}

impl Text for Row {
    fn text(&self) -> String {
        let mut notes = Vec::new();
        if self.latest {
            notes.push("latest");
        }
        if self.host.is_none() {
            notes.push("made by Arius");
        }
        if self.partial {
            notes.push("partial");
        } else if !self.complete {
            notes.push("incomplete");
        }
        if self.only_copy {
            notes.push("only copy");
        }
        if self.trashed.is_some() {
            notes.push("in the trash");
        }
        let files = counted(self.files, "file");
        let time = local_time(self.time);
        let line = format!("  {}  {time} {files:>15} {:>10}  {}", self.name, size(self.bytes), notes.join(", "));
        line.trim_end().to_owned()
    }
}
