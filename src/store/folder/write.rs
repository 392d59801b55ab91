//! Durable writes. A body goes under a temporary name, is synced, and is then renamed. Its metadata goes first.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use super::FolderStore;
use super::root::{if_present, sync_parent};
use crate::platform::{self, FileExt};
use crate::store::{Block, Condition, ETag, Error, ErrorKind, Result, Store, UploadId, WriteOptions};

/// The step that makes a temporary file visible.
pub(super) struct Rename {
    pub(super) from: PathBuf,
    pub(super) to: PathBuf,
}

/// A body or its metadata, written but still under its temporary name.
struct Unpublished<'a> {
    file: &'a File,
    rename: Rename,
}

impl FolderStore {
    pub(super) fn write_temporary(&self, upload: UploadId, bytes: &[u8]) -> io::Result<File> {
        let mut file = self.root.create_file(&self.root.temporary_path(upload))?;
        if let Err(error) = file.write_all(bytes) {
            self.abandon(upload);
            return Err(error);
        }
        Ok(file)
    }

    pub(super) fn write_block(&self, block: Block, bytes: &[u8]) -> io::Result<()> {
        let file = self.file_of_upload(block.upload)?;
        file.write_all_at(bytes, block.offset)?;
        platform::write_behind(&file, block.offset, bytes.len() as u64);
        Ok(())
    }

    /// The first block to arrive creates the file.
    fn file_of_upload(&self, upload: UploadId) -> io::Result<Arc<File>> {
        let mut uploads = self.uploads.lock();
        if let Some(file) = uploads.get(&upload) {
            return Ok(file.clone());
        }
        let file = Arc::new(self.root.create_file(&self.root.temporary_path(upload))?);
        uploads.insert(upload, file.clone());
        Ok(file)
    }

    /// Gives a finished temporary file its blob name, now or at the next flush. A failure leaves no temporary file.
    pub(super) fn publish(&self, name: &str, upload: UploadId, body: &File, options: &WriteOptions) -> Result<ETag> {
        let metadata_upload = if self.needs_metadata_file(name, options) { Some(UploadId::random()) } else { None };
        let outcome = self.try_publish(name, upload, body, metadata_upload, options);
        if outcome.is_err() {
            self.abandon(upload);
            if let Some(upload) = metadata_upload {
                self.abandon(upload);
            }
        }
        outcome
    }

    fn needs_metadata_file(&self, name: &str, options: &WriteOptions) -> bool {
        if !options.metadata.is_empty() {
            return true;
        }
        // A blob that is replaced must not keep its old metadata.
        options.condition != Condition::Absent && self.root.metadata_path(name).exists()
    }

    fn try_publish(
        &self,
        name: &str,
        body_upload: UploadId,
        body: &File,
        metadata_upload: Option<UploadId>,
        options: &WriteOptions,
    ) -> Result<ETag> {
        let failed = |error| self.root.error(name, error);
        let body_rename = Rename { from: self.root.temporary_path(body_upload), to: self.root.body_path(name)? };

        // The time is a part of the ETag.
        platform::settle_mtime(body).map_err(failed)?;
        let metadata_file;
        let mut files = Vec::new();
        if let Some(upload) = metadata_upload {
            let json = serde_json::to_vec(&options.metadata).expect("a map of strings is valid JSON");
            metadata_file = self.write_temporary(upload, &json).map_err(failed)?;
            let rename = Rename { from: self.root.temporary_path(upload), to: self.root.metadata_path(name) };
            files.push(Unpublished { file: &metadata_file, rename });
        }
        files.push(Unpublished { file: body, rename: body_rename });

        if options.deferred && !options.fenced && self.root.mount().has_reliable_syncfs {
            self.check_condition(name, &options.condition)?;
            self.defer(files.into_iter().map(|file| file.rename))?;
        } else {
            self.publish_now(name, &files, options)?;
        }
        let stat = body.metadata().map_err(failed)?;
        self.root.etag_of_file(name, body, &stat).map_err(failed)
    }

    fn publish_now(&self, name: &str, files: &[Unpublished<'_>], options: &WriteOptions) -> Result<()> {
        let failed = |error| self.root.error(name, error);
        for Unpublished { file, .. } in files {
            platform::sync_file(file).map_err(failed)?;
        }

        let _publishing = self.publishing.lock();
        self.check_condition(name, &options.condition)?;
        for Unpublished { file, rename } in files {
            if options.fenced {
                self.fence()?;
            } else {
                self.check_lease()?;
            }
            self.root.rename(&rename.from, &rename.to).map_err(failed)?;
            sync_parent(&rename.to).map_err(failed)?;
            if !self.root.mount().is_native {
                // bindfs and sshfs ignore the sync of a folder. A sync of the file makes its new name durable too.
                platform::sync_file(file).map_err(failed)?;
            }
        }
        Ok(())
    }

    fn check_condition(&self, name: &str, condition: &Condition) -> Result<()> {
        let holds = match condition {
            Condition::Always => true,
            Condition::Absent => self.root.stat(name)?.is_none(),
            Condition::Matches(expected) => {
                self.root.stat(name)?.is_some_and(|stat| self.root.etag(name, &stat) == *expected)
            }
        };
        if !holds {
            return Err(Error::new(ErrorKind::Conflict, name, "another write came first"));
        }
        Ok(())
    }

    /// The delete becomes durable at the next flush.
    pub(super) fn delete_blob(&self, name: &str) -> Result<()> {
        self.fence()?;
        for path in [self.root.body_path(name)?, self.root.metadata_path(name)] {
            let removed = if_present(self.root.remove(&path)).map_err(|error| self.root.error(name, error))?;
            if removed.is_some() {
                self.deferred.lock().folders_with_deletes.add_parent_of(&path);
            }
        }
        Ok(())
    }
}
