//! Faults through the real binary: a seeded campaign, and named cases. `docs/testing.md` has the method.

mod disks;
mod inject;
mod named;
mod siblings;
mod stops;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::scale::number_from;
use inject::{FaultInjector, Kind};
use world::{Place, Step, World};

const RANDOM_ROUNDS: usize = 7;
const MOST_FAILED_SEEDS: usize = 5;
const REMOTE_KINDS: &[Kind] = &[Kind::Kill, Kind::Transient, Kind::Stalls, Kind::LostLease, Kind::Rival];

/// Gives fresh repositories a few rounds of faults each, until enough faults have fired.
fn campaign(places: &[Place], kinds: &[Kind], default_size: u64) {
    let size = number_from("ARIUS_FAULTS", default_size);
    let first_seed = number_from("ARIUS_SEED", 1);
    let mut campaign = Campaign { kinds, injector: FaultInjector::default(), fired: BTreeMap::new() };
    let mut failed = Vec::new();
    let mut seed = first_seed;
    while campaign.faults_in_random_rounds() < size && failed.len() < MOST_FAILED_SEEDS {
        let place = places[seed as usize % places.len()];
        if catch_unwind(AssertUnwindSafe(|| campaign.run_seed(seed, place))).is_err() {
            failed.push(seed);
        }
        seed += 1;
        println!("{} faults so far", campaign.faults_in_random_rounds());
    }
    println!("{} faults on {} repositories", campaign.fired.values().sum::<u64>(), seed - first_seed);
    for ((fault, place, step), count) in &campaign.fired {
        println!("{count:6} {fault}, {place:?}, {step:?}");
    }
    assert!(failed.is_empty(), "these values of ARIUS_SEED failed: {failed:?}");
}

struct Campaign<'a> {
    kinds: &'a [Kind],
    injector: FaultInjector,
    /// How often each fault has fired, by its name, its place and the step that it hit.
    fired: BTreeMap<(String, Place, Step), u64>,
}

impl Campaign<'_> {
    fn run_seed(&mut self, seed: u64, place: Place) {
        println!("seed {seed} on {place:?}");
        let fills_disks = self.kinds.iter().any(|kind| matches!(kind, Kind::Full(_)));
        let mut world = World::new(seed, place, fills_disks);
        for _ in 0..RANDOM_ROUNDS {
            let step = world.prepare_random_step();
            self.run_round(&mut world, place, step);
        }
        // Every repository ends with this round, so that even a small campaign has it.
        world.prepare(Step::Undo);
        self.run_round(&mut world, place, Step::Undo);
        world.assert_snapshots_restore();
    }

    fn run_round(&mut self, world: &mut World, place: Place, step: Step) {
        let fitting: Vec<_> = self.kinds.iter().filter(|kind| kind.fits(place, step)).collect();
        if let Some(&kind) = world.random.choice(fitting) {
            println!("{kind:?} in {step:?}");
            for fault in self.injector.inject(world, step, kind) {
                *self.fired.entry((fault, place, step)).or_default() += 1;
            }
            world.assert_unharmed(step);
        }
        world.recover(step);
    }

    fn faults_in_random_rounds(&self) -> u64 {
        self.fired.iter().filter(|((_, _, step), _)| *step != Step::Undo).map(|(_, count)| count).sum()
    }
}

#[test]
fn kills_and_rivals_in_a_folder_lose_nothing() {
    campaign(&[Place::Folder], &[Kind::Kill, Kind::Kill, Kind::Rival], 10);
}

#[test]
fn faults_on_azurite_lose_nothing() {
    campaign(&[Place::Azurite], REMOTE_KINDS, 8);
}

#[test]
#[ignore = "needs moto"]
fn faults_on_moto_lose_nothing() {
    campaign(&[Place::Moto], REMOTE_KINDS, 8);
}

#[test]
#[ignore = "needs SeaweedFS"]
fn faults_on_seaweedfs_lose_nothing() {
    campaign(&[Place::SeaweedFs], REMOTE_KINDS, 8);
}

#[test]
#[ignore = "needs root"]
fn faults_of_every_kind_lose_nothing() {
    let kinds = [
        &[Kind::Kill; 4][..],
        &[Kind::Transient; 3],
        &[Kind::Stalls, Kind::LostLease, Kind::LostLease, Kind::Rival],
        &disks::Disk::ALL.map(Kind::Full),
    ];
    campaign(&[Place::Folder, Place::Folder, Place::Folder, Place::Azurite], &kinds.concat(), 40);
}

impl Kind {
    fn fits(self, place: Place, step: Step) -> bool {
        match self {
            Self::Kill => true,
            Self::Transient | Self::Stalls => place != Place::Folder,
            Self::LostLease => place != Place::Folder && step.writes(),
            Self::Rival => step.writes(),
            Self::Full(disks::Disk::Repository) => place == Place::Folder && step.writes(),
            Self::Full(disks::Disk::State) => true,
            Self::Full(disks::Disk::Target) => step == Step::Restore,
        }
    }
}
