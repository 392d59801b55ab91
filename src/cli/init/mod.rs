//! `init`: writes a first manifest and its passphrase file, from flags or from questions.

mod draft;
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
use crate::manifest::Manifest;
use crate::schedule::Schedule;
use crate::store::{Login, Secret};
use draft::Draft;

#[derive(clap::Args)]
pub struct Arguments {
    /// The manifest to write
    #[arg(default_value = "arius-run.toml", value_hint = clap::ValueHint::FilePath)]
    plan: PathBuf,
    /// The folder to archive
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// Archive to this local folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["account", "container", "key_file", "login"])]
    path: Option<PathBuf>,
    /// Archive to this Azure storage account
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// The container in that account
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// A file that holds the account key
    #[arg(long, value_name = "FILE", conflicts_with = "login")]
    key_file: Option<PathBuf>,
    /// azure-cli, service-principal, workload-identity or managed-identity
    #[arg(long, value_name = "KIND")]
    login: Option<Login>,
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

/// Secrets that were typed, and so have no flag.
#[derive(Default)]
struct Typed {
    passphrase: Option<Secret>,
    key: Option<Secret>,
}

pub fn run(context: &Context, mut arguments: Arguments) -> Result<Exit> {
    let plan = arguments.plan.clone();
    let (passphrase_file, key_file) = (plan.with_extension("pass"), plan.with_extension("key"));
    [&plan, &passphrase_file].into_iter().try_for_each(|path| refuse_existing(path))?;

    let has_sign_in = arguments.key_file.is_some() || arguments.login.is_some();
    let has_azure = arguments.account.is_some() && arguments.container.is_some() && has_sign_in;
    let typed = if arguments.source.is_some() && (arguments.path.is_some() || has_azure) {
        Typed::default()
    } else if context.console.is_interactive() {
        questions::ask(&context.console, &mut arguments)?
    } else {
        bail!(Usage(
            "with no terminal to ask on, give --source, and --path or else --account, --container and --key-file or --login".into()
        ));
    };

    let text = Draft { arguments: &arguments, passphrase_file: &passphrase_file, key_file: &key_file }.render()?;
    let manifest = Manifest::parse(&text, &plan)?;
    let passphrase = typed.passphrase.unwrap_or_else(random_passphrase);
    let mut files = vec![(passphrase_file.as_path(), passphrase.expose(), 0o600)];
    files.extend(typed.key.as_ref().map(|key| (key_file.as_path(), key.expose(), 0o600)));
    files.push((&plan, text.trim_end(), 0o644));
    create_all(&files)?;

    manifest.notices().iter().for_each(|notice| context.console.say(format!("note: {notice}")));
    let written: Vec<_> = files.iter().map(|(path, ..)| path.to_string_lossy()).collect();
    let advice = advice(&plan, &passphrase_file, arguments.schedule.is_some());
    context.output.document(&json!({ "written": written }), format!("Wrote {}.\n\n{advice}", written.join(", ")))?;
    Ok(Exit::Done)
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

fn advice(plan: &Path, passphrase_file: &Path, scheduled: bool) -> String {
    let plan = shell_word(plan);
    let units =
        if crate::platform::is_root() { "--out /etc/systemd/system" } else { "--user --out ~/.config/systemd/user" };
    let unattended = format!("\n\nTo run it on its schedule:\n  arius-run systemd {plan} {units}");
    format!(
        "See what would be archived, then archive it:\n  arius-run {plan} --dry-run\n  arius-run {plan}\n\n\
         The first run makes a recovery key. The archive opens with that key, or with\n\
         the passphrase in {}. If both are lost, nobody can read it.\n\
         Print the key, and keep it away from this machine:\n  arius-run key export {plan}{}",
        passphrase_file.display(),
        if scheduled { &unattended } else { "" },
    )
}
