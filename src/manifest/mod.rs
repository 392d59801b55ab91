//! From a TOML file to validated repositories and jobs.

mod azure;
mod conflicts;
mod diagnostics;
mod document;
mod job;
mod paths;
mod prices;
mod repository;
mod secret;
mod values;

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

pub use azure::{Azure, SignIn};
use diagnostics::{Fault, Source};
pub use diagnostics::{Invalid, suggestion};
use document::Document;
pub use job::{Hooks, Job, Step, Watch};
pub use paths::{Program, default_state_dir, resolved};
pub use repository::{Place, Repository};
pub use secret::SecretSource;
pub use values::{FromText, Share};

use crate::platform;

const MAX_BYTES: u64 = 1 << 20;

/// A manifest with no contradiction in it. Every path is absolute. No secret has been fetched.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// It identifies the manifest in the journal.
    pub path: PathBuf,
    pub state_dir: PathBuf,
    pub host: String,
    pub metrics_file: Option<PathBuf>,
    /// In the order of the file, as are the jobs.
    pub repositories: Vec<Repository>,
    pub jobs: Vec<Job>,
}

impl Manifest {
    pub fn load(path: &Path) -> Result<Self, Invalid> {
        let text = read(path).map_err(|error| {
            let hint = if error.kind() == ErrorKind::NotFound { "; `arius-run init` writes one" } else { "" };
            Invalid::in_file(path, format!("cannot read the manifest: {error}{hint}"))
        })?;
        Self::parse(&text, path)
    }

    /// Reads `text` as if it were the file at `path`, whose folder must exist.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Invalid> {
        let source = Source::parse(path, text.strip_prefix('\u{feff}').unwrap_or(text))?;
        let absolute =
            paths::locate(path).map_err(|error| Invalid::in_file(path, format!("cannot find its folder: {error}")))?;
        Self::validate(source.deserialize()?, absolute, &source).map_err(|fault| source.describe(fault))
    }

    fn validate(document: Document, path: PathBuf, source: &Source<'_>) -> Result<Self, Fault> {
        let base = paths::Base::of(&path);
        if document.repository.is_empty() {
            return Err(Fault::new("the manifest needs a [repository.NAME] table"));
        }
        let state_dir = match base.optional("state-dir", document.state_dir)? {
            Some(folder) => folder,
            None => default_state_dir().ok_or_else(|| Fault::new("there is no home folder, so set `state-dir`"))?,
        };
        let host = document.host.unwrap_or_else(platform::host_name);
        check_name(&host).map_err(|fault| fault.under("host"))?;
        let repositories = source.each_table("repository", document.repository, |name, table| {
            check_name(&name)?;
            Repository::validate(name, table, &base)
        })?;
        let jobs = source.each_table("job", document.job, |name, table| {
            check_name(&name)?;
            Job::validate(name, table, &repositories, &base)
        })?;
        let metrics_file = base.optional("metrics-file", document.metrics_file)?;
        let manifest = Self { path, state_dir, host, metrics_file, repositories, jobs };
        conflicts::check(&manifest)?;
        Ok(manifest)
    }

    pub fn job(&self, name: &str) -> Result<&Job, Invalid> {
        let names = self.jobs.iter().map(|job| job.name.as_str());
        self.jobs.iter().find(|job| job.name == name).ok_or_else(|| self.unknown("job", name, names))
    }

    pub fn repository(&self, name: &str) -> Result<&Repository, Invalid> {
        let names = self.repositories.iter().map(|repository| repository.name.as_str());
        self.repositories.iter().find(|each| each.name == name).ok_or_else(|| self.unknown("repository", name, names))
    }

    /// The jobs with these names in the manifest's order, or all of them if none is named.
    pub fn select_jobs(&self, names: &[String]) -> Result<Vec<&Job>, Invalid> {
        names.iter().try_for_each(|name| self.job(name).map(drop))?;
        Ok(self.jobs.iter().filter(|job| names.is_empty() || names.contains(&job.name)).collect())
    }

    /// The state folder and the folder repositories, but for those that hold the job's whole source.
    pub fn leave_out(&self, job: &Job) -> Vec<PathBuf> {
        let source = resolved(&job.source);
        let folders = self.repositories.iter().filter_map(Repository::folder).chain([self.state_dir.as_path()]);
        folders.filter(|folder| !source.starts_with(resolved(folder))).map(Path::to_path_buf).collect()
    }

    /// The files that a run needs: the manifest, those that secrets come from, and the hooks' programs.
    pub fn own_files(&self) -> Vec<PathBuf> {
        let mut files = vec![self.path.clone()];
        let pings = self.jobs.iter().flat_map(|job| &job.ping);
        for secret in self.repositories.iter().flat_map(Repository::secrets).chain(pings) {
            match secret {
                SecretSource::File(path) => files.push(path.clone()),
                SecretSource::Command(program) => files.extend(program.paths()),
                SecretSource::Credential(name) => files.push(Path::new(SecretSource::CREDENTIAL_STORE).join(name)),
                SecretSource::Literal(_) | SecretSource::Env(_) => {}
            }
        }
        for Hooks { before, after, on_failure } in self.jobs.iter().map(|job| &job.hooks) {
            files.extend([before, after, on_failure].into_iter().flatten().map(|hook| hook.path.clone()));
        }
        files.extend(std::env::current_exe());
        files
    }

    /// What is allowed, but probably not what was meant.
    pub fn notices(&self) -> Vec<String> {
        let of_job = |job: &Job| job.notices().map(|text| format!("job {}: {text}", job.name)).collect::<Vec<_>>();
        self.jobs.iter().flat_map(of_job).collect()
    }

    fn unknown<'a>(&self, kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Invalid {
        Invalid::in_file(&self.path, format!("there is no {kind} `{name}`{}", suggestion(name, known)))
    }
}

/// The JSON Schema of a manifest.
pub fn schema() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Document>()
}

fn read(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(std::io::Error::other("it is larger than 1 MiB"));
    }
    String::from_utf8(bytes).map_err(|_| std::io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}

fn check_name(name: &str) -> Result<(), Fault> {
    if name.trim().is_empty() || name.len() > 128 || crate::monitor::printable(name) != name {
        return Err(Fault::new("a name is 1 to 128 bytes long, with no control characters"));
    }
    Ok(())
}
