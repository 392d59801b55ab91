//! Stores a content as a chunk of its own, under the content's hash.

use std::sync::Arc;

use bytes::Bytes;

use super::commit::ChunkBody;
use super::{ChunkWriter, catalog, replacement};
use crate::format::ContentHash;
use crate::format::layout::ChunkKind;
use crate::format::shard::IndexEntry;
use crate::repository::blobs::{Body, Threads};
use crate::repository::{BlobId, Error, Result, refuse};
use crate::store::{Condition, ErrorKind};

/// Takes a content's bytes, a piece at a time.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Bytes) -> Result<()>;

/// Whether the bytes that were supplied for a content are the ones that were hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum Supplied {
    /// The bytes matched, or none were needed. The content is stored, or on its way.
    AsHashed,
    /// The bytes did not match, so nothing was stored.
    Changed,
}

/// How a large chunk gets to its name.
enum UploadMode {
    /// The store has it already, whole.
    AlreadyThere(IndexEntry),
    Direct(Condition),
    /// By way of this temporary name, since an archived blob has the chunk's own.
    Replacement(BlobId),
}

/// Stores a content unless the repository has it. `supply` is called only if the bytes are needed. It can fail with
/// an error of its own, and the chunk is then never committed.
pub(crate) fn store_large<E: From<Error>>(
    chunks: &Arc<ChunkWriter>,
    content: ContentHash,
    size: u64,
    supply: impl FnOnce(Sink<'_>) -> Result<Supplied, E>,
) -> Result<Supplied, E> {
    let Some(_guard) = chunks.lock_if_new(content)? else { return Ok(Supplied::AsHashed) };
    replace_large(chunks, content, size, supply)
}

/// The same, whatever the index says. A whole large chunk under that name is still left alone.
pub(crate) fn replace_large<E: From<Error>>(
    chunks: &Arc<ChunkWriter>,
    content: ContentHash,
    size: u64,
    supply: impl FnOnce(Sink<'_>) -> Result<Supplied, E>,
) -> Result<Supplied, E> {
    upload(chunks, content, size, |mut body| {
        if body.needs_bytes() && supply(&mut |piece| body.write(piece))? == Supplied::Changed {
            return Ok(None);
        }
        Ok(Some(body.finish(&chunks.writer, size)?))
    })
}

/// `fill` returns the finished body, or `None` if its bytes were not the right ones.
pub(super) fn upload<E: From<Error>>(
    chunks: &Arc<ChunkWriter>,
    content: ContentHash,
    size: u64,
    fill: impl FnOnce(ChunkBody) -> Result<Option<Body>, E>,
) -> Result<Supplied, E> {
    let mut blob = BlobId::Chunk(content.own_chunk());
    let mut condition = Condition::Absent;
    let tier = chunks.writer.settings.tier;
    let mut upload_tier = tier;
    match choose_mode(chunks, content, size)? {
        UploadMode::AlreadyThere(entry) => {
            chunks.add_to_index(&[entry])?;
            return Ok(Supplied::AsHashed);
        }
        UploadMode::Direct(Condition::Absent) => {
            chunks.writer.store()?.clear_abandoned_blocks(&blob.to_string(), size).map_err(Error::from)?
        }
        UploadMode::Direct(overwrite) => condition = overwrite,
        UploadMode::Replacement(temporary) => {
            blob = temporary;
            upload_tier = chunks.writer.profile.warmest_tier;
        }
    }

    let kind = ChunkKind::Large { size: Some(size) };
    let empty_body = chunks.committer.begin(blob.clone(), kind, upload_tier, Threads::for_size(size))?;
    let Some(body) = fill(empty_body)? else { return Ok(Supplied::Changed) };
    chunks.note_uploading(content, size);
    chunks.committer.count_large_content(size);

    let entry = IndexEntry { content, chunk: content.own_chunk(), size, stored_size: body.stored_size(), tier };
    let shared = chunks.clone();
    body.submit(&chunks.writer, 0, move |body| match blob {
        BlobId::Chunk(_) => commit_directly(&shared, body, entry, condition),
        temporary => commit_as_replacement(&shared, body, entry, &temporary),
    })?;
    Ok(Supplied::AsHashed)
}

fn choose_mode(chunks: &ChunkWriter, content: ContentHash, size: u64) -> Result<UploadMode> {
    let hash = content.own_chunk();
    let Some(existing) = catalog::head(&chunks.writer, hash)? else { return Ok(UploadMode::Direct(Condition::Absent)) };
    let is_whole = existing.holds_data() && !existing.has_wrong_length() && !chunks.damage_flags.contains_chunk(hash);
    match existing.kind() {
        Some(ChunkKind::Large { .. }) if is_whole => Ok(UploadMode::AlreadyThere(existing.entry(content, size))),
        Some(ChunkKind::Tar { .. } | ChunkKind::Unknown) if is_whole => {
            refuse!("{} is taken by a chunk of another kind", BlobId::Chunk(hash))
        }
        // What has the name is an unfinished upload, a damaged chunk or a thin chunk.
        _ if existing.tier.is_online() || chunks.writer.profile.overwrites_archived => {
            Ok(UploadMode::Direct(Condition::Always))
        }
        _ => Ok(UploadMode::Replacement(replacement::temporary_blob(hash))),
    }
}

fn commit_directly(chunks: &ChunkWriter, body: Body, entry: IndexEntry, condition: Condition) -> Result<()> {
    let mut options = chunks.committer.options(kind_of(&entry), Some(entry.stored_size), entry.tier);
    options.condition = condition;
    let Err(error) = chunks.committer.commit(body, &options) else {
        chunks.damage_flags.remove(&chunks.writer, &BlobId::Chunk(entry.chunk))?;
        return chunks.add_to_index(&[entry]);
    };
    // An earlier try of this request, or a dead writer's last one, may have landed since the name was looked at.
    let is_name_taken = match &error {
        Error::Offline(_) => true,
        Error::Store(error) => error.kind == ErrorKind::Conflict,
        _ => false,
    };
    if is_name_taken && let UploadMode::AlreadyThere(existing) = choose_mode(chunks, entry.content, entry.size)? {
        return chunks.add_to_index(&[existing]);
    }
    Err(error)
}

fn commit_as_replacement(chunks: &ChunkWriter, body: Body, entry: IndexEntry, temporary: &BlobId) -> Result<()> {
    // It must be online to be copied, and the warmest tier has no minimum stay.
    let options =
        chunks.committer.options(kind_of(&entry), Some(entry.stored_size), chunks.writer.profile.warmest_tier);
    chunks.committer.commit(body, &options)?;
    replacement::install(chunks, temporary, entry, &options.metadata)
}

fn kind_of(entry: &IndexEntry) -> ChunkKind {
    ChunkKind::Large { size: Some(entry.size) }
}
