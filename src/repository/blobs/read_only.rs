//! The half of a store that reads.

use std::sync::Arc;

use crate::format::layout;
use crate::store::{Blob, Download, Profile, Result, SettingsReview, Store, UnfinishedUpload};

/// A store that cannot be written through. It is all that a `Reader` has.
#[derive(Clone)]
pub(in crate::repository) struct ReadOnlyStore(Arc<dyn Store>);

impl ReadOnlyStore {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self(store)
    }

    pub(crate) fn location(&self) -> &str {
        self.0.location()
    }

    pub(crate) fn profile(&self) -> Profile {
        self.0.profile()
    }

    pub(crate) fn head(&self, name: &str) -> Result<Option<Blob>> {
        self.0.head(name)
    }

    pub(crate) fn read(&self, name: &str) -> Result<Download> {
        self.0.read(name, 0, None)
    }

    /// A whole body of at most `limit` bytes.
    pub(crate) fn get(&self, name: &str, limit: u64) -> Result<Vec<u8>> {
        let (body, _etag) = self.0.get(name, limit)?;
        Ok(body)
    }

    pub(crate) fn list<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = Result<Blob>> + use<'a> {
        self.0.list(prefix)
    }

    /// The blobs under `prefix` that are named by a hash, each with that hash.
    pub(crate) fn list_hashed<H: From<[u8; 32]>>(
        &self,
        prefix: &'static str,
    ) -> impl Iterator<Item = Result<(H, Blob)>> {
        self.list(prefix).filter_map(move |listed| match listed {
            Ok(blob) => layout::hash_in(&blob.name, prefix).map(|hash| Ok((hash, blob))),
            Err(error) => Some(Err(error)),
        })
    }

    pub(crate) fn has_any(&self, prefix: &str) -> Result<bool> {
        let first = self.list(prefix).next().transpose()?;
        Ok(first.is_some())
    }

    pub(crate) fn review_settings(&self) -> Result<SettingsReview> {
        self.0.review_settings()
    }

    pub(crate) fn unfinished_uploads(&self) -> Result<Vec<UnfinishedUpload>> {
        self.0.unfinished_uploads()
    }
}
