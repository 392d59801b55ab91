//! The commented manifest that `init` writes.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Arguments, OnDiskChoice};

pub(super) struct Draft<'a> {
    pub(super) arguments: &'a Arguments,
    pub(super) passphrase_file: &'a Path,
    /// Where a typed key goes.
    pub(super) key_file: &'a Path,
    /// False only for a repository that exists without encryption.
    pub(super) encrypt: bool,
}

/// The lines about the job's other repositories.
struct Copies {
    tables: String,
    /// The job's `repository` key.
    listing: String,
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
        let repository = arguments.repository_name();
        let place = self.place()?;
        let encryption = self.encryption()?;
        let Copies { tables, listing } = self.copies(&encryption)?;
        let job = job_name(source);
        let source = anchored(source)?;
        let schedule = match &arguments.schedule {
            Some(schedule) => format!("schedule = {}", toml_string(&schedule.to_string())),
            None => r#"# schedule = "daily""#.to_owned(),
        };
        let fast_hash = arguments.fast_hash;
        let on_disk = arguments.on_disk.unwrap_or(OnDiskChoice::Files);
        // As `false` it would clash with a `remove-local` that is turned on later.
        let pointers_off = if on_disk == OnDiskChoice::Files { "# " } else { "" };
        let remove_local = on_disk == OnDiskChoice::Pointers;
        // With `remove-local`, no snapshot may expire.
        let retention = if remove_local { "" } else { RETENTION_ADVICE };
        Ok(format!(
            r#"# Check this file with `arius-run validate`. Relative paths start at its folder.

[repository.{repository}]
{place}{encryption}
{tables}
# The job's name is its identity in the repository: choose it before the first run.
[job.{job}]
source = {source}
{listing}

# hourly, daily, weekly, monthly, or five cron fields in local time.
{schedule}

# Skip reading files whose size, times and inode are as they were.
fast-hash = {fast_hash}

# Write a small pointer file beside each archived file.
{pointers_off}write-pointers = true

# DELETE each file once it is archived, and leave only its pointer.
remove-local = {remove_local}

# What to leave out, in gitignore syntax.
# exclude = ["*.tmp", "cache/"]
{retention}"#
        ))
    }

    fn copies(&self, encryption: &str) -> Result<Copies> {
        let arguments = self.arguments;
        let mut names = vec![toml_string(arguments.repository_name())];
        if !arguments.has_copies() {
            let listing =
                format!("# For a second copy, add a repository and list both here.\nrepository = {}", names[0]);
            return Ok(Copies { tables: String::new(), listing });
        }
        let fixed = arguments.copy_to.iter().map(|path| (path, ""));
        let removable = arguments.copy_to_removable.iter().map(|path| (path, "removable = true\n"));
        let mut tables = String::new();
        for (path, removable) in fixed.chain(removable) {
            let name = format!("copy-{}", names.len() + 1);
            tables += &format!("\n[repository.{name}]\npath = {}\n{removable}{encryption}\n", anchored(path)?);
            names.push(toml_string(&name));
        }
        let listing = format!("# Each gets a copy, and they heal each other.\nrepository = [{}]", names.join(", "));
        Ok(Copies { tables, listing })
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
        let Arguments { path, account, container, endpoint, login, .. } = self.arguments;
        if let Some(path) = path {
            return Ok(format!(
                "path = {}\n# For a disk that is not always plugged in:\n# removable = true\n",
                anchored(path)?
            ));
        }
        let key = match &self.arguments.key_file {
            Some(file) => format!("{{ file = {} }}", anchored(file)?),
            None => format!("{{ file = {} }}", beside(self.key_file)?),
        };
        if self.arguments.bucket.is_some() {
            return Ok(s3_place(self.arguments, &key));
        }
        let sign_in = match login {
            Some(login) => format!("login = \"{login}\""),
            None => format!("key = {key}"),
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

fn s3_place(arguments: &Arguments, secret_key: &str) -> String {
    let Arguments { bucket, prefix, region, endpoint, access_key, .. } = arguments;
    let mut lines = String::new();
    for (key, value) in
        [("bucket", bucket), ("prefix", prefix), ("region", region), ("endpoint", endpoint), ("access-key", access_key)]
    {
        if let Some(value) = value {
            lines += &format!("{key} = {}\n", toml_string(value));
        }
    }
    lines += &format!("secret-key = {secret_key}\n");
    if endpoint.is_none() {
        lines += "# deep-archive is the cheapest to keep, but a restore waits half a day and costs more.\n\
                  # The other tiers are glacier, glacier-instant, infrequent and standard.\ntier = \"deep-archive\"\n";
    }
    lines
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
