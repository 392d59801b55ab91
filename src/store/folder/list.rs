//! Listing and describing the blobs in a folder.

use std::{fs, io};

use super::{FolderStore, PRIVATE, blame_medium, has_fixed_content, if_present, modified};
use crate::store::{Blob, Page, Result, Tier};

const PAGE: usize = 5000;
/// What operating systems put at the top of a disk.
const SYSTEM_FOLDERS: [&str; 6] =
    ["lost+found", "System Volume Information", "$RECYCLE.BIN", ".Trashes", ".Spotlight-V100", ".fseventsd"];

impl FolderStore {
    pub(super) fn page(&self, prefix: &str, marker: Option<&str>) -> Result<Page> {
        let folder = &prefix[..prefix.rfind('/').map_or(0, |at| at + 1)];
        let resumed = marker.and_then(|marker| self.listings.lock().remove(&(prefix.to_owned(), marker.to_owned())));
        let mut names = match resumed {
            Some(names) => names,
            None => {
                let mut names = Vec::new();
                self.names_under(folder, prefix, &mut names).map_err(|error| self.error(prefix, error))?;
                names.retain(|name| Some(name.as_str()) > marker);
                names.sort_unstable();
                names.into_iter()
            }
        };
        let page: Vec<String> = names.by_ref().take(PAGE).collect();
        let next = page.last().filter(|_| names.len() > 0).cloned();
        if let Some(next) = &next {
            self.listings.lock().insert((prefix.to_owned(), next.clone()), names);
        }
        let may_have_metadata = self.metadata_path(folder).exists();
        let mut blobs = Vec::with_capacity(page.len());
        for name in page {
            let stat = if has_fixed_content(&name) { self.cached_stat(&name)? } else { self.stat(&name)? };
            if let Some(stat) = stat {
                blobs.push(self.describe(name, &stat, may_have_metadata)?);
            }
        }
        Ok(Page { blobs, next })
    }

    fn names_under(&self, folder: &str, prefix: &str, names: &mut Vec<String>) -> io::Result<()> {
        let children = match fs::read_dir(self.root.join(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.root.exists() => return Ok(()),
            other => other?,
        };
        for child in children {
            let child = child?;
            let name = format!("{folder}{}", child.file_name().to_string_lossy());
            if !name.starts_with(prefix) || name == PRIVATE || SYSTEM_FOLDERS.contains(&name.as_str()) {
                continue;
            }
            if child.file_type()?.is_dir() {
                self.names_under(&format!("{name}/"), prefix, names)?;
            } else {
                names.push(name);
            }
        }
        Ok(())
    }

    pub(super) fn describe(&self, name: String, stat: &fs::Metadata, may_have_metadata: bool) -> Result<Blob> {
        let json = if may_have_metadata { if_present(fs::read(self.metadata_path(&name))) } else { Ok(None) };
        let json = json.or_else(|error| blame_medium(&self.root, &error, &name).map(|_| None).ok_or(error));
        // Damaged metadata reads as none, as in a folder of bodies alone.
        let metadata =
            json.map_err(|error| self.error(&name, error))?.and_then(|json| serde_json::from_slice(&json).ok());
        let modified = modified(stat);
        let etag = self.etag(&name, stat);
        Ok(Blob {
            name,
            size: stat.len(),
            etag,
            modified,
            settled: modified,
            tier: Tier::Hot,
            pending: false,
            copy_failed: false,
            metadata: metadata.unwrap_or_default(),
        })
    }
}
