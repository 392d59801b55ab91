//! Folders are made first, closed to other users, and get their own attributes last.

mod finish;
mod prepare;

use serde::{Deserialize, Serialize};

use super::plan::RestoreItem;

pub(super) use finish::finish;
pub(super) use prepare::{compare, create};

/// It is private, and odd enough that the next restore recognises a folder that a killed one left.
pub(super) const UNFINISHED_MODE: u32 = 0o1700;

/// A folder that is ready to take its children.
#[derive(Serialize, Deserialize)]
pub(super) struct PreparedFolder {
    item: RestoreItem,
    last_step: LastStep,
}

/// What is still to do to a folder once it has its children.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum LastStep {
    SetAttributes,
    /// Its attributes were right, except perhaps its time, which any new child moves.
    SetTime,
    /// It is not ours to change.
    SyncOnly,
}
