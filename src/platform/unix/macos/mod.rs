//! The calls that only macOS has. They are type-checked, and have never been run.

pub(super) mod dir;
pub(super) mod file;
pub(super) mod file_system;
pub(super) mod memory;
pub(super) mod mounts;
pub(super) mod processes;
pub(super) mod space;
pub(super) mod system;
pub(crate) mod writers;

use std::ffi::c_char;
use std::io;

fn unsupported(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("arius-run cannot {what} on macOS"))
}

/// The text in a fixed field of a C structure.
fn until_nul(field: &[c_char]) -> Vec<u8> {
    field.iter().map(|character| *character as u8).take_while(|byte| *byte != 0).collect()
}
