//! Tars of small files, and the manifests that name their members.

use bytes::Bytes;

use super::text::{parse_lines, push_field};
use super::{ChunkHash, ContentHash, Malformed};

/// A tar is closed once it is this long.
pub(crate) const TAR_SIZE: u64 = 64 << 20;
/// The longest tar that is read. Even a member that is skipped must be decoded, so the whole needs a bound.
pub(crate) const TAR_LIMIT: u64 = 4 << 30;
/// The longest manifest that is read.
pub(crate) const MANIFEST_LIMIT: u64 = 16 << 20;
/// A tar is made of records of this size.
const RECORD: usize = 512;
static ZEROS: [u8; 2 * RECORD] = [0; 2 * RECORD];

/// One content in a tar. Its name there is its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub content: ContentHash,
    pub size: u64,
}

impl Member {
    pub fn header(&self) -> Bytes {
        let mut header = tar::Header::new_ustar();
        header.as_old_mut().name[..64].copy_from_slice(&self.content.digits());
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(self.size);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_cksum();
        Bytes::copy_from_slice(header.as_bytes())
    }

    /// The zeros that fill up the member's last record.
    pub(crate) fn padding(&self) -> Bytes {
        let length = self.size.next_multiple_of(RECORD as u64) - self.size;
        Bytes::from_static(&ZEROS[..length as usize])
    }

    fn parse(line: &str) -> Option<Self> {
        let (content, size) = line.split_once(' ')?;
        Some(Self { content: ContentHash::parse(content)?, size: size.parse().ok()? })
    }
}

/// What a member of this size adds to a tar.
pub(crate) fn room_for(size: u64) -> u64 {
    RECORD as u64 + size.next_multiple_of(RECORD as u64)
}

/// The two empty records that end a tar.
pub(crate) fn tar_end() -> Bytes {
    Bytes::from_static(&ZEROS)
}

pub fn write_manifest(tar: ChunkHash, members: &[Member]) -> Vec<u8> {
    let mut text = manifest_heading(tar);
    for member in members {
        text.extend_from_slice(&member.content.digits());
        push_field(&mut text, member.size);
        text.push(b'\n');
    }
    text
}

pub fn parse_manifest(tar: ChunkHash, text: &[u8]) -> Result<Vec<Member>, Malformed> {
    let Some(lines) = text.strip_prefix(manifest_heading(tar).as_slice()) else {
        return Err(Malformed::new("it is not this tar's manifest"));
    };
    parse_lines(lines, Member::parse)
}

/// A manifest names its tar, so that one stored under another's name is noticed.
fn manifest_heading(tar: ChunkHash) -> Vec<u8> {
    format!("tar {tar}\n").into_bytes()
}
