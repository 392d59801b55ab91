//! Moving snapshots into the trash and out of it, and the lists that record what was done on purpose.

use std::collections::BTreeSet;

use anyhow::Result;

use super::history::{Stored, kept_name, trash_name};
use super::{Locked, Repository, survive};
use crate::format::{Malformed, layout};
use crate::parallel::in_flight;
use crate::store::{Condition, WriteOptions};

const LIST_LIMIT: u64 = 64 << 20;

impl Repository {
    /// The names of the snapshots that were deleted on purpose.
    pub fn purged(&self) -> Result<BTreeSet<String>> {
        self.read_names(layout::PURGED)
    }

    /// The names of the snapshots that belong in the trash. A damaged list counts as empty: repair then brings a
    /// lost snapshot back as a kept one, which loses nothing.
    pub fn recorded_trash(&self) -> Result<BTreeSet<String>> {
        Ok(survive(self.read_names(layout::TRASHED))?.unwrap_or_default())
    }

    fn read_names(&self, blob: &str) -> Result<BTreeSet<String>> {
        let parse = |text| Ok(String::from_utf8(text).map_err(Malformed::new)?.lines().map(Into::into).collect());
        match survive(self.read_blob(blob, LIST_LIMIT, parse))? {
            Ok((names, _)) => Ok(names),
            Err(damage) if damage.cause.is_none() => Ok(BTreeSet::new()),
            Err(damage) => Err(damage.into()),
        }
    }
}

impl Locked {
    pub fn move_to_trash(&self, names: &[String]) -> Result<()> {
        let copy = |name: &String| self.copy_small_blob(&kept_name(name), &trash_name(name));
        in_flight(self.profile.small_requests, names, copy)?;
        self.delete_all(names.iter().map(|name| kept_name(name)))
    }

    /// A snapshot that is in both places counts as kept, so a crash between the steps is safe.
    pub fn take_out_of_trash(&self, stored: &Stored) -> Result<()> {
        self.change_recorded_trash(|names| names.retain(|name| *name != stored.name))?;
        // A cleanup that was interrupted may have listed it as purged without deleting it.
        let mut purged = self.purged()?;
        if purged.remove(&stored.name) {
            self.write_purged(&purged)?;
        }
        if stored.trashed.is_some() {
            self.write_snapshot(&kept_name(&stored.name), &stored.snapshot, Condition::Always)?;
        }
        self.delete_all([trash_name(&stored.name)])
    }

    /// Add a name only once its snapshot is in the trash, so that the list never names a kept one.
    pub fn change_recorded_trash(&self, change: impl FnOnce(&mut BTreeSet<String>)) -> Result<()> {
        let before = self.recorded_trash()?;
        let mut names = before.clone();
        change(&mut names);
        if names != before {
            self.write_names(layout::TRASHED, &names)?;
        }
        Ok(())
    }

    pub fn write_purged(&self, names: &BTreeSet<String>) -> Result<()> {
        self.write_names(layout::PURGED, names)
    }

    fn write_names(&self, blob: &str, names: &BTreeSet<String>) -> Result<()> {
        let text: String = names.iter().flat_map(|name| [name, "\n"]).collect();
        let options = WriteOptions { fenced: true, ..self.write_options(Condition::Always) };
        self.write_blob(blob, text, &options)?;
        Ok(())
    }
}
