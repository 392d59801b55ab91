//! Looks for a repository where the new manifest points, and tries a passphrase on it. Nothing is written there.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};

use crate::cli::context::Context;
use crate::cli::error::CommandError;
use crate::clock::Stop;
use crate::manifest::{Manifest, Place, SecretSource, SignIn};
use crate::monitor::Monitor;
use crate::repository::{self, Repository};
use crate::store::Secret;

/// `init` must work offline, so it waits only this long for a store that does not answer.
const TIMEOUT: Duration = Duration::from_secs(10);
const TRIES: usize = 3;

pub(super) enum ExistingRepository {
    Nothing,
    Unencrypted,
    Encrypted(Box<repository::Options>),
    /// The store could not be asked.
    Unknown(anyhow::Error),
}

/// Fails if there is a repository that no passphrase would open. `typed_key` is a cloud's key whose file is not
/// written yet.
pub(super) fn probe_repository(
    context: &Context,
    manifest: &Manifest,
    typed_key: Option<&Secret>,
) -> repository::Result<ExistingRepository> {
    let repository = match find_repository(context, manifest, typed_key) {
        Ok(Some(repository)) => repository,
        Ok(None) => return Ok(ExistingRepository::Nothing),
        Err(error) => return Ok(ExistingRepository::Unknown(error)),
    };
    match repository.probe(&monitor(context, None)) {
        Ok(_) => Ok(ExistingRepository::Unencrypted),
        Err(repository::Error::Passphrase(_)) => {
            Ok(ExistingRepository::Encrypted(Box::new(repository.options().clone())))
        }
        Err(error) => Err(error),
    }
}

/// The manifest's repository, set up without a passphrase, if it exists.
fn find_repository(context: &Context, manifest: &Manifest, typed_key: Option<&Secret>) -> Result<Option<Repository>> {
    let mut spec = manifest.repositories.first().context("the manifest has no repository")?.clone();
    spec.passphrase = None;
    if let Some(key) = typed_key {
        let key = SecretSource::Literal(key.clone());
        match &mut spec.place {
            Place::Azure(azure) => azure.sign_in = SignIn::Key(key),
            Place::S3(s3) => s3.secret_key = key,
            Place::Folder { .. } => {}
        }
    }
    let monitor = monitor(context, Some(TIMEOUT));
    let options = spec.options(&manifest.state_dir, &monitor.stop)?;
    let repository = Repository::new(options)?;
    if repository.exists(&monitor)? { Ok(Some(repository)) } else { Ok(None) }
}

/// Fails if a folder for a second copy holds a repository that the manifest would not open.
/// `new_passphrase` is one whose file is not written yet.
pub(super) fn check_copies(context: &Context, manifest: &Manifest, new_passphrase: Option<&Secret>) -> Result<()> {
    for copy in &manifest.repositories[1..] {
        if !copy.folder().is_some_and(Path::exists) {
            continue;
        }
        let mut spec = copy.clone();
        if let Some(passphrase) = new_passphrase {
            spec.passphrase = Some(SecretSource::Literal(passphrase.clone()));
        }
        let monitor = monitor(context, None);
        let repository = Repository::new(spec.options(&manifest.state_dir, &monitor.stop)?)?;
        repository.probe(&monitor).with_context(|| format!("{} cannot take the second copy", copy.place))?;
    }
    Ok(())
}

pub(super) fn try_passphrase(
    context: &Context,
    options: &repository::Options,
    passphrase: &Secret,
) -> repository::Result<()> {
    let options = repository::Options { passphrase: Some(passphrase.clone()), ..options.clone() };
    Repository::new(options)?.probe(&monitor(context, None))?;
    Ok(())
}

pub(super) fn ask_passphrase(context: &Context, options: &repository::Options) -> Result<Secret, CommandError> {
    let console = &context.console;
    if !console.is_interactive() {
        return Err(CommandError::usage(
            "a repository exists there already; give its passphrase or recovery key with --passphrase-file, \
             or run this on a terminal",
        ));
    }
    console.say("A repository exists there already.");
    for _ in 0..TRIES {
        let Some(passphrase) = console.ask_secret("Its passphrase or recovery key:")? else { continue };
        match try_passphrase(context, options, &passphrase) {
            Ok(()) => return Ok(passphrase),
            Err(error) => console.say(error),
        }
    }
    Err(anyhow!("the repository did not open, so nothing was written").into())
}

/// It has a stop signal of its own, so that Ctrl-C still ends `init` at once.
fn monitor(context: &Context, timeout: Option<Duration>) -> Monitor {
    Monitor::new(context.console.clone(), context.clock, Stop::default().with_timeout(timeout))
}
