//! The clouds whose prices are known, and their currencies.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoEnumIterator};

use super::Tier;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Provider {
    Azure,
    S3,
}

impl Provider {
    /// From the warmest to the coldest.
    pub(crate) fn tiers(self) -> impl Iterator<Item = Tier> {
        Tier::iter().filter(move |tier| tier.provider() == self)
    }

    /// The tier that has no minimum stay and no fee for retrieval.
    pub(crate) fn warmest_tier(self) -> Tier {
        match self {
            Self::Azure => Tier::Hot,
            Self::S3 => Tier::Standard,
        }
    }

    /// The tier of every blob but a chunk.
    pub(crate) fn metadata_tier(self) -> Tier {
        match self {
            Self::Azure => Tier::Cool,
            // The other tiers bill at least 128 KiB for a blob.
            Self::S3 => Tier::Standard,
        }
    }

    pub(crate) fn currency(self) -> Currency {
        match self {
            Self::Azure => Currency::Eur,
            Self::S3 => Currency::Usd,
        }
    }

    /// Which list the built-in prices are from.
    pub(crate) fn price_list(self) -> &'static str {
        match self {
            Self::Azure => "prices of June 2026",
            Self::S3 => "AWS us-east-1 prices of May 2026",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Currency {
    Eur,
    Usd,
}

impl Currency {
    /// An amount with enough decimals that a small one does not read as free.
    pub(crate) fn format(self, amount: f64) -> String {
        if amount == 0.0 || amount >= 0.1 {
            return format!("{self} {amount:.2}");
        }
        format!("{self} {:.4}", amount.max(0.0001))
    }
}
