//! What follows from Azure's documented rules, and from links that are slow.

use arius_run::store::{Block, Tier, UploadId};

use crate::support::clock_proxy::ClockProxy;
use crate::support::container::{Container, LOCK_BLOB};
use crate::support::mock_azure::{MockAzure, Network};
use crate::support::proxy::{Fault, LoggedRequest, Operation, Proxy};
use crate::support::sandbox::{RunOutput, noise};
use crate::support::vault::{LARGE, PLAIN, Vault};

const MIB: usize = 1 << 20;
/// Two blocks and a short third.
const THREE_BLOCKS: usize = 17 * MIB;
const COPIES: &str = "chunks-rehydrated/";
const REPLACEMENTS: &str = "arius-run/replacements/";
const SHARED: &str = "encrypt = false\nshared-with-arius = true\n";
const RESTORE: &str = "restore plan.toml --to out --max-cost 1";

/// `photo.jpg` as a large chunk in the Archive tier, and that chunk's name.
fn archived_photo(container: &Container) -> (Proxy, Vault, String) {
    archived_photo_with(container, PLAIN)
}

fn archived_photo_with(container: &Container, settings: &str) -> (Proxy, Vault, String) {
    let proxy = container.proxy().like_azure();
    let vault = Vault::behind(&proxy, container, settings, "");
    vault.write("photo.jpg", noise(1, LARGE));
    vault.snapshot();
    // A shared repository packs so small a file into a tar.
    let chunk = vault.tars().pop().unwrap_or_else(|| vault.chunk_of("photo.jpg"));
    (proxy, vault, chunk)
}

fn cut_archived_chunk(vault: &Vault, chunk: &str) {
    let whole = vault.store.head(chunk).unwrap().unwrap();
    vault.delete(chunk);
    vault.put(chunk, "cut", whole.metadata, Tier::Archive);
}

fn restore_photo(proxy: &Proxy, vault: &Vault, snapshot: &str) {
    let words = format!("{RESTORE} --snapshot {snapshot}");
    vault.run(&words).exits(75);
    proxy.release(COPIES);
    vault.run(&words).ok();
    assert_eq!(std::fs::read(vault.path("out/photo.jpg")).unwrap(), noise(1, LARGE));
}

fn uploads_data(seen: &LoggedRequest) -> bool {
    seen.bytes_up >= LARGE
}

#[test]
fn a_damaged_archived_chunk_stays_until_its_replacement_is_stored() {
    for container in [Container::in_memory(), Container::on_azurite()] {
        let (proxy, vault, chunk) = archived_photo(&container);
        cut_archived_chunk(&vault, &chunk);
        vault.run("repair plan.toml --drop-lost").ok();
        proxy.times(usize::MAX, Fault::REFUSED, uploads_data);
        vault.run("plan.toml").exits(1);
        assert!(vault.has(&chunk));

        proxy.heal();
        proxy.once(Fault::LoseResponse, Operation::Copy);
        vault.archive();
        vault.assert_whole();
        assert_eq!(vault.store.head(&chunk).unwrap().unwrap().tier, Tier::Archive);
        assert!(vault.names(REPLACEMENTS).is_empty());
        restore_photo(&proxy, &vault, "latest");
    }
}

#[test]
fn an_interrupted_replacement_is_finished_without_the_file() {
    let (proxy, vault, chunk) = archived_photo(&Container::in_memory());
    let snapshot = vault.kept().remove(0);
    cut_archived_chunk(&vault, &chunk);
    vault.run("repair plan.toml --drop-lost").ok();
    proxy.once(Fault::REFUSED, Operation::Copy);
    vault.run("plan.toml").exits(1);

    std::fs::remove_file(vault.source("photo.jpg")).unwrap();
    vault.write("note.txt", "note");
    vault.lose_state();
    vault.archive();
    vault.assert_whole();
    assert!(vault.names(REPLACEMENTS).is_empty());
    restore_photo(&proxy, &vault, &snapshot);
}

#[test]
fn the_good_copy_of_a_chunk_that_was_cut_since_is_read_and_not_replaced() {
    let (proxy, vault, chunk) = archived_photo(&Container::in_memory());
    vault.run(RESTORE).exits(75);
    proxy.release(COPIES);
    cut_archived_chunk(&vault, &chunk);
    vault.run(RESTORE).ok();
    assert_eq!(std::fs::read(vault.path("out/photo.jpg")).unwrap(), noise(1, LARGE));
}

/// Rehydrates the photo, lets `damage` harm its chunk, and cleans up eight days later. Returns cleanup's output.
fn clean_up_beside_the_only_good_copy(settings: &str, damage: impl FnOnce(&Vault, &str)) -> RunOutput {
    let container = Container::in_memory();
    let clock = ClockProxy::in_front_of(&container);
    let (proxy, vault, chunk) = archived_photo_with(&clock, settings);
    vault.run(RESTORE).exits(75);
    assert_eq!(proxy.release(COPIES), 1);
    damage(&vault, &chunk);
    clock.set_day(8);

    let cleanup = vault.run("cleanup plan.toml");
    assert_eq!(vault.names(COPIES).len(), 1, "the only good copy is gone: {cleanup:#?}");
    vault.run(RESTORE).ok();
    assert_eq!(std::fs::read(vault.path("out/photo.jpg")).unwrap(), noise(1, LARGE));
    cleanup
}

#[test]
fn cleanup_keeps_an_old_rehydrated_copy_whose_chunk_is_missing_or_cut() {
    clean_up_beside_the_only_good_copy(PLAIN, Vault::delete).exits(1).says("nothing was deleted");
    clean_up_beside_the_only_good_copy(PLAIN, cut_archived_chunk).exits(1).says("nothing was deleted");
}

#[test]
fn cleanup_of_a_shared_repository_keeps_an_old_rehydrated_copy_whose_chunk_is_missing() {
    clean_up_beside_the_only_good_copy(SHARED, Vault::delete).ok();
}

#[test]
fn cleanup_of_a_shared_repository_keeps_an_old_rehydrated_copy_whose_chunk_is_cut() {
    clean_up_beside_the_only_good_copy(SHARED, cut_archived_chunk).ok();
}

#[test]
fn a_run_that_times_out_on_a_slow_link_keeps_some_chunks() {
    // The link takes a second for each file, and twelve for all.
    let container = Container::on(&MockAzure::behind(Network { bits_per_second: Some(8 << 20), ..Network::default() }));
    let vault = Vault::behind(&container, &container, PLAIN, "timeout = '2s'");
    for seed in 0..12 {
        vault.write(format!("{seed}.bin"), noise(seed, MIB));
    }
    vault.run("plan.toml").says("time ran out");
    assert!(vault.blobs("chunks/").iter().any(|chunk| chunk.size > 0));
}

#[test]
fn under_an_upload_limit_one_large_chunk_commits_before_the_next_takes_the_link() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, &format!("{PLAIN}upload-limit = '32Mbit/s'"), "");
    vault.write("a.bin", noise(1, THREE_BLOCKS));
    vault.write("b.bin", noise(2, THREE_BLOCKS));
    let run = vault.in_background("plan.toml");
    run.until(|| proxy.count(Operation::PutBlockList, "chunks/") > 0);
    let before_commit = proxy.requests().into_iter().take_while(|seen| seen.operation != Operation::PutBlockList);
    let sent: usize = before_commit.map(|seen| seen.bytes_up).sum();
    assert!(sent < THREE_BLOCKS + 9 * MIB, "{sent} bytes were sent before the first commit");
}

#[test]
fn the_blocks_of_earlier_tries_do_not_block_an_upload() {
    let mock = MockAzure::start();
    mock.limit_uncommitted_blocks(4);
    let container = Container::on(&mock);
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, PLAIN, "");
    vault.write("video.mp4", noise(1, THREE_BLOCKS));
    proxy.once(Fault::REFUSED, Operation::PutBlockList);
    vault.run("plan.toml").exits(1);
    vault.archive();
    assert_eq!(proxy.count(Operation::PutBlock, "chunks/"), 6);

    mock.limit_uncommitted_blocks(0);
    let error = vault.store.stage("x", Block { upload: UploadId(1), index: 0, offset: 0 }, "x".into()).unwrap_err();
    assert!(error.message.contains("unfinished uploads"), "{error}");
}

#[test]
fn blob_versioning_is_named_with_the_rule_that_mends_it() {
    let mock = MockAzure::start();
    let container = Container::on(&mock);
    let (_proxy, vault, _) = archived_photo(&container);
    let commands = ["stats plan.toml", "restore plan.toml --to out --dry-run", "check plan.toml"];
    for words in commands {
        let ran = vault.run(words).ok();
        assert!(!ran.stdout.contains("versioning is on") && !ran.stderr.contains("versioning is on"), "{ran:?}");
    }
    mock.enable_versioning();
    let prefix = format!("[\"{}/\"]", container.name);
    for words in commands {
        vault.run(words).ok().says("blob versioning is on").says(&prefix).says("daysAfterCreationGreaterThan");
    }
    vault.run(commands[1]).says("a month for ever");
}

#[test]
fn a_rerun_at_high_priority_raises_pending_copies_once_that_is_accepted() {
    let (proxy, vault, _) = archived_photo(&Container::in_memory());
    vault.run(RESTORE).exits(75);
    let hurried = "restore plan.toml --to out --priority high";
    vault.run(hurried).exits(1).says("--max-cost");
    vault.run(&format!("{hurried} --max-cost 0.005")).exits(1).says("above --max-cost");
    vault.run(&format!("{hurried} --dry-run")).ok().says("raise to high priority");
    assert_eq!(proxy.count(Operation::SetTier, ""), 0);

    vault.run(&format!("{hurried} --max-cost 1")).exits(75);
    vault.run(hurried).exits(75);
    let raises: Vec<_> = proxy.requests().into_iter().filter(|seen| seen.operation == Operation::SetTier).collect();
    let [raise] = &raises[..] else { panic!("{raises:#?}") };
    assert!(raise.blob.starts_with(COPIES));
    assert_eq!(raise.header("x-ms-rehydrate-priority"), Some("High"));
    assert_eq!(raise.header("x-ms-access-tier"), Some("Hot"));
    assert_eq!(proxy.count(Operation::Copy, ""), 1);
}

#[test]
fn a_finished_restore_leaves_its_copy_that_is_still_pending() {
    let container = Container::in_memory();
    let (proxy, vault, chunk) = archived_photo(&container);
    vault.run(RESTORE).exits(75);
    container.move_to_tier(&chunk, "Cool");
    vault.run(RESTORE).ok();
    vault.run("cleanup plan.toml").ok();
    assert_eq!(proxy.pending().len(), 1);
    assert_eq!(proxy.count(Operation::Delete, COPIES), 0);
}

#[test]
fn the_lock_is_recovered_when_a_lease_on_its_archived_blob_is_refused() {
    let container = Container::in_memory();
    let (proxy, vault, _) = archived_photo(&container);
    container.move_to_tier(LOCK_BLOB, "Archive");
    vault.archive();
    // The lock is recovered whatever the error code of the refusal.
    container.move_to_tier(LOCK_BLOB, "Archive");
    proxy.once(Fault::Answer(409, "OperationNotAllowedOnArchivedBlob"), Operation::Lease);
    vault.archive();
    assert_eq!(vault.store.head(LOCK_BLOB).unwrap().unwrap().tier, Tier::Hot);
}

#[test]
fn advice_on_lifecycle_rules_starts_the_prefix_with_the_container() {
    let container = Container::in_memory();
    let (_proxy, vault, _) = archived_photo(&container);
    container.move_to_tier(&vault.names("snapshots/")[0], "Archive");
    vault.lose_state();
    vault.run("restore plan.toml --to out --dry-run").ok().says(&format!("{}/chunks/", container.name));
}

#[test]
fn a_general_purpose_v1_account_is_told_to_upgrade() {
    let mock = MockAzure::start();
    mock.become_v1_account();
    let container = Container::on(&mock);
    let vault = Vault::behind(&container, &container, &format!("{PLAIN}tier = 'hot'"), "");
    vault.write("photo.jpg", "photo");
    vault.run("plan.toml").exits(1).says("upgrade it to general-purpose v2");
}

#[test]
fn progress_leaves_out_what_the_store_has_not_taken() {
    // The first case makes one large chunk, and the second a tar.
    for (files, size) in [(1, THREE_BLOCKS), (17, MIB)] {
        let container = Container::in_memory();
        let proxy = container.proxy();
        let vault = Vault::behind(&proxy, &container, PLAIN, "");
        vault.configure(&format!("{}{PLAIN}", proxy.toml()), "");
        for seed in 0..files {
            vault.write(format!("{seed}.bin"), noise(seed, size));
        }
        // One full block of the three never arrives.
        proxy.times(1, Fault::Stall, |seen| seen.operation == Operation::PutBlock && seen.bytes_up >= 8 * MIB);
        let run = vault.in_background("plan.toml");
        let progress = || vault.run("status plan.toml --json").json()["jobs"][0]["running"]["progress"].clone();
        run.until(|| progress()["bytes_total"] == THREE_BLOCKS && progress()["bytes_done"].as_u64() > Some(0));
        let progress = progress();
        assert_eq!(progress["phase"], "archiving");
        assert!(progress["bytes_done"].as_u64().unwrap() <= 9 * MIB as u64, "{progress}");
        run.end_with(rustix::process::Signal::KILL);
    }
}
