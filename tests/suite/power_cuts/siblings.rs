//! Power cuts in removal with two siblings, and in `copy`. The source, the state and each repository have a disk.

use super::calls::{Syncs, run_until};
use crate::support::mounts::{Disk, Format};
use crate::support::scale::number_from;
use crate::support::siblings::{REMOVING, SPLITTING, Siblings};
use crate::support::tree::Tree;

const COPY: &str = "copy plan.toml --from b --to spare";

#[test]
#[ignore = "needs root"]
fn siblings_and_copies_lose_nothing() {
    let mut random = fastrand::Rng::with_seed(number_from("ARIUS_SEED", 1));
    let scene = Siblings::new().folder("a", SPLITTING).folder("b", SPLITTING).folder("spare", SPLITTING);
    scene.set_job("a b", REMOVING);
    std::fs::create_dir(scene.path("state")).unwrap();
    let formats = [
        ("source", Format::Ext4),
        ("state", Format::Ext4),
        ("a", Format::Ext4),
        ("b", Format::Exfat),
        ("spare", Format::Ext4),
    ];
    let mut disks = formats.map(|(folder, format)| Disk::new(format, scene.path(folder)));
    let mut written = Tree::default();

    // The first cut of each step comes just after its end, which also measures it.
    let mut lengths = [None, None];
    for _ in 0..number_from("ARIUS_POWER_CUTS", 8).div_ceil(2) {
        scene.write_random_files(&mut random, &mut written);
        disks[0].sync();
        for (words, length) in ["plan.toml", COPY].into_iter().zip(&mut lengths) {
            let moment = length.map_or(usize::MAX, |length| random.usize(..=length));
            let (ran, calls) = run_until(&mut scene.command(words), moment, Syncs::Real);
            assert!(matches!(ran.code, None | Some(0)), "{ran:#?}");
            length.get_or_insert(calls);
            // The worst case: the removals have reached their disk, and in the repositories only what was synced.
            disks[0].sync();
            disks.iter_mut().for_each(Disk::cut_power);

            println!("{words}: cut at call {calls}");
            scene.assert_nothing_is_lost(&written, "a b", 2);
            if words == COPY {
                scene.run("check plan.toml --repository spare --read-data").ok();
                if ran.code == Some(0) {
                    scene.assert_nothing_is_lost(&written, "spare", 1);
                }
            }
            scene.run(words).ok();
        }
    }
    assert!(scene.assert_nothing_is_lost(&written, "a b spare", 3) > 0);
}
