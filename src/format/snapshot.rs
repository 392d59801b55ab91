//! A snapshot's name and JSON.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize, Serializer};

use super::{Malformed, SegmentHash, TreeHash};

/// The longest snapshot that is read.
pub(crate) const LIMIT: u64 = 4 << 20;
const NAME_FORMAT: &str = "%Y-%m-%dT%H%M%S%.3fZ";
/// A name starts with a date of this length.
const DATE_LENGTH: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    #[serde(serialize_with = "with_offset")]
    pub timestamp: Timestamp,
    pub root_hash: TreeHash,
    pub file_count: u64,
    pub original_size: u64,
    pub arius_version: String,
    /// Absent from the snapshots of Arius itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arius_run: Option<Origin>,
}

/// What arius-run adds to a snapshot, under the key `ariusRun`. Paths are percent-encoded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub job: String,
    pub host: String,
    /// The source's path. For a table of sources, it only describes them to a person.
    pub source: String,
    /// Empty unless the job has a table of sources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<NamedSource>,
    /// The mount points in the source, relative to it. An empty path is the source itself.
    pub mounts: Vec<String>,
    /// Orders a job's snapshots, whatever the clock did.
    pub sequence: u64,
    /// The job's latest snapshot when this one was made.
    pub previous: Option<String>,
    pub complete: bool,
    /// The run had not finished. The paths that it had not reached have their last version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub split_files: u64,
    /// The snapshots that hold the last steady versions of the files that changed while they were being read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_steady: BTreeSet<String>,
    /// How many lines of the attributes have a mark. Version 0.1.0 wrote none, even in an incomplete snapshot.
    #[serde(default)]
    pub marked: u64,
    /// It has files that are gone from the source, or are about to be removed from it.
    pub only_copy: bool,
    /// Earlier snapshots that hold the last good bytes of a file that seems damaged on disk.
    pub protects: Vec<String>,
    /// Arius's own snapshots count as this job's history.
    pub adopts_arius: bool,
    /// The list of attribute segments.
    pub attributes: SegmentHash,
    /// A checksum of the attributes without the times of folders.
    pub attributes_checksum: String,
    /// In a shared repository, a checksum of the index's names and ETags.
    pub index_checksum: Option<String>,
}

/// One source of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedSource {
    /// Its name at the top of the snapshot.
    pub name: String,
    /// `None` for a command's output.
    pub path: Option<String>,
    pub files: u64,
}

impl Snapshot {
    pub fn name(&self) -> String {
        self.timestamp.strftime(NAME_FORMAT).to_string()
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a snapshot is valid JSON")
    }

    /// Nothing else ties a body to its blob, so the time inside must agree with `name`.
    pub fn parse(name: &str, json: &[u8]) -> Result<Self, Malformed> {
        let snapshot: Self = serde_json::from_slice(json).map_err(Malformed::new)?;
        let own_name = snapshot.name();
        let agrees = match snapshot.arius_run {
            Some(_) => own_name == name,
            // Arius writes the date in the user's calendar, so only the time of day can be compared.
            None => own_name.get(DATE_LENGTH..) == name.get(DATE_LENGTH..),
        };
        if !agrees {
            return Err(Malformed(format!("it holds snapshot {own_name}")));
        }
        Ok(snapshot)
    }
}

pub(crate) fn time_in_name(name: &str) -> Option<Timestamp> {
    let civil = DateTime::strptime(NAME_FORMAT, name).ok()?;
    Offset::UTC.to_timestamp(civil).ok()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn with_offset<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&time.display_with_offset(Offset::UTC))
}
