//! The manifest's keys, signing in, and every step on a server that checks signatures.

use std::fs;

use super::vault_on;
use crate::support::container::{Container, S3_PREFIX};
use crate::support::proxy::{Fault, Operation};
use crate::support::s3_servers::{ACCESS_KEY, READ_ONLY_KEY, SECRET_KEY};
use crate::support::sandbox::{Sandbox, noise};
use crate::support::vault::{LARGE, PLAIN, Vault};

const KEYS: &str = "access-key = 'a'\nsecret-key = 's'\n";

#[test]
fn the_default_tier_is_deep_archive_only_on_aws() {
    for (place, shown) in [
        ("region = 'EU-West-1'", "S3 bucket photos, deep-archive tier"),
        ("endpoint = 'http://127.0.0.1:9'\nprefix = '/nas/a/'", "S3 bucket photos/nas/a, standard tier"),
        ("region = 'eu-west-1'\ntier = 'Glacier-Instant'", "S3 bucket photos, glacier-instant tier"),
    ] {
        Sandbox::with(&format!("bucket = 'photos'\n{KEYS}{place}"), "").run("validate plan.toml").ok().says(shown);
    }
}

#[test]
fn a_wrong_key_in_the_manifest_is_named() {
    let aws = format!("bucket = 'photos'\nregion = 'eu-west-1'\n{KEYS}");
    for (repository, complaint) in [
        (format!("bucket = 'photos'\n{KEYS}"), "set `region` for AWS, or `endpoint`"),
        ("bucket = 'photos'\nregion = 'eu-west-1'".into(), "`access-key` is missing; no other credentials"),
        (aws.replace("'photos'", "'s3://photos/nas'"), "a folder in it goes in `prefix`"),
        (aws.replace("eu-west-1", "Europe (Ireland)"), "such as eu-west-1"),
        (format!("{aws}prefix = 'a/../b'"), "prefix: expected names"),
        (format!("{aws}tier = 'archive'"), "the tiers of S3 are"),
        (format!("{aws}tier = 'DEEP_ARCHIVE'"), "did you mean `deep-archive`?"),
        (format!("{aws}sas = 'x'"), "sas: this key is for Azure"),
        (format!("{aws}thin-chunks = true"), "Arius, which cannot read S3"),
        (format!("{aws}prices.hot.read = 1"), "has no tier `hot`"),
        (format!("{aws}prices.standard.bulk-read = 1"), "has no bulk priority"),
        (format!("{aws}path = 'vault'"), "bucket: this key is for S3"),
    ] {
        Sandbox::with(&repository, "").run("validate plan.toml").exits(2).says(complaint);
    }
}

#[test]
#[ignore = "needs SeaweedFS"]
fn every_step_works_on_a_bucket_that_the_first_run_creates() {
    let bucket = Container::on_seaweedfs();
    let vault = Vault::behind(&bucket, &bucket, "trash-for = '0s'", "keep = { last = 1 }");
    vault.write("photo.jpg", noise(1, LARGE));
    vault.write("note.txt", "a member of a tar");
    vault.run("plan.toml --dry-run").ok().says("would store 2 new files");
    vault.snapshot();
    vault.set(&format!("{}trash-for = '0s'", vault.recovery_key_line()), "keep = { last = 1 }");
    vault.write("photo.jpg", noise(2, LARGE));
    let latest = vault.snapshot();

    assert_eq!(vault.report("cleanup plan.toml")["chunks"]["count"], 1);
    assert!(vault.report("stats plan.toml")["cost"].is_null());
    vault.run("find plan.toml note.txt").ok().says("note.txt");
    for shard in vault.names("chunk-index/") {
        vault.delete(&shard);
    }
    vault.lose_state();
    vault.run("check plan.toml").exits(1);
    assert_eq!(vault.report("repair plan.toml")["rebuilt_entries"], 2);
    vault.assert_whole();
    vault.assert_restores(&latest, &vault.source_tree());
}

#[test]
#[ignore = "needs SeaweedFS"]
fn an_unchanged_run_and_maintenance_ask_about_no_chunk() {
    let (vault, proxy) = vault_on(&Container::on_seaweedfs(), "tier = 'deep-archive'", "");
    vault.snapshot();
    proxy.forget_requests();
    vault.run("plan.toml").ok().says("no change");
    vault.run("check plan.toml").ok().says("no damage found");
    assert_eq!(vault.report("repair plan.toml")["rebuilt_entries"], 3);
    vault.run("cleanup plan.toml").ok();
    vault.run("stats plan.toml").ok();
    for chunk in vault.names("chunks/").iter().filter(|name| !name.contains("use-arius-run-repair")) {
        assert!(proxy.requests().iter().all(|seen| seen.blob != *chunk), "{chunk} was asked about");
    }
    // This server only records the class, and refuses to restore.
    vault.run("restore plan.toml --to out").ok().says("restored 3 files");
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_chunk_that_was_cut_is_found_without_metadata_and_stored_again() {
    let (vault, _proxy) = vault_on(&Container::on_seaweedfs(), "", "");
    vault.snapshot();
    vault.edit(&vault.chunk_of("a.jpg"), |body, metadata| {
        body.truncate(100);
        metadata.remove("chunk_size");
    });
    vault.run("repair plan.toml").ok();
    vault.run("check plan.toml").exits(1).says("it has 100 bytes").says("a.jpg");
    vault.run("cleanup plan.toml").exits(1).says("nothing was deleted");
    assert_eq!(vault.archive()["report"]["new_files"], 1);
    vault.assert_whole();
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_refused_key_is_explained_and_never_shown() {
    let bucket = Container::on_seaweedfs();
    let (vault, _proxy) = vault_on(&bucket, "", "");
    vault.snapshot();
    let place = format!("{}{PLAIN}", bucket.toml());
    for (right, wrong, complaint) in [
        (SECRET_KEY, "wrong-secret", "check `secret-key`"),
        (ACCESS_KEY, "wrong-access", "check `access-key`"),
        (SECRET_KEY, "wrong secret", "the secret key must be one word"),
        (ACCESS_KEY, READ_ONLY_KEY, "check its permissions"),
    ] {
        vault.configure(&place.replace(right, wrong), "");
        let ran = vault.run("plan.toml").exits(1).says(complaint);
        assert!(!ran.stderr.contains(wrong) && !ran.stderr.contains(SECRET_KEY), "{ran:#?}");
    }
    vault.run("restore plan.toml --to out").ok();
    vault.run("check plan.toml --read-data").ok();

    fs::write(vault.path("secret"), format!("\u{feff}{SECRET_KEY} \r\n")).unwrap();
    vault.configure(&place.replace(&format!("'{SECRET_KEY}'"), "{ file = 'secret' }"), "");
    vault.run("plan.toml").ok();
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_body_that_is_damaged_on_its_way_is_sent_again() {
    let (vault, proxy) = vault_on(&Container::on_seaweedfs(), "", "");
    proxy.times(2, Fault::Corrupt, |seen| seen.blob.starts_with("chunks/"));
    vault.snapshot();
    assert_eq!(proxy.fired(), 2);
    vault.assert_whole();
}

#[test]
#[ignore = "needs moto"]
fn a_session_token_is_signed_and_a_bucket_is_made_in_its_region() {
    let (vault, proxy) = vault_on(&Container::on_moto(), "session-token = 'dummy-token'\nregion = 'eu-west-1'", "");
    vault.snapshot();
    assert_eq!(proxy.count(Operation::CreateContainer, ""), 1);
    for seen in proxy.requests() {
        assert_eq!(seen.header("x-amz-security-token"), Some("dummy-token"));
        let authorization = seen.header("authorization").unwrap();
        assert!(authorization.contains("/eu-west-1/s3/") && authorization.contains("x-amz-security-token"));
    }
    proxy.once(Fault::Answer(400, "ExpiredToken"), Operation::Get);
    vault.run("plan.toml").exits(1).says("refused the session token");
}

#[test]
#[ignore = "needs moto"]
fn two_prefixes_of_a_bucket_are_two_repositories() {
    let bucket = Container::on_moto();
    let (vault, _proxy) = vault_on(&bucket, "", "");
    vault.snapshot();
    let before = vault.etags();
    let longer_prefix = S3_PREFIX.replace('/', "2");
    let other = Sandbox::with(&format!("{}{PLAIN}", bucket.toml().replace(S3_PREFIX, &longer_prefix)), "");
    other.write("other.txt", "other");
    assert_eq!(other.archive()["report"]["created_repository"], true);
    other.run("cleanup plan.toml").ok();
    assert_eq!(vault.etags(), before);
}

#[test]
#[ignore = "needs SeaweedFS"]
fn init_writes_a_manifest_for_a_bucket() {
    let Container { name, endpoint, .. } = Container::on_seaweedfs();
    let sandbox = Sandbox::new();
    sandbox.write("photo.jpg", noise(1, LARGE));
    fs::write(sandbox.path("secret"), SECRET_KEY).unwrap();
    let place =
        format!("--bucket {name} --prefix nas --endpoint {endpoint} --access-key {ACCESS_KEY} --key-file secret");
    sandbox.run(&format!("init new.toml --source source {place}")).ok();
    sandbox.run("new.toml").ok().says("stored 1 new file");
    sandbox.run(&format!("init again.toml --source source {place}")).exits(2).says("a repository exists there already");
}
