//! The things that can be done to a repository. Each takes plain options and a monitor, and returns a report.

pub mod archive;
pub mod browse;
pub mod check;
pub mod cleanup;
mod repack;
pub mod repair;
pub mod restore;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, PathBuf};

use anyhow::{Result, bail};

use crate::format::path::unescape;
use crate::repository::history::Stored;

/// Paths as a user types them, made relative to the snapshot's source.
fn relative_paths(paths: &[PathBuf], stored: &Stored) -> Result<Vec<Vec<u8>>> {
    let source = stored.origin().map(|origin| unescape(&origin.source)).unwrap_or_default();
    let relative = |path: &PathBuf| {
        let inside = path.strip_prefix(OsStr::from_bytes(&source)).unwrap_or(path);
        let names = inside.components().filter_map(|component| match component {
            Component::Normal(name) => Some(Ok(name.as_bytes())),
            Component::ParentDir => Some(Err(())),
            _ => None,
        });
        match names.collect::<Result<Vec<_>, _>>() {
            Ok(names) => Ok(names.join(&b'/')),
            Err(()) => bail!("{} has a `..`; give a path relative to the source", path.display()),
        }
    };
    paths.iter().map(relative).collect()
}

/// "1 file", "2 files".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> impl std::fmt::Display {
    bytesize::ByteSize(bytes).display().iec()
}

/// To the minute.
pub fn local_time(time: jiff::Timestamp) -> String {
    static ZONE: std::sync::LazyLock<jiff::tz::TimeZone> = std::sync::LazyLock::new(jiff::tz::TimeZone::system);
    ZONE.to_datetime(time).strftime("%F %H:%M").to_string()
}
