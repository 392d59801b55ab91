//! A step's report, on its way into the journal and back out of it.

use serde::ser::Error as _;
use serde::{Deserialize, Serialize, Serializer};

use crate::steps::{archive, check, cleanup, repair};

/// What a step of a job returned.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum StepReport {
    Archive(archive::Report),
    Cleanup(cleanup::Report),
    Repair(repair::Report),
    Check(check::Report),
    /// A dry run did not take the step.
    WouldRun,
}

#[derive(Clone, Debug)]
pub(crate) enum RecordedReport {
    /// The step ended in an error.
    Absent,
    /// The step ran in this process.
    Live(Box<StepReport>),
    /// The report was read from the journal. Another version of this program may have written it, with other fields,
    /// so it is kept whole for `--json`.
    Stored(serde_json::Value),
}

/// The figures of an archive step that are still needed once its run is over.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct ArchiveTotals {
    /// `None` if nothing had changed.
    pub(crate) snapshot: Option<String>,
    pub(crate) files: u64,
    pub(crate) bytes: u64,
    pub(crate) stored_bytes: u64,
}

impl RecordedReport {
    /// The whole report of an archive step that ran in this process.
    pub(crate) fn live_archive(&self) -> Option<&archive::Report> {
        let Self::Live(report) = self else { return None };
        match &**report {
            StepReport::Archive(report) => Some(report),
            _ => None,
        }
    }

    pub(super) fn archive_totals(&self) -> Option<ArchiveTotals> {
        if let Self::Stored(json) = self {
            return stored_totals(json);
        }
        let report = self.live_archive()?;
        Some(ArchiveTotals {
            snapshot: report.snapshot.clone(),
            files: report.files,
            bytes: report.bytes,
            stored_bytes: report.stored_bytes,
        })
    }
}

fn stored_totals(json: &serde_json::Value) -> Option<ArchiveTotals> {
    // A step that ended in an error is stored with a null report.
    match Option::<ArchiveTotals>::deserialize(json) {
        Ok(totals) => totals,
        Err(error) => {
            tracing::warn!(%error, "cannot read the totals of a stored archive report");
            None
        }
    }
}

impl Serialize for RecordedReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Absent => serializer.serialize_none(),
            Self::Live(report) => {
                // Going through a JSON value sorts the keys, so that a report prints the same live and stored.
                let json = serde_json::to_value(report).map_err(S::Error::custom)?;
                json.serialize(serializer)
            }
            Self::Stored(json) => json.serialize(serializer),
        }
    }
}
