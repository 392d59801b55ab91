//! A region's built-in prices, under those that the manifest gives.

use super::diagnostics::Fault;
use super::{document, suggestion};
use crate::cost::{Prices, REGIONS, Tier, TierPrices};

pub(super) fn validate(region: &str, written: document::Prices) -> Result<Prices, Fault> {
    // The portal shows "West Europe".
    let built_in = Prices::for_region(&region.replace(' ', ""));
    let price = |key: &str, written: Option<f64>, built_in: Option<f64>| match written.or(built_in) {
        Some(price) if price.is_finite() && price >= 0.0 => Ok(price),
        Some(_) => Err(Fault::at("prices", format!("`{key}` must be zero or more"))),
        None => Err(Fault::at(
            "region",
            format!(
                "there are no built-in prices for this region, and `prices.{key}` is not set. \
                 Set every price, or name another region{}",
                suggestion(region, REGIONS)
            ),
        )),
    };
    let tier = |tier: Tier, written: Option<document::TierPrices>| {
        let (written, known) = (written.unwrap_or_default(), built_in.as_ref().map(|all| all.tiers[tier as usize]));
        Ok(TierPrices {
            storage: price(&format!("{tier}.storage"), written.storage, known.map(|known| known.storage))?,
            write: price(&format!("{tier}.write"), written.write, known.map(|known| known.write))?,
            read: price(&format!("{tier}.read"), written.read, known.map(|known| known.read))?,
            retrieval: price(&format!("{tier}.retrieval"), written.retrieval, known.map(|known| known.retrieval))?,
        })
    };
    let known = built_in.as_ref();
    Ok(Prices {
        tiers: [
            tier(Tier::Hot, written.hot)?,
            tier(Tier::Cool, written.cool)?,
            tier(Tier::Cold, written.cold)?,
            tier(Tier::Archive, written.archive)?,
        ],
        high_priority_read: price(
            "high-priority-read",
            written.high_priority_read,
            known.map(|known| known.high_priority_read),
        )?,
        high_priority_retrieval: price(
            "high-priority-retrieval",
            written.high_priority_retrieval,
            known.map(|known| known.high_priority_retrieval),
        )?,
        egress: price("egress", written.egress, known.map(|known| known.egress))?,
    })
}
