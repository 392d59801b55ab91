//! Seeded faults in removal with siblings, and in `copy`.
//!
//! After any fault, each file that is gone from the source must restore from `min-copies` repositories, each alone.

use std::collections::BTreeMap;

use super::disks::Tmpfs;
use super::inject::{finish, spawn};
use crate::power_cuts::calls::{Syncs, run_until};
use crate::support::container::Container;
use crate::support::proxy::{Fault, Proxy};
use crate::support::scale::number_from;
use crate::support::siblings::{REMOVING, SPLITTING, Siblings};
use crate::support::tree::Tree;

const ROUNDS: usize = 4;
const LISTED: &str = "nas usb cloud";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// Just before a sync, a rename or a delete.
    Kill,
    /// The cloud refuses one request, or all from one on.
    Refusal,
    Transient,
    LostLease,
    FullDisk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Remove,
    Copy,
}

struct World {
    /// It comes before the scene, so that it is unmounted first.
    nas_disk: Option<Tmpfs>,
    scene: Siblings,
    container: Container,
    proxy: Proxy,
    random: fastrand::Rng,
    min_copies: usize,
    written: Tree,
}

impl World {
    fn new(seed: u64, kinds: &[Kind]) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let container = Container::in_memory();
        let proxy = container.proxy();
        let min_copies = random.usize(2..=3);
        let scene = Siblings::new()
            .folder("nas", SPLITTING)
            .folder("usb", &format!("{SPLITTING}removable = true"))
            .table("cloud", &format!("{}tier = 'hot'\n{SPLITTING}", proxy.toml()))
            .table("spare", &format!("path = 'nas/spare'\n{SPLITTING}"))
            .listing(LISTED, &format!("{REMOVING}min-copies = {min_copies}"));
        let nas_disk = kinds.contains(&Kind::FullDisk).then(|| Tmpfs::mount(&scene.path("nas")));
        let mut world = Self { nas_disk, scene, container, proxy, random, min_copies, written: Tree::default() };
        world.scene.write_random_files(&mut world.random, &mut world.written);
        world.scene.run("plan.toml --allow-new-repository").ok();
        world
    }

    /// Returns whether the fault fired.
    fn inject(&mut self, words: &str, kind: Kind) -> bool {
        let mut command = self.scene.command(words);
        let is_copy = words.starts_with("copy");
        let mut requests_left = self.random.usize(..if is_copy { 25 } else { 45 });
        let mut has_fired = false;
        self.proxy.forget_requests();
        match kind {
            Kind::Kill => {
                let moment = self.random.usize(..if is_copy { 60 } else { 170 });
                has_fired = run_until(&mut command, moment, Syncs::Real).0.code.is_none();
            }
            Kind::Refusal | Kind::LostLease => {
                let fault = if kind == Kind::Refusal { Fault::REFUSED } else { Fault::StealLease };
                let mut times = if kind == Kind::Refusal && self.random.bool() { usize::MAX } else { 1 };
                self.proxy.inject(move |seen| {
                    if seen.is_about_lock() || times == 0 {
                        return None;
                    }
                    if requests_left > 0 {
                        requests_left -= 1;
                        return None;
                    }
                    times -= 1;
                    Some(fault)
                });
                finish(spawn(&mut command));
            }
            Kind::Transient => {
                self.proxy.at_random(self.random.u64(..), 0.1, Fault::TRANSIENT);
                finish(spawn(&mut command)).ok();
            }
            Kind::FullDisk => {
                let disk = self.nas_disk.as_ref().unwrap();
                disk.leave_free(self.random.u64(..130));
                has_fired = finish(spawn(&mut command)).code != Some(0);
                disk.make_room();
            }
        }
        self.proxy.heal();
        // This stands for the 30 s after which an abandoned lease ends.
        self.container.break_lease();
        has_fired || self.proxy.requests().iter().any(|seen| seen.fault.is_some())
    }

    fn remove_under(&mut self, kind: Kind) -> bool {
        self.scene.write_random_files(&mut self.random, &mut self.written);
        let is_away = self.random.u8(..3) == 0;
        if is_away {
            self.scene.unplug("usb");
        }
        let has_fired = self.inject("plan.toml", kind);
        if is_away {
            self.scene.plug_in("usb");
        }
        self.scene.assert_nothing_is_lost(&self.written, LISTED, self.min_copies);

        if self.random.bool() {
            self.scene.lose_state();
        }
        self.scene.run_job();
        let files = self.written.0.values().filter(|node| node.content.is_some()).count();
        assert_eq!(self.scene.assert_nothing_is_lost(&self.written, LISTED, 3), files);
        has_fired
    }

    fn copy_under(&mut self, kind: Kind) -> bool {
        let scene = &self.scene;
        scene.write_random_files(&mut self.random, &mut self.written);
        scene.run_job();
        let words = "copy plan.toml --from cloud --to spare";
        let has_fired = self.inject(words, kind);

        // Whatever snapshot is there has all that it needs.
        let scene = &self.scene;
        if scene.path("nas/spare/snapshots").exists() {
            scene.run("check plan.toml --repository spare --read-data").ok();
        }
        if self.random.bool() {
            scene.lose_state();
        }
        scene.run(words).ok();
        assert_eq!(scene.run(&format!("{words} --json")).ok().json()["needed_chunks"]["count"], 0);
        scene.assert_nothing_is_lost(&self.written, "spare", 1);
        has_fired
    }
}

fn campaign(kinds: &[Kind], default_size: u64) {
    let size = number_from("ARIUS_FAULTS", default_size);
    let mut fired = BTreeMap::<_, u64>::new();
    let mut seed = number_from("ARIUS_SEED", 1);
    while fired.values().sum::<u64>() < size {
        let mut world = World::new(seed, kinds);
        for round in 0..ROUNDS {
            let kind = *world.random.choice(kinds).unwrap();
            let step = if round % 3 == 1 { Step::Copy } else { Step::Remove };
            println!("seed {seed}: {kind:?} in {step:?}");
            let has_fired = if step == Step::Copy { world.copy_under(kind) } else { world.remove_under(kind) };
            *fired.entry((step, kind)).or_default() += u64::from(has_fired);
        }
        for name in LISTED.split(' ') {
            world.scene.run(&format!("check plan.toml --repository {name} --read-data")).ok();
        }
        seed += 1;
    }
    println!("{fired:#?}");
}

#[test]
fn faults_among_siblings_lose_nothing() {
    campaign(&[Kind::Kill, Kind::Kill, Kind::Refusal, Kind::Refusal, Kind::Transient, Kind::LostLease], 6);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_among_siblings_loses_nothing() {
    campaign(&[Kind::FullDisk], 3);
}
