//! The wording of a restore's cost estimate.

use super::Text;
use crate::cli::wording::{counted, size};
use crate::cost::{PRICES_DATED, Priority, euros};
use crate::steps::restore::Quote;

/// Azure states its times only for blobs that are shorter than this.
const MAX_TIMED_BLOB_BYTES: u64 = 10_000_000_000;
/// What one storage account gets at high priority.
const HIGH_PRIORITY_BYTES_AN_HOUR: u64 = 10 << 30;

impl Text for Quote {
    fn text(&self) -> String {
        let mut lines = if self.is_for_metadata { archived_metadata(self) } else { chunks_by_state(self) };
        if let Some(versioning) = &self.versioning {
            let monthly = euros(versioning.monthly);
            lines.push(versioning.warning.clone());
            lines.push(format!("without that rule, the copies of this restore cost {monthly} a month for ever"));
        }
        if self.archived.count == 0 {
            lines.push(format!("estimated cost: {} (prices of {PRICES_DATED})", euros(self.total())));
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
        format!("{blobs} that must stay online (filetrees, shards, snapshots or keys) are in the Archive tier."),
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

fn cost_table(quote: &Quote) -> Vec<String> {
    let standard = format!("standard ({})", rehydration_time(quote, Priority::Standard));
    let high = format!("high ({})", rehydration_time(quote, Priority::High));
    let mut lines = vec![format!("{:<16}{standard:>28}{high:>24}", "estimated cost")];
    let rows = [
        ("reads", quote.standard.reads, quote.high.reads),
        ("retrieval", quote.standard.retrieval, quote.high.retrieval),
        ("copies", quote.standard.copies, quote.high.copies),
        ("egress", quote.standard.egress, quote.high.egress),
        ("total", quote.standard.total, quote.high.total),
    ];
    for (item, standard, high) in rows {
        lines.push(format!("{item:<16}{:>28}{:>24}", euros(standard), euros(high)));
    }
    if quote.spent > 0.0 {
        lines.push(format!("on top of {} that this run has spent", euros(quote.spent)));
    }
    lines.push(format!("prices of {PRICES_DATED}; this restore uses {} priority", quote.priority));
    lines
}

/// How long the rehydration takes, by Azure's documents.
fn rehydration_time(quote: &Quote, priority: Priority) -> String {
    let is_timed = quote.largest_archived < MAX_TIMED_BLOB_BYTES;
    let hours = quote.archived.bytes.div_ceil(HIGH_PRIORITY_BYTES_AN_HOUR).max(1);
    match priority {
        Priority::Standard if is_timed => "up to 15 h".into(),
        Priority::Standard => "may exceed 15 h".into(),
        Priority::High if is_timed && hours == 1 => "often under 1 h".into(),
        Priority::High if is_timed => format!("about {hours} h"),
        Priority::High => format!("{hours} h or more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cost::{Prices, Retrieval, Tier};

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
