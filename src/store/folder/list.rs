//! Listing the blobs in a folder.

use std::{fs, io};

use super::FolderStore;
use super::root::{PRIVATE_FOLDER, has_fixed_content};
use crate::parallel::map_in_flight;
use crate::store::{Blob, Metadata, Page, Result, Store};

const PAGE_SIZE: usize = 5000;
const NAMES_PER_BATCH: usize = 500;
/// Operating systems put these at the top of a disk.
const SYSTEM_FOLDERS: [&str; 6] =
    ["lost+found", "System Volume Information", "$RECYCLE.BIN", ".Trashes", ".Spotlight-V100", ".fseventsd"];

/// Where a listing goes on.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ListingPosition {
    prefix: String,
    marker: String,
}

impl ListingPosition {
    fn new(prefix: &str, marker: &str) -> Self {
        Self { prefix: prefix.to_owned(), marker: marker.to_owned() }
    }
}

impl FolderStore {
    /// The marker is the last name of the page before.
    pub(super) fn page(&self, prefix: &str, marker: Option<&str>) -> Result<Page> {
        let mut remaining = self.names_after(prefix, marker).map_err(|error| self.root.error(prefix, error))?;
        let names: Vec<String> = remaining.by_ref().take(PAGE_SIZE).collect();
        let next = if remaining.len() > 0 { names.last().cloned() } else { None };
        if let Some(marker) = &next {
            self.listings.lock().insert(ListingPosition::new(prefix, marker), remaining);
        }
        let blobs = self.describe_all(folder_of(prefix), names)?;
        Ok(Page { blobs, next })
    }

    /// The sorted names that start with `prefix` and come after `marker`.
    fn names_after(&self, prefix: &str, marker: Option<&str>) -> io::Result<std::vec::IntoIter<String>> {
        if let Some(marker) = marker
            && let Some(names) = self.listings.lock().remove(&ListingPosition::new(prefix, marker))
        {
            return Ok(names);
        }
        let mut names = Vec::new();
        self.collect_names(folder_of(prefix), prefix, &mut names)?;
        if let Some(marker) = marker {
            names.retain(|name| name.as_str() > marker);
        }
        names.sort_unstable();
        Ok(names.into_iter())
    }

    fn collect_names(&self, folder: &str, prefix: &str, names: &mut Vec<String>) -> io::Result<()> {
        let children = match fs::read_dir(self.root.path.join(folder)) {
            Ok(children) => children,
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.root.path.exists() => return Ok(()),
            Err(error) => return Err(error),
        };
        for child in children {
            let child = child?;
            let name = format!("{folder}{}", child.file_name().to_string_lossy());
            if !name.starts_with(prefix) || name == PRIVATE_FOLDER || SYSTEM_FOLDERS.contains(&name.as_str()) {
                continue;
            }
            if child.file_type()?.is_dir() {
                self.collect_names(&format!("{name}/"), prefix, names)?;
            } else {
                names.push(name);
            }
        }
        Ok(())
    }

    /// A blob that was deleted since its name was read is left out.
    fn describe_all(&self, folder: &str, names: Vec<String>) -> Result<Vec<Blob>> {
        // Where no blob has metadata, this one call saves one for each blob.
        let may_have_metadata = self.root.metadata_path(folder).exists();
        let describe_batch = |batch| self.describe_batch(batch, may_have_metadata);
        let batches = map_in_flight(self.profile().small_requests, names.chunks(NAMES_PER_BATCH), describe_batch)?;
        Ok(batches.into_iter().flatten().collect())
    }

    fn describe_batch(&self, names: &[String], may_have_metadata: bool) -> Result<Vec<Blob>> {
        let mut blobs = Vec::with_capacity(names.len());
        for name in names {
            let stat = if has_fixed_content(name) { self.root.cached_stat(name)? } else { self.root.stat(name)? };
            let Some(stat) = stat else {
                continue;
            };
            let metadata = if may_have_metadata { self.read_metadata(name)? } else { Metadata::new() };
            blobs.push(self.describe(name.clone(), &stat, metadata));
        }
        Ok(blobs)
    }
}

/// The part of `prefix` up to and including its last slash.
fn folder_of(prefix: &str) -> &str {
    match prefix.rfind('/') {
        Some(slash) => &prefix[..=slash],
        None => "",
    }
}
