//! Getting files back with one command, and choosing which.

mod cat;
mod choosing;
mod diff;
mod get;
mod mount;
mod passphrase;

use std::fs;
use std::os::unix::fs::symlink;

use rustix::fs::FileType;

use crate::support::container::Container;
use crate::support::files::{chmod, make_node, set_mtime, set_xattr};
use crate::support::proxy::Proxy;
use crate::support::sandbox::{Sandbox, noise};
use crate::support::vault::{LARGE, PLAIN, Vault};

const MIB: usize = 1 << 20;
/// Lines for a repository that splits every file of a mebibyte.
const SPLITTING: &str = "encrypt = false\nsplit-above = '1MiB'\n";

/// One of each thing that a snapshot keeps, with names and times that are hard to carry.
fn write_every_kind(sandbox: &Sandbox) {
    sandbox.write("docs/letter.txt", "Dear future");
    sandbox.write("docs/empty", "");
    sandbox.write("docs/back\\slash and\nnewline", "odd");
    sandbox.write(format!("docs/{0}/{0}", "long".repeat(40)), "deep");
    sandbox.write("large.bin", noise(1, 3 * LARGE));
    sandbox.write("split.bin", [noise(2, MIB), vec![0; MIB], noise(3, 1000)].concat());
    fs::create_dir(sandbox.source("nothing")).unwrap();
    fs::hard_link(sandbox.source("docs/letter.txt"), sandbox.source("same-letter.txt")).unwrap();
    symlink("./docs//letter.txt", sandbox.source("link")).unwrap();
    symlink("far/".repeat(50), sandbox.source("long-link")).unwrap();
    make_node(sandbox.source("pipe"), FileType::Fifo, 0);
    set_xattr(sandbox.source("large.bin"), "user.a=b", b"\0\xff\n");
    chmod(sandbox.source("large.bin"), 0o640);
    set_mtime(sandbox.source("docs/empty"), (-86_400, 0));
}

/// `cold.bin` and `small/note.txt`, in the Archive tier.
fn in_archive_tier(container: &Container, job: &str) -> (Proxy, Vault) {
    let proxy = container.proxy().like_azure();
    let vault = Vault::behind(&proxy, container, PLAIN, job);
    vault.write("cold.bin", noise(1, LARGE));
    vault.write("small/note.txt", "note");
    vault.snapshot();
    proxy.forget_requests();
    (proxy, vault)
}
