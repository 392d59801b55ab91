//! What this machine remembers about repositories, under the state folder.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};

use crate::format::config::Config;
use crate::format::key::WrappedKey;
use crate::format::{ChunkHash, ContentHash, Hasher};
use crate::platform::{Dir, owner};
use crate::store::Store;
use crate::store::folder::FolderStore;

const CONFIG: &str = "config";
const KEY: &str = "key";
const SUSPECTS: &str = "suspect-chunks";
const KEY_EXPORTED: &str = "key-exported";

/// The ids of the repositories that have been written to at one location, oldest first.
pub(super) struct Sightings {
    state_dir: PathBuf,
    path: PathBuf,
    pub ids: Vec<String>,
}

impl Sightings {
    pub fn load(state_dir: &Path, location: &str) -> Result<Self> {
        let path = state_dir.join("locations").join(short_hash(location));
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let ids = String::from_utf8_lossy(&text).lines().filter(|id| hex::decode(id).is_ok()).map(Into::into).collect();
        Ok(Self { state_dir: state_dir.to_owned(), path, ids })
    }

    pub fn record(&mut self, id: String) -> Result<()> {
        if self.ids.last() == Some(&id) {
            return Ok(());
        }
        self.ids.retain(|known| *known != id);
        self.ids.push(id);
        write_durably(&self.path, self.ids.join("\n").as_bytes())
    }

    /// Our copies of the configs, the latest first.
    pub fn configs(&self) -> impl Iterator<Item = Config> {
        let read = |id: &String| Config::parse(&fs::read(folder_of(&self.state_dir, id).join(CONFIG)).ok()?).ok();
        self.ids.iter().rev().filter_map(read)
    }
}

/// Whether a run has written to a repository in this folder before.
pub fn is_known(state_dir: &Path, folder: &Path) -> bool {
    Sightings::load(state_dir, FolderStore::new(folder.to_owned()).location()).is_ok_and(|seen| !seen.ids.is_empty())
}

/// Whether the repository has a recovery key that was never exported on this machine.
pub fn key_awaits_export(state_dir: &Path, id: &str) -> bool {
    let folder = folder_of(state_dir, id);
    folder.join(KEY).exists() && !folder.join(KEY_EXPORTED).exists()
}

pub(super) fn wrapped_key(state_dir: &Path, config: &Config) -> Option<WrappedKey> {
    WrappedKey::parse(&fs::read(folder_of(state_dir, &config.id()).join(KEY)).ok()?).ok()
}

/// One repository's folder. Caches are also bound to the location, since copies of a repository drift apart.
pub struct State {
    repository: PathBuf,
    located: PathBuf,
    scratch: OnceLock<PathBuf>,
}

impl State {
    pub(super) fn new(state_dir: &Path, config: &Config, location: &str) -> Self {
        let repository = folder_of(state_dir, &config.id());
        Self { located: repository.join(short_hash(location)), repository, scratch: OnceLock::new() }
    }

    pub(super) fn create(&self) -> Result<()> {
        create_private(&self.located)
    }

    /// Where unnamed temporary files go. The system's own folder is often in memory, so it is the second choice.
    pub fn scratch(&self) -> &Path {
        self.scratch.get_or_init(|| if self.located.is_dir() { self.located.clone() } else { std::env::temp_dir() })
    }

    pub(super) fn cache(&self) -> PathBuf {
        self.located.join("cache.sqlite")
    }

    pub fn hash_cache(&self, job: &str, source: &Path) -> PathBuf {
        let owner = [job.as_bytes(), source.as_os_str().as_encoded_bytes()].join(&0);
        self.repository.join(format!("hashes-{}.sqlite", short_hash(owner)))
    }

    /// Exists from the start of a repair to its end.
    pub fn repair_marker(&self) -> Note {
        Note(self.located.join("chunk-index.repair-in-progress"))
    }

    /// The chunks that `check` found damaged.
    pub fn suspects(&self) -> BTreeSet<ChunkHash> {
        Note(self.located.join(SUSPECTS)).read().unwrap_or_default().lines().filter_map(ChunkHash::parse).collect()
    }

    pub fn set_suspects<'a>(&self, chunks: impl Iterator<Item = &'a ChunkHash>) -> Result<()> {
        Note(self.located.join(SUSPECTS)).write(&chunks.map(|chunk| format!("{chunk}\n")).collect::<String>())
    }

    /// The last chunk that a partial `check --read-data` read.
    pub fn read_cursor(&self) -> Note {
        Note(self.located.join("read-data-cursor"))
    }

    /// Moves the cache aside, so that a repair starts clean and leaves the evidence.
    pub fn set_cache_aside(&self) -> Result<()> {
        for file in crate::database::files_of(&self.cache()).into_iter().filter(|file| file.exists()) {
            fs::rename(&file, file.with_added_extension("bak"))
                .with_context(|| format!("cannot move {}", file.display()))?;
        }
        Ok(())
    }

    pub(super) fn remember(&self, config: &Config, key: Option<&WrappedKey>) -> Result<()> {
        let copies = [(CONFIG, Some(config.to_bytes())), (KEY, key.map(WrappedKey::to_bytes))];
        for (path, bytes) in copies.into_iter().filter_map(|(name, bytes)| Some((self.repository.join(name), bytes?))) {
            if fs::read(&path).ok().as_ref() != Some(&bytes) {
                write_durably(&path, &bytes)?;
            }
        }
        Ok(())
    }

    pub(super) fn note_key_exported(&self) -> Result<()> {
        write_durably(&self.repository.join(KEY_EXPORTED), b"")
    }
}

/// A small text file that may be absent.
pub struct Note(PathBuf);

impl Note {
    pub fn read(&self) -> Option<String> {
        fs::read_to_string(&self.0).ok()
    }

    pub fn write(&self, text: &str) -> Result<()> {
        write_durably(&self.0, text.as_bytes())
    }

    pub fn remove(&self) -> Result<()> {
        let removed = match fs::remove_file(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            other => other,
        };
        // Without the sync, a power cut would bring back the marker of a repair that had finished.
        let folder = self.0.parent().context("a state file has no folder")?;
        removed.and_then(|()| sync_names(folder)).with_context(|| format!("cannot remove {}", self.0.display()))
    }
}

fn folder_of(state_dir: &Path, id: &str) -> PathBuf {
    state_dir.join("repositories").join(id)
}

fn short_hash(text: impl AsRef<[u8]>) -> String {
    hex::encode(&Hasher::new(&[]).hash::<ContentHash>(text.as_ref()).0[..8])
}

fn create_private(folder: &Path) -> Result<()> {
    let created = owner::create_folders(folder);
    created.with_context(|| format!("cannot create the state folder {}", folder.display()))
}

fn sync_names(folder: &Path) -> io::Result<()> {
    Dir::open(folder)?.sync()?;
    // bindfs and sshfs ignore that. The sync of a new file makes the disk behind them commit its log.
    match owner::temporary_file(folder) {
        Ok(file) => file.as_file().sync_all(),
        Err(_) => Ok(()),
    }
}

fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().context("a state file has no folder")?;
    create_private(folder)?;
    let write = || -> io::Result<()> {
        let mut file = owner::temporary_file(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        // bindfs and sshfs ignore the sync of a folder. A sync of the file takes its new name along.
        file.persist(path)?.sync_all()?;
        Dir::open(folder)?.sync()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
