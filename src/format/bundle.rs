//! Tars of small files, and the manifests that name their members.

use bytes::Bytes;

use super::{ChunkHash, ContentHash, Malformed, parse_lines, push_field};

/// A tar is closed once it is this long.
pub const TAR_SIZE: u64 = 64 << 20;
/// A member that is not wanted must be decoded to be skipped, so its size needs a bound too.
pub const TAR_LIMIT: u64 = 4 << 30;
pub const MANIFEST_LIMIT: u64 = 16 << 20;
const RECORD: usize = 512;
static ZEROS: [u8; 2 * RECORD] = [0; 2 * RECORD];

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

    pub fn padding(&self) -> Bytes {
        Bytes::from_static(&ZEROS[..(self.size.next_multiple_of(RECORD as u64) - self.size) as usize])
    }
}

/// What a member of this size adds to a tar.
pub fn room_for(size: u64) -> u64 {
    RECORD as u64 + size.next_multiple_of(RECORD as u64)
}

pub fn tar_end() -> Bytes {
    Bytes::from_static(&ZEROS)
}

/// The manifest names its tar, so that one stored under another's name is noticed.
pub fn write_manifest(tar: ChunkHash, members: &[Member]) -> Vec<u8> {
    let mut text = format!("tar {tar}\n").into_bytes();
    for member in members {
        text.extend_from_slice(&member.content.digits());
        push_field(&mut text, member.size);
        text.push(b'\n');
    }
    text
}

pub fn parse_manifest(tar: ChunkHash, text: &[u8]) -> Result<Vec<Member>, Malformed> {
    let members = text.strip_prefix(format!("tar {tar}\n").as_bytes());
    parse_lines(members.ok_or_else(|| Malformed::new("it is not this tar's manifest"))?, |line| {
        let (content, size) = line.split_once(' ')?;
        Some(Member { content: ContentHash::parse(content)?, size: size.parse().ok()? })
    })
}
