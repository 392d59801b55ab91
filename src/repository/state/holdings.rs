//! What a repository was seen to hold, so that it counts as a copy while it is out of reach.
//!
//! A record is only ever too small. It is dropped at any sign of damage, and when its snapshot goes to the trash.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::PathBuf;

use super::{State, files, short_hash};
use crate::database::{add_checksum, verify_checksum};
use crate::format::path::TreePath;
use crate::format::{ContentHash, Hasher};
use crate::repository::{Context, Result};

/// The folder of the records. Each is named by its kind, its job's hash and the snapshot that has its files.
const HOLDINGS: &str = "holdings";
const DAMAGE_FOUND: &str = "damage-found";

/// Files whose content was read back from the disk, and to which a snapshot there was shown to lead.
#[derive(Default)]
pub(crate) struct Holdings(HashSet<[u8; 16]>);

impl Holdings {
    pub(crate) fn contains(&self, path: &TreePath, content: ContentHash) -> bool {
        self.0.contains(&digest(path, content))
    }

    pub(crate) fn insert(&mut self, path: &TreePath, content: ContentHash) {
        self.0.insert(digest(path, content));
    }

    pub(crate) fn add_all(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

/// The content's hash is keyed, so nobody can make two files collide, and a record under another key matches nothing.
fn digest(path: &TreePath, content: ContentHash) -> [u8; 16] {
    let hash: [u8; 32] = Hasher::new(&content.0).hash(path);
    *hash.first_chunk().expect("a hash has 32 bytes")
}

/// Short checksums of all the files in a snapshot, sorted. They serve only to count copies, and never a removal.
#[derive(Default)]
pub(crate) struct FileList {
    pub snapshot: String,
    pub checksums: Vec<u64>,
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum RecordKind {
    ReadBack,
    Listed,
}

#[derive(Default)]
struct Record {
    snapshot: String,
    bytes: Vec<u8>,
}

impl State {
    pub(crate) fn holdings(&self, job: &str) -> Result<Holdings> {
        let record = self.read_record(RecordKind::ReadBack, job)?;
        Ok(Holdings(record.bytes.as_chunks().0.iter().copied().collect()))
    }

    /// Removes the record as it reads it, so that a crash cannot leave one that has since been proved wrong.
    pub(crate) fn take_holdings(&self, job: &str) -> Result<Holdings> {
        let holdings = self.holdings(job)?;
        self.remove_records(|name| name.starts_with(&prefix(RecordKind::ReadBack, job)))?;
        Ok(holdings)
    }

    pub(crate) fn save_holdings(&self, job: &str, snapshot: &str, holdings: &Holdings) -> Result<()> {
        let bytes: Vec<u8> = holdings.0.iter().flatten().copied().collect();
        self.write_record(RecordKind::ReadBack, job, snapshot, &bytes)
    }

    pub(crate) fn file_list(&self, job: &str) -> Result<FileList> {
        let Record { snapshot, bytes } = self.read_record(RecordKind::Listed, job)?;
        let checksums = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        Ok(FileList { snapshot, checksums })
    }

    pub(crate) fn save_file_list(&self, job: &str, snapshot: &str, checksums: &[u64]) -> Result<()> {
        let bytes: Vec<u8> = checksums.iter().copied().flat_map(u64::to_le_bytes).collect();
        self.write_record(RecordKind::Listed, job, snapshot, &bytes)
    }

    /// From now on the repository counts for nothing while it is away.
    pub(crate) fn forget_holdings(&self) -> Result<()> {
        self.remove_records(|_| true)
    }

    /// Call it before these snapshots go to the trash.
    pub(in crate::repository) fn forget_holdings_in(&self, snapshots: &[String]) -> Result<()> {
        self.remove_records(|name| snapshots.iter().any(|snapshot| name.ends_with(snapshot.as_str())))
    }

    /// The next run of a job with siblings then looks for what is lost, and tries to heal it.
    pub(crate) fn note_damage(&self) -> Result<()> {
        self.forget_holdings()?;
        self.write(&self.location_folder.join(DAMAGE_FOUND), b"")
    }

    pub(crate) fn has_noted_damage(&self) -> Result<bool> {
        Ok(self.read_text(DAMAGE_FOUND)?.is_some())
    }

    pub(crate) fn note_healed(&self) -> Result<()> {
        if self.is_read_only {
            return Ok(());
        }
        files::remove_durably(&self.location_folder.join(DAMAGE_FOUND))
    }

    pub(crate) fn note_silent_change(&self, job: &str) -> Result<()> {
        self.write(&self.location_folder.join(silent_change_name(job)), b"")
    }

    pub(crate) fn has_silent_change(&self, job: &str) -> Result<bool> {
        Ok(self.read_text(&silent_change_name(job))?.is_some())
    }

    pub(crate) fn clear_silent_change(&self, job: &str) -> Result<()> {
        if self.is_read_only {
            return Ok(());
        }
        files::remove_durably(&self.location_folder.join(silent_change_name(job)))
    }

    /// One that is missing or damaged is empty.
    fn read_record(&self, kind: RecordKind, job: &str) -> Result<Record> {
        for name in self.record_names()? {
            let Some(snapshot) = name.strip_prefix(&prefix(kind, job)) else { continue };
            let path = self.record_path(&name);
            let sealed = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            if let Some(bytes) = verify_checksum(name.as_bytes(), &sealed) {
                return Ok(Record { snapshot: snapshot.to_owned(), bytes: bytes.to_vec() });
            }
        }
        Ok(Record::default())
    }

    fn write_record(&self, kind: RecordKind, job: &str, snapshot: &str, bytes: &[u8]) -> Result<()> {
        let prefix = prefix(kind, job);
        self.remove_records(|name| name.starts_with(&prefix))?;
        if bytes.is_empty() {
            return Ok(());
        }
        let name = format!("{prefix}{snapshot}");
        self.write(&self.record_path(&name), &add_checksum(name.as_bytes(), bytes))
    }

    fn remove_records(&self, is_meant: impl Fn(&str) -> bool) -> Result<()> {
        if self.is_read_only {
            return Ok(());
        }
        for name in self.record_names()? {
            if is_meant(&name) {
                files::remove_durably(&self.record_path(&name))?;
            }
        }
        Ok(())
    }

    fn record_path(&self, name: &str) -> PathBuf {
        self.location_folder.join(HOLDINGS).join(name)
    }

    fn record_names(&self) -> Result<Vec<String>> {
        let folder = self.location_folder.join(HOLDINGS);
        let listed = match fs::read_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            opened => opened.and_then(|entries| entries.collect::<io::Result<Vec<_>>>()),
        };
        let entries = listed.with_context(|| format!("cannot list {}", folder.display()))?;
        Ok(entries.iter().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
    }
}

fn silent_change_name(job: &str) -> String {
    format!("silent-change-{}", short_hash(job))
}

fn prefix(kind: RecordKind, job: &str) -> String {
    format!("{kind}-{}-", short_hash(job))
}
