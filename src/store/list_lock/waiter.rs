//! Taking the lock: making a claim, and deciding which other claims are dead.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use tracing::debug;

use super::{Entries, Entry, ListLock, Timing};
use crate::platform;
use crate::store::Result;

/// How many claims one `try_lock` makes while the outcome is undecided.
const MAX_CLAIMS: usize = 4;

/// What a waiting writer remembers from one try to the next.
#[derive(Default)]
pub(in crate::store) struct Waiter {
    /// By the name of the claim.
    watched: HashMap<String, WatchedClaim>,
}

/// Another writer's claim, whose entries have not changed for a while.
struct WatchedClaim {
    names: Vec<String>,
    /// On the boot clock.
    unchanged_since: Duration,
}

/// One writer's claim and heartbeats, as a listing shows them.
struct ListedClaim {
    /// They are sorted, so the claim is first.
    names: Vec<String>,
    last_modified: Timestamp,
}

enum LockState {
    /// No other claim is alive. `now` is by the store's clock.
    Free {
        now: Timestamp,
    },
    Taken,
    /// Another try, after this pause, may decide it.
    Undecided {
        pause: Duration,
    },
}

impl Waiter {
    /// Takes the lock, or answers `None` if another writer has it.
    pub(in crate::store) fn try_lock(&mut self, entries: Arc<dyn Entries>, timing: Timing) -> Result<Option<ListLock>> {
        for _ in 0..MAX_CLAIMS {
            let nonce = hex::encode(platform::random::<8>());
            let claim = format!("{}.{nonce}", entries.holder());
            let started = platform::since_boot();
            match self.make_claim(&*entries, &claim, timing) {
                Ok(LockState::Free { now }) => {
                    self.watched.clear();
                    return Ok(Some(ListLock::hold(entries, claim, started, now, timing)?));
                }
                Ok(LockState::Taken) => {
                    entries.delete(&claim)?;
                    return Ok(None);
                }
                Ok(LockState::Undecided { pause }) => {
                    entries.delete(&claim)?;
                    thread::sleep(pause);
                }
                Err(error) => {
                    // The first error is the one to report. A claim that stays behind expires.
                    let _ = entries.delete(&claim);
                    return Err(error);
                }
            }
        }
        Ok(None)
    }

    /// Puts `own_claim`, deletes the dead claims of others, and says what the remaining ones mean for us.
    fn make_claim(&mut self, entries: &dyn Entries, own_claim: &str, timing: Timing) -> Result<LockState> {
        entries.put(own_claim)?;
        let before_listing = platform::since_boot();
        let mut others = group_by_claim(entries.list()?);
        let after_listing = platform::since_boot();
        let Some(own) = others.remove(own_claim) else {
            return Ok(LockState::Taken);
        };
        let now = own.last_modified;
        // A new heartbeat starts the watch of its claim afresh.
        self.watched.retain(|claim, watched| others.get(claim).is_some_and(|other| other.names == watched.names));

        let mut state = LockState::Free { now };
        for (claim, other) in others {
            let is_new = !self.watched.contains_key(&claim);
            if is_new {
                let watched = WatchedClaim { names: other.names.clone(), unchanged_since: after_listing };
                self.watched.insert(claim.clone(), watched);
            }
            let watched_for = before_listing.saturating_sub(self.watched[&claim].unchanged_since);
            let silent_for = Duration::try_from(now.duration_since(other.last_modified)).unwrap_or_default();
            // A claim that the store calls old still gets a short watch, in case the store's clock has jumped.
            let looks_old = silent_for >= timing.lease;
            let required_watch = if looks_old { timing.heartbeat * 2 } else { timing.lease };
            let holder = claim.split('.').next().unwrap_or_default();

            if watched_for >= required_watch || entries.has_died(holder, silent_for) {
                debug!(claim, ?silent_for, ?watched_for, "deleting a dead claim on the lock");
                for name in &other.names {
                    entries.delete(name)?;
                }
            } else if looks_old {
                state = LockState::Undecided { pause: required_watch - watched_for };
            } else if matches!(state, LockState::Free { .. }) {
                // A new claim may be that of a writer that started together with us, and is backing off too.
                state = if is_new { LockState::Undecided { pause: random_pause() } } else { LockState::Taken };
            }
        }
        Ok(state)
    }
}

/// Up to 31 ms, so that two writers that collided are unlikely to collide again.
fn random_pause() -> Duration {
    let [byte] = platform::random();
    Duration::from_millis(u64::from(byte / 8))
}

fn group_by_claim(mut entries: Vec<Entry>) -> BTreeMap<String, ListedClaim> {
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    let mut claims = BTreeMap::new();
    for entry in entries {
        let holder_and_nonce: Vec<_> = entry.name.split('.').take(2).collect();
        let empty = ListedClaim { names: Vec::new(), last_modified: entry.modified };
        let claim = claims.entry(holder_and_nonce.join(".")).or_insert(empty);
        claim.last_modified = claim.last_modified.max(entry.modified);
        claim.names.push(entry.name);
    }
    claims
}
