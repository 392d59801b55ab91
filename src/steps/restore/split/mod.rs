//! Puts split files together, each piece at its offset, in whatever order the pieces come.
//!
//! A piece is downloaded only if it is not all zeros, an earlier restore has not written it, and the file that is to be
//! replaced does not have it. Every piece is verified, wherever it comes from. An unfinished file stays under its
//! temporary name, and is all that the next restore needs to resume.

mod assembly;
pub(super) mod comparison;
mod local_pieces;
mod older_copy;
mod partial_file;
mod planner;

pub(super) use assembly::{Placement, SplitFiles};
pub(super) use local_pieces::LocalPieces;
pub(super) use planner::SplitPlanner;

/// Each thread may hold a piece of 4 MiB, and writes to one file take turns anyway.
pub(super) const MAX_THREADS: usize = 8;
