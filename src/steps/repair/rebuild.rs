//! Works out the index from every source of evidence. Only tars are held in memory; SQLite sorts the rest on disk.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::Report;
use crate::format::bundle::Member;
use crate::format::layout::{self, ChunkKind};
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::parallel::in_flight;
use crate::repository::catalog::Chunk;
use crate::repository::{ChunkWriter, survive};
use crate::spool::Spool;

const SORT_FAILED: &str = "cannot sort the index in a temporary file";

/// Something that says where a content is.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Claim {
    Large(IndexEntry),
    Old { chunk: ChunkHash, size: u64 },
    Manifest { tar: ChunkHash, size: u64 },
    Thin { parent: ChunkHash, size: u64 },
}

pub struct Rebuild<'a> {
    writer: &'a ChunkWriter,
    claims: Claims,
    /// Tars, and chunks without metadata, which may be tars.
    containers: HashMap<ChunkHash, Chunk>,
    /// Where a container has no metadata, its length according to the old index.
    old_sizes: HashMap<ChunkHash, u64>,
    pub wrong_length: BTreeSet<ChunkHash>,
    with_manifest: HashSet<ChunkHash>,
}

struct Claims(Mutex<Connection>);

impl Claims {
    fn add(&self, claims: impl IntoIterator<Item = (ContentHash, Claim)>) -> Result<()> {
        let database = self.0.lock();
        let mut insert = database.prepare_cached("INSERT INTO claims VALUES (?, ?)")?;
        for (content, claim) in claims {
            insert.execute((&content.0, &*postcard::to_slice(&claim, &mut [0; 128])?)).context(SORT_FAILED)?;
        }
        Ok(())
    }
}

pub struct Resolved {
    entries: Spool<IndexEntry>,
    thin_to_write: Spool<IndexEntry>,
    manifests_to_write: HashMap<ChunkHash, Vec<Member>>,
    /// The chunks that were some content's only home, and whether thin chunks still point at them.
    missing: BTreeMap<ChunkHash, bool>,
    /// What those chunks held.
    pub lost: Vec<(ContentHash, ChunkHash)>,
}

impl<'a> Rebuild<'a> {
    /// One listing of the chunks, and one reading of the old shards.
    pub fn gather(writer: &'a ChunkWriter, report: &mut Report) -> Result<Self> {
        let claims =
            Claims(Mutex::new(crate::database::scratch("CREATE TABLE claims (content BLOB, claim BLOB); BEGIN")?));
        let (mut containers, mut wrong_length) = (HashMap::new(), BTreeSet::new());
        (report.listed_chunks, report.skipped_chunks) = (0, 0);
        for chunk in writer.repository.list_chunks()? {
            let chunk = chunk?;
            let content = chunk.hash.own_content();
            report.listed_chunks += 1;
            wrong_length.extend((chunk.holds_data() && chunk.is_cut_or_grown()).then_some(chunk.hash));
            match chunk.kind() {
                Some(ChunkKind::Thin { parent, size }) => claims.add([(content, Claim::Thin { parent, size })])?,
                _ if !chunk.holds_data() => report.skipped_chunks += 1,
                Some(ChunkKind::Large { size: Some(size) }) => {
                    claims.add([(content, Claim::Large(chunk.entry(content, size)))])?
                }
                _ => drop(containers.insert(chunk.hash, chunk)),
            }
        }
        let old_sizes = Mutex::new(HashMap::new());
        writer.index.read_every_shard(|entries| {
            let entries = entries.unwrap_or_else(|damage| {
                writer.repository.monitor.notice(format!("{damage}; it is rebuilt"));
                Vec::new()
            });
            let is_bare = |entry: &&IndexEntry| {
                containers.get(&entry.chunk).is_some_and(|chunk| chunk.committed_size().is_none())
            };
            old_sizes.lock().extend(entries.iter().filter(is_bare).map(|entry| (entry.chunk, entry.stored_size)));
            claims.add(entries.iter().map(|entry| (entry.content, Claim::Old { chunk: entry.chunk, size: entry.size })))
        })?;
        let old_sizes = old_sizes.into_inner();
        wrong_length
            .extend(old_sizes.iter().filter(|(hash, size)| containers[*hash].size != **size).map(|(hash, _)| *hash));
        Ok(Self { writer, claims, containers, old_sizes, wrong_length, with_manifest: HashSet::new() })
    }

    /// A manifest counts only if its tar exists.
    pub fn add_bundles(&mut self) -> Result<()> {
        let repository = &self.writer.repository;
        let tars: Vec<ChunkHash> = repository.hashes_under(layout::BUNDLES)?.into_iter().collect();
        let readable = Mutex::new(HashSet::new());
        let existing = tars.into_iter().filter(|tar| self.containers.contains_key(tar));
        in_flight(repository.profile.small_requests.min(16), existing, |tar| {
            let Ok(members) = survive(repository.read_bundle(tar))? else { return Ok(()) };
            readable.lock().insert(tar);
            self.claims
                .add(members.into_iter().map(|member| (member.content, Claim::Manifest { tar, size: member.size })))
        })?;
        self.with_manifest = readable.into_inner();
        Ok(())
    }

    pub fn resolve(self, report: &mut Report) -> Result<Resolved> {
        let scratch = self.writer.repository.state.scratch();
        let (entries, thin_to_write) = (Spool::new(scratch), Spool::new(scratch));
        let mut resolved = Resolved {
            entries,
            thin_to_write,
            manifests_to_write: HashMap::new(),
            missing: BTreeMap::new(),
            lost: Vec::new(),
        };
        let database = self.claims.0.lock();
        let mut select = database.prepare("SELECT content, claim FROM claims ORDER BY content")?;
        let (mut rows, mut claims, mut current) = (select.query([])?, Vec::new(), None);
        loop {
            let row = rows.next().context(SORT_FAILED)?;
            let content = row.map(|row| row.get(0).map(ContentHash)).transpose()?;
            if let Some(done) = std::mem::replace(&mut current, content).filter(|done| Some(*done) != content) {
                self.writer.repository.monitor.stop.check()?;
                self.settle(done, &claims, &mut resolved, report)?;
                claims.clear();
            }
            let Some(row) = row else { break };
            claims.push(postcard::from_bytes(row.get_ref(1)?.as_blob()?)?);
        }
        let is_known =
            |chunk: &Chunk| self.old_sizes.contains_key(&chunk.hash) || self.with_manifest.contains(&chunk.hash);
        let unexplained = self.containers.values().filter(|chunk| !matches!(chunk.kind(), Some(ChunkKind::Tar { .. })));
        report.skipped_chunks += unexplained.filter(|chunk| !is_known(chunk)).count() as u64;
        Ok(resolved)
    }

    fn settle(
        &self,
        content: ContentHash,
        claims: &[Claim],
        resolved: &mut Resolved,
        report: &mut Report,
    ) -> Result<()> {
        let is_indexed = |home| claims.iter().any(|claim| matches!(claim, Claim::Old { chunk, .. } if *chunk == home));
        // Verified homes come first. Among equals, the content stays where the index had it.
        let ranked = claims.iter().enumerate().filter_map(|(at, claim)| {
            let entry = self.entry_for(content, claim)?;
            let rank = match claim {
                Claim::Large(_) | Claim::Manifest { .. } => 0,
                Claim::Old { .. } => 1,
                Claim::Thin { .. } => 2,
            };
            Some(((self.wrong_length.contains(&entry.chunk), rank, !is_indexed(entry.chunk), at), entry))
        });
        let Some((_, entry)) = ranked.min_by_key(|(rank, _)| *rank) else {
            report.dropped_entries += u64::from(claims.iter().any(|claim| matches!(claim, Claim::Old { .. })));
            for claim in claims {
                if let Claim::Old { chunk, .. } | Claim::Thin { parent: chunk, .. } = claim
                    && !self.writer.tombstones.has_chunk(*chunk)
                {
                    *resolved.missing.entry(*chunk).or_default() |= matches!(claim, Claim::Thin { .. });
                    resolved.lost.push((content, *chunk));
                }
            }
            return Ok(());
        };
        resolved.entries.push(&entry)?;
        if entry.is_large() {
            return Ok(());
        }
        let thin_works = claims
            .iter()
            .find(|claim| matches!(claim, Claim::Thin { .. }))
            .map(|thin| self.entry_for(content, thin).is_some());
        if thin_works.map_or(self.writer.repository.settings.thin_chunks, |works| !works) {
            resolved.thin_to_write.push(&entry)?;
        }
        let is_ours = self.containers[&entry.chunk].kind() == Some(ChunkKind::Tar { ours: true });
        if is_ours && !self.with_manifest.contains(&entry.chunk) {
            resolved.manifests_to_write.entry(entry.chunk).or_default().push(Member { content, size: entry.size });
        }
        Ok(())
    }

    /// Tier and stored size come from the listing, never from the claim.
    fn entry_for(&self, content: ContentHash, claim: &Claim) -> Option<IndexEntry> {
        let entry = match *claim {
            Claim::Large(entry) => entry,
            Claim::Old { chunk, size } | Claim::Manifest { tar: chunk, size } | Claim::Thin { parent: chunk, size } => {
                let entry = self.containers.get(&chunk)?.entry(content, size);
                IndexEntry { stored_size: self.old_sizes.get(&chunk).copied().unwrap_or(entry.stored_size), ..entry }
            }
        };
        (!self.writer.tombstones.has_chunk(entry.chunk)).then_some(entry)
    }
}

impl Resolved {
    pub fn write(self, writer: &ChunkWriter, report: &mut Report) -> Result<()> {
        let repository = &writer.repository;
        // Without a tombstone, its thin chunks would stop every later repair.
        for (parent, _) in self.missing.iter().filter(|(_, has_thin_chunks)| **has_thin_chunks) {
            writer.tombstones.add(repository, &layout::chunk(*parent))?;
        }
        for (tar, members) in &self.manifests_to_write {
            repository.write_bundle(*tar, members)?;
            report.restored.push(layout::bundle(*tar));
        }
        let written = Mutex::new(&mut report.thin_chunks_written);
        in_flight(repository.profile.small_requests, self.thin_to_write.into_items()?, |entry| {
            repository.write_thin(&entry?).map(|wrote| **written.lock() += u64::from(wrote))
        })?;
        repository.store.flush()?;
        if self.entries.count() > 0 && repository.write_marker()? {
            report.restored.push(layout::MARKER.into());
        } else if !repository.needs_marker() && repository.store.head(layout::MARKER)?.is_some() {
            repository.delete_all([layout::MARKER.to_owned()])?;
        }

        report.rebuilt_entries = self.entries.count();
        let mut entries = self.entries.into_items()?.peekable();
        let roots = std::iter::from_fn(|| {
            let first = entries.next()?;
            let root = first.as_ref().map_or(0, |entry| entry.content.0[0]);
            let same_root = std::iter::from_fn(|| {
                entries.next_if(|entry| entry.as_ref().map_or(true, |entry| entry.content.0[0] == root))
            });
            let entries: std::io::Result<_> = [first].into_iter().chain(same_root).collect();
            Some(entries.map(|entries| (format!("{root:02x}"), entries)).map_err(Into::into))
        });
        let changes = writer.index.replace_all(roots)?;
        (report.rebuilt_shards, report.uploaded_shards) = (changes.written, changes.written);
        report.deleted_stale_shards = changes.deleted;
        Ok(())
    }
}
