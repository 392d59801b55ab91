//! Checksums of the bodies that one run has encoded and verified, by which a sibling can take them as they are.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::BlobId;

/// It takes none until it is started, so that a job with one repository pays nothing for them.
#[derive(Default)]
pub(crate) struct BodyChecksums(Mutex<Option<HashMap<BlobId, u128>>>);

impl BodyChecksums {
    pub(crate) fn start(&self) {
        self.0.lock().get_or_insert_default();
    }

    pub(super) fn is_started(&self) -> bool {
        self.0.lock().is_some()
    }

    pub(super) fn add(&self, blob: BlobId, checksum: u128) {
        if let Some(checksums) = &mut *self.0.lock() {
            checksums.insert(blob, checksum);
        }
    }

    pub(in crate::repository) fn of(&self, blob: &BlobId) -> Option<u128> {
        self.0.lock().as_ref()?.get(blob).copied()
    }
}
