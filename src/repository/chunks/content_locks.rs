//! Keeps two threads from storing the same content at once.

use std::collections::HashSet;

use parking_lot::{Condvar, Mutex};

use crate::format::ContentHash;

#[derive(Default)]
pub(super) struct ContentLocks {
    locked: Mutex<HashSet<ContentHash>>,
    released: Condvar,
}

/// The right to store one content, until it is dropped.
pub(super) struct ContentGuard<'a> {
    content_locks: &'a ContentLocks,
    content: ContentHash,
}

impl ContentLocks {
    /// Waits while another thread has locked the content.
    pub(super) fn lock(&self, content: ContentHash) -> ContentGuard<'_> {
        let mut locked = self.locked.lock();
        while !locked.insert(content) {
            self.released.wait(&mut locked);
        }
        ContentGuard { content_locks: self, content }
    }
}

impl Drop for ContentGuard<'_> {
    fn drop(&mut self) {
        self.content_locks.locked.lock().remove(&self.content);
        self.content_locks.released.notify_all();
    }
}
