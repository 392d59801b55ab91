//! Remembers the keys that a passphrase opened, so that a long-lived repository derives them once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::format::key::WrappedKey;
use crate::repository::Result;
use crate::repository::blobs::Codec;
use crate::store::Secret;

/// Belongs to one passphrase. An entry is used only while the store has the very same wrapped key, so a passphrase
/// that was changed elsewhere stops working here too.
#[derive(Default)]
pub(super) struct KeyCache {
    opened: Mutex<Option<(WrappedKey, Secret)>>,
    codec: Mutex<Option<(Secret, Arc<Codec>)>>,
    derivations: AtomicU64,
}

impl KeyCache {
    /// The repository's secret, or `None` if the passphrase does not open this wrapped key.
    pub(super) fn open(&self, wrapped: &WrappedKey, passphrase: &str) -> Result<Option<Secret>> {
        // The lock is held throughout, so operations that start together wait for one derivation.
        let mut opened = self.opened.lock();
        if let Some((known, secret)) = &*opened
            && known == wrapped
        {
            return Ok(Some(secret.clone()));
        }
        self.derivations.fetch_add(1, Ordering::Relaxed);
        tracing::debug!(derivations = self.derivations(), "deriving a key from the passphrase");
        let Some(key) = wrapped.open(passphrase)? else { return Ok(None) };
        let secret = Secret::new(key.as_str());
        *opened = Some((wrapped.clone(), secret.clone()));
        Ok(Some(secret))
    }

    /// How often the slow derivation has run.
    pub(super) fn derivations(&self) -> u64 {
        self.derivations.load(Ordering::Relaxed)
    }

    /// For a key that has just been wrapped with the passphrase.
    pub(super) fn insert(&self, wrapped: &WrappedKey, secret: &Secret) {
        *self.opened.lock() = Some((wrapped.clone(), secret.clone()));
    }

    pub(super) fn codec(&self, secret: &Secret) -> Arc<Codec> {
        let mut cached = self.codec.lock();
        if let Some((known, codec)) = &*cached
            && known.expose() == secret.expose()
        {
            return codec.clone();
        }
        let codec = Arc::new(Codec::new(secret.expose().as_bytes()));
        *cached = Some((secret.clone(), codec.clone()));
        codec
    }
}
