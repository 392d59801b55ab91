//! The calls with which `remove-local` takes a file away. Here they go by its name, and the open file holds the lease.

use std::fs::File;
use std::io;

use crate::platform::{Dir, Stat};

pub(crate) fn open(dir: &Dir, name: &[u8], _stat: &Stat) -> io::Result<File> {
    dir.open_file(name)
}

/// Fails if the name `to` is taken.
pub(crate) fn rename(dir: &Dir, _file: &File, from: &[u8], to: &[u8]) -> io::Result<()> {
    dir.rename(from, to, false)
}

pub(crate) fn delete(dir: &Dir, _file: &File, name: &[u8]) -> io::Result<()> {
    dir.remove_file(name)
}
