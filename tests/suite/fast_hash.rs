//! Each branch of the reuse policy, by the bytes that it reads.

use std::fs;
use std::path::PathBuf;

use arius_run::format::path::PathKey;
use arius_run::platform::Stat;
use arius_run::source::hash_cache::{CacheRow, HashCache};
use serde_json::{Value, json};

use crate::support::container::Container;
use crate::support::files::{
    chmod, contents_under, flip_byte, let_files_rest, mtime_of, names_in, run_script, set_mtime, snapshot_of,
};
use crate::support::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox, noise};

const SIZE: u64 = 3 << 20;
const SAMPLES: u64 = 1 << 20;
const BETWEEN_SAMPLES: u64 = SIZE / 2;
const FAST: &str = "fast-hash = true";

/// One file, `photo`, in a cache that an ordinary run has warmed.
fn warmed_with(size: u64) -> Sandbox {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    sandbox.write("photo", noise(1, size as usize));
    assert_run(&sandbox, "fast_hash_off", size);
    sandbox.configure(PLAIN_FOLDER, FAST);
    sandbox
}

fn warmed() -> Sandbox {
    warmed_with(SIZE)
}

#[track_caller]
fn assert_run(sandbox: &Sandbox, verdict: &str, bytes_read: u64) -> Value {
    let_files_rest();
    let step = sandbox.archive();
    assert_eq!(step["report"]["verdicts"], json!({ verdict: 1 }));
    assert_eq!(step["counts"]["source_bytes_read"], bytes_read);
    assert_eq!(step["counts"]["source_files_opened"] == 0, bytes_read == 0);
    step
}

fn cache_path(sandbox: &Sandbox) -> PathBuf {
    let is_cache =
        |path: &PathBuf| path.to_str().is_some_and(|path| path.contains("/hashes-") && path.ends_with("ite"));
    sandbox.path("state").join(contents_under(sandbox.path("state")).into_keys().find(is_cache).unwrap())
}

fn row_of(sandbox: &Sandbox, path: &str) -> Option<CacheRow> {
    let key = PathKey::of(path.as_bytes(), false);
    HashCache::open(&cache_path(sandbox), false).lookup(&PathKey::default(), &key, &[&key]).rows[0]
}

fn edit_row(sandbox: &Sandbox, edit: impl FnOnce(&mut CacheRow)) {
    let mut row = row_of(sandbox, "photo").unwrap();
    edit(&mut row);
    HashCache::open(&cache_path(sandbox), false).write(&[(PathKey::of(b"photo", false), Some(row))]);
}

/// No call changes a file and leaves its ctime, so the cache is told that it always had the new one.
pub fn change_without_a_sign(sandbox: &Sandbox, offset: u64) {
    edit_keeping_mtime(sandbox, offset);
    edit_row(sandbox, |row| row.stat = Stat::of(fs::File::open(sandbox.source("photo")).unwrap()).unwrap());
    let_files_rest();
}

fn edit_keeping_mtime(sandbox: &Sandbox, offset: u64) {
    let mtime = mtime_of(sandbox.source("photo"));
    flip_byte(sandbox.source("photo"), offset);
    set_mtime(sandbox.source("photo"), mtime);
}

fn move_to_new_inode(sandbox: &Sandbox) {
    run_script(sandbox, "cp -p source/photo copy; mv copy source/photo").ok();
}

fn run_in(sandbox: &Sandbox, days: i64) -> RunOutput {
    let now = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * days);
    RunOutput::of(sandbox.command("plan.toml --json").env("ARIUS_RUN_NOW", now.to_string()))
}

#[test]
fn unmoved_signals_read_and_write_nothing_unless_fast_hash_is_off() {
    let sandbox = warmed();
    assert_eq!(assert_run(&sandbox, "signals_match", 0)["counts"]["write_requests"], 0);
    sandbox.configure(PLAIN_FOLDER, "");
    assert_run(&sandbox, "fast_hash_off", SIZE);
}

#[test]
fn a_miss_reads_everything_and_a_pointer_is_no_cache() {
    let sandbox = warmed();
    sandbox.configure(PLAIN_FOLDER, "fast-hash = true\nwrite-pointers = true");
    assert_run(&sandbox, "signals_match", 0);
    sandbox.lose_state();
    assert_run(&sandbox, "cache_miss", SIZE);
    assert_run(&sandbox, "signals_match", 0);
}

#[test]
fn another_size_reads_everything() {
    let sandbox = warmed();
    sandbox.write("photo", noise(1, SIZE as usize + 1));
    assert_run(&sandbox, "size_changed", SIZE + 1);
    sandbox.assert_restores_source();
}

#[test]
fn an_edit_between_the_samples_is_seen_even_with_the_mtime_put_back() {
    let sandbox = warmed();
    flip_byte(sandbox.source("photo"), BETWEEN_SAMPLES);
    assert_run(&sandbox, "mtime_moved", SIZE);
    sandbox.assert_restores_source();
    edit_keeping_mtime(&sandbox, BETWEEN_SAMPLES + 1);
    assert_run(&sandbox, "ctime_unexplained", SIZE);
    sandbox.assert_restores_source();
}

#[test]
fn an_explained_ctime_or_a_new_inode_reads_only_the_samples() {
    let sandbox = warmed();
    let changes: [&dyn Fn(); 5] = [
        &|| chmod(sandbox.source("photo"), 0o400),
        &|| fs::hard_link(sandbox.source("photo"), sandbox.path("link")).unwrap(),
        &|| move_to_new_inode(&sandbox),
        &|| edit_row(&sandbox, |row| row.stat.device += 1),
        &|| edit_row(&sandbox, |row| row.native = false),
    ];
    for change in changes {
        change();
        assert_run(&sandbox, "fingerprint_matches", SAMPLES);
        assert_run(&sandbox, "signals_match", 0);
    }
    sandbox.assert_restores_source();
}

#[test]
fn another_fingerprint_reads_everything() {
    let sandbox = warmed();
    for offset in [0, (SIZE - SAMPLES / 4) / 3, SIZE - 1] {
        edit_keeping_mtime(&sandbox, offset);
        move_to_new_inode(&sandbox);
        assert_run(&sandbox, "fingerprint_differs", SAMPLES + SIZE);
    }
    sandbox.assert_restores_source();
}

#[test]
fn a_small_file_is_its_own_fingerprint() {
    let sandbox = warmed_with(5000);
    move_to_new_inode(&sandbox);
    assert_run(&sandbox, "fingerprint_matches", 5000);
    edit_keeping_mtime(&sandbox, 2500);
    move_to_new_inode(&sandbox);
    assert_run(&sandbox, "fingerprint_differs", 5000);
    sandbox.assert_restores_source();
}

#[test]
fn a_row_of_another_scheme_reads_everything() {
    let sandbox = warmed();
    edit_row(&sandbox, |row| row.fingerprint_version += 1);
    assert_run(&sandbox, "fingerprint_scheme", SIZE);
}

#[test]
fn a_rewrite_within_a_tick_of_the_hashing_is_seen_by_the_next_run() {
    let proxy = Container::in_memory().proxy();
    let sandbox = Sandbox::with(&(proxy.toml() + "tier = 'hot'\nencrypt = false"), FAST);
    let photo = sandbox.source("photo");
    // This is the last request before the scan.
    proxy.inject(move |seen| {
        if seen.blob == "arius-run/attributes/" {
            fs::write(&photo, "fresh").unwrap();
        }
        None
    });
    // On a busy machine a tick can pass between that write and the read.
    let was_within_a_tick = |_| sandbox.archive().is_object() && row_of(&sandbox, "photo").unwrap().racy;
    assert!((0..100).any(was_within_a_tick));
    proxy.heal();
    change_without_a_sign(&sandbox, 0);
    assert_eq!(assert_run(&sandbox, "changed_while_hashed", 5)["report"]["possibly_damaged"], 0);
    sandbox.assert_restores_source();
    assert_run(&sandbox, "signals_match", 0);
}

#[test]
fn a_cached_hash_that_the_repository_lacks_is_uploaded() {
    let sandbox = warmed();
    for lost in ["chunks", "chunk-index", "arius-run/bundles"] {
        fs::remove_dir_all(sandbox.path("vault").join(lost)).unwrap();
    }
    assert_eq!(assert_run(&sandbox, "not_in_repository", SIZE)["report"]["chunks"], 1);
    sandbox.assert_restores_source();
}

#[test]
fn a_corrupt_cache_is_rebuilt() {
    let sandbox = warmed();
    let length = cache_path(&sandbox).metadata().unwrap().len() as usize;
    // Corrupt the whole file, and then only the page with the rows.
    for intact in [0, length / 2] {
        let mut bytes = fs::read(cache_path(&sandbox)).unwrap();
        bytes.splice(intact.., noise(2, length - intact));
        fs::write(cache_path(&sandbox), bytes).unwrap();
        assert_run(&sandbox, "cache_miss", SIZE);
        assert_run(&sandbox, "signals_match", 0);
    }
}

#[test]
fn the_rows_of_vanished_files_go() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, FAST);
    let names = ["a", "b", "c/d", "e", "z"];
    for name in &names {
        sandbox.write(name, name);
    }
    sandbox.archive();
    run_script(&sandbox, "cd source; rm -r a c z").ok();
    sandbox.archive();
    assert_eq!(names.map(|name| row_of(&sandbox, name).is_some()), [false, true, false, true, false]);
}

#[test]
fn each_verdict_is_explained_and_the_journal_keeps_the_totals() {
    let sandbox = warmed_with(10);
    sandbox.write("new", "new");
    let ran = sandbox.run("plan.toml -v").ok().says("reused 1, hashed 1 (cache miss 1, signals match 1)");
    ran.says("photo: reused (ctime and inode match)").says("new: hashed (not in the hash cache)");
    let history: String = sandbox.run("history plan.toml --json").ok().stdout.split_whitespace().collect();
    assert!(history.contains(r#""verdicts":{"cache_miss":1,"signals_match":1}"#), "{history}");
}

#[test]
fn the_audit_reads_every_file_once_a_period_and_few_in_each_run() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "fast-hash = true\nrehash-after = '10d'");
    for index in 0..200 {
        sandbox.write(index.to_string(), "x");
    }
    let_files_rest();
    sandbox.archive();
    let read =
        [2, 4, 6, 8, 10].map(|day| run_in(&sandbox, day).ok().first_step()["counts"]["source_bytes_read"].clone());
    let read = read.map(|bytes| bytes.as_u64().unwrap());
    assert!(read.iter().all(|bytes| (20..60).contains(bytes)), "{read:?}");
    assert_eq!(read.iter().sum::<u64>(), 200);
}

#[test]
fn the_audit_soon_finds_what_a_fingerprint_missed() {
    let sandbox = warmed();
    edit_keeping_mtime(&sandbox, BETWEEN_SAMPLES);
    move_to_new_inode(&sandbox);
    assert_run(&sandbox, "fingerprint_matches", SAMPLES);
    assert_eq!(run_in(&sandbox, 9).ok().first_step()["report"]["verdicts"], json!({ "audit": 1 }));
    sandbox.assert_restores_source();
}

#[test]
fn a_change_with_no_sign_is_noticed_in_a_split_file_and_in_one_that_it_makes_split() {
    for repository in [PLAIN_FOLDER.to_owned(), format!("{PLAIN_FOLDER}split-above = '1MiB'")] {
        let sandbox = Sandbox::with(&repository, "");
        sandbox.write("photo", noise(1, 5 << 20));
        let_files_rest();
        sandbox.archive();
        change_without_a_sign(&sandbox, 2500);
        sandbox.run("plan.toml").exits(3).says("possible disk damage").says("holds the earlier bytes");
    }
}

#[test]
fn content_that_changed_with_no_sign_is_called_damage_and_its_earlier_bytes_are_kept() {
    let sandbox = warmed_with(5000);
    let good = names_in(sandbox.path("vault/snapshots")).remove(0);
    let before = sandbox.restored("latest");
    change_without_a_sign(&sandbox, 2500);
    assert_run(&sandbox, "signals_match", 0);
    let ran = run_in(&sandbox, 90).exits(3).says("possible disk damage").says(&format!("snapshot {good} holds"));
    assert_eq!(ran.first_step()["report"]["possibly_damaged"], 1);

    // With the true clock, a later snapshot takes the one place, and must carry the protection forward.
    sandbox.configure(PLAIN_FOLDER, "keep = { last = 1 }");
    sandbox.write("later", "later");
    sandbox.archive();
    sandbox.run(&format!("forget plan.toml {}", snapshot_of(&ran.first_step()))).ok();
    sandbox.run("cleanup plan.toml").ok().says("holds the last good bytes");
    assert!(names_in(sandbox.path("vault/snapshots")).contains(&good));
    before.assert_equals(&sandbox.restored(&good));
}
