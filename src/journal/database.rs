//! The journal's file: its version, its tables, and starting again when it is damaged.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

const VERSION: i64 = 1;
const TABLES: &str = "
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, manifest BLOB NOT NULL, job TEXT NOT NULL,
        cause TEXT NOT NULL, started TEXT NOT NULL, finished TEXT, outcome TEXT NOT NULL, message TEXT
    );
    CREATE INDEX runs_by_job ON runs (manifest, job, number);
    CREATE TABLE steps (
        run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE, position INTEGER NOT NULL,
        step TEXT NOT NULL, outcome TEXT NOT NULL, seconds REAL NOT NULL, error TEXT, summary TEXT,
        report TEXT NOT NULL, counts TEXT NOT NULL, problems TEXT NOT NULL,
        PRIMARY KEY (run, position)
    );
    CREATE TABLE jobs (manifest BLOB NOT NULL, job TEXT NOT NULL, standing TEXT NOT NULL, PRIMARY KEY (manifest, job));
";

#[derive(Debug, thiserror::Error)]
#[error("the journal {path} has version {found}, and this arius-run knows only version {VERSION}; upgrade arius-run")]
pub struct NewerJournal {
    path: PathBuf,
    found: i64,
}

#[derive(Clone, Debug)]
pub(super) struct Database {
    folder: PathBuf,
    path: PathBuf,
}

impl Database {
    pub fn in_folder(folder: &Path) -> Self {
        Self { folder: folder.into(), path: folder.join("journal.sqlite") }
    }

    /// Answers `None` if there is no journal yet. No writer commits while `query` runs.
    pub fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<Option<T>> {
        let read = || {
            if !self.path.try_exists()? {
                return Ok(None);
            }
            let mut connection = self.connect()?;
            let transaction = connection.transaction()?;
            anyhow::Ok(self.has_tables(&transaction)?.then(|| query(&transaction)).transpose()?)
        };
        read().map_err(|error| match error {
            _ if error.is::<NewerJournal>() => error,
            _ if is_damage(&error) => {
                error.context(format!("the journal {} is damaged; deleting it costs only history", self.path.display()))
            }
            _ => error.context(format!("cannot read the journal {}", self.path.display())),
        })
    }

    /// Returns where a damaged journal was moved, if one was in the way.
    pub fn write(&self, change: impl Fn(&Connection) -> rusqlite::Result<()>) -> Result<Option<PathBuf>> {
        let attempt = || {
            crate::platform::owner::create_folders(&self.folder)?;
            let mut connection = self.connect()?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if !self.has_tables(&transaction)? {
                transaction.execute_batch(TABLES)?;
                transaction.pragma_update(None, "user_version", VERSION)?;
            }
            change(&transaction)?;
            anyhow::Ok(transaction.commit()?)
        };
        let written = match attempt() {
            Err(error) if is_damage(&error) => {
                let aside = self.path.with_extension("sqlite.damaged");
                fs::rename(&self.path, &aside).map_err(Into::into).and_then(|()| attempt()).map(|()| Some(aside))
            }
            other => other.map(|()| None),
        };
        written.with_context(|| format!("cannot write the journal {}", self.path.display()))
    }

    fn connect(&self) -> Result<Connection> {
        let connection = crate::database::open(&self.path)?;
        connection.busy_timeout(Duration::from_secs(10))?;
        // Syncing would take longer than an unchanged run. A kill is safe without it; a power cut may cost history.
        connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON")?;
        Ok(connection)
    }

    fn has_tables(&self, connection: &Connection) -> Result<bool> {
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            found if found > VERSION => Err(NewerJournal { path: self.path.clone(), found }.into()),
            found => Ok(found == VERSION),
        }
    }
}

fn is_damage(error: &anyhow::Error) -> bool {
    use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType};
    error.downcast_ref::<rusqlite::Error>().is_some_and(|error| {
        // `Unknown` is SQLite's code for a missing table or column.
        let codes = [ErrorCode::DatabaseCorrupt, ErrorCode::NotADatabase, ErrorCode::Unknown];
        error.sqlite_error_code().is_some_and(|code| codes.contains(&code))
            || matches!(error, FromSqlConversionFailure(..) | InvalidColumnType(..))
    })
}
