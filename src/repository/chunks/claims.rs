//! Keeps two threads from storing the same content at once.

use std::collections::HashSet;

use parking_lot::{Condvar, Mutex};

use crate::format::ContentHash;

#[derive(Default)]
pub(super) struct Claims {
    claimed: Mutex<HashSet<ContentHash>>,
    released: Condvar,
}

/// The right to store one content, until it is dropped.
pub(super) struct Claim<'a> {
    claims: &'a Claims,
    content: ContentHash,
}

impl Claims {
    /// Waits while another thread has claimed the content.
    pub(super) fn claim(&self, content: ContentHash) -> Claim<'_> {
        let mut claimed = self.claimed.lock();
        while !claimed.insert(content) {
            self.released.wait(&mut claimed);
        }
        Claim { claims: self, content }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.claims.claimed.lock().remove(&self.content);
        self.claims.released.notify_all();
    }
}
