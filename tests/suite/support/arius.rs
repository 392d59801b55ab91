//! Repositories as Arius leaves them: written by hand, or loaded from the reference material.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arius_run::format::envelope::Keyring;
use arius_run::store::folder::FolderStore;
use arius_run::store::{Condition, Metadata, Store, Tier, WriteOptions};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::sandbox::Sandbox;

pub const ARIUS_TIME: &str = "2023-11-14T22:13:20.1234567+00:00";

pub fn reference(relative: &str) -> PathBuf {
    Path::new(&std::env::var("ARIUS_REFERENCE").expect("ARIUS_REFERENCE names the reference material")).join(relative)
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn json_file(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Writes a repository as Arius would, with none of the code that archives.
pub struct AriusWriter {
    pub store: Arc<dyn Store>,
    passphrase: &'static str,
    keyring: Option<Keyring>,
}

impl AriusWriter {
    /// An empty passphrase makes a plain repository.
    pub fn new(store: Arc<dyn Store>, passphrase: &'static str) -> Self {
        store.create().unwrap();
        let keyring = if passphrase.is_empty() { None } else { Some(Keyring::new(passphrase.as_bytes())) };
        Self { store, passphrase, keyring }
    }

    pub fn in_vault(sandbox: &Sandbox, passphrase: &'static str) -> Self {
        Self::new(Arc::new(FolderStore::new(sandbox.path("vault"))), passphrase)
    }

    pub fn hash(&self, bytes: impl AsRef<[u8]>) -> String {
        sha256_hex([self.passphrase.as_bytes(), bytes.as_ref()].concat())
    }

    pub fn encode(&self, plain: impl AsRef<[u8]>) -> Vec<u8> {
        let compressed = zstd::encode_all(plain.as_ref(), 1).unwrap();
        let Some(keyring) = &self.keyring else { return compressed };
        let mut body = Vec::new();
        let mut sealer = keyring.sealer(&mut body);
        sealer.seal(&compressed, &mut body).unwrap();
        sealer.finish(&mut body).unwrap();
        body
    }

    pub fn put(&self, name: &str, body: Vec<u8>, tier: Tier, metadata: &[(&str, &str)]) {
        let metadata: Metadata = metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let options =
            WriteOptions { condition: Condition::Always, tier: Some(tier), metadata, ..WriteOptions::default() };
        self.store.put(name, body.into(), &options).unwrap();
    }

    fn put_text(&self, name: &str, text: &str) {
        self.put(name, self.encode(text), Tier::Cool, &[]);
    }

    /// Stores a finished large chunk, with no index entry. Returns its line for a shard.
    pub fn large(&self, content: &[u8], tier: Tier) -> String {
        let hash = self.hash(content);
        let body = self.encode(content);
        let size = content.len().to_string();
        let stored = body.len().to_string();
        let metadata = [("arius_type", "large"), ("original_size", &size), ("chunk_size", &stored)];
        self.put(&format!("chunks/{hash}"), body, tier, &metadata);
        format!("{hash} {size} {stored} 1")
    }

    /// Stores a tar with its thin chunks, and returns their lines for a shard.
    /// Each member is a pair: the content whose hash names it, and the bytes that it really holds.
    pub fn tar(&self, members: &[(&str, &str)]) -> Vec<String> {
        let mut builder = tar::Builder::new(Vec::new());
        for (named, bytes) in members {
            let mut header = tar::Header::new_ustar();
            header.set_size(bytes.len() as u64);
            builder.append_data(&mut header, self.hash(named), bytes.as_bytes()).unwrap();
        }
        let plain = builder.into_inner().unwrap();
        let tar = self.hash(&plain);
        let body = self.encode(&plain);
        let stored = body.len().to_string();
        self.put(&format!("chunks/{tar}"), body, Tier::Hot, &[("arius_type", "tar"), ("chunk_size", &stored)]);
        let mut lines = Vec::new();
        for (named, _) in members {
            let hash = self.hash(named);
            let size = named.len().to_string();
            let metadata = [
                ("arius_type", "thin"),
                ("parent_chunk_hash", &tar),
                ("original_size", &size),
                ("chunk_size", &stored),
            ];
            self.put(&format!("chunks/{hash}"), Vec::new(), Tier::Cool, &metadata);
            lines.push(format!("{hash} {tar} {size} {stored} 1"));
        }
        lines
    }

    pub fn index(&self, lines: &[String]) {
        for prefix in lines.iter().map(|line| &line[..2]) {
            let shard = lines.iter().filter(|line| line.starts_with(prefix)).map(|line| format!("{line}\n"));
            self.put_text(&format!("chunk-index/{prefix}"), &shard.collect::<String>());
        }
    }

    pub fn file_line(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        format!("{} F {ARIUS_TIME} {ARIUS_TIME} {name}\n", self.hash(content))
    }

    pub fn tree(&self, text: &str) -> String {
        let hash = self.hash(text);
        self.put_text(&format!("filetrees/{hash}"), text);
        hash
    }

    /// Stores a snapshot dated the first of January. Returns its name.
    pub fn snapshot(&self, year: u32, root: &str) -> String {
        let name = format!("{year}-01-01T000000.000Z");
        let time = format!("{year}-01-01T00:00:00+00:00");
        let json =
            json!({"timestamp": time, "rootHash": root, "fileCount": 1, "originalSize": 1, "ariusVersion": "7.0.13"});
        self.put_text(&format!("snapshots/{name}"), &json.to_string());
        name
    }

    /// Stores a whole repository of small files in one folder. They must be sorted by name.
    pub fn repository(&self, year: u32, files: &[(&str, &str)]) -> String {
        self.index(&self.tar(&files.iter().map(|(_, content)| (*content, *content)).collect::<Vec<_>>()));
        let lines: String = files.iter().map(|(name, content)| self.file_line(name, content)).collect();
        self.snapshot(year, &self.tree(&lines))
    }

    pub fn names(&self, prefix: &str) -> Vec<String> {
        self.store.list(prefix).map(|blob| blob.unwrap().name).collect()
    }
}
