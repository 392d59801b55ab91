//! The calls with which `remove-local` takes a file away.
//!
//! One handle reads, renames and deletes the file, and while it is open no program can open the file to write. So
//! what is deleted is the very file that was verified.

use std::fs::File;
use std::io;

use windows_sys::Win32::Storage::FileSystem as win;

use super::errors::is_in_use;
use super::handle::Open;
use super::listing::stream_names;
use super::names::new_name;
use super::{Dir, naming};
use crate::monitor::printable;
use crate::platform::Stat;

/// What browsers and Windows itself note about a download. It is none of the user's data.
const DOWNLOAD_MARKS: [&[u8]; 2] = [b"Zone.Identifier", b"SmartScreen"];

/// Fails with `ResourceBusy` if a program has the file open to write, or does not allow it to be deleted.
pub(crate) fn open(dir: &Dir, name: &[u8], stat: &Stat) -> io::Result<File> {
    for name in dir.refused_name.as_deref().into_iter().chain([name]) {
        new_name(name).map_err(|why| io::Error::other(format!("a restore could not bring it back here: {why}")))?;
    }
    // We may have another link to the same file open for its own removal.
    let share = if stat.links > 1 { win::FILE_SHARE_READ | win::FILE_SHARE_DELETE } else { win::FILE_SHARE_READ };
    let file = match dir.open_file_as(name, Open::existing(win::FILE_GENERIC_READ | win::DELETE).sharing(share)) {
        Err(error) if is_in_use(&error) => return Err(io::ErrorKind::ResourceBusy.into()),
        opened => opened?,
    };
    refuse_streams(&file)?;
    Ok(file)
}

/// Fails if the name `to` is taken.
pub(crate) fn rename(dir: &Dir, file: &File, _from: &[u8], to: &[u8]) -> io::Result<()> {
    naming::rename(file, dir, to)
}

pub(crate) fn delete(_dir: &Dir, file: &File, _name: &[u8]) -> io::Result<()> {
    // Our handle keeps writers from the content, but not from adding a stream.
    refuse_streams(file)?;
    naming::delete(file)
}

/// No snapshot holds alternate data streams, so they would be lost with the file.
fn refuse_streams(file: &File) -> io::Result<()> {
    match stream_names(file)?.iter().find(|name| !DOWNLOAD_MARKS.contains(&name.as_slice())) {
        Some(name) => Err(io::Error::other(format!("its alternate data stream {} is not archived", printable(name)))),
        None => Ok(()),
    }
}
