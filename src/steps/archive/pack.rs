//! How a group of files gets its small contents into a tar.
//!
//! A group with a tar's worth of them packs as it reads, beside other such groups. Smaller groups take turns in path
//! order, so that they fill one tar between them, and neighbours in the source are neighbours in a chunk.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use crate::format::ContentHash;
use crate::repository::Result;
use crate::repository::blobs::Threads;
use crate::repository::chunks::{Packer, TarWriter};

pub(super) struct GroupPacker<'a> {
    /// Declared before `turn`, so that the tar is back with the packer before the next group looks for it.
    tar: TarWriter<'a>,
    turn: Option<Turn>,
    /// The contents that were read before the group's turn came.
    waiting: Vec<(ContentHash, Vec<Bytes>)>,
}

impl<'a> GroupPacker<'a> {
    /// A group without a turn waits for no other.
    pub(super) fn new(packer: &'a Packer, threads: Threads, turn: Option<Turn>) -> Self {
        Self { tar: packer.tar_writer(threads), turn, waiting: Vec::new() }
    }

    /// `pieces` must be the very bytes that were hashed.
    pub(super) fn add(&mut self, content: ContentHash, pieces: Vec<Bytes>) -> Result<()> {
        self.waiting.push((content, pieces));
        if self.turn.as_ref().is_none_or(Turn::has_come) {
            self.pack_waiting()?;
        }
        Ok(())
    }

    /// Returns once every content is in a tar.
    pub(super) fn finish(mut self) -> Result<()> {
        let Some(turn) = &self.turn else { return self.tar.upload_if_nearly_full() };
        if !self.waiting.is_empty() {
            turn.wait();
            self.pack_waiting()?;
        }
        Ok(())
    }

    fn pack_waiting(&mut self) -> Result<()> {
        for (content, pieces) in self.waiting.drain(..) {
            self.tar.add_if_new(content, pieces)?;
        }
        Ok(())
    }
}

/// Hands out turns. Groups must start in the order in which they took theirs, or all threads could end up waiting.
#[derive(Default)]
pub(super) struct Turns {
    next_number: u64,
    queue: Arc<Queue>,
}

#[derive(Default)]
struct Queue {
    /// The numbers of the turns that have not ended.
    open: Mutex<BTreeSet<u64>>,
    changed: Condvar,
}

/// A turn comes when every earlier one has been dropped.
pub(super) struct Turn {
    number: u64,
    queue: Arc<Queue>,
}

impl Turns {
    pub(super) fn take(&mut self) -> Turn {
        let number = self.next_number;
        self.next_number += 1;
        self.queue.open.lock().insert(number);
        Turn { number, queue: self.queue.clone() }
    }
}

impl Turn {
    fn has_come(&self) -> bool {
        self.queue.open.lock().first() == Some(&self.number)
    }

    fn wait(&self) {
        let mut open = self.queue.open.lock();
        while open.first() != Some(&self.number) {
            self.queue.changed.wait(&mut open);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.queue.open.lock().remove(&self.number);
        self.queue.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_comes_once_every_earlier_one_has_ended_in_any_order() {
        let mut turns = Turns::default();
        let first = turns.take();
        let second = turns.take();
        let third = turns.take();
        assert!(first.has_come());
        drop(second);
        assert!(!third.has_come());
        drop(first);
        assert!(third.has_come());
    }
}
