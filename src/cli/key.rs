//! The commands for the recovery key and the passphrase.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use serde_json::json;

use super::context::Context;
use super::exit::{Exit, Usage};
use super::target::TargetArguments;
use crate::manifest::SecretSource;
use crate::repository::{CacheMode, open::keys};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the recovery key, which opens the repository in place of the passphrase
    Export(TargetArguments),
    /// Change the passphrase. The recovery key stays the same
    Change(ChangeArguments),
}

#[derive(clap::Args)]
pub struct ChangeArguments {
    #[command(flatten)]
    target: TargetArguments,
    /// Read the new passphrase from this file, and do not ask for it
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    new_passphrase_file: Option<PathBuf>,
}

pub fn run(context: &Context, command: &Command) -> Result<Exit> {
    match command {
        Command::Export(arguments) => export(context, arguments),
        Command::Change(arguments) => change(context, arguments),
    }
}

fn export(context: &Context, arguments: &TargetArguments) -> Result<Exit> {
    let (options, monitor) = (arguments.resolve()?.options(context)?, context.monitor());
    let key = keys::export(&*options.read(CacheMode::Uncached, &monitor)?)?;
    context.output.document(&json!({ "recovery_key": key.expose() }), key.expose())?;
    context.console.say("Keep this key away from this machine: it works in place of the passphrase.");
    Ok(Exit::Done)
}

fn change(context: &Context, arguments: &ChangeArguments) -> Result<Exit> {
    let (options, monitor) = (arguments.target.resolve()?.options(context)?, context.monitor());
    let probe = options.probe(&monitor)?;
    let passphrase = match &arguments.new_passphrase_file {
        Some(path) => SecretSource::File(path.clone()).fetch(context.stop())?,
        None if context.console.is_interactive() => context
            .console
            .ask_passphrase("New passphrase:")?
            .context("a passphrase cannot be empty; nothing was changed")?,
        None => bail!(Usage("give the new passphrase with --new-passphrase-file, or run this on a terminal".into())),
    };
    let locked = probe.lock(CacheMode::Uncached)?;
    keys::change_passphrase(&locked, &passphrase)?;
    locked.confirm_lock()?;
    let advice = "The passphrase has changed.\nNow put the new one wherever a manifest gets it from, on every host.";
    context.output.document(&json!({ "changed": true }), advice)?;
    Ok(Exit::Done)
}
