//! The things that can be done to a repository. Each takes a [`Repository`], plain options and a monitor, and returns a
//! typed report. None prints anything.
//!
//! [`Repository`]: crate::repository::Repository

pub(crate) mod archive;
pub(crate) mod browse;
pub(crate) mod cat;
pub(crate) mod check;
mod chosen_snapshot;
pub(crate) mod cleanup;
pub(crate) mod copy;
pub(crate) mod export;
mod holds;
mod listings;
mod loose_paths;
pub(crate) mod marks;
pub(crate) mod repair;
pub(crate) mod restore;
#[cfg(test)]
pub(crate) mod testing;
mod typed_paths;
pub(crate) mod upgrade;

pub(crate) use marks::ShownMark;

/// "1 file", "2 files", for the messages of notices and errors.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", indicatif::HumanCount(count))
}
