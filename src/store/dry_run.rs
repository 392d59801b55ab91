//! The store of a dry run: it reads the real one, and discards every write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use jiff::Timestamp;

use super::{
    Blob, Block, Download, ETag, Error, ErrorKind, Metadata, Page, Profile, Rehydration, Result, SettingsReview, Store,
    UnfinishedUpload, UploadId, WriteOptions,
};

/// No write, delete or lock reaches the store below. A later read does not see what was discarded.
pub(crate) struct DryRunStore {
    inner: Arc<dyn Store>,
    /// Set by `create`. From then on, a container that does not exist reads as an empty one.
    is_created: AtomicBool,
}

impl DryRunStore {
    pub(crate) fn new(inner: Arc<dyn Store>) -> Self {
        Self { inner, is_created: AtomicBool::new(false) }
    }

    fn is_only_pretended(&self, error: &Error) -> bool {
        error.kind == ErrorKind::NoContainer && self.is_created.load(Ordering::Relaxed)
    }
}

fn discarded() -> ETag {
    ETag("discarded".to_owned())
}

impl Store for DryRunStore {
    fn location(&self) -> &str {
        self.inner.location()
    }

    fn name_in_rules(&self, name: &str) -> String {
        self.inner.name_in_rules(name)
    }

    fn profile(&self) -> Profile {
        self.inner.profile()
    }

    fn discards_writes(&self) -> bool {
        true
    }

    fn head(&self, name: &str) -> Result<Option<Blob>> {
        match self.inner.head(name) {
            Err(error) if self.is_only_pretended(&error) => Ok(None),
            outcome => outcome,
        }
    }

    fn list_page(&self, prefix: &str, marker: Option<&str>) -> Result<Page> {
        match self.inner.list_page(prefix, marker) {
            Err(error) if self.is_only_pretended(&error) => Ok(Page::default()),
            outcome => outcome,
        }
    }

    fn read(&self, name: &str, offset: u64, etag: Option<&ETag>) -> Result<Download> {
        match self.inner.read(name, offset, etag) {
            Err(error) if self.is_only_pretended(&error) => Err(Error { kind: ErrorKind::NotFound, ..error }),
            outcome => outcome,
        }
    }

    fn rehydration_of(&self, name: &str) -> Result<Option<Rehydration>> {
        self.inner.rehydration_of(name)
    }

    fn unfinished_uploads(&self) -> Result<Vec<UnfinishedUpload>> {
        self.inner.unfinished_uploads()
    }

    fn review_settings(&self) -> Result<SettingsReview> {
        self.inner.review_settings()
    }

    fn create(&self) -> Result<()> {
        self.is_created.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn put(&self, _name: &str, _body: Bytes, _options: &WriteOptions) -> Result<ETag> {
        Ok(discarded())
    }

    fn stage(&self, _name: &str, _block: Block, _body: Bytes) -> Result<()> {
        Ok(())
    }

    fn commit(&self, _name: &str, _upload: UploadId, _blocks: u32, _options: &WriteOptions) -> Result<ETag> {
        Ok(discarded())
    }

    fn abandon(&self, _upload: UploadId) {}

    fn delete(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn copy(&self, _from: &str, _to: &str, _rehydration: Rehydration, _metadata: &Metadata) -> Result<()> {
        Ok(())
    }

    fn rehydrate(&self, _name: &str, _rehydration: Rehydration) -> Result<()> {
        Ok(())
    }

    fn try_lock(&self) -> Result<Timestamp> {
        Ok(Timestamp::now())
    }

    fn confirm_lock(&self) -> Result<()> {
        Ok(())
    }

    fn unlock(&self) {}
}
