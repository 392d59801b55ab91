//! Changes a job's settings in the manifest's text, and leaves the rest of that text as it was written.
//!
//! [`JobSettings`] is all that can be changed. It has no path, command or secret.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use toml_edit::{DocumentMut, Item, RawString, TableLike, Value};
use xxhash_rust::xxh3::xxh3_128;

use super::{InvalidManifest, Job, Manifest, without_byte_order_mark};
use crate::platform;
use crate::steps::archive::OnDisk;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum OnDiskChoice {
    Files,
    FilesAndPointers,
    Pointers,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JobSettings {
    pub(crate) on_disk: OnDiskChoice,
    pub(crate) fast_hash: bool,
    pub(crate) schedule: Option<String>,
}

impl JobSettings {
    pub(crate) fn of(job: &Job) -> Self {
        let on_disk = match job.on_disk {
            OnDisk::Files => OnDiskChoice::Files,
            OnDisk::FilesAndPointers => OnDiskChoice::FilesAndPointers,
            OnDisk::Pointers { .. } => OnDiskChoice::Pointers,
        };
        Self { on_disk, fast_hash: job.fast_hash, schedule: job.schedule.as_ref().map(ToString::to_string) }
    }
}

/// A valid manifest, with its text.
pub(crate) struct ManifestText {
    text: String,
    pub(crate) manifest: Manifest,
}

/// A valid manifest that is yet to replace the one that it was made from.
pub(crate) struct Edit {
    original: String,
    pub(crate) edited: ManifestText,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SaveError {
    #[error("the manifest has been edited meanwhile")]
    EditedMeanwhile,
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
}

impl ManifestText {
    pub(crate) fn load(path: &Path) -> Result<Self, InvalidManifest> {
        Self::parse(Manifest::read_text(path)?, path)
    }

    fn parse(text: String, path: &Path) -> Result<Self, InvalidManifest> {
        Ok(Self { manifest: Manifest::parse(&text, path)?, text })
    }

    /// Changes whenever the text does.
    pub(crate) fn version(&self) -> String {
        format!("{:032x}", xxh3_128(self.text.as_bytes()))
    }

    pub(crate) fn edit(&self, job: &str, settings: &JobSettings) -> Result<Edit, InvalidManifest> {
        let path = &self.manifest.path;
        let current = JobSettings::of(self.manifest.job(job)?);
        let body = without_byte_order_mark(&self.text);
        let unusable = |cause: &str| InvalidManifest::in_file(path, format!("it cannot be edited here: {cause}"));
        let mut document: DocumentMut =
            body.parse().map_err(|error: toml_edit::TomlError| unusable(error.message()))?;
        let table = document.get_mut("job").and_then(|jobs| jobs.get_mut(job)).and_then(Item::as_table_like_mut);
        apply(table.ok_or_else(|| unusable("the job is no table"))?, &current, settings);

        let mut text = document.to_string();
        if body.lines().count() > 1 && !body.replace("\r\n", "").contains('\n') {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        let byte_order_mark = &self.text[..self.text.len() - body.len()];
        text.insert_str(0, byte_order_mark);
        Ok(Edit { original: self.text.clone(), edited: Self::parse(text, path)? })
    }
}

impl Edit {
    pub(crate) fn save(&self) -> Result<(), SaveError> {
        let Manifest { path, state_dir, .. } = &self.edited.manifest;
        let unwritable = |cause| SaveError::Unwritable { path: path.clone(), cause };
        let replacement = platform::Replacement::prepare(path, self.edited.text.as_bytes(), state_dir);
        let replacement = replacement.map_err(unwritable)?;
        // This comes after the slow part, which leaves another editor the least time to go unnoticed.
        if fs::read(path).map_err(unwritable)? != self.original.as_bytes() {
            return Err(SaveError::EditedMeanwhile);
        }
        replacement.commit().map_err(unwritable)
    }
}

fn apply(table: &mut dyn TableLike, current: &JobSettings, wanted: &JobSettings) {
    if wanted.on_disk != current.on_disk {
        let removes = wanted.on_disk == OnDiskChoice::Pointers;
        set_flag(table, "remove-local", removes);
        // `remove-local` implies pointers, but refuses a key that says otherwise.
        if !removes || table.contains_key("write-pointers") {
            set_flag(table, "write-pointers", wanted.on_disk != OnDiskChoice::Files);
        }
    }
    if wanted.fast_hash != current.fast_hash {
        set_flag(table, "fast-hash", wanted.fast_hash);
    }
    if wanted.schedule != current.schedule {
        match &wanted.schedule {
            Some(schedule) => set(table, "schedule", schedule.into()),
            None => remove(table, "schedule"),
        }
    }
}

/// Every flag is false by default, so that needs no new key.
fn set_flag(table: &mut dyn TableLike, key: &str, is_on: bool) {
    if is_on || table.contains_key(key) {
        set(table, key, is_on.into());
    }
}

fn set(table: &mut dyn TableLike, key: &str, mut value: Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => {
            table.insert(key, Item::Value(value));
        }
    }
}

/// The key's comments pass to its nearest neighbour.
fn remove(table: &mut dyn TableLike, key: &str) {
    let Some((name, item)) = table.get_key_value(key) else { return };
    let around = [name.leaf_decor().prefix(), item.as_value().and_then(|value| value.decor().suffix())];
    let mut comments = String::new();
    for line in around.into_iter().flat_map(|raw| text_of(raw).lines()) {
        if line.contains('#') {
            comments += &format!("{}\n", line.trim());
        }
    }
    let keys: Vec<&str> = table.iter().filter(|(_, item)| item.is_value()).map(|(name, _)| name).collect();
    let following = keys.iter().skip_while(|name| **name != key).nth(1);
    let heir = following.or(keys.iter().rfind(|name| **name != key)).map(ToString::to_string);
    table.remove(key);
    if !comments.is_empty()
        && let Some(mut heir) = heir.and_then(|name| table.key_mut(&name))
    {
        let prefix = comments + text_of(heir.leaf_decor().prefix());
        heir.leaf_decor_mut().set_prefix(prefix);
    }
}

fn text_of(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "state-dir = 'state'\nrepository.usb = { path = 'usb', encrypt = false }\n";

    fn edited(text: &str, on_disk: OnDiskChoice, schedule: Option<&str>) -> String {
        let folder = tempfile::tempdir().unwrap();
        let file = ManifestText::parse(text.into(), &folder.path().join("plan.toml")).unwrap();
        let settings = JobSettings { on_disk, fast_hash: true, schedule: schedule.map(Into::into) };
        let edit = file.edit("a", &settings).unwrap();
        assert_eq!(JobSettings::of(&edit.edited.manifest.jobs[0]), settings);
        edit.edited.text
    }

    #[test]
    fn comments_and_the_editors_habits_survive() {
        let before = "[job.a]\nsource = 's'\n# why\nschedule = 'daily' # when\nrepository = 'usb'\nwrite-pointers = false # no\n";
        let after = "[job.a]\nsource = 's'\n# why\n# when\nrepository = 'usb'\nwrite-pointers = true # no\nremove-local = true\nfast-hash = true\n";
        let as_on_windows = |job: &str| format!("\u{feff}{HEAD}{job}").replace('\n', "\r\n");
        assert_eq!(edited(&format!("{HEAD}{before}"), OnDiskChoice::Pointers, None), format!("{HEAD}{after}"));
        assert_eq!(edited(&as_on_windows(before), OnDiskChoice::Pointers, None), as_on_windows(after));
    }

    #[test]
    fn a_job_is_found_however_it_is_written() {
        let inline = "job.a = { source = 's', repository = 'usb', schedule = 'daily', remove-local = true }\n";
        let dotted = "job.a.source = 's'\njob.a.repository = 'usb'\njob.a.schedule = 'daily' # when\n";
        for job in [inline, dotted] {
            for schedule in [None, Some("30 2 * * *")] {
                let text = edited(&format!("{HEAD}{job}"), OnDiskChoice::FilesAndPointers, schedule);
                assert_eq!(text.contains("# when"), job.contains("# when"));
            }
        }
    }
}
