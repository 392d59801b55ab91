//! Big buffers that are used again and again, since fresh pages are slow to fill.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

const MAX_SPARE_BYTES: usize = 8 << 20;

pub(crate) struct Buffers {
    /// Only buffers of this capacity are kept.
    capacity: usize,
    spare: Mutex<Vec<Vec<u8>>>,
}

impl Buffers {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, spare: Mutex::default() })
    }

    pub(crate) fn take(&self, capacity: usize) -> Vec<u8> {
        if capacity == self.capacity
            && let Some(buffer) = self.spare.lock().pop()
        {
            return buffer;
        }
        Vec::with_capacity(capacity)
    }

    /// The buffer comes back when the last clone of the result is dropped.
    pub(crate) fn lend(self: &Arc<Self>, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(LentBuffer { buffer, lender: self.clone() })
    }
}

struct LentBuffer {
    buffer: Vec<u8>,
    lender: Arc<Buffers>,
}

impl AsRef<[u8]> for LentBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for LentBuffer {
    fn drop(&mut self) {
        let capacity = self.lender.capacity;
        let mut spare = self.lender.spare.lock();
        if self.buffer.capacity() == capacity && spare.len() * capacity < MAX_SPARE_BYTES {
            self.buffer.clear();
            spare.push(std::mem::take(&mut self.buffer));
        }
    }
}
