//! Looking into a repository. Nothing here reads a chunk or takes the lock.

pub mod diff;
pub mod find;
mod homes;
pub mod list;
pub mod snapshots;
pub mod stats;

use anyhow::Result;
use jiff::Timestamp;

use crate::monitor::{Monitor, Severity};
use crate::platform::FileTime;
use crate::repository::history::History;
use crate::repository::{self, Freshness, Repository};

/// Takes each row of a result as it is found. An error ends the search.
pub type Emit<'a, T> = &'a mut dyn FnMut(T) -> Result<()>;

fn open(options: &repository::Options, monitor: &Monitor) -> Result<(std::sync::Arc<Repository>, History)> {
    let repository = Repository::open(options, monitor, Freshness::Cached)?;
    let history = History::load_with_trash(&repository)?;
    for unreadable in &history.unreadable {
        monitor.problem(Severity::Incomplete, &unreadable.damage.blob, unreadable.damage.what());
    }
    monitor.begin("reading");
    Ok((repository, history))
}

/// `None` outside the years that a calendar date can name.
fn timestamp(time: FileTime) -> Option<Timestamp> {
    Timestamp::new(time.seconds, time.nanos as i32).ok()
}

/// A path that is exact in JSON where it is UTF-8, and safe on a terminal.
#[derive(Clone, Debug)]
pub struct ShownPath(pub Vec<u8>);

impl std::fmt::Display for ShownPath {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&crate::monitor::printable(if self.0.is_empty() { b"." } else { self.0.as_slice() }))
    }
}

impl serde::Serialize for ShownPath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) if !text.is_empty() => serializer.serialize_str(text),
            _ => serializer.collect_str(self),
        }
    }
}
