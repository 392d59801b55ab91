//! What an open folder does in the same way on every system.

use std::io;

use super::{Dir, Stat};

impl Dir {
    pub(crate) fn stat_if_present(&self, name: &[u8]) -> io::Result<Option<Stat>> {
        match self.stat(name) {
            Ok(stat) => Ok(Some(stat)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}
