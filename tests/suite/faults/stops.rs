//! Runs that are stopped at a random request, and meet faults or a kill while they publish their partial snapshot.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::inject::{finish, spawn_until_request};
use crate::support::container::Container;
use crate::support::files::contents_under;
use crate::support::proxy::Fault;
use crate::support::sandbox::noise;
use crate::support::scale::number_from;
use crate::support::vault::{LARGE, Vault};

const FILES: u64 = 12;

/// A table of sources with a split file, large chunks, a tar and a command's output.
fn write_source(vault: &Vault, version: u64) {
    for number in 0..FILES {
        let size = [100, LARGE, 300_000][number as usize % 3];
        vault.write(format!("{number}/file"), noise(version * 100 + number, size));
    }
}

#[test]
fn stops_leave_only_snapshots_that_restore() {
    let mut random = fastrand::Rng::with_seed(number_from("ARIUS_SEED", 1));
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, "encrypt = false\ntier = 'hot'\nsplit-above = '256KiB'", "");
    let sources = "source = { files = 'source', output = { command = ['cat', 'source/2/file'] } }";
    vault
        .set_manifest(&std::fs::read_to_string(vault.path("plan.toml")).unwrap().replace("source = 'source'", sources));
    write_source(&vault, 0);
    vault.snapshot();
    let mut requests = proxy.requests().len();

    let mut partial_snapshots = 0;
    let mut version = 0;
    while partial_snapshots < number_from("ARIUS_FAULTS", 30).div_ceil(10) {
        version += 1;
        assert!(version < 50 * (partial_snapshots + 1), "no stop led to a partial snapshot");
        let before = contents_under(vault.source(""));
        let finished = vault.kept();
        write_source(&vault, version);
        let now = contents_under(vault.source(""));

        let mut child = spawn_until_request(&mut vault.command("plan.toml"), &proxy, random.usize(10..requests));
        if child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        }
        proxy.at_random(random.u64(..), 0.1, Fault::TRANSIENT);
        if random.u8(..4) == 0 {
            std::thread::sleep(Duration::from_millis(random.u64(..40)));
            child.kill().unwrap();
            child.wait().unwrap();
        } else if finish(child).stderr.contains("published partial snapshot") {
            partial_snapshots += 1;
        }
        proxy.heal();
        container.break_lease();

        let restored = vault.run("restore plan.toml --overwrite --to back");
        assert!(matches!(restored.code, Some(0 | 3)), "{restored:#?}");
        let found = contents_under(vault.path("back/files"));
        assert!(found.iter().all(|(path, bytes)| *bytes == before[path] || *bytes == now[path]));
        assert_eq!(found.len(), now.len());
        std::fs::remove_dir_all(vault.path("back")).unwrap();

        proxy.forget_requests();
        vault.archive();
        requests = requests.max(proxy.requests().len());
        assert_eq!(vault.kept().len(), finished.len() + 1);
    }
    vault.assert_whole();
}
