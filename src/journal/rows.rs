//! Between SQLite's columns and the journal's records.

use rusqlite::Row;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::de::DeserializeOwned;

use super::{Run, StepRecord};

pub(super) fn run_of(row: &Row<'_>) -> rusqlite::Result<Run> {
    Ok(Run {
        id: row.get(0)?,
        job: row.get(1)?,
        trigger: row.get::<_, Parsed<_>>(2)?.0,
        started: row.get::<_, Parsed<_>>(3)?.0,
        finished: row.get::<_, Option<Parsed<_>>>(4)?.map(|time| time.0),
        outcome: row.get::<_, Parsed<_>>(5)?.0,
        message: row.get(6)?,
        steps: Vec::new(),
        timed_out: false,
        route: None,
        progress: None,
    })
}

pub(super) fn step_of(row: &Row<'_>) -> rusqlite::Result<StepRecord> {
    Ok(StepRecord {
        step: row.get(0)?,
        outcome: row.get::<_, Parsed<_>>(1)?.0,
        seconds: row.get(2)?,
        error: row.get(3)?,
        summary: row.get(4)?,
        report: row.get::<_, Json<_>>(5)?.0,
        counts: row.get::<_, Json<_>>(6)?.0,
        problems: row.get::<_, Json<_>>(7)?.0,
    })
}

pub(super) fn json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

pub(super) struct Json<T>(pub T);

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

struct Parsed<T>(T);

impl<T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>> FromSql for Parsed<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map(Self).map_err(FromSqlError::other)
    }
}
