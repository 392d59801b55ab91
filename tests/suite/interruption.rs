//! Each step fails at every store call in turn. Kept snapshots still restore, and a second run finishes the work.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::support::container::Container;
use crate::support::files::text_of;
use crate::support::proxy::{Fault, Proxy};
use crate::support::sandbox::noise;
use crate::support::tree::Tree;
use crate::support::vault::{LARGE, Vault};

const SETTINGS: &str = "tier = 'hot'\nthin-chunks = true\ntrash-for = '0s'\n";
const JOB: &str = "keep = { last = 1 }";

/// Two snapshots. The newer needs one member of the older one's tar, and not its large chunk.
struct Scene {
    proxy: Proxy,
    vault: Vault,
    old: String,
    snapshots: Vec<(String, Tree)>,
}

impl Scene {
    fn new() -> Self {
        let container = Container::in_memory();
        let proxy = container.proxy();
        let vault = Vault::behind(&proxy, &container, SETTINGS, JOB);
        vault.write("stays.txt", "stays");
        vault.write("goes.txt", noise(1, 3000));
        vault.write("large.bin", noise(1, LARGE));
        let old = vault.snapshot();
        let mut snapshots = vec![(old.clone(), vault.source_tree())];
        vault.set(&format!("{SETTINGS}{}", vault.recovery_key_line()), JOB);
        std::fs::remove_file(vault.source("goes.txt")).unwrap();
        vault.write("large.bin", noise(2, LARGE));
        snapshots.push((vault.snapshot(), vault.source_tree()));
        Self { proxy, vault, old, snapshots }
    }

    /// From the `nth` call on the store refuses everything, as after a crash, or else that one call alone.
    fn fail(&self, nth: usize, alone: bool) -> Arc<AtomicUsize> {
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        self.proxy.inject(move |seen| {
            if seen.is_about_lock() {
                return None;
            }
            let number = counted.fetch_add(1, Relaxed) + 1;
            let fails = if alone { number == nth } else { number >= nth };
            fails.then_some(Fault::REFUSED)
        });
        calls
    }

    fn sweep(&self, words: &str, is_finished: impl Fn(&Vault) -> bool) {
        let vault = &self.vault;
        let checkpoint = self.vault.checkpoint();
        assert!(!is_finished(vault));
        // Many failures leave the same state, which is followed up once.
        let mut outcomes = Vec::new();
        for (nth, alone) in (1..).flat_map(|nth| [(nth, false), (nth, true)]) {
            eprintln!("{words}: call {nth}, alone: {alone}");
            let before = vault.etags();
            let calls = self.fail(nth, alone);
            let ran = vault.run(words);
            self.proxy.heal();
            if calls.load(Relaxed) < nth {
                ran.ok();
                assert!(is_finished(vault) && outcomes.len() > 1);
                return;
            }
            ran.exits(1);
            let after = vault.etags();
            let written = after.iter().filter(|(name, etag)| before.get(*name) != Some(etag)).count();
            let deleted = before.keys().filter(|name| !after.contains_key(*name)).count();
            let outcome = (written, deleted, vault.state_files("chunk-index.repair-in-progress"));
            if !outcomes.contains(&outcome) {
                outcomes.push(outcome);
                self.assert_kept_snapshots_restore();
                vault.run(words).ok();
                assert!(is_finished(vault));
            } else if outcome == (0, 0, 0) {
                continue;
            }
            vault.rewind(&checkpoint);
        }
    }

    /// Restores as another machine would, which has neither caches nor the mark of an unfinished repair.
    fn assert_kept_snapshots_restore(&self) {
        let vault = &self.vault;
        let kept = self.vault.kept();
        std::fs::rename(vault.path("state"), vault.path("own-state")).unwrap();
        assert!(kept.iter().any(|name| *name != self.old));
        for (name, tree) in self.snapshots.iter().filter(|(name, _)| kept.contains(name)) {
            vault.assert_restores(name, tree);
        }
        let _ = std::fs::remove_dir_all(vault.path("state"));
        std::fs::rename(vault.path("own-state"), vault.path("state")).unwrap();
    }
}

fn is_whole(vault: &Vault) -> bool {
    vault.run("check plan.toml --read-data").code == Some(0)
}

#[test]
fn archive() {
    let scene = Scene::new();
    scene.vault.write("new.txt", "new");
    scene.vault.write("large.bin", noise(3, LARGE));
    scene.sweep("plan.toml", |vault| vault.kept().len() == 3 && vault.tars().len() == 2 && is_whole(vault));
}

#[test]
fn archive_of_a_folder_and_a_command() {
    let scene = Scene::new();
    let vault = &scene.vault;
    std::fs::write(vault.path("dump"), noise(4, 400_000)).unwrap();
    let table = "source = { dump = { command = ['cat', 'dump'] }, photos = 'source' }";
    vault.set_manifest(&text_of(vault.path("plan.toml")).replace("source = 'source'", table));
    scene.sweep("plan.toml --allow-moved-source", |vault| {
        let dump_size = || vault.restored("latest").0[Path::new("dump")].content.map(|(size, _)| size);
        vault.kept().len() == 3 && dump_size() == Some(400_000) && is_whole(vault)
    });
}

#[test]
fn repair() {
    let scene = Scene::new();
    let vault = &scene.vault;
    let manifest = scene.vault.names("arius-run/bundles/").remove(0);
    let chunk = vault.chunk_of("large.bin");
    let root = format!("chunk-index/{}", &chunk[7..9]);
    let too_deep = format!("chunk-index/{}", &chunk[7..11]);
    vault.put(&too_deep, "hidden by its parent", Default::default(), arius_run::store::Tier::Cool);
    assert!(vault.has(&root));
    for name in &[&manifest, "arius-run/keys/1", &vault.chunk_of("stays.txt")] {
        vault.delete(name);
    }
    scene.sweep("repair plan.toml", |vault| !vault.has(&too_deep) && is_whole(vault));
}

#[test]
fn repair_that_drops_what_is_lost() {
    let mut scene = Scene::new();
    let vault = &scene.vault;
    vault.write("lost.bin", noise(4, LARGE));
    vault.write("lost.txt", "lost");
    let tars = vault.tars();
    vault.snapshot();
    vault.flip_bit(&vault.chunk_of("lost.bin"));
    vault.delete(&vault.tars().into_iter().find(|tar| !tars.contains(tar)).unwrap());
    vault.run("check plan.toml --read-data").exits(1);
    scene.snapshots.remove(0);
    scene.sweep("repair plan.toml --drop-lost", |vault| {
        !vault.names("arius-run/lost/").is_empty() && vault.archive()["report"]["new_files"] == 2 && is_whole(vault)
    });
}

#[test]
fn cleanup() {
    let scene = Scene::new();
    scene.sweep("cleanup plan.toml", |vault| {
        let prefixes = ["snapshots/", "chunks/", "filetrees/", "arius-run/bundles/", "arius-run/attributes/"];
        // The chunks are a tar, a thin one, a large one and the marker.
        prefixes.map(|prefix| vault.names(prefix).len()) == [1, 4, 1, 1, 2] && is_whole(vault)
    });
}

#[test]
fn forget() {
    let scene = Scene::new();
    scene.sweep(&format!("forget plan.toml {}", scene.old), |vault| {
        vault.kept().len() == 1 && vault.names("arius-run/trash/").len() == 1 && is_whole(vault)
    });
}

#[test]
fn undoing_forget() {
    let scene = Scene::new();
    scene.vault.run(&format!("forget plan.toml {}", scene.old)).ok();
    scene.sweep(&format!("forget plan.toml {} --undo", scene.old), |vault| {
        vault.kept().len() == 2 && vault.names("arius-run/trash/").is_empty() && is_whole(vault)
    });
}

#[test]
fn key_change() {
    let scene = Scene::new();
    let newcomer = Vault::behind(&scene.proxy, &scene.proxy, "passphrase = 'a new passphrase'", "");
    std::fs::write(scene.vault.path("new.pass"), "a new passphrase\n").unwrap();
    scene.sweep("key change plan.toml --new-passphrase-file new.pass", |_| is_whole(&newcomer));
}
