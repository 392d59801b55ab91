//! The chunks that a restore has to fetch, and how long the archived ones take.

use std::collections::BTreeMap;

use super::{Priority, Tier, Volume};

/// Azure states its times only for blobs that are shorter than this.
const MAX_TIMED_BLOB_BYTES: u64 = 10_000_000_000;
/// What one Azure storage account gets at high priority.
const HIGH_PRIORITY_BYTES_AN_HOUR: u64 = 10 << 30;
/// AWS states its time for an expedited retrieval only for objects that are shorter than this.
const MAX_EXPEDITED_BYTES: u64 = 250_000_000;

#[derive(Clone, Debug, Default)]
pub struct Retrieval {
    /// A chunk that is readable now, or already on its way, counts under the online tier that it is read from.
    pub by_tier: BTreeMap<Tier, Volume>,
    /// The length of the longest chunk in an offline tier.
    pub largest_archived: u64,
}

impl Retrieval {
    pub fn add(&mut self, tier: Tier, bytes: u64) {
        self.by_tier.entry(tier).or_default().add(bytes);
        if !tier.is_online() {
            self.largest_archived = self.largest_archived.max(bytes);
        }
    }

    /// The chunks that have yet to be asked for.
    pub(crate) fn archived(&self) -> Volume {
        self.offline_tiers().fold(Volume::default(), |sum, tier| sum.plus(self.by_tier[&tier]))
    }

    /// The first tier that a chunk is in and cannot leave at `priority`.
    pub(crate) fn tier_without(&self, priority: Priority) -> Option<Tier> {
        self.offline_tiers().find(|tier| !tier.priorities().contains(&priority))
    }

    /// How long the rehydration takes, by the provider's documents.
    pub(crate) fn wait(&self, priority: Priority) -> String {
        let Some(coldest) = self.offline_tiers().max() else { return "no wait".into() };
        match (coldest, priority) {
            (Tier::DeepArchive, Priority::Bulk) => "up to 48 h".into(),
            (Tier::DeepArchive, _) => "up to 12 h".into(),
            (Tier::Glacier, Priority::Bulk) => "5 to 12 h".into(),
            (Tier::Glacier, Priority::Standard) => "3 to 5 h".into(),
            (Tier::Glacier, Priority::High) if self.largest_archived < MAX_EXPEDITED_BYTES => "1 to 5 min".into(),
            (Tier::Glacier, Priority::High) => "over 5 min".into(),
            _ => self.wait_on_azure(priority),
        }
    }

    fn wait_on_azure(&self, priority: Priority) -> String {
        let is_timed = self.largest_archived < MAX_TIMED_BLOB_BYTES;
        let hours = self.archived().bytes.div_ceil(HIGH_PRIORITY_BYTES_AN_HOUR).max(1);
        match priority {
            Priority::High if is_timed && hours == 1 => "often under 1 h".into(),
            Priority::High if is_timed => format!("about {hours} h"),
            Priority::High => format!("{hours} h or more"),
            _ if is_timed => "up to 15 h".into(),
            _ => "may exceed 15 h".into(),
        }
    }

    fn offline_tiers(&self) -> impl Iterator<Item = Tier> {
        self.by_tier.keys().copied().filter(|tier| !tier.is_online())
    }
}
