//! The journal's file: its version, its transactions, and starting again when it is damaged.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, anyhow};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::tables;
use crate::platform::owner;

const VERSION: i64 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("the journal {path} has version {found}, and this arius-run knows only version {VERSION}; upgrade arius-run")]
pub(crate) struct NewerJournal {
    path: PathBuf,
    found: i64,
}

/// Where a write went.
#[derive(Debug)]
pub(crate) enum Saved {
    InPlace,
    /// The old journal was damaged, and has been moved to this path.
    InNewJournal {
        damaged: PathBuf,
    },
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Newer(NewerJournal),
    #[error(transparent)]
    Damaged(rusqlite::Error),
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType};
        // `Unknown` is SQLite's code for a missing table or column.
        let is_bad_file = matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
        );
        let is_bad_value = matches!(error, FromSqlConversionFailure(..) | InvalidColumnType(..));
        if is_bad_file || is_bad_value { Self::Damaged(error) } else { Self::Sqlite(error) }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Database {
    folder: PathBuf,
    path: PathBuf,
}

impl Database {
    pub(super) fn in_folder(folder: &Path) -> Self {
        Self { folder: folder.into(), path: folder.join("journal.sqlite") }
    }

    pub(super) fn check_version(&self) -> Result<(), NewerJournal> {
        match self.try_read(|_| Ok(())) {
            Err(Error::Newer(newer)) => Err(newer),
            _ => Ok(()),
        }
    }

    /// Returns `None` if there is no journal yet. No writer commits while `query` runs.
    pub(super) fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> anyhow::Result<Option<T>> {
        let path = self.path.display();
        self.try_read(query).map_err(|error| match error {
            Error::Newer(_) => anyhow!(error),
            Error::Damaged(_) => {
                anyhow!(error).context(format!("the journal {path} is damaged; deleting it costs only history"))
            }
            Error::Sqlite(_) | Error::Io(_) => anyhow!(error).context(format!("cannot read the journal {path}")),
        })
    }

    /// Makes `change` in one transaction. If the journal is damaged, `change` is called again on a new one.
    pub(super) fn write(&self, change: impl Fn(&Connection) -> rusqlite::Result<()>) -> anyhow::Result<Saved> {
        let saved = match self.try_write(&change) {
            Ok(()) => Ok(Saved::InPlace),
            Err(Error::Damaged(_)) => self.start_again(&change),
            Err(error) => Err(error),
        };
        saved.with_context(|| format!("cannot write the journal {}", self.path.display()))
    }

    fn try_read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<Option<T>, Error> {
        if !self.path.try_exists()? {
            return Ok(None);
        }
        let mut connection = self.connect()?;
        let transaction = connection.transaction()?;
        if !self.has_tables(&transaction)? {
            return Ok(None);
        }
        Ok(Some(query(&transaction)?))
    }

    fn try_write(&self, change: impl Fn(&Connection) -> rusqlite::Result<()>) -> Result<(), Error> {
        owner::create_folders(&self.folder)?;
        let mut connection = self.connect()?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if !self.has_tables(&transaction)? {
            transaction.execute_batch(tables::SCHEMA)?;
            transaction.pragma_update(None, "user_version", VERSION)?;
        }
        change(&transaction)?;
        transaction.commit()?;
        Ok(())
    }

    fn start_again(&self, change: impl Fn(&Connection) -> rusqlite::Result<()>) -> Result<Saved, Error> {
        let damaged = self.path.with_extension("sqlite.damaged");
        fs::rename(&self.path, &damaged)?;
        self.try_write(change)?;
        Ok(Saved::InNewJournal { damaged })
    }

    fn connect(&self) -> rusqlite::Result<Connection> {
        let connection = crate::database::open(&self.path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // Syncing would take longer than an unchanged run. A kill is safe without it; a power cut may cost history.
        connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON")?;
        Ok(connection)
    }

    fn has_tables(&self, connection: &Connection) -> Result<bool, Error> {
        let found = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if found > VERSION {
            return Err(Error::Newer(NewerJournal { path: self.path.clone(), found }));
        }
        Ok(found == VERSION)
    }
}
