//! Glacier and Deep Archive: what goes cold, what a restore costs and asks for, and what cleanup leaves.

use arius_run::store::{Metadata, Tier};

use super::vault_on;
use crate::store::TO_HOT;
use crate::support::container::Container;
use crate::support::proxy::{Fault, Operation};
use crate::support::sandbox::noise;
use crate::support::vault::{LARGE, PLAIN};

const DEEP: &str = "tier = 'deep-archive'\n";
const IN_PROGRESS: Fault = Fault::AddHeader("x-amz-restore", r#"ongoing-request="true""#);

#[test]
#[ignore = "needs moto"]
fn a_restore_quotes_first_and_thaws_only_what_it_needs_and_only_once() {
    let (vault, proxy) = vault_on(&Container::on_moto(), DEEP, "");
    vault.run("plan.toml").ok().says("USD");
    for blob in vault.blobs("") {
        let is_chunk = blob.name.starts_with("chunks/") && blob.size > 0;
        assert_eq!(blob.tier, if is_chunk { Tier::DeepArchive } else { Tier::Standard }, "{}", blob.name);
    }
    let wanted = vault.chunk_of("a.jpg");
    let restore = |more: &str| vault.run(&format!("restore plan.toml --to out --path a.jpg {more}"));
    restore("").exits(1).says("bulk (up to 48 h)").says("standard (up to 12 h)").says("prices of May 2026");
    restore("--max-cost 0").exits(1).says("is above --max-cost");
    restore("--max-cost 1EUR").exits(1).says("prices are in USD");
    restore("--max-cost 1 --priority high").exits(1).says("no high priority; choose bulk or standard");
    restore("--dry-run").ok();
    assert_eq!(proxy.count(Operation::Restore, ""), 0);

    // moto restores at once, so the proxy takes the request and then reports it as under way.
    let mut is_asked_for = false;
    proxy.inject(move |seen| match seen.operation {
        Operation::Restore => {
            is_asked_for = true;
            Some(Fault::Accept)
        }
        Operation::Head if is_asked_for => Some(IN_PROGRESS),
        _ => None,
    });
    restore("--max-cost $1 --priority bulk").exits(75).says("asked for the rehydration of 1 chunk");
    vault.lose_state();
    restore("").exits(75).says("1 chunk being rehydrated");
    proxy.heal();
    vault.store.rehydrate(&wanted, TO_HOT).unwrap();
    restore("").ok().says("restored 1 file");
    assert_eq!([proxy.count(Operation::Restore, ""), proxy.count(Operation::Restore, &wanted)], [1, 1]);
    assert_eq!(std::fs::read(vault.path("out/a.jpg")).unwrap(), noise(1, LARGE));

    vault.run("restore plan.toml --to out --max-cost 1").ok().says("asked for the rehydration of 2 chunks");
    vault.assert_restores("latest", &vault.source_tree());
}

#[test]
#[ignore = "needs moto"]
fn a_quote_follows_the_tier_and_the_overrides() {
    for (setting, priority, read, retrieval) in [
        (DEEP, "standard", 1.0, 0.02),
        (DEEP, "bulk", 0.25, 0.0025),
        ("tier = 'glacier'", "high", 100.0, 0.03),
        ("tier = 'glacier'\nprices.glacier = { bulk-read = 2, bulk-retrieval = 3 }", "bulk", 2.0, 3.0),
    ] {
        let (vault, _proxy) = vault_on(&Container::on_moto(), setting, "");
        let gib = vault.archive()["report"]["stored_bytes"].as_f64().unwrap() / f64::from(1 << 30);
        let quote = &vault.report("restore plan.toml --to out --dry-run")["quote"];
        assert_eq!(quote["currency"], "USD");
        for (item, expected) in [
            ("reads", 3.0 * (read + 0.004) / 10_000.0),
            ("retrieval", retrieval * gib),
            ("copies", 0.023 * gib * 7.0 / 30.0),
            ("egress", 0.09 * gib),
        ] {
            let found = quote[priority][item].as_f64().unwrap();
            assert!((found / expected - 1.0).abs() < 1e-9, "{item} is {found}, not {expected}, with {setting}");
        }
    }
}

#[test]
#[ignore = "needs moto"]
fn nothing_is_thawed_at_an_unknown_price() {
    let (vault, proxy) = vault_on(&Container::on_moto(), DEEP, "");
    vault.snapshot();
    vault.set(PLAIN, "");
    vault.run("restore plan.toml --to out --max-cost 1").exits(1).says("set the repository's `prices`");
    assert_eq!(proxy.count(Operation::Restore, ""), 0);
}

#[test]
#[ignore = "needs moto"]
fn cleanup_honours_the_minimum_stay() {
    let (vault, _proxy) = vault_on(&Container::on_moto(), &format!("{DEEP}trash-for = '0s'"), "keep = { last = 1 }");
    vault.snapshot();
    vault.write("a.jpg", noise(3, LARGE));
    vault.snapshot();
    let report = vault.report("cleanup plan.toml");
    assert_eq!([&report["chunks"]["count"], &report["held_by_minimum_stay"]["count"]], [0, 1]);
}

#[test]
#[ignore = "needs moto"]
fn a_damaged_archived_chunk_is_overwritten_without_a_thaw() {
    let (vault, proxy) = vault_on(&Container::on_moto(), DEEP, "");
    vault.snapshot();
    let chunk = vault.chunk_of("a.jpg");
    vault.put(&chunk, "cut", vault.store.head(&chunk).unwrap().unwrap().metadata, Tier::DeepArchive);
    assert_eq!(vault.archive()["report"]["new_files"], 1);
    assert_eq!([Operation::Restore, Operation::Delete].map(|kind| proxy.count(kind, "chunks/")), [0, 0]);
    vault.run("restore plan.toml --to out --max-cost 1").ok().says("restored 3 files");
}

#[test]
#[ignore = "needs moto"]
fn filetrees_that_a_lifecycle_rule_has_archived_are_thawed_first() {
    let (vault, _proxy) = vault_on(&Container::on_moto(), DEEP, "");
    vault.snapshot();
    for tree in vault.names("filetrees/") {
        vault.put(&tree, vault.body(&tree), Metadata::new(), Tier::Glacier);
    }
    vault.lose_state();
    vault.run("ls plan.toml").exits(1).says("must stay online are archived");
    vault.run("restore plan.toml --to out --max-cost 1").ok().says("prefix my nas+é/chunks/").says("restored 3 files");
}
