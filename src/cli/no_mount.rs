//! The `mount` command, on every system but Linux.

use std::ffi::OsString;

use super::context::Context;
use super::error::{CommandError, Result};
use super::exit::Exit;
use crate::platform;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

pub(super) fn run(_context: &Context, _arguments: &Arguments) -> Result<Exit> {
    Err(CommandError::usage(format!(
        "`mount` needs the FUSE of Linux, which {} lacks; `serve`, `ls`, `cat` and `restore` reach the same files",
        platform::NAME
    )))
}
