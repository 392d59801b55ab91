//! What can be known about the programs that have a file open for writing.

pub(crate) use super::sys::writers::Writers;

/// What came of asking for a read lease. A lease lasts until the file is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "no other system has every case"))]
pub(crate) enum ReadLease {
    /// No program has the file open for writing.
    Held,
    /// No program has it open for writing through this FUSE mount.
    HeldOnThisMount,
    OpenForWriting,
    /// Only the file's owner may ask, or a process with `CAP_LEASE` or `CAP_SETUID`.
    NotOwner,
    /// There is no lease, but [`Writers`] sees every program that could write to the file.
    AllWritersVisible,
    /// There is no lease, and a writer could be on another host, outside our container, or another user's.
    CannotTell,
}
