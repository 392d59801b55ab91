//! The commands for the recovery key and the passphrase.

use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::json;

use super::context::Context;
use super::error::{CommandError, Result};
use super::exit::Exit;
use super::target::TargetArguments;
use crate::manifest::SecretSource;
use crate::repository::CacheMode;
use crate::repository::open::keys;
use crate::store::Secret;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print the recovery key, which opens the repository in place of the passphrase
    Export(TargetArguments),
    /// Change the passphrase. The recovery key stays the same
    Change(ChangeArguments),
}

#[derive(clap::Args)]
pub(super) struct ChangeArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Read the new passphrase from this file, and do not ask for it
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    new_passphrase_file: Option<PathBuf>,
}

pub(super) fn run(context: &Context, command: &Command) -> Result<Exit> {
    match command {
        Command::Export(arguments) => export(context, arguments),
        Command::Change(arguments) => change(context, arguments),
    }
}

fn export(context: &Context, arguments: &TargetArguments) -> Result<Exit> {
    let repository = arguments.resolve_for_reading(context)?.repository(context.stop())?;
    let monitor = context.monitor();
    let reader = repository.read(CacheMode::Uncached, &monitor)?;
    let key = keys::export(&reader)?;
    context.output.document(&json!({ "recovery_key": key.expose() }), key.expose())?;
    context.console.say("Keep this key away from this machine: it works in place of the passphrase.");
    Ok(Exit::Done)
}

fn change(context: &Context, arguments: &ChangeArguments) -> Result<Exit> {
    let repository = arguments.target.resolve()?.repository(context.stop())?;
    let monitor = context.monitor();
    // The old passphrase is proved before the user is asked for a new one, and the lock is taken only after that.
    let probe = repository.probe(&monitor)?;
    let passphrase = new_passphrase(context, arguments)?;
    let lock = probe.lock(CacheMode::Uncached)?;
    keys::change_passphrase(&lock, &passphrase)?;
    lock.confirm_lock()?;
    let advice = "The passphrase has changed.\nNow put the new one wherever a manifest gets it from, on every host.";
    context.output.document(&json!({ "changed": true }), advice)?;
    Ok(Exit::Done)
}

fn new_passphrase(context: &Context, arguments: &ChangeArguments) -> Result<Secret> {
    if let Some(path) = &arguments.new_passphrase_file {
        return Ok(SecretSource::File(path.clone()).fetch(context.stop())?);
    }
    if !context.console.is_interactive() {
        return Err(CommandError::usage(
            "give the new passphrase with --new-passphrase-file, or run this on a terminal",
        ));
    }
    let typed = context.console.ask_passphrase("New passphrase:")?;
    Ok(typed.context("a passphrase cannot be empty; nothing was changed")?)
}
