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
    /// Declared before `ticket`, so that the tar is back with the packer before the next group looks for it.
    tar: TarWriter<'a>,
    ticket: Option<Ticket>,
    /// The contents that were read before the group's turn came.
    waiting: Vec<(ContentHash, Vec<Bytes>)>,
}

impl<'a> GroupPacker<'a> {
    /// A group without a ticket waits for no other.
    pub(super) fn new(packer: &'a Packer, threads: Threads, ticket: Option<Ticket>) -> Self {
        Self { tar: packer.tar_writer(threads), ticket, waiting: Vec::new() }
    }

    /// `pieces` must be the very bytes that were hashed.
    pub(super) fn add(&mut self, content: ContentHash, pieces: Vec<Bytes>) -> Result<()> {
        self.waiting.push((content, pieces));
        if self.ticket.as_ref().is_none_or(Ticket::is_first) {
            self.pack_waiting()?;
        }
        Ok(())
    }

    /// Returns once every content is in a tar.
    pub(super) fn finish(mut self) -> Result<()> {
        let Some(ticket) = &self.ticket else { return self.tar.upload_if_nearly_full() };
        if !self.waiting.is_empty() {
            ticket.wait();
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

/// Hands out the tickets by which groups take turns. Groups must start in the order in which they took theirs, or all threads could end up waiting.
#[derive(Default)]
pub(super) struct TicketDispenser {
    next_number: u64,
    queue: Arc<Queue>,
}

#[derive(Default)]
struct Queue {
    /// The numbers of the tickets that have not been dropped.
    open: Mutex<BTreeSet<u64>>,
    changed: Condvar,
}

/// A ticket's turn comes when every earlier ticket has been dropped.
pub(super) struct Ticket {
    number: u64,
    queue: Arc<Queue>,
}

impl TicketDispenser {
    pub(super) fn take(&mut self) -> Ticket {
        let number = self.next_number;
        self.next_number += 1;
        self.queue.open.lock().insert(number);
        Ticket { number, queue: self.queue.clone() }
    }
}

impl Ticket {
    fn is_first(&self) -> bool {
        self.queue.open.lock().first() == Some(&self.number)
    }

    fn wait(&self) {
        let mut open = self.queue.open.lock();
        while open.first() != Some(&self.number) {
            self.queue.changed.wait(&mut open);
        }
    }
}

impl Drop for Ticket {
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
        let mut tickets = TicketDispenser::default();
        let first = tickets.take();
        let second = tickets.take();
        let third = tickets.take();
        assert!(first.is_first());
        drop(second);
        assert!(!third.is_first());
        drop(first);
        assert!(third.is_first());
    }
}
