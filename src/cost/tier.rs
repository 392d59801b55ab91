//! Azure's access tiers, and the priorities at which a blob leaves the Archive tier.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, VariantNames};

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
    pub(crate) fn minimum_stay(self) -> SignedDuration {
        let days = match self {
            Self::Hot => 0,
            Self::Cool => 30,
            Self::Cold => 90,
            Self::Archive => 180,
        };
        SignedDuration::from_hours(24 * days)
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
