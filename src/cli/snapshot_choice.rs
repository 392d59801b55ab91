//! The arguments that choose one snapshot.

use jiff::tz::TimeZone;

use super::error::{CommandError, Result};
use crate::clock::{Clock, parse_moment};
use crate::repository::snapshots::SnapshotChoice;

#[derive(clap::Args)]
pub(super) struct SnapshotArguments {
    /// The start of a snapshot's name, or `latest`
    #[arg(long, value_name = "ID", default_value = "latest")]
    snapshot: String,
    /// The last snapshot up to this local time: 2026-12-29, "2026-12-29 18:30", yesterday, "3 days ago"
    #[arg(long, value_name = "TIME", conflicts_with = "snapshot")]
    at: Option<String>,
}

impl SnapshotArguments {
    pub(super) fn resolve(&self, clock: Clock) -> Result<SnapshotChoice> {
        match &self.at {
            Some(text) => choice_at(text, clock),
            None => Ok(SnapshotChoice::Id(self.snapshot.clone())),
        }
    }
}

/// For a command whose default is not the latest snapshot.
pub(super) fn optional_choice(id: Option<String>, at: Option<&str>, clock: Clock) -> Result<Option<SnapshotChoice>> {
    match at {
        Some(text) => choice_at(text, clock).map(Some),
        None => Ok(id.map(SnapshotChoice::Id)),
    }
}

fn choice_at(text: &str, clock: Clock) -> Result<SnapshotChoice> {
    let now = clock.now().to_zoned_datetime(TimeZone::system());
    let moment = parse_moment(text, &now).map_err(CommandError::usage)?;
    Ok(SnapshotChoice::At(moment))
}
