//! Reading and writing the blobs that are not encrypted: the config, and the two copies of the wrapped key.

use super::Identity;
use crate::format::config::{self, Config, FORMAT};
use crate::format::key::WrappedKey;
use crate::format::layout;
use crate::parallel::{in_flight, join};
use crate::repository::blobs::ReadOnlyStore;
use crate::repository::writer::StoreLock;
use crate::repository::{BlobId, Damage, Error, Result, refuse};
use crate::store::{Condition, ErrorKind, Store, WriteOptions};

/// One stored copy of the wrapped key, or what is wrong with it.
pub(super) type KeyCopy = Result<WrappedKey, Damage>;

pub(super) fn read_config(store: &ReadOnlyStore) -> Result<Config> {
    let bytes = read(store, layout::CONFIG)?;
    if let Some(format) = Config::format_of(&bytes)
        && format > FORMAT.into()
    {
        let location = store.location();
        refuse!("{location} has repository format {format}, and this version reads format {FORMAT}; upgrade arius-run");
    }
    Config::parse(&bytes).map_err(|error| Damage::corrupt(BlobId::parse(layout::CONFIG), error).into())
}

/// In the order of `layout::KEYS`.
pub(super) fn read_key_copies(store: &ReadOnlyStore) -> Result<[KeyCopy; 2]> {
    let first = read_key_copy(store, layout::KEYS[0])?;
    let second = read_key_copy(store, layout::KEYS[1])?;
    Ok([first, second])
}

pub(super) fn read_key_copy(store: &ReadOnlyStore, name: &str) -> Result<KeyCopy> {
    let bytes = match read(store, name) {
        Ok(bytes) => bytes,
        Err(Error::Damage(damage)) => return Ok(Err(damage)),
        Err(error) => return Err(error),
    };
    Ok(WrappedKey::parse(&bytes).map_err(|error| Damage::corrupt(BlobId::parse(name), error)))
}

fn read(store: &ReadOnlyStore, name: &str) -> Result<Vec<u8>> {
    let error = match store.get(name, config::LIMIT) {
        Ok(bytes) => return Ok(bytes),
        Err(error) => error,
    };
    let blob = BlobId::parse(name);
    Err(match error.kind {
        ErrorKind::NotFound => Damage::Missing(blob).into(),
        ErrorKind::TooLarge => Damage::corrupt(blob, "it is too long").into(),
        ErrorKind::BadMedium => Damage::corrupt(blob, error).into(),
        ErrorKind::Archived => Error::offline_metadata(error),
        _ => error.into(),
    })
}

/// Stores the keys and config of a repository that has none. The keys go first: each holds a copy of the config, so
/// a crash in between loses nothing.
pub(super) fn create(lock: &StoreLock, store: &ReadOnlyStore, identity: &Identity) -> Result<()> {
    let write_keys = || {
        let Some(wrapped) = &identity.wrapped_key else { return Ok(()) };
        in_flight(layout::KEYS.len(), layout::KEYS, |name| {
            write(lock.store(), name, wrapped.to_bytes(), Condition::Absent)
        })
    };
    let (stored_config, written_keys) = join(|| read_config(store), write_keys);
    written_keys?;
    let condition = match stored_config {
        Err(Error::Damage(Damage::Corrupt { .. })) => Condition::Always,
        Ok(_) | Err(Error::Damage(Damage::Missing(_))) => Condition::Absent,
        Err(error) => return Err(error),
    };
    write(lock.store(), layout::CONFIG, identity.config.to_bytes(), condition)
}

pub(super) fn write(store: &dyn Store, name: &str, json: Vec<u8>, condition: Condition) -> Result<()> {
    let options = WriteOptions { condition, content_type: "application/json", fenced: true, ..WriteOptions::default() };
    store.put(name, json.into(), &options)?;
    Ok(())
}
