//! Repositories on disks that come and go.

use std::fs;

use crate::support::mounts::{Disk, Format, View};
use crate::support::sandbox::Sandbox;

const ALLOW: &str = "plan.toml --allow-new-repository";

fn removable_at(path: &str) -> Sandbox {
    let sandbox = Sandbox::with(&format!("path = '{path}'\nencrypt = false\nremovable = true"), "");
    sandbox.write("a", "a");
    fs::create_dir(sandbox.path("usb")).unwrap();
    sandbox
}

#[track_caller]
fn assert_mount_point_is_empty(sandbox: &Sandbox) {
    assert_eq!(sandbox.path("usb").read_dir().unwrap().count(), 0);
}

#[test]
fn a_first_run_with_the_disk_unplugged_is_refused() {
    for path in ["usb", "usb/vault"] {
        let sandbox = removable_at(path);
        sandbox.run("plan.toml --dry-run").exits(1);
        sandbox.run("plan.toml").exits(1).says("mount its own disk").says("--allow-new-repository");
        assert_mount_point_is_empty(&sandbox);
        sandbox.run(ALLOW).ok().says("snapshot");
        sandbox.assert_restores_source();
    }
}

#[test]
#[ignore = "needs root"]
fn a_containers_volume_with_no_disk_behind_it_is_refused() {
    let sandbox = removable_at("usb/vault");
    fs::create_dir(sandbox.path("host")).unwrap();
    let _volume = View::bind(sandbox.path("host"), sandbox.path("usb"));
    sandbox.run("plan.toml").exits(1).says("--allow-new-repository");
    assert_mount_point_is_empty(&sandbox);
}

#[test]
#[ignore = "needs root"]
fn a_blank_disk_is_accepted_once_and_then_the_disks_take_turns() {
    let sandbox = removable_at("usb/vault");
    let first = Disk::new(Format::Ext4, sandbox.path("usb"));
    sandbox.run("plan.toml").ok().says("snapshot");
    first.unmount();

    // The flag may be meant for another job, and does not put this one on the system's disk.
    sandbox.run(ALLOW).ok().says("is absent");
    assert_mount_point_is_empty(&sandbox);

    let second = Disk::new(Format::Exfat, sandbox.path("usb"));
    let unasked = sandbox.run("plan.toml").ok();
    assert!(!sandbox.path("usb/vault").exists());
    sandbox.run(ALLOW).ok().says("snapshot");
    unasked.says("--allow-new-repository");
    second.unmount();

    for (turn, disk) in [&first, &second, &first].into_iter().enumerate() {
        sandbox.write(format!("turn-{turn}"), turn.to_string());
        disk.mount();
        sandbox.run("plan.toml").ok().says("snapshot");
        sandbox.assert_restores_source();
        disk.unmount();
    }
}

#[test]
#[ignore = "needs root"]
fn a_blank_disk_gets_the_folders_above_its_repository() {
    let sandbox = removable_at("usb/backups/vault");
    sandbox.run(ALLOW).ok().says("is absent");
    assert_mount_point_is_empty(&sandbox);
    let _disk = Disk::new(Format::Ext4, sandbox.path("usb"));
    sandbox.run(ALLOW).ok().says("snapshot");
    sandbox.assert_restores_source();
}

#[test]
#[ignore = "needs root"]
fn a_repository_under_the_mount_point_does_not_stand_in_for_the_disk() {
    let sandbox = removable_at("usb/vault");
    sandbox.run(ALLOW).ok();
    let disk = Disk::new(Format::Ext4, sandbox.path("usb"));
    sandbox.run(ALLOW).ok().says("snapshot");
    disk.unmount();
    sandbox.run("plan.toml").ok().says("is not on its disk");
    assert_eq!(sandbox.recorded_outcomes(), ["done", "done", "skipped"]);
}
