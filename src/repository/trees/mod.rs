//! What a snapshot holds: a filetree for each folder, and attribute segments with a line for each path.

mod contents;
mod cursor;
mod expansion;
mod list_survey;
pub(crate) mod losses;
mod pieces;
mod reader;
mod selection;
pub(crate) mod transfer;
mod upload;
mod usage;
mod walk;
mod writer;

pub(crate) use contents::HeldFiles;
pub(crate) use cursor::{Cursor, PathLookup};
pub(crate) use list_survey::ListSurvey;
pub(crate) use pieces::Pieces;
pub(crate) use reader::{prefetch_trees, read_segment_list};
pub(crate) use selection::Selection;
pub(crate) use upload::{TreeListing, TreeUploader};
pub(crate) use usage::Usage;
pub(crate) use walk::{BATCH_PATH_BYTES, Entry, LinkGroup, Walk, WalkItem};
pub(crate) use writer::{TreeRoots, TreeWriter};
