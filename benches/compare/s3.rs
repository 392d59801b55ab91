//! Against SeaweedFS, behind a slow link on loopback.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::azure::{BITS_PER_SECOND, LATENCY};
use crate::corpus::Corpus;
use crate::measure::{Scratch, measure, print_table, row, succeed, warm};
use crate::s3_servers::{ACCESS_KEY, S3Server, SECRET_KEY};
use crate::slow_link::SlowLink;
use crate::tools::Ours;

pub fn over_slow_link(work: &Path, corpus: &Corpus) -> Result<()> {
    let scratch = Scratch::new(work)?;
    let server = S3Server::seaweedfs();
    let link = SlowLink::to(&server.origin, LATENCY, BITS_PER_SECOND)?;
    let endpoint = &link.origin;
    let place =
        format!("bucket = 'bench'\nendpoint = '{endpoint}'\naccess-key = '{ACCESS_KEY}'\nsecret-key = '{SECRET_KEY}'");
    // SeaweedFS holds its first write until it has started up, which takes some 20 s.
    let tiny = Corpus::small_files(work, 20, 10)?;
    let warm_up = Ours::new(&scratch.path().join("warm-up"), &tiny.path, &format!("{place}\nprefix = 'warm-up'"))?;
    succeed(&mut warm_up.command("plan.toml"))?;
    link.take_bytes();
    let ours = Ours::new(scratch.path(), &corpus.path, &format!("{place}\nprefix = 'timed'"))?;

    let mut rows = vec![row("Task", ["Time", "Link in use"])];
    let mut time = |task: &str, command: Command| -> Result<()> {
        let measured = measure(&command)?;
        let share = link.take_bytes() as f64 * 8.0 / BITS_PER_SECOND as f64 / measured.seconds;
        rows.push(row(task, [measured.to_string(), format!("{:.0}%", share * 100.0)]));
        Ok(())
    };
    warm(&corpus.path)?;
    time("First archive", ours.command("fast.toml"))?;
    time("Unchanged", ours.command("fast.toml"))?;
    fs::remove_dir_all(scratch.path().join("state"))?;
    time("Restore with no state", ours.command("restore plan.toml --to restored"))?;
    corpus.assert_restored_at(&scratch.path().join("restored"))?;
    print_table(&format!("{} on S3 over 100 Mbit/s with 30 ms of latency", corpus.name), &rows);
    Ok(())
}
