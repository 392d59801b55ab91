//! Each copy's age, in `status`, the journal and the metrics, and a watcher that notices a disk.

use std::fs;

use super::{ALLOW, write_files};
use crate::support::siblings::{REMOVABLE, Siblings};
use crate::support::vault::PLAIN;

fn with_a_rotating_disk(job: &str) -> Siblings {
    let scene = Siblings::new().folder("nas", PLAIN).folder("usb", REMOVABLE).listing("nas usb", job);
    write_files(&scene, 1);
    scene
}

#[test]
fn a_disk_may_stay_away_until_it_is_stale_and_then_raises_an_alarm_once_a_week() {
    let scene = with_a_rotating_disk("on-failure = ['sh', '-c', 'echo \"$ARIUS_RUN_MESSAGE\" >> alarms']");
    let alarms = || fs::read_to_string(scene.path("alarms")).unwrap_or_default().lines().count();
    scene.run_at("2030-01-01T00:00:00Z", ALLOW).ok();
    scene.unplug("usb");
    write_files(&scene, 2);

    let now = "2030-01-30T00:30:00Z";
    scene.run_at(now, "plan.toml").ok().says("archive (usb): skipped").says("3 files with fewer copies");
    let status = scene.run_at(now, "status plan.toml").ok();
    status.says("usb: 2030-01-01 00:00 (29d 0h ago), away").says("2; 3 files with fewer");
    let job = scene.run_at(now, "status plan.toml --json").json()["jobs"][0].clone();
    assert_eq!(job["copies"][1]["age_seconds"].as_u64().unwrap() / 3600, 29 * 24);
    let metrics = fs::read_to_string(scene.path("metrics.prom")).unwrap();
    let gauge = "arius_run_copy_age_seconds{name=\"photos\",repository=\"usb\"} ";
    let age: u64 = metrics.lines().find_map(|line| line.strip_prefix(gauge)).unwrap().parse().unwrap();
    assert_eq!(age / 3600, 29 * 24);
    assert!(metrics.contains("arius_run_files_short_of_copies{name=\"photos\",repository=\"nas,usb\"} 3\n"));
    scene.run("history plan.toml -v").ok().says("archive (usb): skipped").says("archive (nas): done");
    assert_eq!(alarms(), 0);

    for (now, expected) in [("2030-02-01T00:00:00Z", 1), ("2030-02-02T00:00:00Z", 1), ("2030-02-09T00:00:00Z", 2)] {
        scene.run_at(now, "plan.toml").ok();
        scene.run_at(now, "status plan.toml").exits(1).says("overdue").says("repository usb has had no archive");
        assert_eq!(alarms(), expected);
    }
    scene.plug_in("usb");
    scene.run_at("2030-02-10T00:00:00Z", "plan.toml").ok();
    scene.run_at("2030-02-10T00:00:00Z", "status plan.toml").ok().says("no file with fewer");
}

#[test]
fn unplugging_a_failing_disk_does_not_make_the_job_well() {
    let scene = with_a_rotating_disk("");
    scene.run(ALLOW).ok();
    fs::write(&scene.blobs("usb", "chunk-index")[0], "garbage").unwrap();
    scene.run("plan.toml").exits(1);
    scene.unplug("usb");
    scene.run_job();
    scene.run("status plan.toml").exits(1).says("repository usb: ").says("away, failing");
}

#[test]
fn a_watcher_archives_to_a_disk_when_it_is_plugged_in() {
    for job in ["watch = { settle = '1s', min-interval = '1h' }", "schedule = 'monthly'"] {
        let scene = with_a_rotating_disk(job);
        scene.run(ALLOW).ok();
        scene.unplug("usb");
        write_files(&scene, 2);
        scene.run_job();

        let watcher = scene.in_background("watch plan.toml --json");
        if job.starts_with("watch") {
            watcher.run(1);
        } else {
            watcher.until_it_says("scheduled for");
        }
        scene.plug_in("usb");
        watcher.until(|| scene.snapshots("usb").len() == 2);
        scene.source_tree().assert_equals(&scene.restored_from("usb", "latest"));
    }
}
