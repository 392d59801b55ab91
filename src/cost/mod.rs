//! Estimates of what a cloud charges for storing, uploading and restoring.

mod provider;
mod regions;
mod retrieval;
mod tier;

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

pub use provider::Currency;
pub(crate) use provider::Provider;
pub(crate) use regions::REGIONS;
pub use retrieval::Retrieval;
pub use tier::{Priority, Tier};

const KIB: u64 = 1 << 10;
const GIB: f64 = (1u64 << 30) as f64;
const OPERATIONS_PER_PRICE: f64 = 10_000.0;
const HOURS_PER_MONTH: f64 = 30.0 * 24.0;

/// One tier's prices. Storage is per GiB and month, and writes are per 10,000.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TierPrices {
    pub(crate) storage: f64,
    pub(crate) write: f64,
    /// For an offline tier, this is a rehydration at standard priority.
    pub(crate) standard: ReadPrices,
    /// Only for the tiers that have these priorities.
    pub(crate) bulk: ReadPrices,
    pub(crate) high: ReadPrices,
}

/// Reads are per 10,000, and retrieval is per GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ReadPrices {
    pub(crate) read: f64,
    pub(crate) retrieval: f64,
}

/// One region's prices, in its provider's currency.
#[derive(Clone, Debug, PartialEq)]
pub struct Prices {
    pub(crate) provider: Provider,
    pub(crate) tiers: BTreeMap<Tier, TierPrices>,
    /// Per GiB. The monthly free allowance is not counted, since other traffic may have used it.
    pub(crate) egress: f64,
}

/// A number of blobs or requests, and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub count: u64,
    pub bytes: u64,
}

impl Volume {
    pub fn add(&mut self, bytes: u64) {
        self.count += 1;
        self.bytes = self.bytes.saturating_add(bytes);
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, bytes: self.bytes.saturating_add(other.bytes) }
    }
}

impl FromIterator<u64> for Volume {
    fn from_iter<I: IntoIterator<Item = u64>>(sizes: I) -> Self {
        let mut volume = Self::default();
        for bytes in sizes {
            volume.add(bytes);
        }
        volume
    }
}

/// An estimate in the provider's currency.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RestoreCost {
    pub reads: f64,
    pub retrieval: f64,
    /// Writing the rehydrated copies, and keeping them for a week or their tier's minimum stay.
    pub copies: f64,
    pub egress: f64,
    pub total: f64,
}

impl RestoreCost {
    fn add_reads(&mut self, prices: ReadPrices, volume: Volume) {
        self.reads += per_operations(prices.read, volume.count);
        self.retrieval += per_gib(prices.retrieval, volume.bytes);
    }
}

/// An estimate.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct UploadCost {
    pub upload: f64,
    pub added_monthly: f64,
    pub currency: Currency,
}

impl Prices {
    /// How long a rehydrated copy is kept: by the store itself, or else by cleanup.
    pub(crate) const COPY_LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);

    pub(crate) fn currency(&self) -> Currency {
        self.provider.currency()
    }

    pub(crate) fn monthly(&self, tier: Tier, blobs: Volume) -> f64 {
        let storage = |tier, bytes| per_gib(self.of(tier).storage, bytes);
        match tier {
            Tier::Infrequent | Tier::GlacierInstant => storage(tier, blobs.bytes.max(blobs.count * 128 * KIB)),
            // AWS bills its own record of each archived object.
            Tier::Glacier | Tier::DeepArchive => {
                storage(tier, blobs.bytes.saturating_add(blobs.count * 32 * KIB))
                    + storage(Tier::Standard, blobs.count * 8 * KIB)
            }
            _ => storage(tier, blobs.bytes),
        }
    }

    /// Staged blocks are billed at the warmest tier. On Azure that assumes it to be the account's default.
    pub fn upload(&self, tier: Tier, chunks: Volume, blocks: u64, small_blobs: u64) -> UploadCost {
        UploadCost {
            upload: self.writes(tier, chunks.count)
                + self.writes(self.provider.warmest_tier(), blocks)
                + self.writes(self.provider.metadata_tier(), small_blobs),
            added_monthly: self.monthly(tier, chunks),
            currency: self.currency(),
        }
    }

    /// An archived chunk is paid for twice: it is copied to `copy_tier`, and then downloaded from there.
    pub fn restore(&self, retrieval: &Retrieval, copy_tier: Tier, priority: Priority) -> RestoreCost {
        let mut cost = RestoreCost::default();
        for (&tier, &volume) in &retrieval.by_tier {
            cost.add_reads(self.reads(tier, priority), volume);
            cost.egress += per_gib(self.egress, volume.bytes);
        }

        let archived = retrieval.archived();
        cost.add_reads(self.reads(copy_tier, priority), archived);
        let copies_stay = copy_tier.minimum_stay().max(Self::COPY_LIFETIME);
        let months = copies_stay.as_hours() as f64 / HOURS_PER_MONTH;
        cost.copies = self.monthly(copy_tier, archived) * months;
        // S3 makes its copies itself, and bills no write for them.
        if self.provider == Provider::Azure {
            cost.copies += self.writes(copy_tier, archived.count);
        }

        cost.total = cost.reads + cost.retrieval + cost.copies + cost.egress;
        cost
    }

    /// The same, or `None` if the provider, or the tier of one of the chunks, has no such priority.
    pub(crate) fn restore_if_offered(
        &self,
        retrieval: &Retrieval,
        copy_tier: Tier,
        priority: Priority,
    ) -> Option<RestoreCost> {
        let is_known = self.provider.tiers().any(|tier| tier.priorities().contains(&priority));
        if !is_known || retrieval.tier_without(priority).is_some() {
            return None;
        }
        Some(self.restore(retrieval, copy_tier, priority))
    }

    /// What it adds to raise pending rehydrations to high priority. Nothing is taken off for the first request.
    /// Only Azure says at which priority a blob is coming, so no other store's are raised.
    pub(crate) fn raise(&self, raised: Volume) -> RestoreCost {
        let mut cost = RestoreCost::default();
        cost.add_reads(self.reads(Tier::Archive, Priority::High), raised);
        cost.total = cost.reads + cost.retrieval;
        cost
    }

    /// Another provider's tier costs nothing, since no blob is in it.
    fn of(&self, tier: Tier) -> TierPrices {
        self.tiers.get(&tier).copied().unwrap_or_default()
    }

    fn reads(&self, tier: Tier, priority: Priority) -> ReadPrices {
        let prices = self.of(tier);
        match priority {
            Priority::Bulk if !tier.is_online() => prices.bulk,
            Priority::High if !tier.is_online() => prices.high,
            _ => prices.standard,
        }
    }

    fn writes(&self, tier: Tier, count: u64) -> f64 {
        per_operations(self.of(tier).write, count)
    }
}

fn per_gib(price: f64, bytes: u64) -> f64 {
    price * bytes as f64 / GIB
}

fn per_operations(price: f64, count: u64) -> f64 {
    price * count as f64 / OPERATIONS_PER_PRICE
}
