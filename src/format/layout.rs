//! The names and content types of a repository's blobs.

pub use super::chunk_metadata::{ChunkKind, ChunkMetadata};
use super::{ChunkHash, SegmentHash, TreeHash, shard};

pub const CHUNKS: &str = "chunks/";
pub const TREES: &str = "filetrees/";
pub const SNAPSHOTS: &str = "snapshots/";
pub const SHARDS: &str = "chunk-index/";
pub(crate) const REHYDRATED: &str = "chunks-rehydrated/";
pub(crate) const SIDECARS: &str = "chunks-v5legacy-metadata/";

/// Where arius-run keeps the blobs that Arius does not know.
pub(crate) const EXTENSIONS: &str = "arius-run/";
pub const CONFIG: &str = "arius-run/config";
pub const KEYS: [&str; 2] = ["arius-run/keys/1", "arius-run/keys/2"];
pub(crate) const LOCK: &str = "arius-run/lock";
pub const BUNDLES: &str = "arius-run/bundles/";
pub const SEGMENTS: &str = "arius-run/attributes/";
pub const TRASH: &str = "arius-run/trash/";
/// The names of the snapshots that were moved to the trash.
pub(crate) const TRASHED: &str = "arius-run/trashed";
/// The names of the snapshots that were deleted on purpose.
pub const PURGED: &str = "arius-run/purged";
/// Followed by a job's hash: the highest sequence number that the job has used.
pub(crate) const SEQUENCES: &str = "arius-run/sequences/";
/// Followed by the name of a damaged blob, which the next archive may replace.
pub(crate) const DAMAGED: &str = "arius-run/damaged/";
/// Followed by a job's hash: the files that `repair --drop-lost` found lost.
pub const LOST: &str = "arius-run/lost/";
/// Followed by a chunk's hash and a random suffix: the chunk's replacement, until it is copied into place.
pub(crate) const REPLACEMENTS: &str = "arius-run/replacements/";

/// Arius's own repair stops at this blob and quotes its name, before it can drop index entries.
pub const MARKER: &str =
    "chunks/0-use-arius-run-repair-not-arius-repair/0000000000000000000000000000000000000000000000000000000000000000";

pub fn chunk(hash: ChunkHash) -> String {
    format!("{CHUNKS}{hash}")
}

pub fn tree(hash: TreeHash) -> String {
    format!("{TREES}{hash}")
}

pub fn segment(hash: SegmentHash) -> String {
    format!("{SEGMENTS}{hash}")
}

pub fn bundle(tar: ChunkHash) -> String {
    format!("{BUNDLES}{tar}")
}

/// The hash that follows `prefix` in a blob's name. It must be in lower case, as we write it.
pub fn hash_in<H: From<[u8; 32]>>(name: &str, prefix: &str) -> Option<H> {
    let digits = name.strip_prefix(prefix)?;
    if digits.bytes().any(|digit| digit.is_ascii_uppercase()) {
        return None;
    }
    let hash = ChunkHash::parse(digits)?;
    Some(H::from(hash.0))
}

/// The snapshot's name that `text` starts with. Arius writes the date in the user's calendar, so only the form counts.
pub(crate) fn leading_snapshot_name(text: &str) -> Option<&str> {
    const FORM: &str = "0000-00-00T000000.000Z";
    let name = text.get(..FORM.len())?;
    for (byte, expected) in name.bytes().zip(FORM.bytes()) {
        let fits = if expected == b'0' { byte.is_ascii_digit() } else { byte == expected };
        if !fits {
            return None;
        }
    }
    Some(name)
}

/// Whether a blob is a snapshot, filetree, shard, chunk or attribute segment by its name, and not a stranger's file.
pub(crate) fn is_data(name: &str) -> bool {
    if let Some(rest) = name.strip_prefix(SNAPSHOTS) {
        return leading_snapshot_name(rest) == Some(rest);
    }
    if let Some(rest) = name.strip_prefix(SHARDS) {
        return shard::is_prefix(rest);
    }
    [CHUNKS, TREES, SEGMENTS].into_iter().any(|prefix| hash_in::<ChunkHash>(name, prefix).is_some())
}

/// Whether a file is one that a desktop, a NAS or a sync tool leaves in any folder that it sees.
pub(crate) fn is_litter(name: &str) -> bool {
    const NAMES: [&str; 12] = [
        ".DS_Store",
        ".Spotlight-V100",
        ".Trashes",
        ".fseventsd",
        ".directory",
        ".stfolder",
        "@eaDir",
        "$RECYCLE.BIN",
        "System Volume Information",
        "Thumbs.db",
        "desktop.ini",
        ".TemporaryItems",
    ];
    let is_listed = |part: &str| NAMES.iter().any(|litter| litter.eq_ignore_ascii_case(part));
    name.split('/').any(|part| part.starts_with("._") || is_listed(part))
}

pub(crate) fn content_type(encrypted: bool, tar: bool) -> &'static str {
    match (encrypted, tar) {
        (true, false) => "application/aes256gcm+zstd",
        (true, true) => "application/aes256gcm+tar+zstd",
        (false, false) => "application/zstd",
        (false, true) => "application/tar+zstd",
    }
}

pub(crate) const EMPTY_CONTENT_TYPE: &str = "text/plain; charset=utf-8";
