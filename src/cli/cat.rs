//! The `cat` command.

use std::io::{self, BufWriter, IsTerminal};
use std::path::PathBuf;

use super::context::Context;
use super::error::{CommandError, Result};
use super::exit::Exit;
use super::snapshot_choice::SnapshotArguments;
use super::target::TargetArguments;
use super::wording::shell_word;
use crate::repository;
use crate::steps::cat;

const BUFFER_SIZE: usize = 256 << 10;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    target: TargetArguments,
    /// The file, relative to the source. With --tar, a folder or a glob
    path: PathBuf,
    #[command(flatten)]
    snapshot: SnapshotArguments,
    /// Write a tar, with owners, modes, times, links and extended attributes
    #[arg(long)]
    tar: bool,
}

pub(super) fn run(context: &Context, arguments: &Arguments) -> Result<Exit> {
    if context.output.json {
        return Err(CommandError::usage("`cat` writes the file itself to stdout, so it has no --json"));
    }
    if arguments.tar && io::stdout().is_terminal() {
        return Err(CommandError::usage("a tar is not for a terminal; send it to a file or a pipe"));
    }
    let snapshot = arguments.snapshot.resolve(context.clock)?;
    let target = arguments.target.resolve_cheapest(context, &snapshot)?;
    let options =
        cat::Options { job: target.job_name(), snapshot, path: arguments.path.clone(), as_tar: arguments.tar };
    let repository = target.repository(context.stop())?;
    let monitor = context.monitor();
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, io::stdout());
    match cat::run(&repository, &options, &monitor, &mut out) {
        Ok(()) => Ok(Exit::of_problems(&monitor)),
        // The reader has left, as `head` does.
        Err(cat::Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Exit::of_problems(&monitor)),
        Err(cat::Error::Repository(repository::Error::Offline(why))) => {
            let path = shell_word(&arguments.path);
            Err(repository::Error::Offline(format!(
                "{path}: {why}; `arius-run get` or `arius-run restore --path {path}` shows the cost, and brings it back"
            ))
            .into())
        }
        Err(cat::Error::Repository(error)) => Err(error.into()),
        Err(error) => Err(anyhow::anyhow!("{error}").into()),
    }
}
