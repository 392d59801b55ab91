//! The stored copies of the config and of the wrapped key: exporting, rewrapping and mending them.

use anyhow::{Result, bail};

use super::identity::{read_config, read_keys};
use super::{Damaged, Locked, Options, Repository, state, survive};
use crate::format::config::SecretKind;
use crate::format::key::{RecoveryKey, WrappedKey};
use crate::format::layout;
use crate::store::{Condition, Secret, Store, WriteOptions};

pub(super) fn write(store: &dyn Store, name: &str, json: Vec<u8>, condition: Condition) -> Result<()> {
    let options = WriteOptions { condition, content_type: "application/json", fenced: true, ..WriteOptions::default() };
    store.put(name, json.into(), &options)?;
    Ok(())
}

fn recovery_key(repository: &Repository) -> Result<RecoveryKey> {
    match (repository.config.secret, RecoveryKey::parse(repository.secret.expose())) {
        (SecretKind::Random, Some(key)) => Ok(key),
        (SecretKind::None, _) => bail!("this repository is not encrypted, so it has no key"),
        _ => bail!(
            "this repository uses its passphrase as its key, as Arius does: it has no recovery key, and the passphrase cannot change"
        ),
    }
}

pub fn export(repository: &Repository) -> Result<Secret> {
    let key = recovery_key(repository)?;
    // The key matters more than the reminder, so a state folder that cannot be written does not withhold it.
    let _ = repository.state.note_key_exported();
    Ok(Secret::new(key.as_str()))
}

/// Between the two writes, either passphrase opens the repository.
pub fn change_passphrase(repository: &Locked, passphrase: &Secret) -> Result<()> {
    let key = recovery_key(repository)?;
    super::passphrase::check_new(passphrase)?;
    let copies = read_keys(&*repository.store)?;
    let latest = copies.iter().flatten().map(|copy| copy.generation).max();
    let generation = latest.unwrap_or(0).saturating_add(1);
    let wrapped = WrappedKey::new(&key, passphrase.expose(), repository.config.clone(), generation)?;
    // If the old passphrase opens only one copy, that one is replaced last.
    let mut names = layout::KEYS;
    if repository.opened_key.as_ref().is_some_and(|opened| copies[1].as_ref() != Ok(opened)) {
        names.reverse();
    }
    for name in names {
        write(&*repository.store, name, wrapped.to_bytes(), Condition::Always)?;
    }
    repository.state.remember(&repository.config, Some(&wrapped))
}

/// What is wrong with the stored copies, and the best wrapped key among them.
pub fn inspect(repository: &Repository) -> Result<(Vec<Damaged>, Option<WrappedKey>)> {
    let mut damage: Vec<_> = survive(read_config(&*repository.store))?.err().into_iter().collect();
    if repository.config.secret != SecretKind::Random {
        // Arius's own repositories have no config until we first write there.
        let expected = repository.store.list(layout::SEGMENTS).next().transpose()?.is_some();
        damage.retain(|damage| expected || damage.cause.is_some());
        return Ok((damage, None));
    }
    let copies = read_keys(&*repository.store)?;
    let own = copies.iter().rev().flatten().filter(|copy| copy.config == repository.config);
    // An interrupted `key change` leaves two passphrases. The one in use is the one that is known not to be lost.
    let best = own.max_by_key(|copy| (Some(*copy) == repository.opened_key.as_ref(), copy.generation)).cloned();
    for (name, copy) in layout::KEYS.into_iter().zip(copies) {
        match copy {
            Ok(copy) if Some(&copy) == best.as_ref() => {}
            Ok(_) => {
                damage.push(Damaged::new(name, "it is under another passphrase, as after an interrupted `key change`"))
            }
            Err(lost) => damage.push(lost),
        }
    }
    Ok((damage, best))
}

/// Rewrites lost copies, and returns their names.
pub fn mend(repository: &Locked, options: &Options) -> Result<Vec<String>> {
    let (damage, best) = inspect(repository)?;
    let best = best.or_else(|| state::wrapped_key(&options.state_dir, &repository.config));
    let mut mended = Vec::new();
    for Damaged { blob, .. } in damage {
        let json = if blob == layout::CONFIG {
            Some(repository.config.to_bytes())
        } else {
            best.as_ref().map(WrappedKey::to_bytes)
        };
        match json {
            Some(json) => {
                write(&*repository.store, &blob, json, Condition::Always)?;
                mended.push(blob);
            }
            None => repository.monitor.problem(
                crate::monitor::Severity::Incomplete,
                &blob,
                "no copy of the wrapped key is left; `arius-run key change` makes new ones",
            ),
        }
    }
    Ok(mended)
}
