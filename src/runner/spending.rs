//! Decides whether a restore may spend what its quote says. The front end does any asking.

use crate::steps::restore::Quote;

/// What the user has said about cost before seeing a quote.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SpendingPolicy {
    /// In the repository's currency. A quote up to this is accepted without a question, and one above it is refused.
    pub(crate) max_cost: Option<f64>,
    pub(crate) dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CostDecision {
    Accepted,
    OverLimit {
        max_cost: f64,
    },
    /// The restore may go on only if a person agrees.
    NeedsConsent,
}

impl SpendingPolicy {
    pub(crate) fn decide(self, quote: &Quote) -> CostDecision {
        match self.max_cost {
            Some(max_cost) if quote.total() <= max_cost => CostDecision::Accepted,
            Some(max_cost) => CostDecision::OverLimit { max_cost },
            // Only a rehydration is worth a question, and a dry run starts none.
            None if self.dry_run || quote.archived.count == 0 => CostDecision::Accepted,
            None => CostDecision::NeedsConsent,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cost::{Prices, Priority, Retrieval, Tier};

    fn decide(tier: Tier, max_cost: Option<f64>, dry_run: bool) -> CostDecision {
        let mut retrieval = Retrieval::default();
        retrieval.add(tier, 100 << 30);
        let quote = Quote::new(&Prices::for_region("westeurope").unwrap(), &retrieval, Tier::Hot, Priority::Standard);
        SpendingPolicy { max_cost, dry_run }.decide(&quote)
    }

    #[test]
    fn only_a_real_rehydration_needs_consent() {
        assert_eq!(decide(Tier::Archive, None, false), CostDecision::NeedsConsent);
        assert_eq!(decide(Tier::Archive, None, true), CostDecision::Accepted);
        assert_eq!(decide(Tier::Cool, None, false), CostDecision::Accepted);
    }

    #[test]
    fn a_limit_holds_for_online_chunks_and_dry_runs_too() {
        assert_eq!(decide(Tier::Archive, Some(1000.0), false), CostDecision::Accepted);
        assert_eq!(decide(Tier::Cool, Some(0.0), false), CostDecision::OverLimit { max_cost: 0.0 });
        assert_eq!(decide(Tier::Archive, Some(0.0), true), CostDecision::OverLimit { max_cost: 0.0 });
    }
}
