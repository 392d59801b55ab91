//! Against Azure's protocol, on loopback.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Error, Result};
use arius_run::monitor::Monitor;
use arius_run::store::{self, AzureLocation, Credential, Location, Secret, StoreOptions};

use crate::azurite::{ACCOUNT, Azurite, KEY};
use crate::corpus::Corpus;
use crate::measure::{Measured, Scratch, measure, median, print_table, row, succeed, warm};
use crate::mock_azure::{MockAzure, Network};
use crate::tools::{Ours, PASSPHRASE};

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

/// Azurite slows down as it fills, so each archive gets an empty one.
pub fn on_azurite(work: &Path, corpus: &Corpus, rounds: usize, alone: bool) -> Result<()> {
    let ours = || -> Result<[Measured; 2]> {
        let scratch = Scratch::new(work)?;
        let azurite = Azurite::start().map_err(Error::msg)?;
        let ours = ours_at(&azurite.endpoint, scratch.path(), &corpus.path, "")?;
        warm(&corpus.path)?;
        let archive = measure(&ours.command("plan.toml"))?;
        fs::remove_dir_all(scratch.path().join("state"))?;
        let restore = measure(&ours.command("restore plan.toml --to restored"))?;
        corpus.assert_restored_at(&scratch.path().join("restored"))?;
        eprintln!("{} arius-run: {archive}", corpus.name);
        Ok([archive, restore])
    };
    let peer = || -> Result<Measured> {
        let scratch = Scratch::new(work)?;
        let azurite = Azurite::start().map_err(Error::msg)?;
        let rustic = rustic_at(&azurite.endpoint, scratch.path())?;
        succeed(rustic().arg("init"))?;
        warm(&corpus.path)?;
        let archive = measure(rustic().arg("backup").arg(&corpus.path))?;
        eprintln!("{} rustic: {archive}", corpus.name);
        Ok(archive)
    };
    let mut archives = Vec::new();
    let mut restores = Vec::new();
    let mut peers = Vec::new();
    for _ in 0..rounds.max(1) {
        let [archive, restore] = ours()?;
        archives.push(archive);
        restores.push(restore);
        if !alone {
            peers.push(peer()?);
        }
    }
    let tasks = [
        ("arius-run, first archive", archives),
        ("rustic, first archive", peers),
        ("arius-run, restore with no state", restores),
    ];
    let mut rows = vec![row("Task", ["Time"])];
    for (task, times) in tasks {
        if !times.is_empty() {
            rows.push(row(task, [median(times)]));
        }
    }
    print_table(&format!("{} on Azurite", corpus.name), &rows);
    Ok(())
}

fn rustic_at(endpoint: &str, home: &Path) -> Result<impl Fn() -> Command> {
    let container = new_container();
    let profile = format!(
        "[repository]\nrepository = 'opendal:azblob'\npassword = '{PASSPHRASE}'\n[repository.options]\n\
         endpoint = '{endpoint}'\ncontainer = '{container}'\naccount_name = '{ACCOUNT}'\naccount_key = '{KEY}'\n"
    );
    fs::write(home.join("rustic.toml"), profile)?;
    let account = Some(ACCOUNT.into());
    let credential = Credential::Key(Secret::new(KEY));
    let location = Location::Azure(AzureLocation { account, container, endpoint: Some(endpoint.parse()?), credential });
    let options = StoreOptions { location, upload_limit: Default::default(), download_limit: Default::default() };
    store::open(&options, &Monitor::default())?.create()?;
    Ok(move || {
        let mut command = Command::new("rustic");
        command.current_dir(home).env("XDG_CACHE_HOME", home.join("cache"));
        command
    })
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
