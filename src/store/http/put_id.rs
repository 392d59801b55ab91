//! Recognises the retry of a put whose response was lost.

use md5::{Digest, Md5};

/// What tells one put from another.
#[derive(PartialEq, Eq, Hash)]
pub(in crate::store) struct PutId {
    pub(in crate::store) name: String,
    pub(in crate::store) md5: [u8; 16],
}

impl PutId {
    pub(in crate::store) fn new(name: &str, body: &[u8]) -> Self {
        Self { name: name.to_owned(), md5: Md5::digest(body).into() }
    }
}
