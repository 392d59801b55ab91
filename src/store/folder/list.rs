//! Listing and describing the blobs in a folder.

use std::{fs, io};

use super::{FolderStore, PRIVATE, blame_medium, etag, if_present, modified};
use crate::store::{Blob, Page, Result, Tier};

const PAGE: usize = 5000;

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
        let blobs = page.into_iter().filter_map(|name| self.describe(name, may_have_metadata).transpose());
        Ok(Page { blobs: blobs.collect::<Result<_>>()?, next })
    }

    fn names_under(&self, folder: &str, prefix: &str, names: &mut Vec<String>) -> io::Result<()> {
        let children = match fs::read_dir(self.root.join(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.root.exists() => return Ok(()),
            other => other?,
        };
        for child in children {
            let child = child?;
            let name = format!("{folder}{}", child.file_name().to_string_lossy());
            if !name.starts_with(prefix) || name == PRIVATE || name == "lost+found" {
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

    pub(super) fn describe(&self, name: String, may_have_metadata: bool) -> Result<Option<Blob>> {
        let Some(stat) = self.stat(&name)? else { return Ok(None) };
        let json = if may_have_metadata { if_present(fs::read(self.metadata_path(&name))) } else { Ok(None) };
        let json = json.or_else(|error| blame_medium(&self.root, &error, &name).map(|_| None).ok_or(error));
        // Damaged metadata reads as none, as in a folder of bodies alone.
        let metadata =
            json.map_err(|error| self.error(&name, error))?.and_then(|json| serde_json::from_slice(&json).ok());
        let modified = modified(&stat);
        Ok(Some(Blob {
            name,
            size: stat.len(),
            etag: etag(&stat, self.file_system()),
            modified,
            settled: modified,
            tier: Tier::Hot,
            pending: false,
            copy_failed: false,
            metadata: metadata.unwrap_or_default(),
        }))
    }
}
