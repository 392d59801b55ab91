//! The prices of a repository: those that the manifest gives, and its region's built-in ones for the rest.

use std::collections::BTreeMap;

use strum::IntoEnumIterator;

use super::document;
use super::error::FieldError;
use super::hints::suggestion;
use crate::cost::{Prices, Priority, Provider, REGIONS, ReadPrices, Tier, TierPrices};

pub(super) fn for_azure(region: &str, written: document::Prices) -> Result<Prices, FieldError> {
    // The portal shows "West Europe" for westeurope.
    let built_in = Prices::for_region(&region.replace(' ', ""));
    merge(Provider::Azure, region, &written, built_in.as_ref())
}

/// One list stands for every region.
pub(super) fn for_s3(written: document::Prices) -> Result<Prices, FieldError> {
    merge(Provider::S3, "", &written, Some(&Prices::of_aws()))
}

fn merge(
    provider: Provider,
    region: &str,
    written: &document::Prices,
    built_in: Option<&Prices>,
) -> Result<Prices, FieldError> {
    let mut tiers = BTreeMap::new();
    for tier in Tier::iter() {
        if tier.provider() == provider {
            tiers.insert(tier, tier_prices(region, tier, written, built_in.map(|prices| prices.tiers[&tier]))?);
        } else if written.of(tier).is_some() {
            return Err(FieldError::at("prices", format!("this repository has no tier `{tier}`")));
        }
    }
    let egress = written.egress.or(built_in.map(|prices| prices.egress));
    Ok(Prices { provider, tiers, egress: check_price(region, "egress", egress)? })
}

fn tier_prices(
    region: &str,
    tier: Tier,
    all: &document::Prices,
    built_in: Option<TierPrices>,
) -> Result<TierPrices, FieldError> {
    let written = all.of(tier).unwrap_or_default();
    let price = |key: &str, written: Option<f64>, pick: fn(TierPrices) -> f64| {
        check_price(region, key, written.or(built_in.map(pick)))
    };
    let mut prices = TierPrices {
        storage: price(&format!("{tier}.storage"), written.storage, |prices| prices.storage)?,
        write: price(&format!("{tier}.write"), written.write, |prices| prices.write)?,
        standard: ReadPrices {
            read: price(&format!("{tier}.read"), written.read, |prices| prices.standard.read)?,
            retrieval: price(&format!("{tier}.retrieval"), written.retrieval, |prices| prices.standard.retrieval)?,
        },
        ..TierPrices::default()
    };
    if tier.priorities().contains(&Priority::High) {
        prices.high = ReadPrices {
            read: price("high-priority-read", all.high_priority_read, |prices| prices.high.read)?,
            retrieval: price("high-priority-retrieval", all.high_priority_retrieval, |prices| prices.high.retrieval)?,
        };
    }
    if tier.priorities().contains(&Priority::Bulk) {
        prices.bulk = ReadPrices {
            read: price(&format!("{tier}.bulk-read"), written.bulk_read, |prices| prices.bulk.read)?,
            retrieval: price(&format!("{tier}.bulk-retrieval"), written.bulk_retrieval, |prices| {
                prices.bulk.retrieval
            })?,
        };
    } else if written.bulk_read.is_some() || written.bulk_retrieval.is_some() {
        return Err(FieldError::at("prices", format!("the tier `{tier}` has no bulk priority")));
    }
    Ok(prices)
}

impl document::Prices {
    fn of(&self, tier: Tier) -> Option<document::TierPrices> {
        match tier {
            Tier::Hot => self.hot,
            Tier::Cool => self.cool,
            Tier::Cold => self.cold,
            Tier::Archive => self.archive,
            Tier::Standard => self.standard,
            Tier::Infrequent => self.infrequent,
            Tier::GlacierInstant => self.glacier_instant,
            Tier::Glacier => self.glacier,
            Tier::DeepArchive => self.deep_archive,
        }
    }
}

fn check_price(region: &str, key: &str, price: Option<f64>) -> Result<f64, FieldError> {
    let Some(price) = price else {
        let message = format!(
            "there are no built-in prices for this region, and `prices.{key}` is not set. \
             Set every price, or name another region{}",
            suggestion(region, REGIONS)
        );
        return Err(FieldError::at("region", message));
    };
    if !price.is_finite() || price < 0.0 {
        return Err(FieldError::at("prices", format!("`{key}` must be zero or more")));
    }
    Ok(price)
}
