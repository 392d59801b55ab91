//! Buffers for blocks, used again and again, since fresh pages are slow to fill.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

const MOST_SPARE: usize = 8 << 20;

pub(super) struct Buffers {
    capacity: usize,
    spare: Mutex<Vec<Vec<u8>>>,
}

impl Buffers {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, spare: Mutex::default() })
    }

    pub fn take(&self, capacity: usize) -> Vec<u8> {
        let spare = (capacity == self.capacity).then(|| self.spare.lock().pop());
        spare.flatten().unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    /// The buffer comes back when the last clone of the result is dropped.
    pub fn lend(self: &Arc<Self>, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(Lent { buffer, lender: self.clone() })
    }
}

struct Lent {
    buffer: Vec<u8>,
    lender: Arc<Buffers>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut spare = self.lender.spare.lock();
        if self.buffer.capacity() == self.lender.capacity && spare.len() * self.lender.capacity < MOST_SPARE {
            self.buffer.clear();
            spare.push(std::mem::take(&mut self.buffer));
        }
    }
}
