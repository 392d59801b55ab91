//! The files that `get` has brought back, and until when `remove-local` leaves each of them alone.
//!
//! They are kept in the state folder. Without it, the files are only removed sooner.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::OptionalExtension;

use crate::database::CacheDatabase;
use crate::format::path::{TreePath, TreePathBuf};
use crate::repository::{Error, Result};

const FILE_NAME: &str = "holds.sqlite";
/// `until` is in milliseconds since 1970.
const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS holds (job TEXT, path BLOB, until INTEGER NOT NULL, PRIMARY KEY (job, path)) WITHOUT ROWID";

/// The holds on one job's files, whichever of its repositories they came from.
pub(super) struct Holds {
    database: CacheDatabase,
    file: PathBuf,
    job: String,
}

impl Holds {
    pub(super) fn open(state_dir: &Path, job: &str) -> Self {
        let file = state_dir.join(FILE_NAME);
        Self { database: CacheDatabase::open(&file, SCHEMA), file, job: job.to_owned() }
    }

    pub(super) fn read_only(state_dir: &Path, job: &str) -> Self {
        let file = state_dir.join(FILE_NAME);
        Self { database: CacheDatabase::read_only(&file), file, job: job.to_owned() }
    }

    /// Zero for a file that is not held.
    pub(super) fn time_left(&mut self, path: &TreePath, now: Timestamp) -> Duration {
        let until = self.database.with(|database| {
            let mut select = database.prepare_cached("SELECT until FROM holds WHERE job = ? AND path = ?")?;
            select.query_row((&self.job, path.as_bytes()), |row| row.get::<_, i64>(0)).optional()
        });
        let milliseconds = until.flatten().map_or(0, |until| until.saturating_sub(now.as_millisecond()));
        Duration::from_millis(milliseconds.max(0) as u64)
    }

    /// Replaces any hold that these paths have, and forgets the holds that have ended.
    pub(super) fn add(
        &mut self,
        paths: impl Iterator<Item = std::io::Result<TreePathBuf>>,
        until: Timestamp,
        now: Timestamp,
    ) -> Result<()> {
        let written = self.database.with(|database| {
            // The holds must outlast a power cut that the files do.
            database.pragma_update(None, "synchronous", "FULL")?;
            // Without this, SQLite's syncs on macOS stop at the drive's cache.
            database.pragma_update(None, "fullfsync", "ON")?;
            let transaction = database.transaction()?;
            transaction.execute("DELETE FROM holds WHERE until <= ?", [now.as_millisecond()])?;
            for path in paths {
                let path = match path {
                    Ok(path) => path,
                    Err(error) => return Ok(Err(error)),
                };
                let mut replace = transaction.prepare_cached("REPLACE INTO holds VALUES (?, ?, ?)")?;
                replace.execute((&self.job, path.as_bytes(), until.as_millisecond()))?;
            }
            transaction.commit().map(Ok)
        });
        Ok(written.ok_or_else(|| self.cannot_write())??)
    }

    /// Gives a later end to the holds that one call of [`Self::add`] made.
    pub(super) fn extend(&mut self, old_until: Timestamp, new_until: Timestamp) -> Result<()> {
        let values = (new_until.as_millisecond(), &self.job, old_until.as_millisecond());
        let update = "UPDATE holds SET until = ? WHERE job = ? AND until = ?";
        match self.database.with(|database| database.execute(update, values)) {
            Some(_) => Ok(()),
            None => Err(self.cannot_write()),
        }
    }

    fn cannot_write(&self) -> Error {
        Error::Local(format!("cannot note in {} how long the files are to stay", self.file.display()))
    }
}
