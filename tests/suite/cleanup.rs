//! Retention, the trash, and what cleanup deletes and spares.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::mpsc;

use arius_run::store::{Metadata, Tier};
use serde_json::Value;

use crate::support::clock_proxy::ClockProxy;
use crate::support::container::Container;
use crate::support::files::{flip_byte, names_in, run_script};
use crate::support::forge::plain_hash;
use crate::support::proxy::{Fault, Operation};
use crate::support::sandbox::{RunOutput, noise};
use crate::support::vault::{DAY, LARGE, PLAIN, Vault};

const NO_TRASH: &str = "encrypt = false\ntrash-for = '0s'\n";
const LAST: &str = "keep = { last = 1 }\n";

/// Replaces one large and one small file, and archives.
fn version(vault: &Vault, seed: u64) -> String {
    vault.write("large.bin", noise(seed, LARGE));
    vault.write("a/small.bin", noise(seed, 100));
    vault.snapshot()
}

fn reasons(report: &Value) -> BTreeMap<String, String> {
    let entry = |decision: &Value| {
        let reasons: Vec<_> = decision["reasons"].as_array().unwrap().iter().map(|r| r.as_str().unwrap()).collect();
        (decision["snapshot"].as_str().unwrap().to_owned(), reasons.join(", "))
    };
    report["snapshots"].as_array().unwrap().iter().map(entry).collect()
}

#[test]
fn keep_gives_a_reason_for_each_snapshot() {
    let vault =
        Vault::in_folder(PLAIN, "keep = { last = 1, hourly = 2, daily = 2, weekly = 2, monthly = 3, yearly = 2 }");
    let expected = [
        ("2020-06-01T12:00", "no rule keeps it"),
        ("2021-11-01T12:00", "no rule keeps it"),
        ("2021-12-31T12:00", "monthly, yearly"),
        ("2022-02-10T12:00", "monthly"),
        ("2022-03-06T12:00", "weekly"),
        ("2022-03-07T12:00", "no rule keeps it"),
        ("2022-03-08T12:00", "daily"),
        ("2022-03-09T10:00", "no rule keeps it"),
        ("2022-03-09T10:30", "hourly"),
        ("2022-03-09T11:00", "last, hourly, daily, weekly, monthly, yearly, newest"),
    ];
    for (time, _) in expected {
        vault.write("file.txt", time);
        vault.snapshot_at(&format!("{time}:00Z"));
    }
    let found: Vec<_> = reasons(&vault.report("cleanup plan.toml")).into_values().collect();
    assert_eq!(found, expected.map(|(_, reasons)| reasons));
    assert_eq!((vault.kept().len(), vault.names("arius-run/trash/").len()), (6, 4));
}

#[test]
fn an_expired_snapshot_restores_from_the_trash_until_its_time_is_up() {
    let vault = Vault::in_folder(PLAIN, LAST);
    let old = version(&vault, 1);
    let tree = vault.source_tree();
    let chunk = vault.chunk_of("large.bin");
    version(&vault, 2);
    vault.age("", 100 * DAY);
    vault.run("cleanup plan.toml").ok().says("moved 1 snapshot to the trash");
    vault.age("", 13 * DAY);
    vault.run("cleanup plan.toml").ok().says("freed 0 B");
    vault.run("snapshots plan.toml").ok().says("in the trash");
    vault.lose_state();
    vault.assert_restores(&old, &tree);

    vault.age("", 2 * DAY);
    let before = vault.etags();
    let mut planned = vault.report("cleanup plan.toml --dry-run");
    assert_eq!(vault.etags(), before);
    let size = |vault: &Vault| {
        let prefixes = ["chunks/", "filetrees/", "arius-run/attributes/"];
        prefixes.iter().flat_map(|prefix| vault.blobs(prefix)).map(|blob| blob.size).sum::<u64>()
    };
    let stored = size(&vault);
    planned["dry_run"] = false.into();
    assert_eq!(vault.report("cleanup plan.toml"), planned);
    assert_eq!(planned["freed_bytes"], stored - size(&vault));
    assert_eq!(["chunks", "trees", "segments"].map(|kind| planned[kind]["count"].clone()), [2, 2, 2]);
    assert!(!vault.has(&chunk));
    assert_eq!(vault.names("arius-run/bundles/").len(), 1);
    vault.run(&format!("restore plan.toml --to out --snapshot {old}")).exits(1).says("no snapshot starts with");
    vault.assert_whole();
}

#[test]
fn a_snapshot_that_a_crash_left_in_both_places_goes_from_both() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, &format!("{PLAIN}tier = 'hot'"), LAST);
    let old = version(&vault, 1);
    version(&vault, 2);
    proxy.once(Fault::REFUSED, Operation::Delete);
    vault.run("cleanup plan.toml").exits(1);
    let places = [format!("snapshots/{old}"), format!("arius-run/trash/{old}")];
    assert!(places.iter().all(|place| vault.has(place)));

    vault.set(&format!("{NO_TRASH}tier = 'hot'"), LAST);
    assert_eq!(vault.report("cleanup plan.toml")["chunks"]["count"], 2);
    assert!(!places.iter().any(|place| vault.has(place)));
    vault.assert_whole();
}

#[test]
fn keep_touches_only_its_own_job() {
    let vault = Vault::in_folder(NO_TRASH, &format!("{LAST}[job.other]\nsource = 'source'\nrepository = 'main'"));
    for seed in 1..=3 {
        version(&vault, seed);
    }
    assert_eq!(vault.report("cleanup plan.toml")["purged"].as_array().unwrap().len(), 2);
    assert_eq!(vault.report("snapshots plan.toml --job other")["snapshots"].as_array().unwrap().len(), 3);
    vault.assert_whole();
}

#[test]
fn incomplete_snapshots_take_no_place_from_complete_ones() {
    let vault = Vault::in_folder(NO_TRASH, "keep = { last = 2 }");
    let incomplete = |seed| {
        vault.write("large.bin", noise(seed, LARGE));
        // A pointer to content that the repository lacks makes a snapshot incomplete, even for root.
        vault.write("unknown.pointer.arius", "a".repeat(64));
        vault.run("plan.toml").exits(3);
        std::fs::remove_file(vault.source("unknown.pointer.arius")).unwrap();
    };
    version(&vault, 1);
    incomplete(2);
    version(&vault, 3);
    for seed in 4..=6 {
        incomplete(seed);
    }
    let found: Vec<_> = reasons(&vault.report("cleanup plan.toml")).into_values().collect();
    assert_eq!(found, ["last", "incomplete", "last, newest complete", "incomplete", "last", "last, newest"]);
}

#[test]
fn a_run_with_the_clock_ten_years_ahead_costs_no_snapshot() {
    let vault = Vault::in_folder(NO_TRASH, "keep = { daily = 1 }");
    vault.write("large.bin", "from the future");
    let ahead = (jiff::Timestamp::now() + 3653 * DAY).to_string();
    let future = vault.snapshot_at(&ahead);
    let present = version(&vault, 1);
    vault.assert_restores_source();
    for report in [vault.run_at(&ahead, "cleanup plan.toml --json").ok().json(), vault.report("cleanup plan.toml")] {
        let reasons = reasons(&report);
        assert_eq!([&reasons[&future], &reasons[&present]], ["dated in the future", "daily, newest"]);
    }
}

#[test]
fn a_wrong_clock_does_not_empty_the_trash() {
    let vault = Vault::in_folder(PLAIN, LAST);
    let old = version(&vault, 1);
    let tree = vault.source_tree();
    version(&vault, 2);
    for _ in 0..2 {
        vault.run_at("2099-01-01T00:00:00Z", "cleanup plan.toml").ok();
    }
    vault.assert_restores(&old, &tree);
}

#[test]
fn only_forget_drops_the_only_copy_of_a_file() {
    let vault = Vault::in_folder(NO_TRASH, "remove-local = true\nremove-after = '0s'");
    vault.write("scan.pdf", "the only copy");
    let only = vault.snapshot();
    std::fs::remove_file(vault.source("scan.pdf.pointer.arius")).unwrap();
    vault.set(NO_TRASH, LAST);
    version(&vault, 1);
    assert_eq!(reasons(&vault.report("cleanup plan.toml"))[&only], "holds a file's only copy");
    vault.run(&format!("restore plan.toml --to out --snapshot {only}")).ok();
    vault.run(&format!("forget plan.toml {only} --yes")).ok().says("will then be lost");
    assert_eq!(vault.report("cleanup plan.toml")["purged"][0], only);
}

#[test]
fn forget_takes_exactly_one_snapshot() {
    let vault = Vault::in_folder(PLAIN, "");
    let first = version(&vault, 1);
    let tree = vault.source_tree();
    let second = version(&vault, 2);
    let forgotten = vault.source_tree();
    vault.run("forget plan.toml 2").exits(1).says("2 snapshots start with");
    vault.run("forget plan.toml 1999").exits(1).says("no snapshot starts with");
    vault.run("forget plan.toml latest").ok().says(&second).says("14days");
    let before = vault.etags();
    vault.run(&format!("forget plan.toml {second}")).ok().says("is in the trash already");
    assert_eq!((vault.etags(), vault.kept()), (before, vec![first]));
    vault.assert_restores("latest", &tree);
    vault.assert_restores(&second, &forgotten);
}

#[test]
fn any_damage_stops_cleanup_before_it_changes_anything() {
    let vault = Vault::in_folder(PLAIN, "");
    let purged = version(&vault, 1);
    vault.run(&format!("forget plan.toml {purged}")).ok();
    let garbage = vault.names("");
    let trashed = version(&vault, 2);
    let large = vault.chunk_of("large.bin");
    let of_trashed = |prefix| vault.names(prefix).into_iter().find(|name| !garbage.contains(name)).unwrap();
    let mut victims = vec![of_trashed("filetrees/"), of_trashed("arius-run/attributes/"), large.clone()];
    let kept = version(&vault, 3);
    vault.run(&format!("forget plan.toml {trashed}")).ok();
    victims.extend([format!("chunk-index/{}", &large[7..9]), format!("arius-run/trash/{trashed}")]);
    victims.push(format!("snapshots/{kept}"));
    vault.age("chunks/", 100 * DAY);
    vault.age(&format!("arius-run/trash/{purged}"), 100 * DAY);
    let checkpoint = vault.checkpoint();
    for (victim, deletes) in victims.iter().flat_map(|victim| [(victim, true), (victim, false)]) {
        eprintln!("{victim}, deleted: {deletes}");
        if deletes {
            vault.delete(victim)
        } else {
            vault.edit(victim, |body, _| body.truncate(20))
        }
        let before = vault.etags();
        vault.run("cleanup plan.toml").exits(1).says("nothing was deleted");
        assert_eq!(vault.etags(), before);
        vault.rewind(&checkpoint);
    }
    vault.flip_bit(&large);
    vault.run("check plan.toml --read-data").exits(1);
    vault.run("cleanup plan.toml").exits(1).says("nothing was deleted");
    vault.rewind(&checkpoint);
    assert_eq!(vault.report("cleanup plan.toml")["chunks"]["count"], 2);
}

#[test]
fn what_a_snapshot_needs_stays_whatever_its_metadata_says() {
    let vault = Vault::in_folder(NO_TRASH, "");
    version(&vault, 1);
    vault.edit(&vault.tars()[0], |_, metadata| metadata.clear());
    vault.edit(&vault.chunk_of("large.bin"), |_, metadata| {
        metadata.extend([("arius_type".into(), "thin".into()), ("parent_chunk_hash".into(), "0".repeat(64))]);
    });
    let before = vault.etags();
    vault.run("cleanup plan.toml").ok();
    assert_eq!(vault.etags(), before);
}

#[test]
fn debris_goes_once_it_is_old_and_strangers_stay() {
    let vault = Vault::in_folder(PLAIN, "");
    version(&vault, 1);
    let debris = [format!("chunks/{}", "d".repeat(64)), format!("arius-run/bundles/{}", "e".repeat(64))];
    let unknown = format!("chunks/{}", "f".repeat(64));
    for name in debris.iter().map(String::as_str).chain(["chunks/notes.txt", "filetrees/notes.txt"]) {
        vault.put(name, "bytes", Metadata::new(), Tier::Hot);
    }
    vault.put(&unknown, "bytes", [("arius_type".into(), "of a later version".into())].into(), Tier::Hot);
    let mut expected = vault.names("");
    assert_eq!(vault.report("cleanup plan.toml")["held_by_trash_for"]["count"], 1);
    assert_eq!(vault.names(""), expected);
    vault.age("", 15 * DAY);
    assert_eq!(vault.report("cleanup plan.toml")["debris"]["count"], 2);
    expected.retain(|name| !debris.contains(name));
    assert_eq!(vault.names(""), expected);
}

/// Two snapshots, of which the second needs one member of the first one's tar.
fn leave_a_mostly_dead_tar(vault: &Vault) -> String {
    for seed in 0..4 {
        vault.write(format!("dead/{seed}.bin"), noise(seed, 2000));
    }
    vault.write("alive.bin", noise(9, 2000));
    vault.write("dead/large.bin", noise(9, LARGE));
    vault.snapshot();
    std::fs::remove_dir_all(vault.source("dead")).unwrap();
    vault.snapshot();
    vault.tars().remove(0)
}

#[test]
fn chunks_serve_their_minimum_stay_and_only_online_tars_are_repacked() {
    for (tier, days) in [("cool", 30), ("cold", 90), ("archive", 180)] {
        let container = Container::in_memory();
        let calendar = ClockProxy::in_front_of(&container);
        let proxy = calendar.proxy();
        let vault = Vault::behind(&proxy, &container, &format!("{NO_TRASH}tier = '{tier}'"), LAST);
        let tar = leave_a_mostly_dead_tar(&vault);
        vault.run("cleanup plan.toml --dry-run").ok().says("minimum stay: 1 unused chunk (4.0 KiB)");
        let chunks = vault.names("chunks/");
        calendar.set_day(days - 1);
        assert_eq!(vault.report("cleanup plan.toml")["held_by_minimum_stay"]["count"], 1);
        assert_eq!(vault.names("chunks/"), chunks);

        calendar.set_day(days + 1);
        assert_eq!(vault.report("cleanup plan.toml")["chunks"]["count"], 1);
        assert_eq!(vault.has(&tar), tier == "archive");
        assert_eq!(proxy.count(Operation::Get, "chunks/"), usize::from(tier != "archive"));
        assert_eq!(vault.store.head(&vault.tars()[0]).unwrap().unwrap().tier.to_string(), tier);
        vault.assert_whole();
    }
}

#[test]
fn deletes_go_in_an_order_that_leaves_only_garbage() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, &format!("{NO_TRASH}tier = 'hot'\nthin-chunks = true"), LAST);
    leave_a_mostly_dead_tar(&vault);
    let thin: Vec<_> = vault.blobs("chunks/").into_iter().filter(|blob| blob.size == 0).map(|blob| blob.name).collect();
    proxy.forget_requests();
    let report = vault.report("cleanup plan.toml");
    assert_eq!([&report["repacked"]["count"], &report["thin_chunks"]], [1, 4]);
    let order = ["snapshots/", "chunk-index/", "thin", "chunks/", "arius-run/bundles/", ""];
    let rank = |name: &String| {
        let name = &name.replace("arius-run/trash/", "snapshots/");
        order.iter().position(|kind| if *kind == "thin" { thin.contains(name) } else { name.starts_with(kind) })
    };
    let deletes = proxy.requests().into_iter().filter(|seen| seen.operation == Operation::Delete);
    let mut ranks: Vec<_> = deletes.filter_map(|seen| rank(&seen.blob)).collect();
    ranks.dedup();
    assert_eq!(ranks, [0, 1, 2, 3, 4, 5]);
    vault.assert_whole();
    vault.assert_restores_source();
}

#[test]
fn a_young_or_damaged_tar_is_not_repacked() {
    let vault = Vault::in_folder(PLAIN, LAST);
    let tar = leave_a_mostly_dead_tar(&vault);
    vault.run("cleanup plan.toml").ok();
    vault.age("arius-run/trash/", 15 * DAY);
    assert_eq!(vault.report("cleanup plan.toml")["repacked"]["count"], 0);
    vault.edit(&tar, |body, _| body[1000] ^= 1);
    vault.age("chunks/", 15 * DAY);
    let ran = vault.run("cleanup plan.toml --json").exits(1).says("so it was kept");
    assert_eq!(ran.json()["repacked"]["count"], 0);
    assert!(vault.has(&tar));
}

#[test]
#[ignore = "needs strace"]
fn a_new_tar_that_the_disk_spoils_replaces_nothing() {
    // The pause after each blob gets its name gives this test the time to spoil the new tar.
    const SLOW_CLEANUP: &str = "strace -f -o /dev/null -e 'trace=/^(rename|link)' \
                                -e 'inject=/^(rename|link):delay_exit=500ms' $RUN cleanup plan.toml --json";
    let vault = Vault::in_folder(&format!("{NO_TRASH}thin-chunks = true"), LAST);
    let old_tar = leave_a_mostly_dead_tar(&vault);
    let folder = vault.path("vault/chunks");
    let old_names = names_in(&folder);
    let ran = std::thread::scope(|scope| {
        let cleanup = scope.spawn(|| run_script(&vault, SLOW_CLEANUP));
        while !cleanup.is_finished() {
            if let Some(new_tar) = names_in(&folder).iter().find(|name| name.len() == 64 && !old_names.contains(name)) {
                flip_byte(folder.join(new_tar), 1000);
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        cleanup.join().unwrap()
    });
    let report = ran.exits(1).says("did not read back").json();
    assert_eq!([&report["repacked"]["count"], &report["chunks"]["count"]], [0, 1]);
    assert_eq!(vault.tars(), [old_tar.as_str()]);
    vault.assert_whole();
    vault.assert_restores_source();

    assert_eq!(vault.report("cleanup plan.toml")["repacked"]["count"], 1);
    assert!(!vault.has(&old_tar));
    vault.assert_whole();
}

#[test]
fn a_rehydrated_copy_goes_after_a_week_of_being_ready() {
    let container = Container::in_memory();
    let calendar = ClockProxy::in_front_of(&container);
    let proxy = calendar.proxy().like_azure();
    let vault = Vault::behind(&proxy, &container, PLAIN, "");
    version(&vault, 1);
    vault.run("restore plan.toml --to out --max-cost 1").exits(75);
    proxy.release(&proxy.pending()[0]);
    calendar.set_day(6);
    assert_eq!(vault.report("cleanup plan.toml")["rehydrated_copies"]["count"], 0);
    calendar.set_day(8);
    assert_eq!(vault.report("cleanup plan.toml")["rehydrated_copies"]["count"], 1);
    assert_eq!(vault.names("chunks-rehydrated/"), proxy.pending());
}

#[test]
fn nothing_is_deleted_from_a_repository_shared_with_arius() {
    let vault = Vault::in_folder(&format!("{NO_TRASH}shared-with-arius = true"), "");
    let old = version(&vault, 1);
    version(&vault, 2);
    for prefix in ["chunks/", "filetrees/"] {
        vault.put(&format!("{prefix}{}", "d".repeat(64)), "under way", Metadata::new(), Tier::Hot);
    }
    let before = vault.etags();
    vault.run("cleanup plan.toml").ok().says("shared with Arius");
    vault.run(&format!("forget plan.toml {old}")).exits(1).says("shared with Arius");
    assert_eq!(vault.etags(), before);
}

#[test]
fn another_hosts_cleanup_does_not_mislead_warm_caches() {
    let vault = Vault::in_folder(NO_TRASH, &format!("{LAST}fast-hash = true"));
    version(&vault, 1);
    version(&vault, 2);
    std::fs::rename(vault.path("state"), vault.path("warm")).unwrap();
    assert_eq!(vault.report("cleanup plan.toml")["chunks"]["count"], 2);
    vault.lose_state();
    std::fs::rename(vault.path("warm"), vault.path("state")).unwrap();
    version(&vault, 1);
    vault.assert_whole();
    vault.assert_restores_source();
}

#[test]
fn a_cached_shard_that_another_host_has_rewritten_is_read_again() {
    let vault = Vault::in_folder(NO_TRASH, LAST);
    let shard_of = |seed| plain_hash(&noise(seed, LARGE)).0[0];
    let neighbour = (2..).find(|seed| shard_of(*seed) == shard_of(1)).unwrap();
    vault.write("keeps the shard alive", noise(neighbour, LARGE));
    version(&vault, 1);
    version(&vault, 0);
    std::fs::rename(vault.path("state"), vault.path("warm")).unwrap();
    assert_eq!(vault.report("cleanup plan.toml")["chunks"]["count"], 2);
    vault.lose_state();
    std::fs::rename(vault.path("warm"), vault.path("state")).unwrap();
    version(&vault, 1);
    vault.assert_whole();
}

#[test]
fn maintenance_refuses_a_repository_that_is_gone_or_replaced() {
    let vault = Vault::in_folder(NO_TRASH, LAST);
    version(&vault, 1);
    let other = Vault::in_folder(NO_TRASH, "");
    let writers = ["cleanup plan.toml", "repair plan.toml", "forget plan.toml 2"];
    for seed in 2..=3 {
        version(&other, seed);
    }
    std::fs::remove_dir_all(vault.path("vault")).unwrap();
    for words in &writers {
        vault.run(words).exits(1).says("there is no repository");
    }
    assert!(!vault.path("vault").exists());
    std::fs::rename(other.path("vault"), vault.path("vault")).unwrap();
    let before = vault.etags();
    for words in &writers {
        vault.run(words).exits(1).says("is not the one that was here before");
    }
    vault.run("plan.toml").exits(1).says("--allow-new-repository");
    assert_eq!(vault.etags(), before);
    vault.run("plan.toml --allow-new-repository --allow-moved-source").ok();
    vault.lose_state();
    vault.assert_restores_source();
}

#[test]
fn cleanup_waits_for_an_archive_that_has_deduplicated_against_old_chunks() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let settings = format!("{NO_TRASH}tier = 'hot'\nlock-wait = '0s'");
    let archiver = Vault::behind(&proxy, &container, &settings, "");
    let cleaner = Vault::behind(&container, &container, &settings, LAST);
    version(&archiver, 1);
    version(&archiver, 2);
    // The store is too busy for the snapshot until the cleanup has had its try.
    let (tell, told) = mpsc::channel();
    proxy.inject(move |seen| {
        let commits = seen.operation == Operation::Put && seen.blob.starts_with("snapshots/");
        (commits && tell.send(()).is_ok()).then_some(Fault::BUSY_503)
    });
    archiver.write("large.bin", noise(1, LARGE));
    let mut command = archiver.command("plan.toml");
    let archive = std::thread::spawn(move || RunOutput::of(command.env("ARIUS_RUN_PATIENCE", "30s")));
    told.recv_timeout(std::time::Duration::from_secs(60)).unwrap();
    let meanwhile = cleaner.run("cleanup plan.toml");
    drop(told);
    archive.join().unwrap().ok();
    meanwhile.exits(75).says("locked by");
    cleaner.run("cleanup plan.toml").ok();
    archiver.assert_whole();
    archiver.assert_restores_source();
}

#[test]
fn the_lock_of_a_killed_writer_frees_itself() {
    use std::io::BufRead;
    let vault = Vault::in_folder(NO_TRASH, "");
    version(&vault, 1);
    vault.set(&format!("{NO_TRASH}upload-limit = '10kB/s'"), "");
    vault.write("a/0.txt", "read under the lock");
    vault.write("slow.bin", noise(1, 4 << 20));
    let mut holder = vault.command("plan.toml -v").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = std::io::BufReader::new(holder.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("a/0.txt")));
    vault.set(&format!("{NO_TRASH}lock-wait = '0s'"), "");
    let while_held = vault.run("cleanup plan.toml");
    holder.kill().unwrap();
    holder.wait().unwrap();
    while_held.exits(75);
    vault.run("cleanup plan.toml").ok();
    vault.assert_whole();
}
