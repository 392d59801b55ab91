//! Divides the examined entries into the groups that threads read, each weighed by the memory that it may hold.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;

use super::batch::{BATCH_ENTRIES, Batch, Entry, Examined, Load};
use super::context::Context;
use crate::format::bundle::{self, TAR_SIZE};
use crate::platform;
use crate::repository::Threads;
use crate::source::reading::Keep;
use crate::source::scan::Location;

const MIB: u64 = 1 << 20;
/// A file up to this size, or for a tar, is read once. A bigger one is read again for its upload.
const IN_MEMORY: u64 = 16 * MIB;
const GROUP_BYTES: u64 = 2 * MIB;
/// Less than this goes into the one tar that the ordered stage packs, so that a small change makes one chunk.
const WORTH_OWN_TAR: u64 = TAR_SIZE / 4;
const STRETCH_ENTRIES: usize = 8192;
const MOST_TARS_AT_ONCE: usize = 8;
/// A compressor with its verifier, and a block.
const TAR_MEMORY: u64 = 3 * MIB;

pub struct Group {
    pub batch: Batch<Examined>,
    /// Its reader also packs it. With one thread, a file is hashed, compressed and verified in one core's cache.
    pub own_tar: Option<Threads>,
}

/// How much the groups under way may weigh together.
pub fn budget() -> u64 {
    (platform::cores() as u64 * 12 * MIB).clamp(24 * MIB, 48 * MIB)
}

pub fn keep_for(context: &Context, size: u64, seems_stored: bool) -> Keep {
    match seems_stored {
        true => Keep::Nothing,
        false if size < IN_MEMORY.max(context.repository().settings.bundle_below) => Keep::Bytes,
        false => Keep::Checksum,
    }
}

pub struct Groups<I> {
    context: Arc<Context>,
    /// `None` once it has ended.
    examined: Option<I>,
    stretch: Stretch,
    /// The last of these is held back, in case the source ends right after it.
    ready: VecDeque<(u64, Group)>,
    own_tars: usize,
}

/// Consecutive entries, up to a tar's worth.
#[derive(Default)]
struct Stretch {
    batch: Batch<Examined>,
    load: Load,
    to_read: u64,
    to_pack: u64,
    largest: u64,
}

impl<I> Groups<I> {
    pub fn new(context: &Arc<Context>, examined: I) -> Self {
        let (stretch, ready) = Default::default();
        Self { context: context.clone(), examined: Some(examined), stretch, ready, own_tars: 0 }
    }

    fn add(&mut self, Batch { items, stale_rows }: Batch<Examined>) {
        let settings = self.context.repository().settings;
        self.stretch.batch.stale_rows.extend(stale_rows);
        for (location, examined) in items {
            let (size, is_member) = match &examined {
                Examined::Unread(unread) => {
                    (unread.stat.size, !unread.seems_stored && unread.stat.size < settings.bundle_below)
                }
                _ => (0, false),
            };
            let stands_alone = !is_member && size >= IN_MEMORY;
            if stands_alone {
                self.end_stretch();
            }
            let stretch = &mut self.stretch;
            stretch.load.add(&location, is_folder(&examined));
            stretch.to_read += if is_member { bundle::room_for(size) } else { size };
            stretch.to_pack += if is_member { bundle::room_for(size) } else { 0 };
            stretch.largest = stretch.largest.max(size);
            stretch.batch.items.push((location, examined));
            if stands_alone
                || stretch.to_read >= TAR_SIZE
                || stretch.batch.items.len() >= STRETCH_ENTRIES
                || stretch.load.holds_as_much_as(8)
            {
                self.end_stretch();
            }
        }
        // Where too little is for a tar, waiting for more would only hold the reading up.
        let may_fill_tar = self.stretch.to_pack * STRETCH_ENTRIES as u64 * 2 > WORTH_OWN_TAR * self.stretch.entries();
        if !(may_fill_tar && settings.tars_in_parallel) {
            self.end_stretch();
        }
    }

    fn end_stretch(&mut self) {
        let in_parallel = self.context.repository().settings.tars_in_parallel;
        self.give_stretch(in_parallel && self.stretch.to_pack >= WORTH_OWN_TAR);
    }

    /// Shares out the last of the packing, so that no core is left idle.
    fn end(&mut self) {
        self.examined = None;
        let is_long = self.own_tars > platform::cores();
        if is_long {
            self.give_stretch(true)
        } else {
            self.end_stretch()
        }
        for (weight, Group { batch, own_tar }) in std::mem::take(&mut self.ready) {
            if is_long && own_tar.is_some() {
                self.ready.extend(quarters(batch).map(|batch| (weight / 4, Group { batch, own_tar })));
            } else {
                // In a short run, a tar for each thread would be too many small ones.
                self.ready.push_back((weight, Group { batch, own_tar: own_tar.and(Some(Threads::All)) }));
            }
        }
    }

    fn give_stretch(&mut self, has_own_tar: bool) {
        let stretch = std::mem::take(&mut self.stretch);
        if has_own_tar {
            self.own_tars += 1;
            // Enough are under way to keep each core busy. As some only wait, they count for half.
            let least = budget() / (platform::cores().min(MOST_TARS_AT_ONCE) as u64 + 3);
            let memory = stretch.entries() * size_of::<(Location, Examined)>() as u64 + stretch.largest + TAR_MEMORY;
            self.ready.push_back((least.max(memory / 2), Group { batch: stretch.batch, own_tar: Some(Threads::One) }));
        } else {
            self.split(stretch.batch);
        }
    }

    fn split(&mut self, Batch { items, stale_rows }: Batch<Examined>) {
        let mut items = items.into_iter();
        let mut batch = Batch { items: Vec::new(), stale_rows };
        while items.len() > 0 || !batch.stale_rows.is_empty() {
            let mut to_read = 0;
            let mut memory = 0;
            let mut load = Load::default();
            batch.items.reserve(items.len().min(BATCH_ENTRIES));
            while to_read < GROUP_BYTES
                && !load.fills_batch()
                && let Some((location, examined)) = items.next()
            {
                load.add(&location, is_folder(&examined));
                if let Examined::Unread(unread) = &examined {
                    to_read += unread.stat.size;
                    memory += self.memory_to_read(unread.stat.size, unread.seems_stored);
                }
                batch.items.push((location, examined));
            }
            let group = Group { batch: std::mem::take(&mut batch), own_tar: None };
            self.ready.push_back((memory.max(GROUP_BYTES), group));
        }
    }

    fn memory_to_read(&self, size: u64, seems_stored: bool) -> u64 {
        let profile = self.context.repository().profile;
        match keep_for(&self.context, size, seems_stored) {
            Keep::Nothing => 0,
            // The queue to a remote store is long, and holds such files a second time.
            Keep::Bytes if profile.remote => 2 * size,
            Keep::Bytes => size,
            Keep::Checksum => profile.block_size as u64 + 4 * MIB,
        }
    }
}

fn is_folder(examined: &Examined) -> bool {
    matches!(examined, Examined::Settled(Entry::Folder { .. }))
}

fn quarters(Batch { items, mut stale_rows }: Batch<Examined>) -> impl Iterator<Item = Batch<Examined>> {
    let (length, mut items) = (items.len().div_ceil(4), items.into_iter());
    (0..4).map(move |_| Batch {
        items: items.by_ref().take(length).collect(),
        stale_rows: std::mem::take(&mut stale_rows),
    })
}

impl Stretch {
    fn entries(&self) -> u64 {
        self.batch.items.len() as u64
    }
}

impl<I: Iterator<Item = Result<Batch<Examined>>>> Iterator for Groups<I> {
    type Item = (u64, Result<Group>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.len() < 2
            && let Some(examined) = &mut self.examined
        {
            match examined.next() {
                Some(Ok(batch)) => self.add(batch),
                Some(Err(error)) => return Some((MIB, Err(error))),
                None => self.end(),
            }
        }
        self.ready.pop_front().map(|(weight, group)| (weight, Ok(group)))
    }
}
