//! The things that can be done to a repository. Each takes plain options and a monitor, and returns a report.

pub mod archive;
pub mod browse;
pub mod check;
pub mod cleanup;
mod listings;
mod marks;
mod repack;
pub mod repair;
pub mod restore;
mod typed_paths;

pub use marks::ShownMark;

/// "1 file", "2 files".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
