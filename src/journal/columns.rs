//! Columns that hold a typed value as text. A value that does not parse counts as damage to the journal.

use std::str::FromStr;

use rusqlite::Row;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

pub(super) fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    let Json(value) = row.get(column)?;
    Ok(value)
}

pub(super) fn parsed<T: Parse>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    let Parsed(value) = row.get(column)?;
    Ok(value)
}

pub(super) fn parsed_or_null<T: Parse>(row: &Row<'_>, column: &str) -> rusqlite::Result<Option<T>> {
    let value: Option<Parsed<T>> = row.get(column)?;
    Ok(value.map(|Parsed(value)| value))
}

/// A type whose parse error rusqlite can carry.
pub(super) trait Parse: FromStr<Err: std::error::Error + Send + Sync + 'static> {}

impl<T: FromStr<Err: std::error::Error + Send + Sync + 'static>> Parse for T {}

struct Json<T>(T);

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

struct Parsed<T>(T);

impl<T: Parse> FromSql for Parsed<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map(Self).map_err(FromSqlError::other)
    }
}
