//! Power cuts while partial snapshots are published and expired, and during an upgrade.

use std::fs;

use super::AFTER_THE_END;
use super::calls::{Syncs, run_until};
use crate::format_1;
use crate::support::files::{contents_under, names_in};
use crate::support::mounts::{Disk, Format};
use crate::support::sandbox::{RunOutput, Sandbox, noise};
use crate::support::scale::number_from;

/// Runs `cut` once to its end, which returns its number of calls, and then at seeded moments within that.
fn at_seeded_moments(mut cut: impl FnMut(usize) -> usize) {
    let mut random = fastrand::Rng::with_seed(number_from("ARIUS_SEED", 1));
    let length = cut(AFTER_THE_END);
    for _ in 0..number_from("ARIUS_POWER_CUTS", 18).div_ceil(4) {
        cut(random.usize(..=length));
    }
}

#[test]
#[ignore = "needs root"]
fn a_partial_snapshot_names_only_what_is_on_the_disk() {
    at_seeded_moments(|moment| {
        let place = "path = 'disk/vault'\nencrypt = false\nbundle-below = '8KiB'\nsplit-above = '256KiB'\n";
        let sandbox = Sandbox::with(&format!("{place}upload-limit = '3MB/s'"), "");
        let mut disk = Disk::new(Format::Ext4, sandbox.path("disk"));
        disk.sync();
        sandbox.write("0/small", "small");
        sandbox.write("0/split", noise(0, 300_000));
        for number in 1..150 {
            sandbox.write(format!("1/{number}"), noise(number, 60_000));
        }
        let mut command = sandbox.command("plan.toml");
        let (ran, calls) = run_until(command.env("ARIUS_RUN_PARTIAL_EVERY", "100ms"), moment, Syncs::Real);
        if moment == AFTER_THE_END {
            ran.ok().says("published partial snapshot");
        }
        disk.cut_power();

        let source = contents_under(sandbox.source(""));
        for name in names_in(sandbox.path("disk/vault/snapshots")) {
            let restored = sandbox.run(&format!("restore plan.toml --snapshot {name} --to {name}"));
            assert!(matches!(restored.code, Some(0 | 3)), "call {moment}: {restored:#?}");
            assert!(contents_under(sandbox.path(name)).iter().all(|(path, bytes)| source.get(path) == Some(bytes)));
        }
        sandbox.configure(place, "");
        sandbox.run("plan.toml --allow-new-repository").ok();
        assert_eq!(names_in(sandbox.path("disk/vault/snapshots")).len(), 1, "call {moment}");
        sandbox.run("check plan.toml --read-data").ok();
        sandbox.assert_restores_source();
        calls
    });
}

#[test]
#[ignore = "needs root"]
fn an_upgrade_leaves_a_whole_repository_of_either_format() {
    at_seeded_moments(|moment| {
        let sandbox = format_1::unpacked();
        fs::rename(sandbox.path("vault"), sandbox.path("unpacked")).unwrap();
        let mut disk = Disk::new(Format::Ext4, sandbox.path("vault"));
        RunOutput::of(
            std::process::Command::new("cp").args(["-aT", "unpacked", "vault"]).current_dir(sandbox.path("")),
        )
        .ok();
        disk.sync();
        let (ran, calls) = run_until(&mut sandbox.command("upgrade plan.toml"), moment, Syncs::Real);
        disk.cut_power();

        sandbox.run("check plan.toml --read-data").ok();
        let again = sandbox.run("upgrade plan.toml").ok();
        if ran.code == Some(0) {
            again.says("already has format 2");
        }
        calls
    });
}
