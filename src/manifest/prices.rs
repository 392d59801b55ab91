//! The prices of a repository: those that the manifest gives, and its region's built-in ones for the rest.

use super::document;
use super::error::FieldError;
use super::hints::suggestion;
use crate::cost::{Prices, Provider, REGIONS, ReadPrices, Tier, TierPrices};

pub(super) fn validate(region: &str, written: document::Prices) -> Result<Prices, FieldError> {
    // The portal shows "West Europe" for westeurope.
    let built_in = Prices::for_region(&region.replace(' ', ""));
    let built_in = built_in.as_ref();
    let mut tiers = [
        (Tier::Hot, tier_prices(region, Tier::Hot, written.hot, built_in)?),
        (Tier::Cool, tier_prices(region, Tier::Cool, written.cool, built_in)?),
        (Tier::Cold, tier_prices(region, Tier::Cold, written.cold, built_in)?),
        (Tier::Archive, tier_prices(region, Tier::Archive, written.archive, built_in)?),
    ];
    let high = built_in.map(|prices| prices.tiers[&Tier::Archive].high);
    let read = written.high_priority_read.or(high.map(|prices| prices.read));
    let retrieval = written.high_priority_retrieval.or(high.map(|prices| prices.retrieval));
    tiers[3].1.high = ReadPrices {
        read: check_price(region, "high-priority-read", read)?,
        retrieval: check_price(region, "high-priority-retrieval", retrieval)?,
    };
    let egress = written.egress.or(built_in.map(|prices| prices.egress));
    Ok(Prices { provider: Provider::Azure, tiers: tiers.into(), egress: check_price(region, "egress", egress)? })
}

fn tier_prices(
    region: &str,
    tier: Tier,
    written: Option<document::TierPrices>,
    built_in: Option<&Prices>,
) -> Result<TierPrices, FieldError> {
    let written = written.unwrap_or_default();
    let built_in = built_in.map(|prices| prices.tiers[&tier]);
    let storage = written.storage.or(built_in.map(|prices| prices.storage));
    let write = written.write.or(built_in.map(|prices| prices.write));
    let read = written.read.or(built_in.map(|prices| prices.standard.read));
    let retrieval = written.retrieval.or(built_in.map(|prices| prices.standard.retrieval));
    Ok(TierPrices {
        storage: check_price(region, &format!("{tier}.storage"), storage)?,
        write: check_price(region, &format!("{tier}.write"), write)?,
        standard: ReadPrices {
            read: check_price(region, &format!("{tier}.read"), read)?,
            retrieval: check_price(region, &format!("{tier}.retrieval"), retrieval)?,
        },
        ..TierPrices::default()
    })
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
