//! Faults through the real binary: a seeded campaign, and named cases. `docs/testing.md` has the method.

mod disks;
mod named;
mod strike;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::scale::number_from;
use strike::{Kind, Striker};
use world::{Place, Step, World};

const ROUNDS: usize = 7;

/// Gives fresh repositories a few rounds of faults each, until enough faults have fired.
fn campaign(places: &[Place], kinds: &[Kind], default_size: u64) {
    let size = number_from("ARIUS_FAULTS", default_size);
    let first_seed = number_from("ARIUS_SEED", 1);
    let mut fired = BTreeMap::new();
    let mut failed = Vec::new();
    let mut striker = Striker::default();
    let mut seed = first_seed;
    let mut rounds = 0;
    while fired.values().sum::<u64>() < size && failed.len() < 5 {
        let place = places[seed as usize % places.len()];
        let life = catch_unwind(AssertUnwindSafe(|| {
            let mut world = World::new(seed, place, kinds.iter().any(|kind| matches!(kind, Kind::Full(_))));
            for _ in 0..ROUNDS {
                let step = world.prepare_step();
                let fitting = kinds.iter().filter(|kind| kind.fits(place, step));
                let Some(&kind) = world.random.choice(fitting.collect::<Vec<_>>()) else {
                    world.recover(step);
                    continue;
                };
                println!("seed {seed}: {kind:?} in {step:?} on {place:?}");
                let faults = striker.strike(&mut world, step, kind);
                world.assert_unharmed(step);
                world.recover(step);
                rounds += u64::from(!faults.is_empty());
                faults.into_iter().for_each(|fault| *fired.entry((fault, place, step)).or_default() += 1);
            }
            world.assert_snapshots_restore();
        }));
        failed.extend(life.is_err().then_some(seed));
        seed += 1;
        println!("{} faults so far", fired.values().sum::<u64>());
    }
    println!("{} faults in {rounds} runs, on {} repositories", fired.values().sum::<u64>(), seed - first_seed);
    fired.iter().for_each(|((fault, place, step), count)| println!("{count:6} {fault}, {place:?}, {step:?}"));
    assert!(failed.is_empty(), "these values of ARIUS_SEED failed: {failed:?}");
}

#[test]
fn kills_and_rivals_in_a_folder_lose_nothing() {
    campaign(&[Place::Folder], &[Kind::Kill, Kind::Kill, Kind::Rival], 10);
}

#[test]
fn faults_on_azurite_lose_nothing() {
    campaign(&[Place::Azurite], &[Kind::Kill, Kind::Passing, Kind::Stalls, Kind::LostLease, Kind::Rival], 8);
}

#[test]
#[ignore = "needs root"]
fn faults_of_every_kind_lose_nothing() {
    let kinds = [
        &[Kind::Kill; 4][..],
        &[Kind::Passing; 3],
        &[Kind::Stalls, Kind::LostLease, Kind::LostLease, Kind::Rival],
        &disks::Disk::ALL.map(Kind::Full),
    ];
    campaign(&[Place::Folder, Place::Folder, Place::Folder, Place::Azurite], &kinds.concat(), 40);
}

impl Kind {
    fn fits(self, place: Place, step: Step) -> bool {
        match self {
            Self::Kill => true,
            Self::Passing | Self::Stalls => place == Place::Azurite,
            Self::LostLease => place == Place::Azurite && step.writes(),
            Self::Rival => step.writes(),
            Self::Full(disks::Disk::Repository) => place == Place::Folder && step.writes(),
            Self::Full(disks::Disk::State) => true,
            Self::Full(disks::Disk::Target) => step == Step::Restore,
        }
    }
}
