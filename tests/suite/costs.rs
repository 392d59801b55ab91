//! The estimates, against the worked calculation in `docs/costs.md`.

use arius_run::cost::{Prices, Priority, Retrieval, Tier, Volume};
use serde_json::Value;

use crate::support::container::Container;
use crate::support::sandbox::{Sandbox, noise};
use crate::support::vault::{LARGE, PLAIN, Vault};

const MIB: u64 = 1 << 20;
const PHOTOS: u64 = 262_144;

/// One column of the worked calculation, by the first word or words of a row.
fn documented(row: &str, column: usize) -> String {
    let (_, worked) = include_str!("../../docs/costs.md").split_once("## A worked calculation").unwrap();
    let line = worked.lines().find(|line| line.starts_with(&format!("| {row} |"))).unwrap();
    line.split('|').rev().nth(2 - column).unwrap().trim().replace([',', '*'], "")
}

#[track_caller]
fn assert_near(found: &Value, expected: f64) {
    assert!((found.as_f64().unwrap() / expected - 1.0).abs() < 1e-9, "{found} is not {expected}");
}

/// The binary plans 128 MiB of the photos. Its chunks, scaled up to 1 TiB, must cost what the page says.
#[test]
fn a_tebibyte_of_photos_costs_what_the_manual_works_out() {
    let container = Container::in_memory();
    let sandbox = Sandbox::new();
    let sample = 32;
    for number in 0..sample {
        sandbox.write(format!("{number}.jpg"), number.to_string());
        let photo = std::fs::File::options().write(true).open(sandbox.source(format!("{number}.jpg"))).unwrap();
        photo.set_len(4 * MIB).unwrap();
    }
    let prices = Prices::for_region("westeurope").unwrap();
    for (column, setting) in ["bundle-below = '1MiB'", ""].into_iter().enumerate() {
        sandbox.configure(&format!("{}{PLAIN}{setting}", container.toml()), "");
        let report = &sandbox.run("plan.toml --dry-run --json").ok().first_step()["report"];
        let count = report["chunks"].as_u64().unwrap();
        let bytes = report["stored_bytes"].as_u64().unwrap();
        let blocks_each = Some((bytes / count).div_ceil(8 * MIB)).filter(|blocks| *blocks > 1).unwrap_or(0);
        let tars = if count == sample { 0 } else { count };
        // One filetree, two blobs of attributes, a snapshot, and at most a shard for each file.
        let planned = prices.upload(Tier::Archive, Volume { count, bytes }, count * blocks_each, tars + 4 + sample);
        assert_near(&report["cost"]["upload"], planned.upload);
        assert_near(&report["cost"]["added_monthly"], planned.added_monthly);

        let scale = PHOTOS / sample;
        let archived = Volume { count: count * scale, bytes: PHOTOS * 4 * MIB };
        let upload = prices.upload(Tier::Archive, archived, archived.count * blocks_each, tars * scale);
        let retrieval = Retrieval { by_tier: [(Tier::Archive, archived)].into(), ..Retrieval::default() };
        let restore = |priority| prices.restore(&retrieval, Tier::Hot, priority);
        let standard = restore(Priority::Standard);
        assert_eq!(archived.count.to_string(), documented("Chunks, `n`", column));
        for (row, euros) in [
            ("Upload", upload.upload),
            ("Storage, a month", upload.added_monthly),
            ("Reads", standard.reads),
            ("Retrieval", standard.retrieval),
            ("Copies", standard.copies),
            ("Egress", standard.egress),
            ("Full restore", standard.total),
            ("At high priority", restore(Priority::High).total),
        ] {
            assert_eq!(format!("{euros:.2}"), documented(row, column), "{row} with {setting:?}");
        }
    }
}

#[test]
fn a_quote_follows_the_region_and_the_overrides() {
    let container = Container::in_memory();
    let vault = Vault::behind(&container, &container, PLAIN, "");
    vault.write("photo.jpg", noise(1, LARGE));
    vault.run("plan.toml --dry-run").ok().says("to upload").says("more a month");
    let gib = vault.archive()["report"]["stored_bytes"].as_f64().unwrap() / (1u64 << 30) as f64;
    for (setting, read, high_read, retrieval, egress) in [
        ("", 5.16 + 0.0037, 55.91 + 0.0037, 0.0206, 0.0748),
        ("region = 'northeurope'", 4.73 + 0.0034, 51.61 + 0.0034, 0.0189, 0.0748),
        ("region = 'EastUS'", 4.30 + 0.0034, 43.01 + 0.0034, 0.0172, 0.0748),
        ("prices = { egress = 2, archive = { read = 7 } }", 7.0 + 0.0037, 55.91 + 0.0037, 0.0206, 2.0),
    ] {
        vault.set(&format!("{PLAIN}{setting}"), "");
        let quote = &vault.report("restore plan.toml --to out --dry-run")["quote"];
        assert_near(&quote["standard"]["reads"], read / 10_000.0);
        assert_near(&quote["high"]["reads"], high_read / 10_000.0);
        assert_near(&quote["standard"]["retrieval"], retrieval * gib);
        assert_near(&quote["standard"]["egress"], egress * gib);
    }
    vault.set(&format!("{PLAIN}region = 'westeurop'"), "");
    vault.run("stats plan.toml").exits(2).says("no built-in prices").says("westeurope");
}

#[test]
fn stats_says_when_a_missing_shard_makes_its_sizes_too_low() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("photo.jpg", noise(1, LARGE));
    vault.snapshot();
    vault.delete(&vault.names("chunk-index/")[0]);
    vault.run("stats plan.toml").exits(3).says("the sizes are too low");
}
