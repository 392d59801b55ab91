//! The chunk index: which chunk holds each content.
//!
//! Beyond the first 12 MiB, entries lie in a temporary file. Memory then holds four bytes for each stored one, and
//! about twelve for each new one.

mod reader;
mod save;
mod table;
mod unsaved;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use parking_lot::{Mutex, RwLock};

use super::{Damaged, Repository, survive};
use crate::format::shard::{self, IndexEntry};
use crate::format::{ContentHash, Malformed, layout};
use crate::parallel::{in_flight, map_in_flight};
use crate::store::ETag;
use table::Table;
use unsaved::Unsaved;

pub use save::ShardChanges;

pub struct Index {
    repository: Arc<Repository>,
    state: RwLock<State>,
    /// How often a failed lookup has had the shards listed again, to no avail.
    rechecks: Mutex<u32>,
}

struct State {
    /// Every blob under `chunk-index/`, by what follows that prefix.
    shards: BTreeMap<String, Arc<Shard>>,
    /// Those that no parent hides.
    reachable: Vec<(String, Arc<Shard>)>,
    /// For each of those, the start of the lowest hash that it can have.
    lowest: Vec<u32>,
    table: Table,
    unsaved: Unsaved,
}

struct Shard {
    etag: ETag,
    loaded: OnceLock<Result<Loaded, Damaged>>,
}

impl Shard {
    fn new(etag: ETag) -> Arc<Self> {
        Arc::new(Self { etag, loaded: OnceLock::new() })
    }
}

struct Loaded {
    first_slot: u32,
    /// The start of each hash, in the order of the slots, which is sorted.
    starts: Vec<u32>,
}

impl Index {
    /// Lists the shards. Each is read when it is first needed.
    pub fn open(repository: &Arc<Repository>) -> Result<Self> {
        let state = State::new(list(repository, "")?, repository)?;
        Ok(Self { repository: repository.clone(), state: RwLock::new(state), rechecks: Mutex::new(0) })
    }

    /// Reads every shard that a lookup can reach, many at a time, and returns those that are damaged.
    pub fn load_all(&self) -> Result<Vec<Damaged>> {
        let state = self.state.read();
        let damage = map_in_flight(self.repository.profile.small_requests, &state.reachable, |(prefix, shard)| {
            self.load(&state, prefix, shard).map(|loaded| loaded.as_ref().err().cloned())
        })?;
        Ok(damage.into_iter().flatten().collect())
    }

    /// The same, for work that cannot go on without the whole index.
    pub fn require_all(&self) -> Result<()> {
        match self.load_all()?.into_iter().next() {
            Some(damage) => anyhow::bail!("{damage}; `arius-run repair` rebuilds the index"),
            None => Ok(()),
        }
    }

    pub fn lookup(&self, content: ContentHash) -> Result<Option<IndexEntry>> {
        Ok(self.locate(content)?.map(|(_, entry)| entry))
    }

    /// An entry, and a small number that is its own until the index is saved.
    pub fn locate(&self, content: ContentHash) -> Result<Option<(u32, IndexEntry)>> {
        let state = self.state.read();
        let start = start_of(content);
        if let Some(found) = state.table.find(content, state.unsaved.slots(start))? {
            return Ok(Some(found));
        }
        let Some((prefix, shard)) = state.shard_of(content) else { return Ok(None) };
        let Loaded { first_slot, starts } = self.load(&state, prefix, shard)?.as_ref().map_err(Clone::clone)?;
        let below = starts.partition_point(|other| *other < start);
        let alike = starts[below..].iter().take_while(|other| **other == start);
        state.table.find(content, (first_slot + below as u32..).take(alike.count()))
    }

    /// The name of the shard that has, or should have, this content.
    pub fn shard_for(&self, content: ContentHash) -> String {
        blob_name(self.state.read().route(&content.digits()))
    }

    /// The chunks must be committed. An entry replaces any other for its content.
    pub fn add(&self, entries: &[IndexEntry]) -> Result<()> {
        let mut state = self.state.write();
        let first_slot = state.table.append(&pack(entries))?;
        entries.iter().zip(first_slot..).for_each(|(entry, slot)| state.unsaved.insert(start_of(entry.content), slot));
        Ok(())
    }

    pub fn unsaved(&self) -> usize {
        self.state.read().unsaved.count()
    }

    /// Visits the stored entries of every reachable shard that can be read, with their numbers.
    pub fn for_each(&self, mut visit: impl FnMut(u32, IndexEntry) -> Result<()>) -> Result<()> {
        let state = self.state.read();
        for (prefix, shard) in &state.reachable {
            if let Ok(loaded) = self.load(&state, prefix, shard)? {
                let entries = state.table.read(loaded.first_slot, loaded.starts.len())?;
                entries.into_iter().zip(loaded.first_slot..).try_for_each(|(entry, slot)| visit(slot, entry))?;
            }
        }
        Ok(())
    }

    /// Visits each stored shard's entries once, keeping none: also those of shards that a parent hides.
    pub fn read_every_shard(
        &self,
        visit: impl Fn(Result<Vec<IndexEntry>, Damaged>) -> Result<()> + Sync,
    ) -> Result<()> {
        let state = self.state.read();
        in_flight(
            self.repository.profile.small_requests,
            state.shards.keys().filter(|name| shard::is_prefix(name)),
            |prefix| visit(survive(self.read_shard(prefix).map(|(entries, _)| entries))?),
        )
    }

    /// Changes whenever any shard does.
    pub fn checksum(&self) -> String {
        let listing: String =
            self.state.read().shards.iter().map(|(name, shard)| format!("{name} {}\n", shard.etag.0)).collect();
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(listing.as_bytes()))
    }

    fn load<'a>(&self, state: &State, prefix: &str, shard: &'a Shard) -> Result<&'a Result<Loaded, Damaged>> {
        if let Some(loaded) = shard.loaded.get() {
            return Ok(loaded);
        }
        self.repository.monitor.stop.check_grace()?;
        let loaded = match survive(self.fetch(prefix, &shard.etag))? {
            Ok(packed) => {
                let starts =
                    packed.as_chunks().0.iter().map(|entry| start_of(IndexEntry::unpack(entry).content)).collect();
                Ok(Loaded { first_slot: state.table.append(&packed)?, starts })
            }
            Err(damage) => Err(damage),
        };
        Ok(shard.loaded.get_or_init(|| loaded))
    }

    fn fetch(&self, prefix: &str, etag: &ETag) -> Result<Vec<u8>> {
        let (cache, name) = (&self.repository.cache, blob_name(prefix));
        if let Some(packed) = cache.get(&name, &etag.0) {
            return Ok(packed);
        }
        match survive(self.read_shard(prefix))? {
            Ok((entries, etag)) => {
                let packed = pack(&entries);
                cache.put(&name, &etag.0, &packed);
                Ok(packed)
            }
            // Readers take no lock, so a writer may have split or merged this shard since it was listed.
            Err(Damaged { cause: None, .. }) => {
                let shards = list(&self.repository, &prefix[..2])?;
                let overlapping =
                    reachable(&shards).filter(|other| other.starts_with(prefix) || prefix.starts_with(*other));
                let entries: Vec<_> = overlapping.map(|other| Ok(self.read_shard(other)?.0)).collect::<Result<_>>()?;
                Ok(pack(&entries.concat()))
            }
            Err(damage) => Err(damage.into()),
        }
    }

    fn read_shard(&self, prefix: &str) -> Result<(Vec<IndexEntry>, ETag)> {
        self.repository.read_blob(&blob_name(prefix), shard::LIMIT, |text| {
            let entries = shard::parse(&text)?;
            let belongs = |entry: &IndexEntry| entry.content.digits().starts_with(prefix.as_bytes());
            let in_place = entries.first().into_iter().chain(entries.last()).all(belongs);
            if in_place { Ok(entries) } else { Err(Malformed::new("it holds another shard's entries")) }
        })
    }
}

impl State {
    fn new(shards: BTreeMap<String, Arc<Shard>>, repository: &Repository) -> Result<Self> {
        let reachable: Vec<_> = reachable(&shards).map(|prefix| (prefix.clone(), shards[prefix].clone())).collect();
        let lowest =
            reachable.iter().map(|(prefix, _)| ContentHash::parse(format!("{prefix:0<64}")).map_or(0, start_of));
        let (lowest, table) = (lowest.collect(), Table::new(repository.state.scratch())?);
        Ok(Self { shards, reachable, lowest, table, unsaved: Unsaved::default() })
    }

    fn shard_of(&self, content: ContentHash) -> Option<&(String, Arc<Shard>)> {
        let (start, digits) = (start_of(content), content.digits());
        let below = &self.lowest[..self.lowest.partition_point(|lowest| *lowest <= start)];
        // Only shards with names of over eight digits can share a start.
        let candidates = (0..below.len()).rev().take_while(|at| below.last() == Some(&below[*at]));
        candidates.map(|at| &self.reachable[at]).find(|(prefix, _)| digits.starts_with(prefix.as_bytes()))
    }

    /// The shard that decides for a hash, or the one to create for it. A parent wins over its children.
    fn route<'a>(&self, digits: &'a [u8; 64]) -> &'a str {
        let digits = str::from_utf8(digits).expect("hex digits are ASCII");
        let decides = |prefix: &&str| under(&self.shards, prefix).next().is_none_or(|first| first == prefix);
        (2..64).map(|length| &digits[..length]).find(decides).unwrap_or(digits)
    }
}

fn under<'a>(shards: &'a BTreeMap<String, Arc<Shard>>, prefix: &'a str) -> impl Iterator<Item = &'a String> {
    use std::ops::Bound::{Included, Unbounded};
    let names = shards.range::<str, _>((Included(prefix), Unbounded)).map(|(name, _)| name);
    names.take_while(move |name| name.starts_with(prefix))
}

fn reachable(shards: &BTreeMap<String, Arc<Shard>>) -> impl Iterator<Item = &String> {
    let is_hidden = |name: &str| (2..name.len()).any(|length| shards.contains_key(&name[..length]));
    shards.keys().filter(move |name| shard::is_prefix(name) && !is_hidden(name))
}

fn list(repository: &Repository, prefix: &str) -> Result<BTreeMap<String, Arc<Shard>>> {
    let prefix = blob_name(prefix);
    let mut shards = BTreeMap::new();
    for blob in repository.store.list(&prefix) {
        let blob = blob?;
        let name = &blob.name[layout::SHARDS.len()..];
        // Any other name, such as a copy `ab (1)`, is not ours to read or delete.
        if shard::is_prefix(name) {
            shards.insert(name.to_owned(), Shard::new(blob.etag));
        }
    }
    Ok(shards)
}

fn blob_name(prefix: &str) -> String {
    format!("{}{prefix}", layout::SHARDS)
}

fn pack(entries: &[IndexEntry]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(entries.len() * IndexEntry::PACKED);
    entries.iter().for_each(|entry| entry.pack(&mut packed));
    packed
}

/// The first eight digits of a hash.
fn start_of(content: ContentHash) -> u32 {
    u32::from_be_bytes(content.0.as_chunks().0[0])
}
