//! What `check` says of a bucket's settings, and the way back after everything in it was deleted.

use std::process::Command;
use std::time::Duration;

use arius_run::store::{Metadata, Tier};

use super::vault_on;
use crate::support::container::{Container, S3_PREFIX};
use crate::support::proxy::{Fault, Operation};
use crate::support::s3_servers::{ACCESS_KEY, SECRET_KEY};
use crate::support::sandbox::RunOutput;
use crate::support::vault::{PLAIN, Vault};

const VERSIONING: &str = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";

fn expiry_rule(prefix: &str, days: u32) -> String {
    format!(
        "<LifecycleConfiguration><Rule><ID>a</ID><Status>Enabled</Status><Filter><Prefix>{prefix}</Prefix></Filter>\
         <NoncurrentVersionExpiration><NoncurrentDays>{days}</NoncurrentDays></NoncurrentVersionExpiration>\
         </Rule></LifecycleConfiguration>"
    )
}

/// The bucket policy that the manual gives.
fn documented_policy() -> &'static str {
    let blocks = include_str!("../../../docs/s3.md").split("```json").skip(1);
    blocks.filter_map(|block| block.split("```").next()).find(|block| block.contains("\"Deny\"")).unwrap()
}

#[test]
#[ignore = "needs moto"]
fn check_names_each_setting_that_leaves_a_bucket_open() {
    let bucket = Container::on_moto();
    let (vault, proxy) = vault_on(&bucket, "", "");
    vault.snapshot();
    let check = || vault.run("check plan.toml").ok();
    let is_quiet = |ran: RunOutput| !ran.stdout.contains("stolen key") && !ran.stderr.contains("billed");
    check().says("open to deletion by a stolen key: versioning is off");
    proxy.once(Fault::REFUSED, Operation::Inquire);
    assert!(is_quiet(check()));

    bucket.configure_bucket("versioning", VERSIONING);
    bucket.configure_bucket("lifecycle", &expiry_rule("elsewhere/", 1));
    check().says("billed for ever").says("no bucket policy denies s3:DeleteObjectVersion");
    bucket.configure_bucket("lifecycle", &expiry_rule("my", 1));
    check().says("NoncurrentDays is 1");
    bucket.configure_bucket("lifecycle", &expiry_rule("my", 30));
    bucket.configure_bucket("policy", documented_policy());
    assert!(is_quiet(check()));
}

#[test]
fn check_says_what_leaves_an_azure_container_open() {
    let container = Container::in_memory();
    let vault = Vault::behind(&container, &container, PLAIN, "");
    vault.write("a.txt", "a");
    vault.snapshot();
    vault.run("check plan.toml").ok().says("blob versioning is off").says("may delete previous versions");

    let without_key: String =
        container.toml().lines().filter(|line| !line.starts_with("key")).map(|line| format!("{line}\n")).collect();
    vault.configure(&format!("{without_key}{PLAIN}sas = '{}'", container.sas("rwdl")), "");
    assert_eq!(vault.report("check plan.toml")["open_to_deletion"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs moto"]
fn a_versioned_bucket_is_rewound_after_everything_was_overwritten_or_deleted() {
    let bucket = Container::on_moto().created();
    bucket.configure_bucket("versioning", VERSIONING);
    let (vault, _proxy) = vault_on(&bucket, "tier = 'deep-archive'", "");
    vault.snapshot();
    // Versions are dated to the second.
    let time = jiff::Timestamp::now().to_string();
    std::thread::sleep(Duration::from_millis(1100));
    for (number, name) in vault.names("").iter().enumerate() {
        if number % 3 != 0 {
            vault.put(name, "ruined", Metadata::new(), Tier::Standard);
        }
        if number % 3 != 1 {
            vault.delete(name);
        }
    }
    vault.lose_state();

    let rewind = |more: &[&str]| {
        let mut script = Command::new("python3");
        script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/rewind_s3.py"));
        script.args([&bucket.name, &format!("{time:.19}Z"), "--prefix", S3_PREFIX, "--endpoint", &bucket.endpoint]);
        script.env("AWS_ACCESS_KEY_ID", ACCESS_KEY).env("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
        RunOutput::of(script.env("AWS_EC2_METADATA_DISABLED", "true").args(more)).ok()
    };
    rewind(&[]).says("add --apply");
    vault.run("check plan.toml").exits(1);
    rewind(&["--apply"]);
    vault.run("repair plan.toml").ok();
    vault.run("check plan.toml").ok();
    vault.run("restore plan.toml --to out --max-cost 1").ok();
    vault.assert_restores("latest", &vault.source_tree());
}
