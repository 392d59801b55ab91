//! The command line: arguments, printing, progress and exit codes.

mod amount;
mod browse;
mod cat;
mod console;
mod context;
mod copy;
mod decline_reason;
mod error;
mod exit;
mod generated;
mod get;
mod history;
mod init;
mod key;
mod logging;
mod maintain;
#[cfg_attr(not(target_os = "linux"), path = "no_mount.rs")]
mod mount;
mod output;
mod progress;
mod restore;
mod run;
mod serve;
mod signals;
mod snapshot_choice;
mod status;
mod systemd;
mod target;
mod text;
mod usage;
mod validate;
mod wording;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use context::Context;
use error::Result;
use exit::Exit;
use output::Output;
use target::TargetArguments;

use crate::clock;

const SHORT_FORM: &str = "\
PLAN is a TOML manifest, and `arius-run init` writes one.
`arius-run PLAN` is short for `arius-run run PLAN`.";

fn after_help() -> String {
    let mut help = format!("{SHORT_FORM}\n\nExit codes:");
    for (exit, meaning) in Exit::MEANINGS {
        help += &format!("\n  {:<4}{meaning}", exit.code());
    }
    help
}

/// Archives folders into deduplicated, encrypted, versioned repositories, on Azure Blob Storage, on S3 or in a local folder
#[derive(Parser)]
#[command(name = "arius-run", version, after_help = after_help())]
struct Arguments {
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// Explain what happens to each file
    #[arg(short, long, global = true, display_order = 101)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the manifest's jobs
    Run(run::Arguments),
    /// Write a first manifest and its passphrase file
    Init(Box<init::Arguments>),
    /// Check a manifest, and show what it would do and when
    Validate(validate::Arguments),
    /// Restore a snapshot, or some of its paths
    Restore(restore::Arguments),
    /// Bring files, folders or pointers back in place
    Get(get::Arguments),
    /// Write one file to stdout, or with --tar a folder
    Cat(cat::Arguments),
    /// Show every snapshot as read-only files and folders, until Ctrl-C
    Mount(mount::Arguments),
    /// List the snapshots of every job, the trash included
    Snapshots(TargetArguments),
    /// List a snapshot's files
    #[command(after_help = browse::LIST_LEGEND)]
    Ls(browse::ListArguments),
    /// Show what was added, removed, renamed or modified between two snapshots, or since one
    Diff(browse::DiffArguments),
    /// Search every snapshot for files, and show each version once
    Find(browse::FindArguments),
    /// Show sizes, growth and costs
    Stats(TargetArguments),
    /// Copy snapshots from one repository to another
    Copy(copy::Arguments),
    /// Check that the repository has all that its snapshots need
    Check(maintain::CheckArguments),
    /// Rebuild the index, and restore lost copies of keys, manifests and snapshots
    Repair(maintain::RepairArguments),
    /// Expire snapshots by `keep`, and delete what nothing needs
    Cleanup(maintain::CleanupArguments),
    /// Move one snapshot to the trash, or take it out again
    Forget(maintain::ForgetArguments),
    /// Move a repository to the latest format, which can store files in pieces. No content is uploaded
    Upgrade(TargetArguments),
    /// Export the recovery key, or change the passphrase
    #[command(subcommand)]
    Key(key::Command),
    /// Stay running: archive watched jobs on change, and run scheduled jobs when due
    Watch(run::JobArguments),
    /// Do all that `watch` does, and serve the web interface
    Serve(serve::Arguments),
    /// Show whether each job is well; exit 1 if one is failing or overdue
    Status(run::JobArguments),
    /// List past runs
    History(history::Arguments),
    /// Write systemd units for the scheduled and watched jobs
    Systemd(systemd::Arguments),
    /// Print the manifest's JSON Schema
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

impl Command {
    fn execute(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Run(arguments) => run::run(context, arguments),
            Self::Init(arguments) => init::run(context, *arguments),
            Self::Validate(arguments) => validate::run(context, &arguments),
            Self::Restore(arguments) => restore::run(context, &arguments),
            Self::Get(arguments) => get::run(context, &arguments),
            Self::Cat(arguments) => cat::run(context, &arguments),
            Self::Mount(arguments) => mount::run(context, &arguments),
            Self::Snapshots(arguments) => browse::snapshots(context, &arguments),
            Self::Ls(arguments) => browse::list(context, arguments),
            Self::Diff(arguments) => browse::diff(context, arguments),
            Self::Find(arguments) => browse::find(context, &arguments),
            Self::Stats(arguments) => browse::stats(context, &arguments),
            Self::Copy(arguments) => copy::run(context, arguments),
            Self::Check(arguments) => maintain::check(context, &arguments),
            Self::Repair(arguments) => maintain::repair(context, &arguments),
            Self::Cleanup(arguments) => maintain::cleanup(context, &arguments),
            Self::Forget(arguments) => maintain::forget(context, &arguments),
            Self::Upgrade(arguments) => maintain::upgrade(context, &arguments),
            Self::Key(command) => key::run(context, &command),
            Self::Watch(arguments) => run::watch(context, &arguments),
            Self::Serve(arguments) => serve::run(context, &arguments),
            Self::Status(arguments) => status::run(context, &arguments),
            Self::History(arguments) => history::run(context, &arguments),
            Self::Systemd(arguments) => systemd::run(context, &arguments),
            Self::Schema => generated::schema(context),
            Self::Completions { shell } => generated::completions(context, shell),
            Self::Man => generated::man(context),
        }
    }
}

/// Runs the program on its command line, whose first word is the program's name.
pub fn main(words: Vec<OsString>) -> ExitCode {
    let arguments = match usage::parse(words) {
        Ok(arguments) => arguments,
        Err(exit) => return exit.into(),
    };
    let output = Output::new(arguments.json);
    let result = execute(arguments, output.clone());
    exit::conclude(result, &output).into()
}

fn execute(arguments: Arguments, output: Output) -> Result<Exit> {
    logging::start()?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let context = Context::new(output, arguments.verbose)?;
    // A backup at the wrong hour is better than none.
    if let Some(zone) = clock::unknown_zone() {
        context.console.say(format!("TZ={zone} is no known time zone, so schedules and times are in UTC."));
    }
    arguments.command.execute(&context)
}
