//! Getting data back from the Archive tier, through a proxy that adds Azure's delays and refusals.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::container::Container;
use crate::support::proxy::{Fault, LoggedRequest, Operation, Proxy};
use crate::support::sandbox::{RunOutput, noise};
use crate::support::tree::Tree;
use crate::support::vault::{LARGE, PLAIN, Vault};

const COPIES: &str = "chunks-rehydrated/";
const RESTORE: &str = "restore plan.toml --to out --max-cost 1";

/// Three large chunks and a tar, all archived.
fn archived(container: &Container, settings: &str) -> (Proxy, Vault) {
    let proxy = container.proxy().like_azure();
    let vault = Vault::behind(&proxy, container, settings, "");
    for (seed, name) in (1..).zip(["a.bin", "b.bin", "c.bin"]) {
        vault.write(name, noise(seed, LARGE));
    }
    vault.write("small/one.txt", "one");
    vault.write("small/two.txt", "two");
    vault.snapshot();
    proxy.forget_requests();
    (proxy, vault)
}

fn states(vault: &Vault) -> Vec<String> {
    let rows = vault.run("ls plan.toml --json").ok().json_lines();
    rows.iter().filter_map(|row| Some(row["hydration"].as_str()?.to_owned())).collect()
}

fn copy_of(vault: &Vault, path: &str) -> String {
    vault.chunk_of(path).replace("chunks/", COPIES)
}

fn assert_restored(vault: &Vault) {
    vault.source_tree().assert_equals(&Tree::read(&vault.path("out")).without_folder_times());
}

fn whole_cycle(container: &Container) {
    let (proxy, vault) = archived(container, "");
    vault.set(&vault.recovery_key_line(), "");
    container.move_to_tier(&vault.chunk_of("c.bin"), "Cool");
    let originals = vault.etags();
    assert_eq!(states(&vault), ["archived", "archived", "online", "archived", "archived"]);

    let ran = vault.run(RESTORE).exits(75).says("3 chunks to rehydrate").says("pending: 4 files");
    for word in ["reads", "retrieval", "copies", "egress", "total", "standard", "high", "estimated", "prices of"] {
        assert!(ran.stdout.contains(word), "no {word} in {}", ran.stdout);
    }
    assert!(vault.path("out/c.bin").exists() && !vault.path("out/a.bin").exists());
    assert_eq!(states(&vault), ["rehydrating", "rehydrating", "online", "rehydrating", "rehydrating"]);

    // After a restart nothing is asked for twice, so there is nothing to consent to.
    vault.lose_state();
    vault.run("restore plan.toml --to out").exits(75);
    assert_eq!(proxy.count(Operation::Copy, COPIES), 3);

    proxy.release(&copy_of(&vault, "a.bin"));
    proxy.fail_copies(&copy_of(&vault, "b.bin"));
    assert_eq!(states(&vault), ["online", "archived", "online", "rehydrating", "rehydrating"]);
    vault.run("restore plan.toml --to out").exits(1).says("--max-cost");
    vault.run(RESTORE).exits(75).says("asked for the rehydration of 1 chunk");
    assert!(vault.path("out/a.bin").exists());

    assert_eq!(proxy.release(COPIES), 2);
    vault.run(RESTORE).ok().says("deleted 3 rehydrated chunks");
    assert_restored(&vault);
    assert_eq!((proxy.count(Operation::Copy, COPIES), proxy.count(Operation::Get, COPIES)), (4, 3));
    assert_eq!((proxy.count(Operation::SetTier, ""), proxy.count(Operation::Get, "chunks/")), (0, 1));
    assert_eq!(vault.etags(), originals);

    vault.delete(&vault.chunk_of("a.bin"));
    assert_eq!(states(&vault), ["missing", "archived", "online", "archived", "archived"]);
}

#[test]
fn the_whole_cycle_on_azurite() {
    whole_cycle(&Container::on_azurite());
}

#[test]
fn the_whole_cycle_on_the_stand_in() {
    whole_cycle(&Container::in_memory());
}

#[test]
fn nothing_is_rehydrated_or_restored_until_the_cost_is_accepted() {
    let (proxy, vault) = archived(&Container::in_memory(), PLAIN);
    vault.run("restore plan.toml --to out").exits(1).says("accept that with --max-cost");
    vault.run("restore plan.toml --to out --max-cost 0.001").exits(1).says("above --max-cost");
    vault.run("restore plan.toml --to out --max-cost 0.01 --priority high").exits(1).says("above --max-cost");
    vault.run("restore plan.toml --to out --dry-run --max-cost 1").ok().says("would restore 5 files");
    assert!(proxy.requests().iter().all(|seen| !seen.operation.is_write()));
    assert!(!vault.path("out").exists());
    vault.run("restore plan.toml --to out --max-cost 0.01").exits(75);
}

#[test]
fn one_file_rehydrates_one_chunk_as_the_manifest_and_the_flags_say() {
    let (proxy, vault) = archived(&Container::in_memory(), &format!("{PLAIN}rehydrate-to = 'cool'"));
    for (path, priority) in [("a.bin", "Standard"), ("small/one.txt", "High")] {
        proxy.forget_requests();
        vault.run(&format!("{RESTORE} --path {path} --priority {priority}")).exits(75);
        let writes: Vec<_> = proxy.requests().into_iter().filter(|seen| seen.operation.is_write()).collect();
        let [copy] = &writes[..] else { panic!("{writes:#?}") };
        assert_eq!(copy.header("x-ms-rehydrate-priority"), Some(priority));
        assert_eq!(copy.header("x-ms-access-tier"), Some("Cool"));
    }
}

#[test]
fn only_restore_reads_or_rehydrates_an_archived_chunk() {
    let (proxy, vault) = archived(&Container::in_memory(), &format!("{PLAIN}trash-for = '0s'"));
    vault.write("a.bin", noise(9, LARGE));
    vault.snapshot();
    vault.write("b.bin", noise(8, LARGE));
    vault.lose_state();
    proxy.forget_requests();
    let readers = ["snapshots", "ls", "diff", "stats", "check --read-data=all", "run --dry-run", "cleanup --dry-run"];
    for words in &readers {
        vault.run(&format!("{words} plan.toml")).ok();
    }
    vault.run("find plan.toml *.bin").ok();
    vault.run("restore plan.toml --to out --dry-run").ok();
    assert!(proxy.requests().iter().all(|seen| !seen.operation.is_write()));
    for words in ["repair plan.toml --drop-lost", "forget plan.toml latest", "cleanup plan.toml", "plan.toml"] {
        vault.run(words).ok();
    }
    assert_eq!([Operation::Get, Operation::Copy, Operation::SetTier].map(|kind| proxy.count(kind, "chunks")), [0; 3]);
}

#[test]
fn a_finished_restore_leaves_the_copies_of_another() {
    let (proxy, vault) = archived(&Container::in_memory(), PLAIN);
    let other = "restore plan.toml --to other --max-cost 1 --path a.bin";
    vault.run(other).exits(75);
    vault.run(RESTORE).exits(75);
    assert_eq!(proxy.release(COPIES), 4);
    vault.run(RESTORE).ok();
    assert_eq!(vault.names(COPIES), [copy_of(&vault, "a.bin")]);
    vault.run(other).ok();
    assert_eq!((vault.names(COPIES).len(), proxy.count(Operation::Copy, COPIES)), (0, 4));
}

/// Runs a restore with `--wait`, and calls `on_wait` when it first says that it is waiting.
fn waiting(vault: &Vault, on_wait: impl FnOnce()) -> RunOutput {
    let mut command = vault.command(&format!("{RESTORE} --wait"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("waiting for the rehydration")));
    on_wait();
    RunOutput { stderr: lines.collect(), ..child.wait_with_output().unwrap().into() }
}

#[test]
fn wait_stays_until_all_is_restored() {
    let (proxy, vault) = archived(&Container::in_memory(), PLAIN);
    waiting(&vault, || assert_eq!(proxy.release(COPIES), 4)).ok();
    assert_restored(&vault);
    assert_eq!((vault.names(COPIES).len(), proxy.count(Operation::Copy, COPIES)), (0, 4));
}

#[test]
fn a_remembered_tier_is_never_trusted() {
    let container = Container::in_memory();
    let (proxy, vault) = archived(&container, &format!("{PLAIN}tier = 'hot'"));
    vault.assert_restores_source();
    container.move_to_tier(&vault.chunk_of("a.bin"), "Archive");
    // This one is archived between the look and the read.
    let late = vault.chunk_of("b.bin");
    let is_late = move |seen: &LoggedRequest| seen.operation == Operation::Get && seen.blob == late;
    proxy.times(usize::MAX, Fault::Answer(409, "BlobArchived"), is_late);
    vault.run(RESTORE).exits(75).says("pending: 2 files");
    proxy.heal();
    container.move_to_tier(&vault.chunk_of("b.bin"), "Archive");
    vault.run(RESTORE).exits(75);
    assert_eq!(proxy.release(COPIES), 2);
    vault.run(RESTORE).ok();
    assert_restored(&vault);
}

#[test]
fn a_chunk_that_someone_rehydrates_in_place_is_not_copied_too() {
    let (proxy, vault) = archived(&Container::in_memory(), PLAIN);
    proxy.move_to_tier(&vault.chunk_of("a.bin"), "Hot");
    vault.run("restore plan.toml --to out --path a.bin").exits(75).says("1 chunk being rehydrated");
    proxy.release("chunks/");
    vault.run("restore plan.toml --to out --path a.bin").ok();
    assert_eq!(proxy.count(Operation::Copy, ""), 0);
}

#[test]
fn archived_trees_shards_and_keys_are_offered_for_rehydration() {
    let container = Container::in_memory();
    let (proxy, vault) = archived(&container, "tier = 'hot'");
    let key = vault.recovery_key_line();
    for prefix in ["arius-run/keys/", "arius-run/config", "filetrees/", "chunk-index/", "snapshots/", "arius-run/attr"]
    {
        eprintln!("{prefix}");
        let names = vault.names(prefix);
        for name in &names {
            container.move_to_tier(name, "Archive");
        }
        let _ = ["state", "out"].map(|folder| std::fs::remove_dir_all(vault.path(folder)));
        vault.run("ls plan.toml").exits(1).says("are archived").says("restore");
        vault.run("restore plan.toml --to out").exits(1).says("must stay online").says("--max-cost");
        vault.run("restore plan.toml --to out --dry-run").ok().says("nothing more can be planned");
        assert!(proxy.pending().is_empty());
        proxy.forget_requests();
        for _ in 0..2 {
            vault.run(RESTORE).exits(75).says("nothing can be restored until");
        }
        assert_eq!((proxy.count(Operation::SetTier, ""), proxy.release("")), (names.len(), names.len()));
        vault.run(RESTORE).ok();
        assert_restored(&vault);
        vault.set(&key, "");
    }
}

#[test]
fn max_cost_bounds_the_metadata_and_the_chunks_together() {
    let container = Container::in_memory();
    let prices = "prices = { archive = { read = 10000.0 } }";
    let (_proxy, vault) = archived(&container, &format!("{PLAIN}{prices}"));
    // Without the proxy a rehydration takes no time, so one run gets to both.
    let direct = Vault::behind(&container, &container, &format!("{PLAIN}{prices}"), "");
    for name in &vault.names("filetrees/") {
        container.move_to_tier(name, "Archive");
    }
    direct.run("restore plan.toml --to out --max-cost 5").exits(1).says("EUR 6.00 is above --max-cost");
    direct.run("restore plan.toml --to out --max-cost 5").ok();
}

/// Waits for two chunks at EUR 1 a request, of which one fails every time. Returns how often that was asked for.
fn requests_for_a_failing_copy(max_cost: f64, cause: &str) -> usize {
    let settings = format!("{PLAIN}prices = {{ archive = {{ read = 10000.0 }} }}");
    let (proxy, vault) = archived(&Container::in_memory(), &settings);
    let failing = copy_of(&vault, "a.bin");
    let working = copy_of(&vault, "b.bin");
    let words = format!("restore plan.toml --to out --path a.bin --path b.bin --wait --max-cost {max_cost}");
    let restore = vault.in_background(&words);
    restore.until(|| {
        proxy.fail_copies(&failing);
        proxy.release(&working);
        assert!(proxy.count(Operation::Copy, &failing) <= 3);
        restore.stderr().contains("not restored")
    });
    restore.wait().exits(1).says("a.bin").says(cause);
    assert_eq!(std::fs::read(vault.path("out/b.bin")).unwrap(), noise(2, LARGE));
    proxy.count(Operation::Copy, &failing)
}

#[test]
fn a_copy_that_fails_is_asked_for_again_only_within_max_cost() {
    assert_eq!(requests_for_a_failing_copy(3.5, "would exceed the accepted cost"), 2);
}

#[test]
fn a_copy_that_always_fails_is_asked_for_three_times() {
    assert_eq!(requests_for_a_failing_copy(100.0, "every copy of it failed"), 3);
}

#[test]
fn the_state_of_many_chunks_comes_from_one_listing() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, PLAIN, "");
    for seed in 0..510 {
        vault.write(format!("{seed}.bin"), noise(seed, LARGE));
    }
    vault.snapshot();
    proxy.forget_requests();
    assert_eq!(states(&vault), ["archived"; 510]);
    let requests = [(Operation::List, "chunks/"), (Operation::List, COPIES), (Operation::Head, "chunks")];
    assert_eq!(requests.map(|(operation, prefix)| proxy.count(operation, prefix)), [1, 1, 0]);
}
