//! Random edits, archives, cleanups and repairs from two state folders, against a record of what was archived.

use std::collections::BTreeMap;
use std::path::Path;

use crate::support::container::Container;
use crate::support::sandbox::noise;
use crate::support::tree::Tree;
use crate::support::vault::{LARGE, Vault};

const JOBS: &str = "keep = { last = 2 }\nfast-hash = true\n\
                    [job.papers]\nsource = 'papers'\nrepository = 'main'\nkeep = { last = 1 }";

/// A few stretches out of a small choice, so that versions and jobs share pieces at other offsets.
fn spliced(random: &mut fastrand::Rng) -> Vec<u8> {
    let stretch = |choice| if choice == 0 { vec![0; 100_000] } else { noise(choice, 150_000) };
    (0..3).flat_map(|_| stretch(random.u64(..6))).collect()
}

fn play(seed: u64, vault: &Vault) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut archived: BTreeMap<String, (&str, Tree)> = BTreeMap::new();
    let mut deleted = 0;
    let mut repacked = 0;
    for folder in ["papers", "state", "other-state"] {
        std::fs::create_dir(vault.path(folder)).unwrap();
    }
    for turn in 0..60 {
        if random.bool() {
            for (from, to) in [("state", "swap"), ("other-state", "state"), ("swap", "other-state")] {
                std::fs::rename(vault.path(from), vault.path(to)).unwrap();
            }
        }
        let (job, folder) = random.choice([("photos", "source"), ("papers", "papers")]).unwrap();
        match if turn == 0 { 0 } else { random.u8(..10) } {
            0..6 => {
                let root = vault.path(folder);
                std::fs::write(root.join("turn"), turn.to_string()).unwrap();
                for _ in 0..random.u8(1..8) {
                    let path = root.join(format!("{}/{}", random.u8(..3), random.u8(..3)));
                    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                    // There are few contents, so that files share them, and they fall out of use and come back.
                    match random.u64(..30) {
                        content @ 0..24 => std::fs::write(path, noise(content, LARGE * content as usize / 16)).unwrap(),
                        _ => drop(std::fs::remove_file(path)),
                    }
                }
                if random.bool() || !root.join("split").exists() {
                    std::fs::write(root.join("split"), spliced(&mut random)).unwrap();
                }
                let step = vault.run(&format!("plan.toml --json --job {job}")).ok().first_step();
                let name = step["report"]["snapshot"].as_str().unwrap().to_owned();
                archived.insert(name, (job, Tree::read(&root).without_folder_times()));
            }
            6..9 => {
                let report = vault.report("cleanup plan.toml");
                deleted += report["chunks"]["count"].as_u64().unwrap();
                repacked += report["repacked"]["count"].as_u64().unwrap();
                vault.assert_whole();
            }
            _ => drop(vault.report("repair plan.toml")),
        }
    }
    vault.report("cleanup plan.toml");
    assert!(deleted > 0 && repacked > 0, "seed {seed} deleted {deleted} chunks and repacked {repacked}");
    let mut expected = Vec::new();
    for (job, keeps) in [("photos", 2), ("papers", 1)] {
        for (name, (_, tree)) in archived.iter().rev().filter(|(_, (own, _))| *own == job).take(keeps) {
            vault.assert_restores(name, tree);
            // The split file there is another version, if it is not the first.
            vault.run(&format!("restore plan.toml --snapshot {name} --to over --path split --overwrite")).ok();
            assert_eq!(Tree::read(&vault.path("over")).0[Path::new("split")], tree.0[Path::new("split")]);
            expected.push(name.clone());
        }
    }
    expected.sort();
    assert_eq!(vault.kept(), expected);
    vault.assert_whole();
}

#[test]
fn every_kept_snapshot_restores_from_a_folder() {
    play(1, &Vault::in_folder("encrypt = false\ntrash-for = '0s'\nsplit-above = '256KiB'", JOBS));
}

#[test]
fn every_kept_snapshot_restores_from_a_container_with_thin_chunks() {
    let container = Container::in_memory();
    let settings = "encrypt = false\ntrash-for = '0s'\ntier = 'hot'\nthin-chunks = true\nsplit-above = '256KiB'";
    play(2, &Vault::behind(&container, &container, settings, JOBS));
}
