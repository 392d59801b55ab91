//! The commented manifest that `init` writes.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Arguments, Stays};

pub(super) struct Draft<'a> {
    pub arguments: &'a Arguments,
    pub passphrase_file: &'a Path,
    /// Where a typed account key goes.
    pub key_file: &'a Path,
    /// False only for a repository that exists without encryption.
    pub encrypt: bool,
}

impl Draft<'_> {
    pub fn render(&self) -> Result<String> {
        let arguments = self.arguments;
        let source = arguments.source.as_deref().context("no source was given")?;
        let repository = if arguments.path.is_some() { "local" } else { "azure" };
        let schedule = arguments.schedule.as_ref().map(ToString::to_string);
        let stays = arguments.on_disk.unwrap_or(Stays::Files);
        let only_pointers = stays == Stays::Pointers;
        let retention = "\n# Every snapshot is kept. To thin them out:\n\
                         # steps = [\"archive\", \"cleanup\"]\n# keep = { daily = 7, weekly = 4, monthly = 12 }\n";
        Ok(format!(
            "# Check this file with `arius-run validate`. Relative paths start at its folder.\n\n\
             [repository.{repository}]\n{place}\
             {encryption}\n\n\
             # The job's name is its identity in the repository: choose it before the first run.\n\
             [job.{job}]\nsource = {source}\nrepository = \"{repository}\"\n\n\
             # hourly, daily, weekly, monthly, or five cron fields in local time.\n{hash}schedule = {schedule}\n\n\
             # Skip reading files whose size, times and inode are as they were.\nfast-hash = {fast_hash}\n\n\
             # Write a small pointer file beside each archived file.\nwrite-pointers = {pointers}\n\n\
             # DELETE each file once it is archived, and leave only its pointer.\nremove-local = {only_pointers}\n\n\
             # What to leave out, in gitignore syntax.\n# exclude = [\"*.tmp\", \"cache/\"]\n{retention}",
            place = self.place()?,
            encryption = self.encryption()?,
            job = job_name(source),
            source = anchored(source)?,
            hash = if schedule.is_some() { "" } else { "# " },
            schedule = string(schedule.as_deref().unwrap_or("daily")),
            fast_hash = arguments.fast_hash,
            pointers = stays != Stays::Files,
            retention = if only_pointers { "" } else { retention },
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
        let [account, container] = [account, container].map(|name| string(name.as_deref().unwrap_or_default()));
        let endpoint = endpoint.as_ref().map_or(String::new(), |url| format!("endpoint = {}\n", string(url)));
        Ok(format!(
            "account = {account}\ncontainer = {container}\n{endpoint}{sign_in}\n\
             # archive is the cheapest to keep, but a restore waits hours and costs more.\n\
             # The other tiers are cold, cool and hot.\ntier = \"archive\"\n"
        ))
    }
}

fn job_name(source: &Path) -> String {
    let source = source.canonicalize().unwrap_or_else(|_| source.into());
    let name = source.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words: Vec<_> =
        name.split(|each: char| !each.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() || !name.is_ascii() { "files".into() } else { words.join("-").chars().take(40).collect() }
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
    path.to_str().map(string).with_context(|| format!("a manifest cannot hold {}: it is not UTF-8", path.display()))
}

fn string(text: &str) -> String {
    toml::Value::from(text).to_string()
}
