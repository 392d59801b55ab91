//! What a copy did, or on a dry run would do.

use serde::Serialize;

use crate::cost::Volume;
use crate::monitor::Problems;
use crate::steps::restore::Quote;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Report {
    pub dry_run: bool,
    pub repository_id: String,
    pub created_repository: bool,
    /// The target has another key, so hashes and pointers differ between the two.
    pub rekeyed: bool,
    /// The names of the snapshots that the target lacked.
    pub copied: Vec<String>,
    pub already_there: u64,
    /// Snapshots that the target has expired or forgotten, which do not come back.
    pub dropped_there: u64,
    /// Snapshots that wait for a rehydration.
    pub pending: u64,
    pub failed: u64,
    /// The source's chunks that hold what the target lacks.
    pub needed_chunks: Volume,
    /// The distinct contents that were stored.
    pub contents: Volume,
    /// The chunks that they took in the target.
    pub chunks: Volume,
    pub requested_chunks: u64,
    pub pending_chunks: u64,
    pub deleted_copies: u64,
    /// What reading the source costs. A folder has none.
    pub quote: Option<Quote>,
    pub problems: Problems,
}
