//! Divides the examined entries into the groups that threads read, each weighed by the memory that it may hold.

use std::collections::VecDeque;
use std::iter::Fuse;
use std::sync::Arc;

use anyhow::Result;

use super::examine::{self, Batch, Context, Fate, Item};
use crate::format::bundle::{self, TAR_SIZE};
use crate::platform;
use crate::repository::Threads;
use crate::source::reading::Keep;
use crate::source::scan::What;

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
    pub batch: Batch,
    /// Its reader also packs it. With one thread, a file is hashed, compressed and verified in one core's cache.
    pub own_tar: Option<Threads>,
}

/// How much the groups under way may weigh together.
pub fn budget() -> u64 {
    (platform::cores() as u64 * 12 * MIB).clamp(24 * MIB, 48 * MIB)
}

pub fn keep_for(context: &Context, size: u64, seems_held: bool) -> Keep {
    match seems_held {
        true => Keep::Nothing,
        false if size < IN_MEMORY.max(context.writer.repository.settings.bundle_below) => Keep::Bytes,
        false => Keep::Checksum,
    }
}

pub struct Groups<I> {
    context: Arc<Context>,
    examined: Fuse<I>,
    stretch: Stretch,
    ready: VecDeque<(u64, Result<Group>)>,
}

/// Consecutive entries, up to a tar's worth.
#[derive(Default)]
struct Stretch {
    batch: Batch,
    folders: usize,
    to_read: u64,
    to_pack: u64,
    largest: u64,
}

impl<I: Iterator> Groups<I> {
    pub fn new(context: &Arc<Context>, examined: I) -> Self {
        let (stretch, ready) = Default::default();
        Self { context: context.clone(), examined: examined.fuse(), stretch, ready }
    }

    fn add(&mut self, Batch { items, stale_rows }: Batch) {
        let settings = self.context.writer.repository.settings;
        self.stretch.batch.stale_rows.extend(stale_rows);
        for item in items {
            let (size, is_member) = match &item.fate {
                Fate::Unread(unread) => {
                    (unread.stat.size, !unread.seems_held && unread.stat.size < settings.bundle_below)
                }
                _ => (0, false),
            };
            let stands_alone = !is_member && size >= IN_MEMORY;
            if stands_alone {
                self.end_stretch();
            }
            let stretch = &mut self.stretch;
            stretch.folders += usize::from(matches!(item.found.what, What::Folder { .. }));
            stretch.to_read += if is_member { bundle::room_for(size) } else { size };
            stretch.to_pack += if is_member { bundle::room_for(size) } else { 0 };
            stretch.largest = stretch.largest.max(size);
            stretch.batch.items.push(item);
            if stands_alone
                || stretch.to_read >= TAR_SIZE
                || stretch.batch.items.len() >= STRETCH_ENTRIES
                || stretch.folders >= 8 * examine::folders_per_batch()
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
        let stretch = std::mem::take(&mut self.stretch);
        let in_parallel = self.context.writer.repository.settings.tars_in_parallel;
        if in_parallel && stretch.to_pack >= WORTH_OWN_TAR {
            // Enough are under way to keep each core busy. As some only wait, they count for half.
            let least = budget() / (platform::cores().min(MOST_TARS_AT_ONCE) as u64 + 2);
            let memory = stretch.entries() * size_of::<Item>() as u64 + stretch.largest + TAR_MEMORY;
            self.ready
                .push_back((least.max(memory / 2), Ok(Group { batch: stretch.batch, own_tar: Some(Threads::One) })));
        } else {
            self.split(stretch.batch);
        }
    }

    fn split(&mut self, Batch { items, stale_rows }: Batch) {
        let profile = self.context.writer.repository.profile;
        let (mut items, mut batch) = (items.into_iter(), Batch { items: Vec::new(), stale_rows });
        while items.len() > 0 || !batch.stale_rows.is_empty() {
            let (mut to_read, mut weight, mut folders) = (0, 0, 0);
            batch.items.reserve(items.len().min(examine::BATCH_ENTRIES));
            while to_read < GROUP_BYTES
                && batch.items.len() < examine::BATCH_ENTRIES
                && folders < examine::folders_per_batch()
                && let Some(item) = items.next()
            {
                folders += usize::from(matches!(item.found.what, What::Folder { .. }));
                if let Fate::Unread(unread) = &item.fate {
                    to_read += unread.stat.size;
                    weight += match keep_for(&self.context, unread.stat.size, unread.seems_held) {
                        Keep::Nothing => 0,
                        // The queue to a remote store is long, and holds such files a second time.
                        Keep::Bytes => unread.stat.size << u32::from(profile.remote),
                        Keep::Checksum => profile.block_size as u64 + 4 * MIB,
                    };
                }
                batch.items.push(item);
            }
            let group = Group { batch: std::mem::take(&mut batch), own_tar: None };
            self.ready.push_back((weight.max(GROUP_BYTES), Ok(group)));
        }
    }
}

impl Stretch {
    fn entries(&self) -> u64 {
        self.batch.items.len() as u64
    }
}

impl<I: Iterator<Item = Result<Batch>>> Iterator for Groups<I> {
    type Item = (u64, Result<Group>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.len() < 2 {
            match self.examined.next() {
                Some(Ok(batch)) => self.add(batch),
                Some(Err(error)) => return Some((MIB, Err(error))),
                None => {
                    self.end_stretch();
                    // The last two share out their compression, so that no core is left idle at the end.
                    let groups = self.ready.iter_mut().rev().take(2).flat_map(|(_, group)| group);
                    groups.flat_map(|group| &mut group.own_tar).for_each(|threads| *threads = Threads::All);
                    break;
                }
            }
        }
        self.ready.pop_front()
    }
}
