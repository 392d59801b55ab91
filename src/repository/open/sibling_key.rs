//! The key that siblings share, so that hashes and pointers mean the same in all of them.

use super::identity::Identity;
use crate::format::key::RecoveryKey;
use crate::repository::Reader;
use crate::store::Secret;

/// What a repository derives its hashes and its encryption from. It is empty where there is no encryption.
#[derive(Clone, PartialEq)]
pub(crate) struct SiblingKey(pub(super) Secret);

impl SiblingKey {
    pub(super) fn of(identity: &Identity) -> Self {
        Self(identity.secret.clone())
    }

    pub(crate) fn of_unencrypted() -> Self {
        Self(Secret::new(""))
    }

    pub(crate) fn encrypts(&self) -> bool {
        !self.0.expose().is_empty()
    }

    /// `None` unless it is one, which a sibling can then wrap under a passphrase of its own.
    pub(super) fn as_recovery_key(&self) -> Option<RecoveryKey> {
        RecoveryKey::parse(self.0.expose())
    }

    /// Whether it is this very passphrase, as the key of a repository that Arius uses is.
    pub(super) fn is_passphrase(&self, passphrase: &Secret) -> bool {
        self.0 == *passphrase && self.as_recovery_key().is_none()
    }
}

impl Reader {
    pub(crate) fn key(&self) -> SiblingKey {
        SiblingKey::of(&self.identity)
    }
}
