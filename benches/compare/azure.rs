//! Against Azure's protocol, on loopback.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::azurite::{ACCOUNT, KEY};
use crate::corpus::Corpus;
use crate::measure::{Scratch, measure, print_table, row, succeed, warm};
use crate::mock_azure::{MockAzure, Network};
use crate::tools::Ours;

pub const BITS_PER_SECOND: u64 = 100_000_000;
pub const LATENCY: Duration = Duration::from_millis(30);

fn new_container() -> String {
    format!("bench-{}", fastrand::u64(..))
}

/// The repository uses the Hot tier, so that it can be restored at once.
fn ours_at(endpoint: &str, home: &Path, source: &Path, more: &str) -> Result<Ours> {
    let container = new_container();
    let place = format!("account = '{ACCOUNT}'\ncontainer = '{container}'\nendpoint = '{endpoint}'\nkey = '{KEY}'");
    Ours::new(home, source, &format!("{place}\ntier = 'hot'\n{more}"))
}

/// The first archive at the default `compression`, which follows the link.
pub fn compression(work: &Path, corpus: &Corpus) -> Result<()> {
    let mut rows = vec![row("Mbit/s", ["Time", "Stored", "Link in use"])];
    for megabits in [20, 100, 1000] {
        let scratch = Scratch::new(work)?;
        let bits_per_second = megabits * 1_000_000;
        let server = MockAzure::behind(Network { latency: LATENCY, bits_per_second: Some(bits_per_second) });
        let ours = ours_at(&server.endpoint(), scratch.path(), &corpus.path, "")?;
        warm(&corpus.path)?;
        let measured = measure(&ours.command("plan.toml"))?;
        let sent = server.take_traffic().bytes_up as f64;
        let share = sent * 8.0 / bits_per_second as f64 / measured.seconds;
        rows.push(row(
            megabits,
            [measured.to_string(), format!("{:.1} MB", sent / 1e6), format!("{:.0}%", share * 100.0)],
        ));
    }
    print_table(&format!("{}, first archive with 30 ms of latency", corpus.name), &rows);
    Ok(())
}

pub fn over_slow_link(work: &Path, corpus: &Corpus) -> Result<()> {
    let scratch = Scratch::new(work)?;
    let source = scratch.path().join("source");
    succeed(Command::new("cp").arg("-a").arg(&corpus.path).arg(&source))?;
    let server = MockAzure::behind(Network { latency: LATENCY, bits_per_second: Some(BITS_PER_SECOND) });
    let mut rows = vec![row("Task", ["Time", "Link in use", "Requests", "By kind"])];
    let mut time = |task: &str, command: Command| -> Result<()> {
        let measured = measure(&command)?;
        let traffic = server.take_traffic();
        let share = traffic.bytes_up.max(traffic.bytes_down) as f64 * 8.0 / BITS_PER_SECOND as f64 / measured.seconds;
        let kinds: Vec<_> = traffic.requests.iter().map(|(kind, count)| format!("{count} {kind:?}")).collect();
        let requests = traffic.requests.values().sum::<u64>().to_string();
        rows.push(row(task, [measured.to_string(), format!("{:.0}%", share * 100.0), requests, kinds.join(", ")]));
        Ok(())
    };
    let ours = ours_at(&server.endpoint(), scratch.path(), &source, "")?;
    time("First archive", ours.command("fast.toml"))?;
    time("Unchanged", ours.command("fast.toml"))?;
    fs::write(source.join("one more file"), "of a few bytes")?;
    time("One new file", ours.command("fast.toml"))?;
    fs::remove_dir_all(scratch.path().join("state"))?;
    time("Restore with no state", ours.command("restore plan.toml --to restored"))?;
    Corpus { name: corpus.name.clone(), path: source.clone() }.assert_restored_at(&scratch.path().join("restored"))?;
    let thin = ours_at(&server.endpoint(), &scratch.path().join("thin"), &source, "thin-chunks = true")?;
    time("First archive, thin chunks on", thin.command("fast.toml"))?;
    print_table(&format!("{} over 100 Mbit/s with 30 ms of latency", corpus.name), &rows);
    Ok(())
}
