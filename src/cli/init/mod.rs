//! `init`: writes a first manifest and its passphrase file, from flags or from questions.

mod advice;
mod draft;
mod existing;
mod files;
mod questions;

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use serde_json::json;

use super::context::Context;
use super::error::{CommandError, Result};
use super::exit::Exit;
use crate::clock::Stop;
use crate::manifest::{Manifest, SecretSource};
use crate::platform;
use crate::repository::open::passphrase;
use crate::schedule::Schedule;
use crate::store::{Login, Secret};
use draft::Draft;
use existing::ExistingRepository;
use files::NewFile;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The manifest to write
    #[arg(default_value = "arius-run.toml", value_hint = clap::ValueHint::FilePath)]
    plan: PathBuf,
    /// The folder to archive
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// Archive to this local folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["account", "container", "bucket", "endpoint", "key_file", "login"])]
    path: Option<PathBuf>,
    /// Archive to this Azure storage account
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// The container in that account
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Archive to this S3 bucket
    #[arg(long, value_name = "NAME", conflicts_with_all = ["account", "container", "login"])]
    bucket: Option<String>,
    /// The folder in that bucket
    #[arg(long, value_name = "PATH", requires = "bucket")]
    prefix: Option<String>,
    /// The bucket's region
    #[arg(long, value_name = "CODE", requires = "bucket")]
    region: Option<String>,
    /// The id of the S3 access key
    #[arg(long, value_name = "ID", requires = "bucket")]
    access_key: Option<String>,
    /// The account's URL where it is not the usual one, or that of an S3 server other than AWS
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// A file that holds the account key, or the secret of the S3 access key
    #[arg(long, value_name = "FILE", conflicts_with = "login")]
    key_file: Option<PathBuf>,
    /// azure-cli, service-principal, workload-identity or managed-identity
    #[arg(long, value_name = "KIND")]
    login: Option<Login>,
    /// Keep a second copy in this folder. May be repeated
    #[arg(long, value_name = "DIR")]
    copy_to: Vec<PathBuf>,
    /// The same on a disk that is not always plugged in. May be repeated
    #[arg(long, value_name = "DIR")]
    copy_to_removable: Vec<PathBuf>,
    /// A file that holds the passphrase. A repository that exists already must open with it
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// hourly, daily, weekly, monthly, or five cron fields
    #[arg(long)]
    schedule: Option<Schedule>,
    /// What stays in the source after archiving [default: files]
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    on_disk: Option<OnDiskChoice>,
    /// Do not read files that look unchanged
    #[arg(long)]
    fast_hash: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum OnDiskChoice {
    /// The files, untouched
    Files,
    /// The files, and a small pointer beside each
    FilesAndPointers,
    /// Only the pointers: each file is deleted once it is archived
    Pointers,
}

impl Arguments {
    fn has_sign_in(&self) -> bool {
        self.key_file.is_some() || self.login.is_some()
    }

    fn has_copies(&self) -> bool {
        !self.copy_to.is_empty() || !self.copy_to_removable.is_empty()
    }

    fn repository_name(&self) -> &'static str {
        match (&self.path, &self.bucket) {
            (Some(_), _) => "local",
            (None, Some(_)) => "s3",
            (None, None) => "azure",
        }
    }

    fn has_s3_server(&self) -> bool {
        self.region.is_some() || self.endpoint.is_some()
    }

    /// Whether the flags say enough for a manifest, so that nothing need be asked.
    fn are_sufficient(&self) -> bool {
        let has_azure = self.account.is_some() && self.container.is_some() && self.has_sign_in();
        let has_s3 =
            self.bucket.is_some() && self.has_s3_server() && self.access_key.is_some() && self.key_file.is_some();
        self.source.is_some() && (self.path.is_some() || has_azure || has_s3)
    }
}

pub(super) fn run(context: &Context, mut arguments: Arguments) -> Result<Exit> {
    let plan = arguments.plan.clone();
    let passphrase_file = plan.with_extension("pass");
    let key_file = plan.with_extension("key");
    files::refuse_existing(&plan)?;
    if arguments.passphrase_file.is_none() {
        files::refuse_existing(&passphrase_file)?;
    }

    let is_asking = !arguments.are_sufficient();
    if is_asking && !context.console.is_interactive() {
        return Err(CommandError::usage(
            "with no terminal to ask on, give --source, and --path or else --account, --container and --key-file or --login, \
             or else --bucket, --region or --endpoint, --access-key and --key-file",
        ));
    }
    let typed_key = if is_asking { questions::ask(&context.console, &mut arguments)? } else { None };

    let mut draft =
        Draft { arguments: &arguments, passphrase_file: &passphrase_file, key_file: &key_file, encrypt: true };
    let first_draft = Manifest::parse(&draft.render()?, &plan)?;
    let found = existing::probe_repository(context, &first_draft, typed_key.as_ref())?;
    if let ExistingRepository::Unknown(error) = &found {
        context.console.say(format!("note: cannot tell whether a repository exists there already: {error:#}"));
    }
    let passphrase = match &arguments.passphrase_file {
        Some(file) => {
            check_given_passphrase(context, file, &found)?;
            None
        }
        None => choose_passphrase(context, &found, is_asking)?,
    };
    draft.encrypt = !matches!(found, ExistingRepository::Unencrypted);
    let text = draft.render()?;
    let manifest = Manifest::parse(&text, &plan)?;

    existing::check_copies(context, &manifest, passphrase.as_ref())?;

    let mut new_files = Vec::new();
    if let Some(passphrase) = &passphrase {
        new_files.push(NewFile::secret(&passphrase_file, passphrase));
    }
    if let Some(key) = &typed_key {
        new_files.push(NewFile::secret(&key_file, key));
    }
    new_files.push(NewFile::public(&plan, text.trim_end()));
    files::create_all(&new_files)?;

    for notice in manifest.notices() {
        context.console.say(format!("note: {notice}"));
    }
    let written: Vec<_> = new_files.iter().map(|file| file.path.to_string_lossy()).collect();
    let advice = advice::next_steps(&arguments, arguments.passphrase_file.as_ref().unwrap_or(&passphrase_file), &found);
    context.output.document(&json!({ "written": written }), &format!("Wrote {}.\n\n{advice}", written.join(", ")))?;
    Ok(Exit::Done)
}

fn check_given_passphrase(context: &Context, file: &Path, found: &ExistingRepository) -> Result<()> {
    let given = SecretSource::File(file.into()).fetch(&Stop::default())?;
    match found {
        ExistingRepository::Encrypted(options) => existing::try_passphrase(context, options, &given)?,
        ExistingRepository::Unencrypted => {
            return Err(anyhow!("the repository there is not encrypted, so leave out --passphrase-file").into());
        }
        ExistingRepository::Nothing => passphrase::check_new(&given)?,
        // If the repository turns out to be a new one, the first run checks the passphrase.
        ExistingRepository::Unknown(_) => {}
    }
    Ok(())
}

/// Returns the passphrase to write beside the manifest, unless the repository has none.
fn choose_passphrase(context: &Context, found: &ExistingRepository, is_asking: bool) -> Result<Option<Secret>> {
    match found {
        ExistingRepository::Encrypted(options) => Ok(Some(existing::ask_passphrase(context, options)?)),
        ExistingRepository::Unencrypted => Ok(None),
        ExistingRepository::Nothing | ExistingRepository::Unknown(_) if is_asking => {
            let typed = context.console.ask_passphrase("Passphrase (empty for a random one):")?;
            context.console.say("");
            Ok(Some(typed.unwrap_or_else(random_passphrase)))
        }
        ExistingRepository::Nothing | ExistingRepository::Unknown(_) => Ok(Some(random_passphrase())),
    }
}

fn random_passphrase() -> Secret {
    Secret::new(data_encoding::BASE32_NOPAD.encode(&platform::random::<20>()).to_lowercase())
}
