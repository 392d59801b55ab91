//! Power cuts on loop disks, at seeded moments of each step that writes. `docs/testing.md` has the method.

pub mod calls;
mod format_2;
mod machine;
mod siblings;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::support::mounts::Format;
use crate::support::scale::number_from;
use calls::{Syncs, run_until};
use machine::{Machine, SetUp, Step};

const AFTER_THE_END: usize = usize::MAX;

/// Runs a step until its call number `moment`, and cuts the power. Returns the number of calls that it made.
fn cut(machine: &mut Machine, step: Step, moment: usize, syncs: Syncs) -> Result<usize> {
    let (ran, calls) = run_until(&mut machine.command(step), moment, syncs);
    ensure!(matches!(ran.code, None | Some(0)), "it failed before the cut: {ran:#?}");
    if moment != AFTER_THE_END {
        machine.sync_other_files();
    }
    machine.cut_power();
    machine.verify(step, ran.code == Some(0))?;
    Ok(calls)
}

/// The first machine loses power just after each step has succeeded, which also measures the steps. The others lose it
/// in the middle of each.
fn campaign(set_up: SetUp) {
    let first_seed = number_from("ARIUS_SEED", 1);
    let machines = number_from("ARIUS_POWER_CUTS", 18).div_ceil(Step::IN_ORDER.len() as u64);
    let mut lengths = BTreeMap::new();
    let mut interrupted = 0;
    for seed in first_seed..first_seed + machines {
        let mut machine = Machine::new(set_up, seed);
        for step in Step::IN_ORDER {
            machine.prepare(step);
            let moment = match lengths.get(&step) {
                Some(&length) => machine.random.usize(..=length),
                None => AFTER_THE_END,
            };
            let place = format!("{set_up:?}, seed {seed}, {step:?}, call {moment}");
            let calls = cut(&mut machine, step, moment, Syncs::Real).context(place.clone()).unwrap();
            machine.finish(step).context(place).unwrap();
            if calls == moment {
                interrupted += 1;
                // A longer run of the step must be cut near its end too.
                lengths.entry(step).and_modify(|length| *length += *length / 8);
            } else {
                lengths.insert(step, calls);
            }
        }
    }
    println!("{set_up:?}: {} cuts, {interrupted} of them inside a step", machines * Step::IN_ORDER.len() as u64);
    assert!(machines < 2 || interrupted > 0);
}

#[test]
#[ignore = "needs root"]
fn ext4_loses_nothing() {
    campaign(SetUp::Internal(Format::Ext4));
}

#[test]
#[ignore = "needs root"]
fn xfs_loses_nothing() {
    campaign(SetUp::Internal(Format::Xfs));
}

#[test]
#[ignore = "needs root"]
fn btrfs_loses_nothing() {
    campaign(SetUp::Internal(Format::Btrfs));
}

#[test]
#[ignore = "needs root"]
fn exfat_loses_nothing() {
    campaign(SetUp::Usb(Format::Exfat));
}

#[test]
#[ignore = "needs root"]
fn ntfs_loses_nothing() {
    campaign(SetUp::Usb(Format::Ntfs));
}

#[test]
#[ignore = "needs root"]
fn bindfs_loses_nothing() {
    campaign(SetUp::Pooled);
}

fn cut_without_syncs(set_up: SetUp, step: Step, seed: u64) -> Result<usize> {
    let mut machine = Machine::new(set_up, seed);
    machine.prepare(Step::Create);
    machine.finish(Step::Create).unwrap();
    machine.prepare(step);
    cut(&mut machine, step, AFTER_THE_END, Syncs::Disabled)
}

/// Shows that the cuts are real, on each file system, and that the checks notice.
#[test]
#[ignore = "needs root"]
fn with_the_syncs_disabled_a_cut_breaks_the_rules() {
    let cases = [
        (SetUp::Internal(Format::Ext4), Step::RemoveLocal, "rule"),
        (SetUp::Internal(Format::Xfs), Step::Archive, "rule 1"),
        (SetUp::Internal(Format::Btrfs), Step::Restore, "rule 3"),
        (SetUp::Usb(Format::Exfat), Step::Archive, "rule 1"),
        (SetUp::Usb(Format::Ntfs), Step::Restore, "rule 3"),
    ];
    for (set_up, step, rule) in cases {
        // Another program may happen to sync every disk, and then nothing is lost. So there are several tries.
        let broken = (1..=8).find_map(|seed| cut_without_syncs(set_up, step, seed).err());
        let broken = broken.unwrap_or_else(|| panic!("{step:?} on {set_up:?} lost nothing")).to_string();
        assert!(broken.starts_with(rule), "{set_up:?}: {broken}");
    }
}
