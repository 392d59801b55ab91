//! Whether a program has a file open for writing. macOS has no lease that would tell, so no file is ever removed here.

use std::fs::File;
use std::io;

use super::unsupported;
use crate::platform::Stat;
use crate::platform::writers::ReadLease;

impl ReadLease {
    /// A manifest with `remove-local` is refused long before this. It is the second guard.
    pub(crate) fn take(_file: &File, _owner: u32) -> io::Result<Self> {
        Err(unsupported("do `remove-local`"))
    }

    pub(crate) fn is_broken(self, _file: &File) -> bool {
        true
    }
}

/// Any file may have a writer.
pub(crate) struct Writers;

impl Writers {
    pub(crate) fn find() -> Self {
        Self
    }

    pub(crate) fn has_file(&self, _name: &[u8], _stat: &Stat) -> bool {
        true
    }

    pub(crate) fn has_name(&self, _name: &[u8]) -> bool {
        true
    }
}
