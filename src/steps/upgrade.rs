//! The upgrade step: moves a repository to the latest format. It rewrites the config, and no content.

use serde::Serialize;

use crate::format::config::FORMAT;
use crate::monitor::Monitor;
use crate::repository::open::keys;
use crate::repository::{CacheMode, Repository, Result};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Report {
    pub previous_format: u32,
    pub format: u32,
    pub shared_with_arius: bool,
}

pub(crate) fn run(repository: &Repository, monitor: &Monitor) -> Result<Report> {
    let lock = repository.lock(CacheMode::Uncached, monitor)?;
    let previous_format = lock.config().format;
    if previous_format < FORMAT {
        keys::upgrade_config(&lock)?;
    }
    lock.confirm_lock()?;
    Ok(Report { previous_format, format: FORMAT, shared_with_arius: lock.settings.shared })
}
