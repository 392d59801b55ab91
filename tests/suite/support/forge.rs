//! Blobs that the program would never write, in a folder repository.

use std::fs;

use arius_run::format::{ContentHash, Hasher};
use serde_json::Value;

use super::sandbox::{FOLDER, Sandbox};

pub fn plain_hash(bytes: &[u8]) -> ContentHash {
    Hasher::new(b"").hash(bytes)
}

/// Adds the checksum field with which the config and the key blobs end.
pub fn with_checksum(json: &[u8]) -> Vec<u8> {
    let unclosed = &json[..json.len().saturating_sub(1)];
    let ending = format!(",\"checksum\":\"{}\"}}\n", plain_hash(json));
    [unclosed, ending.as_bytes()].concat()
}

pub fn without_checksum(bytes: &[u8]) -> Vec<u8> {
    let (unclosed, _) = str::from_utf8(bytes).unwrap().rsplit_once(",\"checksum\"").unwrap();
    [unclosed.as_bytes(), b"}"].concat()
}

/// A repository without encryption, whose one snapshot has a large chunk and a tar.
pub struct Forge(pub Sandbox);

impl Forge {
    pub const LARGE: &str = "the content of the large chunk";

    pub fn new() -> Self {
        let sandbox = Sandbox::with(&format!("{FOLDER}\nencrypt = false\nbundle-below = '20B'"), "");
        sandbox.write("large", Self::LARGE);
        sandbox.write("small", "small");
        sandbox.archive();
        sandbox.lose_state();
        Self(sandbox)
    }

    pub fn names(&self, prefix: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.path("vault").join(prefix)).unwrap();
        entries.map(|entry| format!("{prefix}{}", entry.unwrap().file_name().display())).collect()
    }

    pub fn text(&self, name: &str) -> String {
        let body = fs::read(self.0.path("vault").join(name)).unwrap();
        String::from_utf8(zstd::decode_all(&body[..]).unwrap()).unwrap()
    }

    pub fn set_body(&self, name: &str, body: &[u8]) {
        let path = self.0.path("vault").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, body).unwrap();
    }

    pub fn set_text(&self, name: &str, text: &str) {
        self.set_body(name, &zstd::bulk::compress(text.as_bytes(), 1).unwrap());
    }

    /// Stores a text under its hash, which it returns.
    pub fn add(&self, prefix: &str, text: &str) -> String {
        let hash = plain_hash(text.as_bytes()).to_string();
        self.set_text(&format!("{prefix}{hash}"), text);
        hash
    }

    pub fn edit_snapshot(&self, edit: impl FnOnce(&mut Value)) {
        let name = &self.names("snapshots/")[0];
        let mut json = serde_json::from_str(&self.text(name)).unwrap();
        edit(&mut json);
        self.set_text(name, &json.to_string());
    }
}
