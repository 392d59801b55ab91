//! What users do with keys: export the recovery key, change the passphrase, and mend the stored copies.

use super::stored_keys::{self, KeyCopy};
use crate::format::config::SecretKind;
use crate::format::key::{RecoveryKey, WrappedKey};
use crate::format::layout;
use crate::monitor::Severity;
use crate::repository::{BlobId, Damage, Error, Reader, Result, Writer, refuse, state};
use crate::store::{Condition, Secret};

pub(crate) fn export(reader: &Reader) -> Result<Secret> {
    let key = recovery_key(reader)?;
    // The key matters more than the reminder, so a state folder that cannot be written does not withhold it.
    let _ = reader.state.note_key_exported();
    Ok(Secret::new(key.as_str()))
}

/// Replaces both copies of the wrapped key. Between the two writes, either passphrase opens the repository.
pub(crate) fn change_passphrase(writer: &Writer, passphrase: &Secret) -> Result<()> {
    let key = recovery_key(writer)?;
    super::passphrase::check_new(passphrase)?;
    let copies = stored_keys::read_key_copies(&writer.store)?;
    let latest_generation = copies.iter().flatten().map(|copy| copy.generation).max().unwrap_or(0);
    let generation = latest_generation.saturating_add(1);
    let wrapped = WrappedKey::new(&key, passphrase.expose(), writer.config().clone(), generation)?;

    // If the old passphrase opens only the first copy, that one is replaced last.
    let mut names = layout::KEYS;
    if let Some(opened) = &writer.identity.wrapped_key
        && copies[1].as_ref() != Ok(opened)
    {
        names.reverse();
    }
    for name in names {
        stored_keys::write(&**writer.store()?, name, wrapped.to_bytes(), Condition::Always)?;
    }
    writer.state.save_keys(writer.config(), Some(&wrapped))
}

/// Stores the config of the latest format. The copies inside the keys go first, so that no lost config is ever rebuilt
/// with an older format than the repository has.
pub(crate) fn upgrade_config(writer: &Writer) -> Result<()> {
    mend(writer)?;
    let store = &**writer.store()?;
    let config = writer.config().upgraded(writer.identity.secret.expose().as_bytes());
    let mut upgraded_key = None;
    for (name, copy) in layout::KEYS.into_iter().zip(stored_keys::read_key_copies(&writer.store)?) {
        let Ok(mut copy) = copy else { continue };
        copy.config = config.clone();
        stored_keys::write(store, name, copy.to_bytes(), Condition::Always)?;
        upgraded_key = Some(copy);
    }
    stored_keys::write(store, layout::CONFIG, config.to_bytes(), Condition::Always)?;
    writer.state.save_keys(&config, upgraded_key.as_ref())
}

fn recovery_key(reader: &Reader) -> Result<RecoveryKey> {
    let kind = reader.config().secret;
    if kind == SecretKind::None {
        refuse!("this repository is not encrypted, so it has no key");
    }
    match RecoveryKey::parse(reader.identity.secret.expose()) {
        Some(key) if kind == SecretKind::Random => Ok(key),
        _ => refuse!(
            "this repository uses its passphrase as its key, as Arius does: it has no recovery key, and the passphrase cannot change"
        ),
    }
}

/// What is wrong with the stored config and the stored copies of the wrapped key.
pub(crate) fn check(reader: &Reader) -> Result<Vec<Damage>> {
    Ok(inspect(reader)?.damage)
}

/// Rewrites whatever [`check`] finds, and returns the blobs that it wrote.
pub(crate) fn mend(writer: &Writer) -> Result<Vec<BlobId>> {
    let inspection = inspect(writer)?;
    let best_key = inspection.best_key.or_else(|| state::saved_wrapped_key(&writer.options.state_dir, writer.config()));
    let mut mended = Vec::new();
    for damage in inspection.damage {
        let name = damage.blob().to_string();
        let json = if name == layout::CONFIG {
            writer.config().to_bytes()
        } else if let Some(key) = &best_key {
            key.to_bytes()
        } else {
            let message = "no copy of the wrapped key is left; `arius-run key change` makes new ones";
            writer.monitor.problem(Severity::Incomplete, &name, message);
            continue;
        };
        stored_keys::write(&**writer.store()?, &name, json, Condition::Always)?;
        mended.push(damage.blob().clone());
    }
    Ok(mended)
}

struct Inspection {
    damage: Vec<Damage>,
    /// The stored copy that the others should equal.
    best_key: Option<WrappedKey>,
}

fn inspect(reader: &Reader) -> Result<Inspection> {
    let mut damage = Vec::from_iter(config_damage(reader)?);
    if reader.config().secret != SecretKind::Random {
        return Ok(Inspection { damage, best_key: None });
    }
    let mut copies = stored_keys::read_key_copies(&reader.store)?;
    // An interrupted upgrade leaves copies of the config in another format, which is no damage.
    for copy in copies.iter_mut().flatten() {
        if copy.config.id == reader.config().id && copy.config.accepts(reader.identity.secret.expose().as_bytes()) {
            copy.config = reader.config().clone();
        }
    }
    let best_key = best_copy(reader, &copies).cloned();
    for (name, copy) in layout::KEYS.into_iter().zip(copies) {
        match copy {
            Ok(copy) if Some(&copy) == best_key.as_ref() => {}
            Ok(_) => {
                let cause = "it is under another passphrase, as after an interrupted `key change`";
                damage.push(Damage::corrupt(BlobId::parse(name), cause));
            }
            Err(lost) => damage.push(lost),
        }
    }
    Ok(Inspection { damage, best_key })
}

/// An interrupted `key change` leaves copies under two passphrases. The one that the current passphrase opened is
/// preferred, since the other passphrase may be lost. Failing that, it is the newest.
fn best_copy<'a>(reader: &Reader, copies: &'a [KeyCopy]) -> Option<&'a WrappedKey> {
    let mut newest: Option<&WrappedKey> = None;
    for copy in copies.iter().flatten() {
        if copy.config != *reader.config() {
            continue;
        }
        if reader.identity.wrapped_key.as_ref() == Some(copy) {
            return Some(copy);
        }
        if newest.is_none_or(|newest| copy.generation > newest.generation) {
            newest = Some(copy);
        }
    }
    newest
}

fn config_damage(reader: &Reader) -> Result<Option<Damage>> {
    let damage = match stored_keys::read_config(&reader.store) {
        Ok(_) => return Ok(None),
        Err(Error::Damage(damage)) => damage,
        Err(error) => return Err(error),
    };
    // A repository of Arius has no config until this program first writes there, and then it has attributes too.
    let may_be_of_arius = matches!(damage, Damage::Missing(_)) && reader.config().secret != SecretKind::Random;
    if may_be_of_arius && !reader.store.has_any(layout::SEGMENTS)? {
        return Ok(None);
    }
    Ok(Some(damage))
}
