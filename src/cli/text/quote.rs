//! The wording of a restore's cost estimate.

use super::Text;
use crate::cli::wording::{counted, size};
use crate::cost::RestoreCost;
use crate::steps::restore::Quote;

impl Text for Quote {
    fn text(&self) -> String {
        let mut lines = if self.is_for_metadata { archived_metadata(self) } else { chunks_by_state(self) };
        if let Some(versioning) = &self.versioning {
            let monthly = self.currency.format(versioning.monthly);
            lines.push(versioning.warning.clone());
            lines.push(format!("without that rule, the copies of this restore cost {monthly} a month for ever"));
        }
        if self.archived.count == 0 {
            lines.push(format!("estimated cost: {} ({})", self.currency.format(self.total()), self.price_list));
        } else {
            lines.extend(cost_table(self));
        }
        lines.join("\n")
    }
}

fn archived_metadata(quote: &Quote) -> Vec<String> {
    let blobs = counted(quote.archived.count, "blob");
    let prefix = &quote.chunks_prefix;
    vec![
        format!("{blobs} that must stay online (filetrees, shards, snapshots or keys) are archived."),
        format!(
            "A lifecycle rule may have put them there: limit it to the prefix {prefix}. They must be rehydrated first."
        ),
    ]
}

fn chunks_by_state(quote: &Quote) -> Vec<String> {
    let states = [
        (quote.online, "online"),
        (quote.rehydrating, "being rehydrated"),
        (quote.raised, "of those to raise to high priority"),
        (quote.not_yet_requested(), "to rehydrate"),
    ];
    let mut lines = Vec::new();
    for (volume, state) in states {
        if volume.count > 0 {
            lines.push(format!("{} {state} ({})", counted(volume.count, "chunk"), size(volume.bytes)));
        }
    }
    lines
}

/// It has a column for each priority.
fn cost_table(quote: &Quote) -> Vec<String> {
    let mut lines = vec![format!("{:<16}", "estimated cost")];
    lines.extend(["reads", "retrieval", "copies", "egress", "total"].map(|item| format!("{item:<16}")));
    for offer in quote.offers() {
        let RestoreCost { reads, retrieval, copies, egress, total } = offer.cost;
        let mut column = vec![format!("{} ({})", offer.priority, offer.wait)];
        column.extend([reads, retrieval, copies, egress, total].map(|amount| quote.currency.format(amount)));
        for (line, cell) in lines.iter_mut().zip(column) {
            *line += &format!("{cell:>28}");
        }
    }
    if quote.spent > 0.0 {
        lines.push(format!("on top of {} that this run has spent", quote.currency.format(quote.spent)));
    }
    lines.push(format!("{}; this restore uses {} priority", quote.price_list, quote.priority));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cost::{Prices, Priority, Retrieval, Tier};

    fn quote_for(sizes: impl IntoIterator<Item = u64>) -> String {
        let mut retrieval = Retrieval::default();
        for size in sizes {
            retrieval.add(Tier::Archive, size);
        }
        Quote::new(&Prices::for_region("westeurope").unwrap(), &retrieval, Tier::Hot, Priority::Standard).text()
    }

    #[test]
    fn the_times_are_those_of_this_restore() {
        for (quote, standard, high) in [
            (quote_for([1 << 30]), "standard (up to 15 h)", "high (often under 1 h)"),
            (quote_for([64 << 20; 16_384]), "standard (up to 15 h)", "high (about 103 h)"),
            (quote_for([1, 25 << 30]), "standard (may exceed 15 h)", "high (3 h or more)"),
        ] {
            assert!(quote.contains(standard) && quote.contains(high), "{quote}");
        }
    }
}
