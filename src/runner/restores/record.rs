//! How far an ordered restore has come. Each has a file in the state folder, from which a restart takes it up.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Destination, Order};
use crate::cost::Volume;
use crate::manifest::Manifest;
use crate::monitor::Problems;
use crate::platform;
use crate::repository::state::write_durably;
use crate::repository::{Context, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) id: String,
    pub(crate) order: Order,
    pub(crate) started: Timestamp,
    /// The price that was accepted for rehydrating. It is used up once the store has all the requests.
    pub(super) accepted_cost: Option<f64>,
    /// Some of the content is, or was, on its way out of cold storage.
    pub(super) awaits_rehydration: bool,
    pub(crate) state: State,
    /// Over all attempts.
    pub(crate) restored: Volume,
    /// This field and those below describe only the latest attempt.
    pub(crate) pending: Volume,
    pub(crate) problems: Problems,
    pub(crate) error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Starting,
    /// For a rehydration, or for a store that does not answer.
    Waiting,
    Done,
    Cancelled,
    Failed,
}

impl Record {
    pub(super) fn new(id: String, order: Order, started: Timestamp, accepted_cost: Option<f64>) -> Self {
        Self {
            id,
            order,
            started,
            accepted_cost,
            awaits_rehydration: accepted_cost.is_some(),
            state: State::Starting,
            restored: Volume::default(),
            pending: Volume::default(),
            problems: Problems::default(),
            error: None,
        }
    }

    /// An order to replace files gets one attempt. A later one could overwrite what someone has written since.
    pub(super) fn abandon_if_replacing(&mut self) {
        if self.order.destination == Destination::Replacing && !self.state.has_ended() {
            self.state = State::Failed;
            self.error = Some("it could not be finished in one go, so you need to agree to it again".to_owned());
        }
    }
}

impl State {
    pub(crate) fn has_ended(self) -> bool {
        !matches!(self, Self::Starting | Self::Waiting)
    }
}

/// One manifest's records.
pub(super) struct RecordFolder {
    path: PathBuf,
}

impl RecordFolder {
    pub(super) fn of(manifest: &Manifest) -> Self {
        let name = format!("{:016x}", xxh3_64(&platform::path_bytes(&manifest.path)));
        Self { path: manifest.state_dir.join("restores").join(name) }
    }

    /// Oldest first. A record that cannot be read is passed to `complain`, and left in place.
    pub(super) fn load(&self, complain: impl Fn(String)) -> Vec<Record> {
        let mut records = Vec::new();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let path = entry.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                match read(&path) {
                    Ok(record) => records.push(record),
                    Err(error) => complain(error.to_string()),
                }
            }
        }
        records.sort_by_key(|record| record.started);
        records
    }

    pub(super) fn save(&self, record: &Record) -> Result<()> {
        write_durably(&self.file_of(record), &serde_json::to_vec(record).context("cannot record the restore")?)
    }

    /// An ended record that stays does no harm.
    pub(super) fn forget(&self, record: &Record) {
        let _ = fs::remove_file(self.file_of(record));
    }

    fn file_of(&self, record: &Record) -> PathBuf {
        self.path.join(format!("{}.json", record.id))
    }
}

fn read(path: &Path) -> Result<Record> {
    let doing = || format!("cannot read the restore in {}", path.display());
    serde_json::from_slice(&fs::read(path).with_context(doing)?).with_context(doing)
}
