//! The tiers of every provider, and the priorities at which a blob leaves an offline one.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, VariantNames};

use super::Provider;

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
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Tier {
    Hot,
    Cool,
    Cold,
    Archive,
    Standard,
    Infrequent,
    GlacierInstant,
    Glacier,
    DeepArchive,
}

impl Tier {
    pub fn is_online(self) -> bool {
        !matches!(self, Self::Archive | Self::Glacier | Self::DeepArchive)
    }

    pub(crate) fn provider(self) -> Provider {
        match self {
            Self::Hot | Self::Cool | Self::Cold | Self::Archive => Provider::Azure,
            Self::Standard | Self::Infrequent | Self::GlacierInstant | Self::Glacier | Self::DeepArchive => {
                Provider::S3
            }
        }
    }

    /// The index has numbers only for the four tiers that Arius knows. This is the nearest of them.
    pub(crate) fn as_indexed(self) -> Self {
        match self {
            Self::Hot | Self::Standard => Self::Hot,
            Self::Cool | Self::Infrequent => Self::Cool,
            Self::Cold | Self::GlacierInstant => Self::Cold,
            Self::Archive | Self::Glacier | Self::DeepArchive => Self::Archive,
        }
    }

    /// Deleting a blob sooner bills the remaining days all the same.
    pub(crate) fn minimum_stay(self) -> SignedDuration {
        let days = match self {
            Self::Hot | Self::Standard => 0,
            Self::Cool | Self::Infrequent => 30,
            Self::Cold | Self::GlacierInstant | Self::Glacier => 90,
            Self::Archive | Self::DeepArchive => 180,
        };
        SignedDuration::from_hours(24 * days)
    }

    /// The priorities at which a blob can leave this tier, the slowest first. An online tier has none.
    pub(crate) fn priorities(self) -> &'static [Priority] {
        match self {
            Self::Archive => &[Priority::Standard, Priority::High],
            Self::Glacier => &[Priority::Bulk, Priority::Standard, Priority::High],
            Self::DeepArchive => &[Priority::Bulk, Priority::Standard],
            _ => &[],
        }
    }
}

/// They are ordered from the slowest to the fastest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Priority {
    Bulk,
    #[default]
    Standard,
    High,
}
