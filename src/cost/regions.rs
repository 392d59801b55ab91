//! The built-in price lists.

use super::{Prices, TierPrices};

/// When the built-in prices were taken from Azure's retail price list.
pub(crate) const PRICES_DATED: &str = "June 2026";
pub(crate) const REGIONS: [&str; 3] = ["westeurope", "northeurope", "eastus"];
/// In the order of [`REGIONS`]. Each lists its tiers from Hot to Archive.
const PRICE_LISTS: [Prices; 3] = [WEST_EUROPE, NORTH_EUROPE, EAST_US];

const WEST_EUROPE: Prices = Prices {
    tiers: [
        TierPrices { storage: 0.01686, write: 0.0464, read: 0.0037, retrieval: 0.0 },
        TierPrices { storage: 0.00860, write: 0.0860, read: 0.0086, retrieval: 0.0086 },
        TierPrices { storage: 0.00387, write: 0.1548, read: 0.0860, retrieval: 0.0258 },
        TierPrices { storage: 0.00155, write: 0.1032, read: 5.16, retrieval: 0.0206 },
    ],
    high_priority_read: 55.91,
    high_priority_retrieval: 0.1118,
    egress: 0.0748,
};

const NORTH_EUROPE: Prices = Prices {
    tiers: [
        TierPrices { storage: 0.01892, write: 0.0430, read: 0.0034, retrieval: 0.0 },
        TierPrices { storage: 0.00860, write: 0.0860, read: 0.0086, retrieval: 0.0086 },
        TierPrices { storage: 0.00310, write: 0.1548, read: 0.0860, retrieval: 0.0258 },
        TierPrices { storage: 0.00085, write: 0.0946, read: 4.73, retrieval: 0.0189 },
    ],
    high_priority_read: 51.61,
    high_priority_retrieval: 0.1032,
    egress: 0.0748,
};

const EAST_US: Prices = Prices {
    tiers: [
        TierPrices { storage: 0.01789, write: 0.0430, read: 0.0034, retrieval: 0.0 },
        TierPrices { storage: 0.01307, write: 0.0860, read: 0.0086, retrieval: 0.0086 },
        TierPrices { storage: 0.00310, write: 0.1548, read: 0.0860, retrieval: 0.0258 },
        TierPrices { storage: 0.00085, write: 0.0860, read: 4.30, retrieval: 0.0172 },
    ],
    high_priority_read: 43.01,
    high_priority_retrieval: 0.0860,
    egress: 0.0748,
};

impl Prices {
    pub fn for_region(region: &str) -> Option<Self> {
        let position = REGIONS.iter().position(|known| known.eq_ignore_ascii_case(region))?;
        Some(PRICE_LISTS[position].clone())
    }
}
