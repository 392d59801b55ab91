//! Estimates of what Azure charges for storing, uploading and restoring.

mod regions;
mod tier;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

pub(crate) use regions::{PRICES_DATED, REGIONS};
pub use tier::{Priority, Tier};

const GIB: f64 = (1u64 << 30) as f64;
const OPERATIONS_PER_PRICE: f64 = 10_000.0;
const HOURS_PER_MONTH: f64 = 30.0 * 24.0;

/// One tier's prices in EUR. Storage is per GiB and month, retrieval per GiB, writes and reads per 10,000.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TierPrices {
    pub(crate) storage: f64,
    pub(crate) write: f64,
    pub(crate) read: f64,
    pub(crate) retrieval: f64,
}

/// One region's prices in EUR, for locally redundant storage.
#[derive(Clone, Debug, PartialEq)]
pub struct Prices {
    /// Indexed by `Tier as usize`.
    pub(crate) tiers: [TierPrices; 4],
    /// Per 10,000 reads from Archive at high priority.
    pub(crate) high_priority_read: f64,
    /// Per GiB from Archive at high priority.
    pub(crate) high_priority_retrieval: f64,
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

/// The chunks that a restore has to fetch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retrieval {
    /// Those that are readable now or already on their way, by the tier that they are read from.
    pub online: [Volume; 3],
    /// Those that have yet to be asked for from Archive.
    pub archived: Volume,
    /// The length of the longest of those.
    pub largest_archived: u64,
}

impl Retrieval {
    pub fn add(&mut self, tier: Tier, bytes: u64) {
        if tier.is_online() {
            self.online[tier as usize].add(bytes);
        } else {
            self.archived.add(bytes);
            self.largest_archived = self.largest_archived.max(bytes);
        }
    }
}

/// An estimate in EUR.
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
    fn add_reads(&mut self, prices: TierPrices, volume: Volume) {
        self.reads += per_operations(prices.read, volume.count);
        self.retrieval += per_gib(prices.retrieval, volume.bytes);
    }
}

/// An estimate in EUR.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct UploadCost {
    pub upload: f64,
    pub added_monthly: f64,
}

impl Prices {
    /// How long cleanup leaves a rehydrated copy alone.
    pub(crate) const COPY_LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);

    pub(crate) fn monthly(&self, tier: Tier, bytes: u64) -> f64 {
        per_gib(self.of(tier).storage, bytes)
    }

    /// Staged blocks are billed at the account's default tier, taken to be Hot. `small_blobs` go to Cool.
    pub fn upload(&self, tier: Tier, chunks: Volume, blocks: u64, small_blobs: u64) -> UploadCost {
        UploadCost {
            upload: self.writes(tier, chunks.count)
                + self.writes(Tier::Hot, blocks)
                + self.writes(Tier::Cool, small_blobs),
            added_monthly: self.monthly(tier, chunks.bytes),
        }
    }

    /// An archived chunk is paid for twice: it is copied from Archive to `copy_tier`, and then downloaded from there.
    pub fn restore(&self, retrieval: &Retrieval, copy_tier: Tier, priority: Priority) -> RestoreCost {
        let mut cost = RestoreCost::default();
        for (prices, volume) in self.tiers.into_iter().zip(retrieval.online) {
            cost.add_reads(prices, volume);
            cost.egress += per_gib(self.egress, volume.bytes);
        }

        let archived = retrieval.archived;
        cost.add_reads(self.of(copy_tier), archived);
        cost.egress += per_gib(self.egress, archived.bytes);
        cost.add_reads(self.of_archive(priority), archived);
        let copies_stay = copy_tier.minimum_stay().max(Self::COPY_LIFETIME);
        let months = copies_stay.as_hours() as f64 / HOURS_PER_MONTH;
        cost.copies = self.writes(copy_tier, archived.count) + self.monthly(copy_tier, archived.bytes) * months;

        cost.total = cost.reads + cost.retrieval + cost.copies + cost.egress;
        cost
    }

    /// What it adds to raise pending rehydrations to high priority. Nothing is taken off for the first request.
    pub(crate) fn raise(&self, raised: Volume) -> RestoreCost {
        let mut cost = RestoreCost::default();
        cost.add_reads(self.of_archive(Priority::High), raised);
        cost.total = cost.reads + cost.retrieval;
        cost
    }

    fn of(&self, tier: Tier) -> TierPrices {
        self.tiers[tier as usize]
    }

    fn of_archive(&self, priority: Priority) -> TierPrices {
        let standard = self.of(Tier::Archive);
        match priority {
            Priority::Standard => standard,
            Priority::High => {
                TierPrices { read: self.high_priority_read, retrieval: self.high_priority_retrieval, ..standard }
            }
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

/// An amount with enough decimals that a small one does not read as free.
pub(crate) fn euros(amount: f64) -> String {
    if amount == 0.0 || amount >= 0.1 {
        return format!("EUR {amount:.2}");
    }
    format!("EUR {:.4}", amount.max(0.0001))
}
