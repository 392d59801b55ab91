//! The index: which chunk holds each content. It is stored as shards, by the digits that a content's hash starts with.
//!
//! Beyond the first 12 MiB, entries lie in a temporary file. Memory then holds four bytes for each stored one, and
//! about twelve for each new one.

mod save;
mod shards;
mod table;
mod unsaved;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::{BlobId, Damage, Error, Reader, Result};
use crate::format::ContentHash;
use crate::format::shard::IndexEntry;
use crate::parallel::{in_flight, map_in_flight};
use shards::{Shards, leading_bits};

pub(crate) use save::RootEntries;

/// A lost shard makes thousands of lookups fail, and they must not each cost a listing.
const MAX_FRUITLESS_REFRESHES: u32 = 4;
const MOST_SHARDS_FROM: u64 = 16 << 20;

/// What the index says about one content.
#[derive(Clone, Debug)]
pub(crate) enum Lookup {
    Found {
        /// A small number that is this entry's own until the index is saved or refreshed.
        slot: u32,
        entry: IndexEntry,
    },
    Absent,
    /// The shard that would know is damaged.
    Unknown(Damage),
}

pub(crate) struct Index {
    reader: Arc<Reader>,
    shards: RwLock<Shards>,
    /// How often a failed lookup has had the shards listed again, and found them unchanged.
    fruitless_refreshes: Mutex<u32>,
}

impl Index {
    /// Lists the shards. Each is read when it is first needed.
    pub(crate) fn open(reader: &Arc<Reader>) -> Result<Self> {
        let shards = Shards::new(shards::list(reader, "")?, reader)?;
        Ok(Self { reader: reader.clone(), shards: RwLock::new(shards), fruitless_refreshes: Mutex::new(0) })
    }

    /// Reads every shard that a lookup can reach, many at a time, and returns what is wrong with any of them.
    pub(crate) fn load_all(&self) -> Result<Vec<Damage>> {
        let shards = self.shards.read();
        let damage = map_in_flight(self.reader.profile.small_requests, shards.reachable(), |shard| {
            match shards.load(&self.reader, shard) {
                Ok(_) => Ok(None),
                Err(Error::Damage(damage)) => Ok(Some(damage)),
                Err(error) => Err(error),
            }
        })?;
        Ok(damage.into_iter().flatten().collect())
    }

    /// The same, for work that cannot go on without the whole index.
    pub(crate) fn require_all(&self) -> Result<()> {
        match self.load_all()?.first() {
            Some(damage) => Err(needs_repair(damage)),
            None => Ok(()),
        }
    }

    /// Reads every shard at once if a split file of this size would otherwise wait for most of them, one at a time.
    pub(crate) fn prefetch_for_pieces(&self, file_size: u64) -> Result<()> {
        if self.reader.profile.remote && file_size >= MOST_SHARDS_FROM {
            // A damaged shard is reported by the lookup that needs it.
            self.load_all()?;
        }
        Ok(())
    }

    pub(crate) fn look_up(&self, content: ContentHash) -> Result<Lookup> {
        let shards = self.shards.read();
        let bits = leading_bits(content);
        let mut found = shards.table.find(content, shards.unsaved.slots(bits))?;
        if found.is_none()
            && let Some(shard) = shards.shard_of(content)
        {
            found = match shards.load(&self.reader, shard) {
                Ok(loaded) => shards.table.find(content, loaded.slots(bits))?,
                Err(Error::Damage(damage)) => return Ok(Lookup::Unknown(damage)),
                Err(error) => return Err(error),
            };
        }
        Ok(match found {
            Some((slot, entry)) => Lookup::Found { slot, entry },
            None => Lookup::Absent,
        })
    }

    /// As `look_up`, where a damaged shard is an error.
    pub(crate) fn get(&self, content: ContentHash) -> Result<Option<IndexEntry>> {
        match self.look_up(content)? {
            Lookup::Found { entry, .. } => Ok(Some(entry)),
            Lookup::Absent => Ok(None),
            Lookup::Unknown(damage) => Err(damage.into()),
        }
    }

    /// The entry of a content that a snapshot names. The index must have that, so its absence is [`Error::Damage`].
    ///
    /// This is for readers. They hold no lock, so a writer may have changed the shards since they were listed.
    pub(crate) fn require(&self, content: ContentHash) -> Result<IndexEntry> {
        if let Lookup::Found { entry, .. } = self.look_up(content)? {
            return Ok(entry);
        }
        // A listing that is taken while shards split or merge can miss both the old ones and the new.
        let mut fruitless_refreshes = self.fruitless_refreshes.lock();
        if *fruitless_refreshes < MAX_FRUITLESS_REFRESHES && !self.refresh()? {
            *fruitless_refreshes += 1;
        }
        drop(fruitless_refreshes);
        if let Some(entry) = self.get(content)? {
            return Ok(entry);
        }
        let shard = self.shard_for(content);
        if self.shards.read().shard_of(content).is_none() {
            return Err(Damage::Missing(shard).into());
        }
        Err(Damage::corrupt(shard, "it lacks content that a snapshot names").into())
    }

    /// Takes up what writers have changed, and returns whether they have. Entries then have new slots.
    pub(crate) fn refresh(&self) -> Result<bool> {
        let listed = shards::list(&self.reader, "")?;
        let mut shards = self.shards.write();
        if listed == shards.etags {
            return Ok(false);
        }
        *shards = Shards::new(listed, &self.reader)?;
        Ok(true)
    }

    /// The shard that has, or should have, this content.
    pub(crate) fn shard_for(&self, content: ContentHash) -> BlobId {
        BlobId::Shard(self.shards.read().prefix_for(content))
    }

    /// Adds entries, each in place of any other for its content. Their chunks must be committed.
    pub(super) fn add(&self, entries: &[IndexEntry]) -> Result<()> {
        let mut shards = self.shards.write();
        let first_slot = shards.table.append(&shards::pack(entries))?;
        for (entry, slot) in entries.iter().zip(first_slot..) {
            shards.unsaved.insert(leading_bits(entry.content), slot);
        }
        Ok(())
    }

    pub(crate) fn unsaved_entries(&self) -> usize {
        self.shards.read().unsaved.count()
    }

    /// Visits the stored entries of every reachable shard, with their slots. Damaged shards are left out.
    pub(crate) fn for_each_readable(&self, mut visit: impl FnMut(u32, IndexEntry) -> Result<()>) -> Result<()> {
        let shards = self.shards.read();
        for shard in shards.reachable() {
            let loaded = match shards.load(&self.reader, shard) {
                Ok(loaded) => loaded,
                Err(Error::Damage(_)) => continue,
                Err(error) => return Err(error),
            };
            for (entry, slot) in shards.entries_of(loaded)?.into_iter().zip(loaded.first_slot..) {
                visit(slot, entry)?;
            }
        }
        Ok(())
    }

    /// Reads each stored shard once and keeps none, those that a parent hides included.
    pub(crate) fn read_every_shard(
        &self,
        visit: impl Fn(Result<Vec<IndexEntry>, Damage>) -> Result<()> + Sync,
    ) -> Result<()> {
        let shards = self.shards.read();
        in_flight(self.reader.profile.small_requests, shards.etags.keys(), |prefix| {
            match shards::read(&self.reader, prefix) {
                Ok((entries, _etag)) => visit(Ok(entries)),
                Err(Error::Damage(damage)) => visit(Err(damage)),
                Err(error) => Err(error),
            }
        })
    }

    /// Changes whenever any shard does.
    pub(crate) fn checksum(&self) -> String {
        let shards = self.shards.read();
        let listing: String = shards.etags.iter().map(|(prefix, etag)| format!("{prefix} {}\n", etag.0)).collect();
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(listing.as_bytes()))
    }
}

fn needs_repair(damage: &Damage) -> Error {
    Error::Refused(format!("{damage}; `arius-run repair` rebuilds the index"))
}
