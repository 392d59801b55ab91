//! What this machine remembers about a repository, under the state folder. Losing any of it loses no data.

mod cache;
mod files;
mod holdings;
mod known;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Context, Result};
use crate::format::config::Config;
use crate::format::key::WrappedKey;
use crate::format::{ChunkHash, ContentHash, Hasher};

pub(super) use cache::Cache;
pub(crate) use files::write_durably;
pub(crate) use holdings::{FileList, Holdings};
pub(super) use known::KnownRepositories;
pub(crate) use known::is_known_folder;

const CONFIG: &str = "config";
const KEY: &str = "key";
const KEY_EXPORTED: &str = "key-exported";
const CACHE: &str = "cache.sqlite";
const SUSPECTS: &str = "suspect-chunks";
const READ_CURSOR: &str = "read-data-cursor";
const REPAIR: &str = "chunk-index.repair-in-progress";
/// The text of the `REPAIR` file during a `repair --drop-lost`.
const DROPPING_LOST: &str = "drop-lost\n";

/// A repair that has begun on this machine and has not ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UnfinishedRepair {
    pub drop_lost: bool,
}

/// One repository's part of the state folder.
pub(crate) struct State {
    /// For what holds wherever the repository is.
    repository_folder: PathBuf,
    /// For what holds at one location only, since copies of a repository drift apart.
    location_folder: PathBuf,
    scratch: PathBuf,
    is_read_only: bool,
}

impl State {
    pub(super) fn create(state_dir: &Path, config: &Config, location: &str) -> Result<Self> {
        let mut state = Self::read_only(state_dir, config, location);
        files::create_folders(&state.location_folder)?;
        state.scratch = state.location_folder.clone();
        state.is_read_only = false;
        Ok(state)
    }

    /// A state whose changes are all discarded.
    pub(super) fn read_only(state_dir: &Path, config: &Config, location: &str) -> Self {
        let repository_folder = repository_folder(state_dir, &config.id());
        let location_folder = repository_folder.join(short_hash(location));
        // The system's folder for temporary files is often in memory, so it is the second choice.
        let scratch = if location_folder.is_dir() { location_folder.clone() } else { std::env::temp_dir() };
        Self { repository_folder, location_folder, scratch, is_read_only: true }
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Where unnamed temporary files go.
    pub(crate) fn scratch(&self) -> &Path {
        &self.scratch
    }

    pub(super) fn cache_file(&self) -> PathBuf {
        self.location_folder.join(CACHE)
    }

    pub(crate) fn hash_cache_file(&self, job: &str, source: &Path) -> PathBuf {
        let owner = [job.as_bytes(), source.as_os_str().as_encoded_bytes()].join(&0);
        self.repository_folder.join(format!("hashes-{}.sqlite", short_hash(owner)))
    }

    pub(super) fn shared_hash_cache_file(&self, name: ContentHash) -> PathBuf {
        self.repository_folder.with_file_name("siblings").join(format!("hashes-{}.sqlite", short_hash(name.0)))
    }

    /// If the `shared` hash cache does not exist yet, the first of `earlier` that does becomes it. Returns the one to use.
    pub(crate) fn adopt_hash_cache(&self, shared: PathBuf, earlier: &[PathBuf]) -> Result<PathBuf> {
        let earlier = earlier.iter().find(|file| !shared.exists() && file.exists());
        if self.is_read_only {
            return Ok(earlier.cloned().unwrap_or(shared));
        }
        files::create_folders(shared.parent().expect("a state file lies in a folder"))?;
        if let Some(earlier) = earlier {
            for (from, to) in crate::database::files_of(earlier).iter().zip(crate::database::files_of(&shared)) {
                // A companion may not exist, and a cache that does not move costs only time.
                let _ = fs::rename(from, to);
            }
        }
        Ok(shared)
    }

    /// Moves the cache aside, so that a repair starts clean and leaves the evidence.
    pub(crate) fn set_cache_aside(&self) -> Result<()> {
        if self.is_read_only {
            return Ok(());
        }
        for file in crate::database::files_of(&self.cache_file()) {
            if file.exists() {
                let backup = file.with_added_extension("bak");
                fs::rename(&file, backup).with_context(|| format!("cannot move {}", file.display()))?;
            }
        }
        Ok(())
    }

    pub(crate) fn unfinished_repair(&self) -> Result<Option<UnfinishedRepair>> {
        let Some(text) = self.read_text(REPAIR)? else { return Ok(None) };
        Ok(Some(UnfinishedRepair { drop_lost: text == DROPPING_LOST }))
    }

    pub(crate) fn begin_repair(&self, repair: UnfinishedRepair) -> Result<()> {
        let text = if repair.drop_lost { DROPPING_LOST } else { "\n" };
        self.write(&self.location_folder.join(REPAIR), text.as_bytes())
    }

    pub(crate) fn end_repair(&self) -> Result<()> {
        if self.is_read_only {
            return Ok(());
        }
        files::remove_durably(&self.location_folder.join(REPAIR))
    }

    /// The chunks that were found damaged on this machine, and have not been stored again since.
    pub(crate) fn suspect_chunks(&self) -> Result<BTreeSet<ChunkHash>> {
        let text = self.read_text(SUSPECTS)?.unwrap_or_default();
        Ok(text.lines().filter_map(ChunkHash::parse).collect())
    }

    /// Adds to the suspects, so that the next run stores their contents again.
    pub(crate) fn add_suspect_chunks(&self, chunks: impl IntoIterator<Item = ChunkHash>) -> Result<()> {
        let mut suspects = self.suspect_chunks()?;
        let count_before = suspects.len();
        suspects.extend(chunks);
        if suspects.len() == count_before {
            return Ok(());
        }
        self.note_damage()?;
        self.set_suspect_chunks(&suspects)
    }

    pub(crate) fn set_suspect_chunks(&self, chunks: &BTreeSet<ChunkHash>) -> Result<()> {
        let text: String = chunks.iter().map(|chunk| format!("{chunk}\n")).collect();
        self.write(&self.location_folder.join(SUSPECTS), text.as_bytes())
    }

    /// The last chunk that a partial `check --read-data` read.
    pub(crate) fn last_chunk_read(&self) -> Result<Option<ChunkHash>> {
        Ok(self.read_text(READ_CURSOR)?.and_then(ChunkHash::parse))
    }

    pub(crate) fn set_last_chunk_read(&self, chunk: ChunkHash) -> Result<()> {
        self.write(&self.location_folder.join(READ_CURSOR), chunk.to_string().as_bytes())
    }

    /// Keeps a copy of the config and the wrapped key, in case the store loses its own.
    pub(super) fn save_keys(&self, config: &Config, key: Option<&WrappedKey>) -> Result<()> {
        self.write_if_changed(&self.repository_folder.join(CONFIG), &config.to_bytes())?;
        if let Some(key) = key {
            self.write_if_changed(&self.repository_folder.join(KEY), &key.to_bytes())?;
        }
        Ok(())
    }

    pub(super) fn note_key_exported(&self) -> Result<()> {
        self.write(&self.repository_folder.join(KEY_EXPORTED), b"")
    }

    fn read_text(&self, name: &str) -> Result<Option<String>> {
        files::read_text(&self.location_folder.join(name))
    }

    fn write_if_changed(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        if fs::read(path).is_ok_and(|stored| stored == bytes) {
            return Ok(());
        }
        self.write(path, bytes)
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        if self.is_read_only {
            return Ok(());
        }
        files::write_durably(path, bytes)
    }
}

/// Whether the repository has a recovery key that was never exported on this machine.
pub(crate) fn key_awaits_export(state_dir: &Path, id: &str) -> bool {
    let folder = repository_folder(state_dir, id);
    folder.join(KEY).exists() && !folder.join(KEY_EXPORTED).exists()
}

/// `None` if there is no usable copy, for whatever reason. The caller then says that the key is lost.
pub(super) fn saved_wrapped_key(state_dir: &Path, config: &Config) -> Option<WrappedKey> {
    let bytes = fs::read(repository_folder(state_dir, &config.id()).join(KEY)).ok()?;
    WrappedKey::parse(&bytes).ok()
}

/// `None` if there is no usable copy, for whatever reason. The caller then tries the next way to open the repository.
fn saved_config(state_dir: &Path, id: &str) -> Option<Config> {
    let bytes = fs::read(repository_folder(state_dir, id).join(CONFIG)).ok()?;
    Config::parse(&bytes).ok()
}

fn repository_folder(state_dir: &Path, id: &str) -> PathBuf {
    state_dir.join("repositories").join(id)
}

fn short_hash(text: impl AsRef<[u8]>) -> String {
    let hash: ContentHash = Hasher::new(&[]).hash(text.as_ref());
    hex::encode(&hash.0[..8])
}
