//! The siblings that a reader turns to where its own repository is damaged.

use std::sync::{Arc, OnceLock};

use super::{CacheMode, Damage, Reader, Repository, Result};

/// A sibling, under the name that the manifest gives it.
#[derive(Clone)]
pub(crate) struct Fallback {
    pub name: String,
    pub repository: Repository,
    /// Whether the user is told when a blob is read from it.
    pub is_announced: bool,
}

/// Each is opened only once damage has been met.
#[derive(Default)]
pub(super) struct FallbackReaders(Vec<(Fallback, OnceLock<Option<Arc<Reader>>>)>);

impl FallbackReaders {
    pub(super) fn new(fallbacks: &[Fallback]) -> Self {
        Self(fallbacks.iter().map(|fallback| (fallback.clone(), OnceLock::new())).collect())
    }
}

impl Reader {
    pub(crate) fn has_siblings(&self) -> bool {
        !self.fallbacks.0.is_empty()
    }

    /// Gets from a sibling a blob that is named by its hash. If none can give it, the result is the `damage`.
    pub(super) fn read_from_sibling<T>(&self, damage: Damage, read: impl Fn(&Reader) -> Result<T>) -> Result<T> {
        for (fallback, opened) in &self.fallbacks.0 {
            let open = || fallback.repository.read(CacheMode::Stateless, &self.monitor.silent()).ok();
            if let Some(sibling) = opened.get_or_init(open)
                && sibling.key() == self.key()
                && let Ok(value) = read(sibling)
            {
                if fallback.is_announced {
                    self.warn_once(format!("{damage}, so it is read from the sibling {}", fallback.name));
                    // The reading matters more than the note, by which the next run would heal it.
                    let _ = self.state.note_damage();
                }
                return Ok(value);
            }
        }
        self.monitor.stop.check()?;
        Err(damage.into())
    }
}
