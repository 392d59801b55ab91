//! The built-in price lists. [`Provider::price_list`] has their dates.

use super::{Prices, Provider, ReadPrices, TierPrices};

/// Azure's, for locally redundant storage.
pub(crate) const REGIONS: [&str; 3] = ["westeurope", "northeurope", "eastus"];
/// In the order of [`REGIONS`]. Each lists its tiers from the warmest to the coldest.
const AZURE_LISTS: [[TierPrices; 4]; 3] = [WEST_EUROPE, NORTH_EUROPE, EAST_US];
const AZURE_EGRESS: f64 = 0.0748;
const AWS_EGRESS: f64 = 0.09;

// The columns are storage, write, read and retrieval.
const WEST_EUROPE: [TierPrices; 4] = [
    tier(0.01686, 0.0464, 0.0037, 0.0),
    tier(0.00860, 0.0860, 0.0086, 0.0086),
    tier(0.00387, 0.1548, 0.0860, 0.0258),
    tier(0.00155, 0.1032, 5.16, 0.0206).with_high(55.91, 0.1118),
];

const NORTH_EUROPE: [TierPrices; 4] = [
    tier(0.01892, 0.0430, 0.0034, 0.0),
    tier(0.00860, 0.0860, 0.0086, 0.0086),
    tier(0.00310, 0.1548, 0.0860, 0.0258),
    tier(0.00085, 0.0946, 4.73, 0.0189).with_high(51.61, 0.1032),
];

const EAST_US: [TierPrices; 4] = [
    tier(0.01789, 0.0430, 0.0034, 0.0),
    tier(0.01307, 0.0860, 0.0086, 0.0086),
    tier(0.00310, 0.1548, 0.0860, 0.0258),
    tier(0.00085, 0.0860, 4.30, 0.0172).with_high(43.01, 0.0860),
];

const AWS_US_EAST_1: [TierPrices; 5] = [
    tier(0.023, 0.05, 0.004, 0.0),
    tier(0.0125, 0.10, 0.01, 0.01),
    tier(0.004, 0.20, 0.10, 0.03),
    tier(0.0036, 0.30, 0.50, 0.01).with_bulk(0.0, 0.0).with_high(100.0, 0.03),
    tier(0.00099, 0.50, 1.00, 0.02).with_bulk(0.25, 0.0025),
];

const fn tier(storage: f64, write: f64, read: f64, retrieval: f64) -> TierPrices {
    let not_offered = ReadPrices { read: 0.0, retrieval: 0.0 };
    TierPrices { storage, write, standard: ReadPrices { read, retrieval }, bulk: not_offered, high: not_offered }
}

impl TierPrices {
    const fn with_bulk(self, read: f64, retrieval: f64) -> Self {
        Self { bulk: ReadPrices { read, retrieval }, ..self }
    }

    const fn with_high(self, read: f64, retrieval: f64) -> Self {
        Self { high: ReadPrices { read, retrieval }, ..self }
    }
}

impl Prices {
    /// `region` is one of Azure's.
    pub fn for_region(region: &str) -> Option<Self> {
        let position = REGIONS.iter().position(|known| known.eq_ignore_ascii_case(region))?;
        Some(Self::new(Provider::Azure, &AZURE_LISTS[position], AZURE_EGRESS))
    }

    pub fn of_aws() -> Self {
        Self::new(Provider::S3, &AWS_US_EAST_1, AWS_EGRESS)
    }

    fn new(provider: Provider, tiers: &[TierPrices], egress: f64) -> Self {
        Self { provider, tiers: provider.tiers().zip(tiers.iter().copied()).collect(), egress }
    }
}
