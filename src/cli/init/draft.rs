//! The commented manifest that `init` writes.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Arguments, OnDiskChoice};

pub(super) struct Draft<'a> {
    pub(super) arguments: &'a Arguments,
    pub(super) passphrase_file: &'a Path,
    /// Where a typed account key goes.
    pub(super) key_file: &'a Path,
    /// False only for a repository that exists without encryption.
    pub(super) encrypt: bool,
}

const RETENTION_ADVICE: &str = r#"
# Every snapshot is kept. To thin them out:
# steps = ["archive", "cleanup"]
# keep = { daily = 7, weekly = 4, monthly = 12 }
"#;
const MAX_JOB_NAME_LENGTH: usize = 40;

impl Draft<'_> {
    pub(super) fn render(&self) -> Result<String> {
        let arguments = self.arguments;
        let source = arguments.source.as_deref().context("no source was given")?;
        let repository = if arguments.path.is_some() { "local" } else { "azure" };
        let place = self.place()?;
        let encryption = self.encryption()?;
        let job = job_name(source);
        let source = anchored(source)?;
        let schedule = match &arguments.schedule {
            Some(schedule) => format!("schedule = {}", toml_string(&schedule.to_string())),
            None => r#"# schedule = "daily""#.to_owned(),
        };
        let fast_hash = arguments.fast_hash;
        let on_disk = arguments.on_disk.unwrap_or(OnDiskChoice::Files);
        let write_pointers = on_disk != OnDiskChoice::Files;
        let remove_local = on_disk == OnDiskChoice::Pointers;
        // With `remove-local`, no snapshot may expire.
        let retention = if remove_local { "" } else { RETENTION_ADVICE };
        Ok(format!(
            r#"# Check this file with `arius-run validate`. Relative paths start at its folder.

[repository.{repository}]
{place}{encryption}

# The job's name is its identity in the repository: choose it before the first run.
[job.{job}]
source = {source}
repository = "{repository}"

# hourly, daily, weekly, monthly, or five cron fields in local time.
{schedule}

# Skip reading files whose size, times and inode are as they were.
fast-hash = {fast_hash}

# Write a small pointer file beside each archived file.
write-pointers = {write_pointers}

# DELETE each file once it is archived, and leave only its pointer.
remove-local = {remove_local}

# What to leave out, in gitignore syntax.
# exclude = ["*.tmp", "cache/"]
{retention}"#
        ))
    }

    fn encryption(&self) -> Result<String> {
        if !self.encrypt {
            return Ok("encrypt = false".into());
        }
        let file = match &self.arguments.passphrase_file {
            Some(file) => anchored(file)?,
            None => beside(self.passphrase_file)?,
        };
        Ok(format!("passphrase = {{ file = {file} }}"))
    }

    fn place(&self) -> Result<String> {
        let Arguments { path, account, container, endpoint, key_file, login, .. } = self.arguments;
        if let Some(path) = path {
            return Ok(format!(
                "path = {}\n# For a disk that is not always plugged in:\n# removable = true\n",
                anchored(path)?
            ));
        }
        let sign_in = match (login, key_file) {
            (Some(login), _) => format!("login = \"{login}\""),
            (None, Some(file)) => format!("key = {{ file = {} }}", anchored(file)?),
            (None, None) => format!("key = {{ file = {} }}", beside(self.key_file)?),
        };
        let account = toml_string(account.as_deref().unwrap_or_default());
        let container = toml_string(container.as_deref().unwrap_or_default());
        let endpoint = endpoint.as_ref().map_or(String::new(), |url| format!("endpoint = {}\n", toml_string(url)));
        Ok(format!(
            "account = {account}\ncontainer = {container}\n{endpoint}{sign_in}\n\
             # archive is the cheapest to keep, but a restore waits hours and costs more.\n\
             # The other tiers are cold, cool and hot.\ntier = \"archive\"\n"
        ))
    }
}

/// A name made from that of the source folder.
fn job_name(source: &Path) -> String {
    let source = source.canonicalize().unwrap_or_else(|_| source.into());
    let name = source.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words: Vec<_> =
        name.split(|each: char| !each.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() || !name.is_ascii() {
        return "files".into();
    }
    words.join("-").chars().take(MAX_JOB_NAME_LENGTH).collect()
}

/// A path as typed, made to mean the same from the manifest's folder.
fn anchored(path: &Path) -> Result<String> {
    if path.starts_with("~") { path_string(path) } else { path_string(&std::path::absolute(path)?) }
}

/// A file in the manifest's own folder.
fn beside(path: &Path) -> Result<String> {
    path_string(Path::new(path.file_name().unwrap_or_default()))
}

fn path_string(path: &Path) -> Result<String> {
    path.to_str()
        .map(toml_string)
        .with_context(|| format!("a manifest cannot hold {}: it is not UTF-8", path.display()))
}

fn toml_string(text: &str) -> String {
    toml::Value::from(text).to_string()
}
