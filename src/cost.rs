//! Access tiers, and estimates of what Azure charges for them.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, VariantNames};

/// When the built-in prices were taken from Azure's retail price list.
pub const PRICES_DATED: &str = "June 2026";
pub const REGIONS: [&str; 3] = ["westeurope", "northeurope", "eastus"];

const GIB: f64 = (1u64 << 30) as f64;
const OPERATIONS_PER_PRICE: f64 = 10_000.0;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Tier {
    Hot,
    Cool,
    Cold,
    Archive,
}

impl Tier {
    pub fn is_online(self) -> bool {
        self != Self::Archive
    }

    /// Deleting a blob sooner bills the remaining days all the same.
    pub fn minimum_stay(self) -> SignedDuration {
        SignedDuration::from_hours(24 * [0, 30, 90, 180][self as usize])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Priority {
    #[default]
    Standard,
    High,
}

/// In EUR. Storage is per GiB and month, retrieval per GiB, writes and reads per 10,000.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TierPrices {
    pub storage: f64,
    pub write: f64,
    pub read: f64,
    pub retrieval: f64,
}

/// In EUR, for locally redundant storage.
#[derive(Clone, Debug, PartialEq)]
pub struct Prices {
    /// Indexed by `Tier as usize`.
    pub tiers: [TierPrices; 4],
    /// Per 10,000 reads from Archive at high priority.
    pub high_priority_read: f64,
    /// Per GiB from Archive at high priority.
    pub high_priority_retrieval: f64,
    /// Per GiB. The monthly free allowance is not counted, since other traffic may have used it.
    pub egress: f64,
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

    pub fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, bytes: self.bytes.saturating_add(other.bytes) }
    }
}

impl FromIterator<u64> for Volume {
    fn from_iter<I: IntoIterator<Item = u64>>(sizes: I) -> Self {
        let mut volume = Self::default();
        sizes.into_iter().for_each(|bytes| volume.add(bytes));
        volume
    }
}

/// The chunks that a restore has to fetch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retrieval {
    /// Readable now or already on their way, by the tier that they are read from.
    pub online: [Volume; 3],
    /// Yet to be asked for from Archive.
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

/// An estimate in EUR.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct UploadCost {
    pub upload: f64,
    pub added_monthly: f64,
}

impl Prices {
    /// How long cleanup leaves a rehydrated copy alone.
    pub const COPY_LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);

    pub fn for_region(region: &str) -> Option<Self> {
        let column = REGIONS.iter().position(|known| known.eq_ignore_ascii_case(region))?;
        let tier = |storage: [f64; 3], write: [f64; 3], read: [f64; 3], retrieval: [f64; 3]| TierPrices {
            storage: storage[column],
            write: write[column],
            read: read[column],
            retrieval: retrieval[column],
        };
        Some(Self {
            tiers: [
                tier([0.01686, 0.01892, 0.01789], [0.0464, 0.0430, 0.0430], [0.0037, 0.0034, 0.0034], [0.0; 3]),
                tier([0.00860, 0.00860, 0.01307], [0.0860; 3], [0.0086; 3], [0.0086; 3]),
                tier([0.00387, 0.00310, 0.00310], [0.1548; 3], [0.0860; 3], [0.0258; 3]),
                tier(
                    [0.00155, 0.00085, 0.00085],
                    [0.1032, 0.0946, 0.0860],
                    [5.16, 4.73, 4.30],
                    [0.0206, 0.0189, 0.0172],
                ),
            ],
            high_priority_read: [55.91, 51.61, 43.01][column],
            high_priority_retrieval: [0.1118, 0.1032, 0.0860][column],
            egress: 0.0748,
        })
    }

    pub fn monthly(&self, tier: Tier, bytes: u64) -> f64 {
        self.tiers[tier as usize].storage * bytes as f64 / GIB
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

    pub fn restore(&self, retrieval: &Retrieval, copy_tier: Tier, priority: Priority) -> RestoreCost {
        let archived = retrieval.archived;
        let mut archive = self.tiers[Tier::Archive as usize];
        if priority == Priority::High {
            (archive.read, archive.retrieval) = (self.high_priority_read, self.high_priority_retrieval);
        }
        let downloads =
            self.tiers.into_iter().zip(retrieval.online).chain([(self.tiers[copy_tier as usize], archived)]);
        let mut cost = RestoreCost::default();
        for (prices, volume) in downloads.clone().chain([(archive, archived)]) {
            cost.reads += prices.read * volume.count as f64 / OPERATIONS_PER_PRICE;
            cost.retrieval += prices.retrieval * volume.bytes as f64 / GIB;
        }
        cost.egress = downloads.map(|(_, volume)| self.egress * volume.bytes as f64 / GIB).sum();
        let months = copy_tier.minimum_stay().max(Self::COPY_LIFETIME).as_hours() as f64 / (30.0 * 24.0);
        cost.copies = self.writes(copy_tier, archived.count) + self.monthly(copy_tier, archived.bytes) * months;
        cost.total = cost.reads + cost.retrieval + cost.copies + cost.egress;
        cost
    }

    /// What it adds to raise pending rehydrations to high priority. Nothing is taken off for the first request.
    pub fn raise(&self, raised: Volume) -> RestoreCost {
        let reads = self.high_priority_read * raised.count as f64 / OPERATIONS_PER_PRICE;
        let retrieval = self.high_priority_retrieval * raised.bytes as f64 / GIB;
        RestoreCost { reads, retrieval, total: reads + retrieval, ..RestoreCost::default() }
    }

    fn writes(&self, tier: Tier, count: u64) -> f64 {
        self.tiers[tier as usize].write * count as f64 / OPERATIONS_PER_PRICE
    }
}

/// An amount with enough decimals that a small one does not read as free.
pub fn euros(amount: f64) -> String {
    if amount == 0.0 || amount >= 0.1 { format!("EUR {amount:.2}") } else { format!("EUR {:.4}", amount.max(0.0001)) }
}
