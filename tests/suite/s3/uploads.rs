//! Uploads in parts, and what becomes of those that are not finished.

use arius_run::store::{Tier, UploadId, WriteOptions};

use super::vault_on;
use crate::support::container::Container;
use crate::support::proxy::{Fault, Operation};
use crate::support::sandbox::noise;

const PART: usize = 8 << 20;

#[test]
#[ignore = "needs SeaweedFS"]
fn a_big_chunk_goes_up_in_equal_parts_and_survives_a_doubtful_commit() {
    let (vault, proxy) = vault_on(&Container::on_seaweedfs(), "tier = 'infrequent'", "");
    vault.write("film.mp4", noise(3, 2 * PART + 1000));
    // S3 can answer 200, and then report a failure in the body.
    proxy.once(Fault::Answer(200, "InternalError"), Operation::PutBlockList);
    proxy.once(Fault::LoseResponse, Operation::PutBlockList);
    let snapshot = vault.snapshot();
    assert_eq!([proxy.fired(), proxy.count(Operation::PutBlockList, "")], [2, 2]);
    let parts: Vec<_> = proxy.requests().into_iter().filter(|seen| seen.operation == Operation::PutBlock).collect();
    assert_eq!([parts.len(), parts.iter().filter(|part| part.bytes_up == PART).count()], [3, 2]);
    let chunk = vault.store.head(&vault.chunk_of("film.mp4")).unwrap().unwrap();
    assert_eq!((chunk.tier, chunk.metadata["arius_type"].as_str()), (Tier::Infrequent, "large"));
    vault.assert_restores(&snapshot, &vault.source_tree());
}

fn cleanup_aborts_only_the_uploads_of_its_repository(bucket: &Container) {
    let (vault, proxy) = vault_on(bucket, "", "");
    vault.snapshot();
    let unfinished = || Vec::from_iter(vault.store.unfinished_uploads().unwrap().into_iter().map(|upload| upload.name));
    vault.write("film.mp4", noise(3, PART + (1 << 20)));
    proxy.times(usize::MAX, Fault::REFUSED, |seen| seen.operation == Operation::PutBlock);
    vault.run("plan.toml").exits(1);
    assert_eq!(unfinished(), [""; 0], "a run that fails aborts its own");

    proxy.once(Fault::Reset, Operation::AbortUpload);
    vault.run("plan.toml").exits(1);
    vault.store.begin_upload("a stranger's", UploadId(1), &WriteOptions::default()).unwrap();
    vault.run("cleanup plan.toml --dry-run").ok().says("would abort 1 unfinished upload");
    assert_eq!(unfinished().len(), 2);
    proxy.once(Fault::REFUSED, Operation::Inquire);
    vault.run("cleanup plan.toml").ok().says("unfinished uploads, if there are any, stay");
    assert_eq!(vault.report("cleanup plan.toml")["unfinished_uploads"], 1);
    assert_eq!(unfinished(), ["a stranger's"]);
}

#[test]
#[ignore = "needs moto"]
fn cleanup_aborts_its_uploads_on_moto() {
    cleanup_aborts_only_the_uploads_of_its_repository(&Container::on_moto());
}

#[test]
#[ignore = "needs SeaweedFS"]
fn cleanup_aborts_its_uploads_on_seaweedfs() {
    cleanup_aborts_only_the_uploads_of_its_repository(&Container::on_seaweedfs());
}
