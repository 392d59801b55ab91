//! Divides the examined entries into the groups that threads read, each weighed by the memory that it may hold.
//!
//! Entries first collect in a pending group. If it has enough small new files, it gets a tar of its own. Otherwise it
//! is split into small groups, which share a tar.

use std::collections::VecDeque;
use std::sync::Arc;

use super::context::RunContext;
use super::pack::{Ticket, TicketDispenser};
use super::stages::{BATCH_ENTRIES, Batch, BatchSize, Examined, Ingested, UnreadFile};
use crate::format::bundle::{self, TAR_SIZE};
use crate::platform;
use crate::repository::Result;
use crate::repository::blobs::Threads;
use crate::source::reading::Retain;
use crate::source::scan::EntryLocation;

const MIB: u64 = 1 << 20;
/// A file up to this size, or for a tar, is read once. A bigger one is read again for its upload.
const IN_MEMORY: u64 = 16 * MIB;
const SMALL_GROUP_BYTES: u64 = 2 * MIB;
/// Less than this goes into the shared tar, so that a small change makes one chunk.
const WORTH_OWN_TAR: u64 = TAR_SIZE / 4;
const PENDING_ENTRIES: usize = 8192;
/// A pending group may hold as many open folders and bytes of paths as this many batches.
const PENDING_BATCHES: usize = 8;
const MAX_TARS_AT_ONCE: usize = 8;
/// How many groups with their own tars may wait for a thread.
const WAITING_TARS: u64 = 2;
/// A compressor with its verifier, and a block.
const TAR_MEMORY: u64 = 3 * MIB;
/// The final groups of a long run are split this many ways, to keep every core busy.
const LAST_SHARES: usize = 4;

pub(super) struct Group {
    pub batch: Batch<Examined>,
    /// For the tars that it begins. With one, a file is hashed, compressed and verified in one core's cache.
    pub threads: Threads,
    /// Its place among the groups that share a tar.
    pub ticket: Option<Ticket>,
}

/// How much the groups under way may weigh together.
pub(super) fn budget() -> u64 {
    (platform::cores() as u64 * 12 * MIB).clamp(24 * MIB, 48 * MIB)
}

pub(super) fn what_to_retain(context: &RunContext, size: u64, seems_stored: bool) -> Retain {
    if seems_stored {
        Retain::Nothing
    } else if size < IN_MEMORY.max(context.writer().settings.bundle_below) {
        Retain::Bytes
    } else {
        Retain::Checksum
    }
}

pub(super) struct Groups<I> {
    context: Arc<RunContext>,
    /// `None` once it has ended.
    examined: Option<I>,
    pending: PendingGroup,
    /// The last of these is held back, in case the source ends right after it.
    ready: VecDeque<ReadyGroup>,
    own_tars: usize,
    tickets: TicketDispenser,
}

struct ReadyGroup {
    batch: Batch<Examined>,
    weight: u64,
    /// `None` if it shares a tar.
    own_tar: Option<Threads>,
}

/// Consecutive entries, up to a tar's worth.
#[derive(Default)]
struct PendingGroup {
    batch: Batch<Examined>,
    batch_size: BatchSize,
    bytes_to_read: u64,
    bytes_to_pack: u64,
    largest_file: u64,
}

impl PendingGroup {
    fn entries(&self) -> u64 {
        self.batch.items.len() as u64
    }

    fn is_full(&self) -> bool {
        self.bytes_to_read >= TAR_SIZE
            || self.batch.items.len() >= PENDING_ENTRIES
            || self.batch_size.holds_as_much_as(PENDING_BATCHES)
    }

    /// Whether, filled up at its present density, it would hold over half of `WORTH_OWN_TAR`.
    fn may_fill_tar(&self) -> bool {
        let projected_bytes = self.bytes_to_pack * PENDING_ENTRIES as u64 / self.entries().max(1);
        projected_bytes > WORTH_OWN_TAR / 2
    }
}

impl<I> Groups<I> {
    pub(super) fn new(context: &Arc<RunContext>, examined: I) -> Self {
        Self {
            context: context.clone(),
            examined: Some(examined),
            pending: PendingGroup::default(),
            ready: VecDeque::new(),
            own_tars: 0,
            tickets: TicketDispenser::default(),
        }
    }

    fn add_batch(&mut self, batch: Batch<Examined>) {
        self.pending.batch.stale_rows.extend(batch.stale_rows);
        for (location, examined) in batch.items {
            self.add_entry(location, examined);
        }
        // Wait for more entries only if the pending ones may fill a tar of their own. Otherwise that delays the reading.
        if !self.context.writer().settings.tars_in_parallel || !self.pending.may_fill_tar() {
            self.end_pending();
        }
    }

    fn add_entry(&mut self, location: EntryLocation, examined: Examined) {
        let mut size = 0;
        let mut is_for_tar = false;
        if let Examined::Unread(file) = &examined {
            size = file.stat.size;
            is_for_tar = !file.seems_stored && self.fits_in_tar(file);
        }
        let stands_alone = !is_for_tar && size >= IN_MEMORY;
        if stands_alone {
            self.end_pending();
        }
        let pending = &mut self.pending;
        pending.batch_size.add(&location, is_folder(&examined));
        if is_for_tar {
            pending.bytes_to_read += bundle::room_for(size);
            pending.bytes_to_pack += bundle::room_for(size);
        } else {
            pending.bytes_to_read += size;
        }
        pending.largest_file = pending.largest_file.max(size);
        pending.batch.items.push((location, examined));
        if stands_alone || pending.is_full() {
            self.end_pending();
        }
    }

    fn fits_in_tar(&self, file: &UnreadFile) -> bool {
        file.stat.size < self.context.writer().settings.bundle_below
    }

    fn end_pending(&mut self) {
        let pending = std::mem::take(&mut self.pending);
        if self.context.writer().settings.tars_in_parallel && pending.bytes_to_pack >= WORTH_OWN_TAR {
            self.push_with_own_tar(pending);
        } else {
            self.push_small_groups(pending.batch);
        }
    }

    /// Shares out the last of the packing, so that no core is left idle.
    fn end_source(&mut self) {
        self.examined = None;
        let is_long_run = self.own_tars > platform::cores();
        if is_long_run {
            let pending = std::mem::take(&mut self.pending);
            self.push_with_own_tar(pending);
        } else {
            self.end_pending();
        }
        for mut group in std::mem::take(&mut self.ready) {
            if group.own_tar.is_none() {
                self.ready.push_back(group);
            } else if is_long_run {
                self.push_shares(group);
            } else {
                // In a short run, a tar for each thread would be too many small ones.
                group.own_tar = Some(Threads::All);
                self.ready.push_back(group);
            }
        }
    }

    fn push_shares(&mut self, group: ReadyGroup) {
        let Batch { items, mut stale_rows } = group.batch;
        let share_length = items.len().div_ceil(LAST_SHARES);
        let mut items = items.into_iter();
        for _ in 0..LAST_SHARES {
            let share = items.by_ref().take(share_length).collect();
            let batch = Batch { items: share, stale_rows: std::mem::take(&mut stale_rows) };
            self.ready.push_back(ReadyGroup {
                batch,
                weight: group.weight / LAST_SHARES as u64,
                own_tar: group.own_tar,
            });
        }
    }

    fn push_with_own_tar(&mut self, pending: PendingGroup) {
        self.own_tars += 1;
        let most_under_way = platform::cores().min(MAX_TARS_AT_ONCE) as u64 + WAITING_TARS;
        let entry_memory = pending.entries() * size_of::<(EntryLocation, Examined, UnreadFile)>() as u64;
        let memory = entry_memory + pending.largest_file + TAR_MEMORY;
        // Some of the groups under way only wait, so each counts for half its memory.
        let weight = (memory / 2).max(budget() / most_under_way);
        self.ready.push_back(ReadyGroup { batch: pending.batch, weight, own_tar: Some(Threads::One) });
    }

    fn push_small_groups(&mut self, batch: Batch<Examined>) {
        let mut stale_rows = batch.stale_rows;
        let mut items = batch.items.into_iter().peekable();
        while items.len() > 0 || !stale_rows.is_empty() {
            let capacity = items.len().min(BATCH_ENTRIES);
            let mut batch = Batch { items: Vec::with_capacity(capacity), stale_rows: std::mem::take(&mut stale_rows) };
            let mut bytes_to_read = 0;
            let mut memory = 0;
            let mut batch_size = BatchSize::default();
            while bytes_to_read < SMALL_GROUP_BYTES && !batch_size.fills_batch() {
                // The entries before a long file need not wait for it, so a stop finds them done.
                let joins = |(_, examined): &(EntryLocation, Examined)| batch.items.is_empty() || !is_long(examined);
                let Some((location, examined)) = items.next_if(joins) else { break };
                batch_size.add(&location, is_folder(&examined));
                if let Examined::Unread(file) = &examined {
                    bytes_to_read += file.stat.size;
                    memory += self.memory_to_read(file);
                }
                batch.items.push((location, examined));
            }
            self.ready.push_back(ReadyGroup { batch, weight: memory.max(SMALL_GROUP_BYTES), own_tar: None });
        }
    }

    fn memory_to_read(&self, file: &UnreadFile) -> u64 {
        let profile = self.context.writer().profile;
        let size = file.stat.size;
        match what_to_retain(&self.context, size, file.seems_stored) {
            Retain::Nothing => 0,
            // The queue to a remote store is long, and holds such files a second time.
            Retain::Bytes if profile.remote => 2 * size,
            Retain::Bytes => size,
            Retain::Checksum => profile.block_size as u64 + 4 * MIB,
        }
    }

    fn start(&mut self, group: ReadyGroup) -> Group {
        let batch = group.batch;
        if let Some(threads) = group.own_tar {
            return Group { batch, threads, ticket: None };
        }
        // A group of large files takes no ticket, or every later group would wait for it.
        let may_pack = batch.items.iter().any(|(_, examined)| match examined {
            Examined::Unread(file) => self.fits_in_tar(file),
            Examined::Done(_) => false,
        });
        let ticket = if may_pack { Some(self.tickets.take()) } else { None };
        Group { batch, threads: Threads::All, ticket }
    }
}

fn is_long(examined: &Examined) -> bool {
    matches!(examined, Examined::Unread(file) if file.stat.size >= SMALL_GROUP_BYTES)
}

fn is_folder(examined: &Examined) -> bool {
    matches!(examined, Examined::Done(Ingested::Folder { .. }))
}

impl<I: Iterator<Item = Result<Batch<Examined>>>> Iterator for Groups<I> {
    /// A group comes with its weight.
    type Item = (u64, Result<Group>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.len() < 2
            && let Some(examined) = &mut self.examined
        {
            match examined.next() {
                Some(Ok(batch)) => self.add_batch(batch),
                Some(Err(error)) => return Some((MIB, Err(error))),
                None => self.end_source(),
            }
        }
        let group = self.ready.pop_front()?;
        Some((group.weight, Ok(self.start(group))))
    }
}
