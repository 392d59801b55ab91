//! Kills a removal and a restore at random points. `ARIUS_KILLS` is how often, and `ARIUS_SEED` picks the points.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::background::Background;
use crate::support::files::{contents_under, names_in};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox, noise};
use crate::wine::{REMOVE_LOCAL, is_hidden};

const FILES: u64 = 60;

type Contents = BTreeMap<PathBuf, Vec<u8>>;

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// Calls `round` until it has killed often enough. It returns whether its kill came before the end of the run.
fn campaign(round: impl Fn(&mut fastrand::Rng) -> bool) {
    let wanted = setting("ARIUS_KILLS", 10);
    let first_seed = setting("ARIUS_SEED", 1);
    let mut kills = 0;
    for seed in first_seed..first_seed + 10 * wanted {
        println!("seed {seed}");
        if round(&mut fastrand::Rng::with_seed(seed)) {
            kills += 1;
        }
        if kills == wanted {
            return;
        }
    }
    panic!("only {kills} kills came in time");
}

fn fill(sandbox: &Sandbox, random: &mut fastrand::Rng) -> Contents {
    for index in 0..FILES {
        sandbox.write(format!("album/{index}.jpg"), noise(random.u64(..), random.usize(1..100_000)));
    }
    sandbox.write("album/split.pst", noise(random.u64(..), 5 << 20));
    contents_under(sandbox.source(""))
}

/// Kills the run once it has got so far, or else has ended. Returns whether the kill ended it.
fn kill_when(sandbox: &Sandbox, words: &str, has_got_there: impl Fn() -> bool) -> bool {
    let mut child = sandbox.windows_command(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() && !has_got_there() {
        std::thread::sleep(Duration::from_micros(300));
    }
    child.kill().unwrap();
    let status = child.wait().unwrap();
    assert!(matches!(status.code(), None | Some(0)), "{status}");
    status.code().is_none()
}

fn count_ending_in(folder: &Path, suffix: &str) -> u64 {
    let children = folder.read_dir().into_iter().flatten().flatten();
    children.filter(|child| child.file_name().to_string_lossy().ends_with(suffix)).count() as u64
}

#[test]
fn a_killed_removal_loses_no_file() {
    campaign(|random| {
        let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}split-above = '4MiB'"), REMOVE_LOCAL);
        let originals = fill(&sandbox, random);
        let album = sandbox.source("album");
        let count = random.u64(1..FILES);
        let stage = random.u8(..5);
        let is_killed = kill_when(&sandbox, "plan.toml", || match stage {
            0 => sandbox.path("vault/chunks").exists(),
            1 => count_ending_in(&album, ".arius") >= count,
            2 => count_ending_in(&album, ".removing") > 0,
            _ => count_ending_in(&album, ".jpg") <= count,
        });

        let left = contents_under(sandbox.source(""));
        let gone: Vec<_> = originals.keys().filter(|path| left.get(*path) != originals.get(*path)).collect();
        if !gone.is_empty() {
            sandbox.run("restore plan.toml --to after-kill --no-pointers").ok();
            assert!(contents_under(sandbox.path("after-kill")) == originals);
        }
        for path in gone {
            assert!(left.contains_key(&path.with_added_extension("pointer.arius")), "{path:?} has no pointer");
        }

        sandbox.archive_on_windows();
        let pointers: Vec<_> = originals.keys().map(|path| path.with_added_extension("pointer.arius")).collect();
        assert_eq!(Vec::from_iter(contents_under(sandbox.source("")).into_keys()), pointers);
        sandbox.run("restore plan.toml --to at-end --no-pointers").ok();
        assert!(contents_under(sandbox.path("at-end")) == originals);
        is_killed
    });
}

#[test]
fn a_killed_restore_leaves_each_file_old_or_new() {
    const RESTORE: &str = "restore plan.toml --to out --overwrite";
    const OLD: &[u8] = b"an older version";
    let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}split-above = '4MiB'"), "");
    let originals = fill(&sandbox, &mut fastrand::Rng::with_seed(0));
    sandbox.archive_on_windows();
    let album = sandbox.path("out/album");
    campaign(|random| {
        fs::create_dir_all(&album).unwrap();
        let replaced: Vec<_> = originals.keys().filter(|_| random.bool()).collect();
        for path in &replaced {
            fs::write(sandbox.path("out").join(path), OLD).unwrap();
        }
        let count = random.u64(1..FILES);
        let is_while_naming = random.bool();
        let is_killed = kill_when(&sandbox, RESTORE, || {
            if is_while_naming {
                count_ending_in(&album, ".jpg") > count.max(replaced.len() as u64)
            } else {
                count_ending_in(&album, ".partial") >= count / 2
            }
        });

        let left = contents_under(sandbox.path("out"));
        for (path, content) in &originals {
            let old = replaced.contains(&path).then_some(OLD);
            let found = left.get(path).map(Vec::as_slice);
            assert!(found == old || found == Some(content), "{path:?} is neither old nor new");
        }
        sandbox.windows(RESTORE).ok();
        assert!(contents_under(sandbox.path("out")) == originals, "{:?}", names_in(&album));
        fs::remove_dir_all(sandbox.path("out")).unwrap();
        is_killed
    });
}

#[test]
fn a_stopped_restore_keeps_a_second_one_out_and_is_finished_after_a_kill() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    sandbox.write("folder/video", noise(1, 100 << 20));
    sandbox.attrib("+h", r"source\folder");
    sandbox.archive_on_windows();
    let first = Background::start(&mut sandbox.windows_command("restore plan.toml --to out"));
    first.until(|| sandbox.path("out/folder").exists());
    first.signal(Signal::STOP);
    sandbox.windows("restore plan.toml --to out").exits(1).says("another restore is writing");
    drop(first);

    assert!(!is_hidden(sandbox.path("out/folder")));
    sandbox.windows("restore plan.toml --to out").ok();
    assert!(is_hidden(sandbox.path("out/folder")));
    assert!(contents_under(sandbox.path("out")) == contents_under(sandbox.source("")));
}
