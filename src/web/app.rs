//! What all requests share.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use parking_lot::{Mutex, RwLock};

use super::Options;
use super::attempts::Attempts;
use super::dry_run::DryRuns;
use super::login::Login;
use super::pages::usage::UsageCache;
use super::progress::RateMeters;
use super::stored::ContentReaders;
use crate::clock::{Clock, Stop};
use crate::manifest::Manifest;
use crate::manifest::edit::{Edit, SaveError};
use crate::monitor::{Event, Monitor, Observer, printable};
use crate::runner::restores::Restores;
use crate::runner::watch::RemoteControl;
use crate::runner::{FrontEnd, OpenManifest};
use crate::store::Secret;

pub(super) struct App {
    pub(super) clock: Clock,
    pub(super) stop: Stop,
    pub(super) console: Arc<dyn FrontEnd>,
    pub(super) remote_control: RemoteControl,
    pub(super) login: Login,
    pub(super) attempts: Attempts,
    pub(super) dry_runs: DryRuns,
    /// The dry runs that show what replacing files with pointers would remove.
    pub(super) removal_previews: DryRuns,
    pub(super) rates: RateMeters,
    pub(super) usage: UsageCache,
    pub(super) content_readers: ContentReaders,
    pub(super) restores: Restores,
    manifest: Arc<RwLock<Arc<OpenManifest>>>,
    reload: Arc<AtomicBool>,
    /// Held while the manifest is written.
    saving: Mutex<()>,
}

impl App {
    pub(super) fn new(options: Options, port: u16) -> Result<Self> {
        let Options { manifest, clock, stop, console, reload, .. } = options;
        let login = Login::new(password_of(&manifest, &stop)?, port);
        let manifest = Arc::new(RwLock::new(Arc::new(OpenManifest::new(manifest))));
        Ok(Self {
            login,
            restores: Restores::resume(manifest.clone(), clock, stop.clone(), console.clone())?,
            content_readers: ContentReaders::new(),
            clock,
            stop,
            console,
            remote_control: RemoteControl::default(),
            attempts: Attempts::default(),
            dry_runs: DryRuns::default(),
            removal_previews: DryRuns::default(),
            rates: RateMeters::default(),
            usage: UsageCache::default(),
            manifest,
            reload,
            saving: Mutex::default(),
        })
    }

    pub(super) fn manifest(&self) -> Arc<OpenManifest> {
        self.manifest.read().clone()
    }

    /// A password that has gone from the manifest stays in force, since the address may need one.
    pub(super) fn use_manifest(&self, manifest: Manifest) {
        match password_of(&manifest, &self.stop) {
            Ok(Some(password)) => self.login.set_password(password),
            Ok(None) => {}
            Err(error) => self.notice(format!("keeping the old login: {error:#}")),
        }
        *self.manifest.write() = Arc::new(OpenManifest::new(manifest));
    }

    /// The pages show the new settings at once. The watcher takes them up before it starts another run.
    pub(super) fn save(&self, edit: &Edit) -> Result<(), SaveError> {
        let _saving = self.saving.lock();
        edit.save()?;
        self.reload.store(true, Relaxed);
        *self.manifest.write() = Arc::new(OpenManifest::new(edit.edited.manifest.clone()));
        Ok(())
    }

    pub(super) fn monitor(&self, stop: Stop) -> Monitor {
        Monitor::new(Arc::new(Unobserved), self.clock, stop)
    }

    pub(super) fn notice(&self, message: impl Display) {
        self.console.observe(Event::Notice(&printable(format!("web: {message}"))));
    }
}

/// Pages show the problems that their monitor has gathered, so nothing needs to hear of them sooner.
struct Unobserved;

impl Observer for Unobserved {
    fn observe(&self, _: Event<'_>) {}
}

fn password_of(manifest: &Manifest, stop: &Stop) -> Result<Option<Secret>> {
    let Some(source) = manifest.web_password() else { return Ok(None) };
    Ok(Some(source.fetch(stop).context("cannot get the password of the pages")?))
}
