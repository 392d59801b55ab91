//! From a TOML file to validated repositories and jobs.

mod azure;
mod compression;
mod conflicts;
mod copies;
mod document;
pub(crate) mod edit;
mod error;
mod hints;
mod job;
mod paths;
mod prices;
mod program;
mod repository;
mod s3;
mod secret;
mod sources;
mod syntax;
mod values;
mod web;
mod wrappers;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub(crate) use azure::{Azure, SignIn};
use document::Document;
use error::FieldError;
pub use error::InvalidManifest;
use hints::suggestion;
pub(crate) use job::Watch;
pub use job::{Job, Step};
use paths::BaseFolder;
pub(crate) use paths::resolved;
pub(crate) use program::Program;
pub(crate) use repository::Place;
pub use repository::RepositorySpec;
pub(crate) use s3::S3;
pub(crate) use secret::{SecretError, SecretSource};
use syntax::TomlFile;
pub(crate) use values::{FromText, Share};
pub(crate) use web::Web;

use crate::monitor::printable;
use crate::platform;
use crate::store::Login;

const MAX_BYTES: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 128;

/// A manifest with no contradiction in it. Every path is absolute. No secret has been fetched.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// The journal identifies the manifest by this path.
    pub(crate) path: PathBuf,
    pub(crate) state_dir: PathBuf,
    pub(crate) host: String,
    pub(crate) metrics_file: Option<PathBuf>,
    /// In the order of the file.
    pub(crate) repositories: Vec<RepositorySpec>,
    /// In the order of the file.
    pub jobs: Vec<Job>,
    pub(crate) web: Option<Web>,
}

/// What becomes of an encrypted repository whose table has no `passphrase`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OmittedPassphrase {
    Refuse,
    /// The caller will ask a person for it.
    Allow,
}

impl Manifest {
    pub fn load(path: &Path) -> Result<Self, InvalidManifest> {
        Self::load_with(path, OmittedPassphrase::Refuse)
    }

    pub(crate) fn load_with(path: &Path, omitted: OmittedPassphrase) -> Result<Self, InvalidManifest> {
        Self::parse_with(&Self::read_text(path)?, path, omitted)
    }

    fn read_text(path: &Path) -> Result<String, InvalidManifest> {
        read(path).map_err(|error| {
            let hint = if error.kind() == io::ErrorKind::NotFound { "; `arius-run init` writes one" } else { "" };
            InvalidManifest::in_file(path, format!("cannot read the manifest: {error}{hint}"))
        })
    }

    /// Reads `text` as if it were the file at `path`, whose folder must exist.
    pub fn parse(text: &str, path: &Path) -> Result<Self, InvalidManifest> {
        Self::parse_with(text, path, OmittedPassphrase::Refuse)
    }

    fn parse_with(text: &str, path: &Path, omitted: OmittedPassphrase) -> Result<Self, InvalidManifest> {
        let file = TomlFile::parse(path, without_byte_order_mark(text))?;
        let absolute = paths::locate(path)
            .map_err(|error| InvalidManifest::in_file(path, format!("cannot find its folder: {error}")))?;
        let document = file.deserialize()?;
        Self::validate(document, absolute, &file, omitted).map_err(|error| file.locate(error))
    }

    fn validate(
        document: Document,
        path: PathBuf,
        file: &TomlFile<'_>,
        omitted: OmittedPassphrase,
    ) -> Result<Self, FieldError> {
        let base = BaseFolder::of(&path);
        if document.repository.is_empty() {
            return Err(FieldError::new("the manifest needs a [repository.NAME] table"));
        }
        let state_dir = match base.optional_path("state-dir", document.state_dir)? {
            Some(folder) => folder,
            None => paths::default_state_dir().ok_or(FieldError::new("there is no home folder, so set `state-dir`"))?,
        };
        let host = document.host.unwrap_or_else(platform::host_name);
        check_name(&host).map_err(|error| error.under("host"))?;
        let repositories = file.validate_tables("repository", document.repository, |name, table| {
            check_name(&name)?;
            RepositorySpec::validate(name, table, &base, omitted)
        })?;
        let jobs = file.validate_tables("job", document.job, |name, table| {
            check_name(&name)?;
            Job::validate(name, table, &repositories, &base)
        })?;
        let metrics_file = base.optional_path("metrics-file", document.metrics_file)?;
        let web = match document.web {
            Some(table) => Some(Web::validate(table, &base).map_err(|error| error.under("web"))?),
            None => None,
        };
        let manifest = Self { path, state_dir, host, metrics_file, repositories, jobs, web };
        conflicts::check(&manifest)?;
        Ok(manifest)
    }

    pub(crate) fn job(&self, name: &str) -> Result<&Job, InvalidManifest> {
        match self.jobs.iter().find(|job| job.name == name) {
            Some(job) => Ok(job),
            None => Err(self.unknown_name("job", name, self.jobs.iter().map(|job| job.name.as_str()))),
        }
    }

    pub(crate) fn repository(&self, name: &str) -> Result<&RepositorySpec, InvalidManifest> {
        match self.repositories.iter().find(|repository| repository.name == name) {
            Some(repository) => Ok(repository),
            None => Err(self.unknown_name("repository", name, self.repositories.iter().map(|each| each.name.as_str()))),
        }
    }

    /// The jobs with these names in the manifest's order, or all of them if none is named.
    pub(crate) fn select_jobs(&self, names: &[String]) -> Result<Vec<&Job>, InvalidManifest> {
        for name in names {
            self.job(name)?;
        }
        Ok(self.jobs.iter().filter(|job| names.is_empty() || names.contains(&job.name)).collect())
    }

    /// The folders that a job never archives: the state folder and the folder repositories.
    /// A folder that holds a whole source of the job is not among them, since the job is there to copy it.
    pub(crate) fn own_folders(&self, job: &Job) -> Vec<PathBuf> {
        let sources: Vec<_> = job.sources.paths().map(resolved).collect();
        let mut folders: Vec<&Path> = self.repositories.iter().filter_map(RepositorySpec::folder).collect();
        folders.push(&self.state_dir);
        folders.retain(|folder| !sources.iter().any(|source| source.starts_with(resolved(folder))));
        folders.into_iter().map(Path::to_path_buf).collect()
    }

    /// The files that a run needs: the manifest, those that secrets come from, the programs that it starts, and itself.
    pub(crate) fn own_files(&self) -> Vec<PathBuf> {
        let mut files = vec![self.path.clone()];
        for secret in self.secrets() {
            match secret {
                SecretSource::File(path) => files.push(path.clone()),
                SecretSource::Command(program) => files.extend(program.paths()),
                SecretSource::Credential(name) => files.push(Path::new(SecretSource::CREDENTIAL_STORE).join(name)),
                SecretSource::Literal(_) | SecretSource::Env(_) | SecretSource::Omitted => {}
            }
        }
        for job in &self.jobs {
            files.extend(job.hooks.programs().map(|hook| hook.path.clone()));
            files.extend(job.sources.commands().iter().flat_map(|command| command.program.paths()));
        }
        if let Ok(executable) = std::env::current_exe() {
            files.push(executable);
        }
        files
    }

    /// The environment variables that hold a secret of this manifest.
    pub(crate) fn secret_variables(&self) -> Vec<String> {
        let mut names = Vec::new();
        for secret in self.secrets() {
            if let SecretSource::Env(name) = secret {
                names.push(name.clone());
            }
        }
        if self.repositories.iter().any(|repository| repository.login() == Some(Login::ServicePrincipal)) {
            names.push("AZURE_CLIENT_SECRET".into());
        }
        names
    }

    /// What is allowed, but probably not what was meant.
    pub(crate) fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        for job in &self.jobs {
            for notice in job.notices() {
                notices.push(format!("job {}: {notice}", job.name));
            }
        }
        notices
    }

    fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        let pings = self.jobs.iter().flat_map(|job| &job.ping);
        let password = self.web.iter().flat_map(|web| &web.password);
        self.repositories.iter().flat_map(RepositorySpec::secrets).chain(pings).chain(password)
    }

    fn unknown_name<'a>(&self, kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> InvalidManifest {
        InvalidManifest::in_file(&self.path, format!("there is no {kind} `{name}`{}", suggestion(name, known)))
    }
}

/// The JSON Schema of a manifest.
pub fn schema() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Document>()
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}

/// Some editors start a UTF-8 file with this mark.
fn without_byte_order_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

fn check_name(name: &str) -> Result<(), FieldError> {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || printable(name) != name {
        return Err(FieldError::new("a name is 1 to 128 bytes long, with no control characters"));
    }
    Ok(())
}
