//! Whether a program has a file open for writing.
//!
//! The handle of [`super::removal::open`] is the lease: Windows refuses it while there is a writer, and refuses every
//! writer while it is open.

use std::fs::File;
use std::io;

use crate::platform::writers::ReadLease;
use crate::platform::{FileSystem, Stat};

impl ReadLease {
    pub(crate) fn take(file: &File, _owner: u32) -> io::Result<Self> {
        // A server holds off its other clients, and perhaps not the programs that run on it.
        Ok(if FileSystem::of(file)? == FileSystem::Network { Self::CannotTell } else { Self::Held })
    }

    /// A writer is refused, and never waits for us.
    pub(crate) fn is_broken(self, _file: &File) -> bool {
        false
    }
}

/// The writers on this machine that a lease misses. Here it misses none.
pub(crate) struct Writers;

impl Writers {
    pub(crate) fn find() -> Self {
        Self
    }

    pub(crate) fn has_file(&self, _name: &[u8], _stat: &Stat) -> bool {
        false
    }

    pub(crate) fn has_name(&self, _name: &[u8]) -> bool {
        false
    }
}
