//! `init`: writes a first manifest and its passphrase file, from flags or from questions.

mod draft;
mod existing;
mod questions;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;

use super::context::Context;
use super::exit::{Exit, Usage};
use super::wording::shell_word;
use crate::clock::Stop;
use crate::manifest::{Manifest, SecretSource};
use crate::repository::open::passphrase;
use crate::schedule::Schedule;
use crate::store::{Login, Secret};
use draft::Draft;
use existing::Found;

#[derive(clap::Args)]
pub struct Arguments {
    /// The manifest to write
    #[arg(default_value = "arius-run.toml", value_hint = clap::ValueHint::FilePath)]
    plan: PathBuf,
    /// The folder to archive
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// Archive to this local folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["account", "container", "endpoint", "key_file", "login"])]
    path: Option<PathBuf>,
    /// Archive to this Azure storage account
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// The container in that account
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// The account's URL, where it is not the usual one
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// A file that holds the account key
    #[arg(long, value_name = "FILE", conflicts_with = "login")]
    key_file: Option<PathBuf>,
    /// azure-cli, service-principal, workload-identity or managed-identity
    #[arg(long, value_name = "KIND")]
    login: Option<Login>,
    /// A file that holds the passphrase. A repository that exists already must open with it
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// hourly, daily, weekly, monthly, or five cron fields
    #[arg(long)]
    schedule: Option<Schedule>,
    /// What stays in the source after archiving [default: files]
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    on_disk: Option<Stays>,
    /// Do not read files that look unchanged
    #[arg(long)]
    fast_hash: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Stays {
    /// The files, untouched
    Files,
    /// The files, and a small pointer beside each
    FilesAndPointers,
    /// Only the pointers: each file is deleted once it is archived
    Pointers,
}

pub fn run(context: &Context, mut arguments: Arguments) -> Result<Exit> {
    let plan = arguments.plan.clone();
    let passphrase_file = plan.with_extension("pass");
    let key_file = plan.with_extension("key");
    refuse_existing(&plan)?;
    if arguments.passphrase_file.is_none() {
        refuse_existing(&passphrase_file)?;
    }

    let has_sign_in = arguments.key_file.is_some() || arguments.login.is_some();
    let has_azure = arguments.account.is_some() && arguments.container.is_some() && has_sign_in;
    let asks = arguments.source.is_none() || (arguments.path.is_none() && !has_azure);
    if asks && !context.console.is_interactive() {
        bail!(Usage(
            "with no terminal to ask on, give --source, and --path or else --account, --container and --key-file or --login".into()
        ));
    }
    let typed_key = if asks { questions::ask(&context.console, &mut arguments)? } else { None };

    let mut draft =
        Draft { arguments: &arguments, passphrase_file: &passphrase_file, key_file: &key_file, encrypt: true };
    let found = existing::look(context, &Manifest::parse(&draft.render()?, &plan)?, typed_key.as_ref());
    let passphrase = settle_passphrase(context, &arguments, &found, asks)?;
    draft.encrypt = !matches!(found, Found::Unencrypted);
    let text = draft.render()?;
    let manifest = Manifest::parse(&text, &plan)?;

    let mut files = Vec::new();
    files.extend(passphrase.as_ref().map(|passphrase| (passphrase_file.as_path(), passphrase.expose(), 0o600)));
    files.extend(typed_key.as_ref().map(|key| (key_file.as_path(), key.expose(), 0o600)));
    files.push((&plan, text.trim_end(), 0o644));
    create_all(&files)?;

    manifest.notices().iter().for_each(|notice| context.console.say(format!("note: {notice}")));
    let written: Vec<_> = files.iter().map(|(path, ..)| path.to_string_lossy()).collect();
    let keys = advice_on_keys(&plan, arguments.passphrase_file.as_ref().unwrap_or(&passphrase_file), &found);
    let advice = advice(&plan, &keys, arguments.schedule.is_some());
    context.output.document(&json!({ "written": written }), format!("Wrote {}.\n\n{advice}", written.join(", ")))?;
    Ok(Exit::Done)
}

/// Returns the passphrase to write beside the manifest, if one is needed there.
fn settle_passphrase(context: &Context, arguments: &Arguments, found: &Found, asks: bool) -> Result<Option<Secret>> {
    if let Found::Unknown(error) = found {
        context.console.say(format!("note: cannot tell whether a repository exists there already: {error:#}"));
    }
    if let Some(file) = &arguments.passphrase_file {
        let given = SecretSource::File(file.clone()).fetch(&Stop::default())?;
        match found {
            Found::Encrypted(options) => existing::try_passphrase(context, options, &given)?,
            Found::Unencrypted => bail!("the repository there is not encrypted, so leave out --passphrase-file"),
            Found::Nothing => passphrase::check_new(&given)?,
            // If it turns out to be a new one, the first run checks it.
            Found::Unknown(_) => {}
        }
        return Ok(None);
    }
    match found {
        Found::Encrypted(options) => existing::ask_passphrase(context, options).map(Some),
        Found::Unencrypted => Ok(None),
        Found::Nothing | Found::Unknown(_) if asks => {
            let typed = context.console.ask_passphrase("Passphrase (empty for a random one):")?;
            context.console.say("");
            Ok(Some(typed.unwrap_or_else(random_passphrase)))
        }
        Found::Nothing | Found::Unknown(_) => Ok(Some(random_passphrase())),
    }
}

fn refuse_existing(path: &Path) -> Result<()> {
    ensure!(path.symlink_metadata().is_err(), "{} exists, and init overwrites nothing", path.display());
    Ok(())
}

fn random_passphrase() -> Secret {
    Secret::new(data_encoding::BASE32_NOPAD.encode(&crate::platform::random::<20>()).to_lowercase())
}

/// Creates every file or none.
fn create_all(files: &[(&Path, &str, u32)]) -> Result<()> {
    let mut created = Vec::new();
    let result = files.iter().try_for_each(|&(path, text, mode)| {
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
        let written = file.and_then(|mut file| {
            created.push(path);
            writeln!(file, "{text}").and_then(|()| file.sync_all())
        });
        written.with_context(|| format!("cannot write {}", path.display()))
    });
    if result.is_err() {
        created.into_iter().for_each(|path| drop(fs::remove_file(path)));
    }
    result
}

fn advice_on_keys(plan: &Path, passphrase_file: &Path, found: &Found) -> String {
    let plan = shell_word(plan);
    let file = passphrase_file.display();
    let snapshots = format!("See its snapshots, and the names of their jobs:\n  arius-run snapshots {plan}");
    let new = format!(
        "The first run makes a recovery key. The archive opens with that key, or with\n\
         the passphrase in {file}. If both are lost, nobody can read it.\n\
         Print the key, and keep it away from this machine:\n  arius-run key export {plan}"
    );
    match found {
        Found::Nothing => new,
        Found::Unknown(_) => {
            format!("If a repository exists there already, put its passphrase in {file}. Otherwise:\n{new}")
        }
        Found::Encrypted(_) => {
            format!("The repository exists already, and opened with what is in {file}.\n{snapshots}")
        }
        Found::Unencrypted => format!("The repository exists already, and is not encrypted.\n{snapshots}"),
    }
}

fn advice(plan: &Path, keys: &str, scheduled: bool) -> String {
    let plan = shell_word(plan);
    let units =
        if crate::platform::is_root() { "--out /etc/systemd/system" } else { "--user --out ~/.config/systemd/user" };
    let unattended = format!("\n\nTo run it on its schedule:\n  arius-run systemd {plan} {units}");
    format!(
        "See what would be archived, then archive it:\n  arius-run {plan} --dry-run\n  arius-run {plan}\n\n{keys}{}",
        if scheduled { &unattended } else { "" },
    )
}
