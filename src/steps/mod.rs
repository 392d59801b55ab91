//! The things that can be done to a repository. Each takes plain options and a monitor, and returns a report.

pub mod archive;
pub mod check;
pub mod cleanup;
mod repack;
pub mod repair;

/// "1 file", "2 files".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> impl std::fmt::Display {
    bytesize::ByteSize(bytes).display().iec()
}
