//! Repositories on S3, through the binary. `store.rs` and `faults/` run on S3 too.

mod access;
mod archive_classes;
mod conditions;
mod protection;
mod siblings;
mod uploads;

use crate::support::container::Container;
use crate::support::proxy::Proxy;
use crate::support::sandbox::noise;
use crate::support::vault::{LARGE, PLAIN, Vault};

/// A repository without encryption behind a proxy, and a source with two large files and a small one.
fn vault_on(bucket: &Container, repository: &str, job: &str) -> (Vault, Proxy) {
    let proxy = bucket.proxy();
    let vault = Vault::behind(&proxy, bucket, &format!("{PLAIN}{repository}"), job);
    vault.write("a.jpg", noise(1, LARGE));
    vault.write("b.jpg", noise(2, LARGE));
    vault.write("notes/c.txt", "a member of a tar");
    (vault, proxy)
}
