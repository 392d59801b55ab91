//! `systemd`: writes the units, and says how to enable them.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context as _, bail};
use serde_json::json;

use super::context::Context;
use super::error::{CommandError, Result};
use super::exit::Exit;
use super::wording::shell_word;
use crate::manifest::Manifest;
use crate::platform;
use crate::runner::systemd::{self, Options, Unit};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The manifest
    #[arg(value_hint = clap::ValueHint::FilePath)]
    plan: PathBuf,
    /// The folder for the units, such as /etc/systemd/system
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Write units for `systemctl --user`
    #[arg(long)]
    user: bool,
    /// A file of NAME=value lines, for secrets that come from the environment
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
}

pub(super) fn run(context: &Context, arguments: &Arguments) -> Result<Exit> {
    if !platform::HAS_SYSTEMD {
        return Err(CommandError::usage(format!(
            "{} has no systemd; have its own scheduler run `arius-run {} --due` every few minutes",
            platform::NAME,
            shell_word(&arguments.plan)
        )));
    }
    let manifest = Manifest::load(&arguments.plan)?;
    let env_file = match &arguments.env_file {
        Some(path) => Some(absolute(path)?),
        None => None,
    };
    let options = Options { executable: std::env::current_exe()?, env_file, user: arguments.user };
    let units = systemd::units(&manifest, &options)?;
    let folder = absolute(&arguments.out)?;
    for unit in &units {
        refuse_foreign(&folder.join(&unit.name), unit)?;
    }
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut text = String::new();
    for unit in &units {
        let path = folder.join(&unit.name);
        fs::write(&path, &unit.text).with_context(|| format!("cannot write {}", path.display()))?;
        text += &format!("Wrote {}\n", path.display());
    }
    let commands = enabling_commands(&folder, &units, arguments.user);
    let as_whom = if arguments.user { "" } else { ", as root" };
    text += &format!("\nTo enable them{as_whom}:\n  {}", commands.join("\n  "));
    let document = json!({ "folder": folder.to_string_lossy(), "units": units, "commands": commands });
    context.output.document(&document, &text)?;
    Ok(Exit::Done)
}

/// Only a unit written from this same manifest is replaced.
fn refuse_foreign(path: &Path, unit: &Unit) -> anyhow::Result<()> {
    match fs::read_to_string(path) {
        Ok(text) if text.lines().next() == unit.text.lines().next() => Ok(()),
        Ok(_) => bail!("{} exists, and was not written from this manifest; move it away first", path.display()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

fn enabling_commands(folder: &Path, units: &[Unit], user: bool) -> Vec<String> {
    let systemctl = if user { "systemctl --user" } else { "systemctl" };
    let mut commands = Vec::new();
    let searched_folder = if user { "systemd/user" } else { "systemd/system" };
    if !folder.ends_with(searched_folder) {
        let paths: Vec<_> = units.iter().map(|unit| shell_word(folder.join(&unit.name))).collect();
        commands.push(format!("{systemctl} link {}", paths.join(" ")));
    }
    let names: Vec<_> = units.iter().filter(|unit| unit.enable).map(|unit| shell_word(&unit.name)).collect();
    commands.push(format!("{systemctl} daemon-reload"));
    commands.push(format!("{systemctl} enable --now {}", names.join(" ")));
    if user {
        commands.push("loginctl enable-linger".into());
    }
    commands
}
