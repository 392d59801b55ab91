//! The watcher, through the real binary and real inotify events.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::background::Background;
use crate::support::container::Container;
use crate::support::mounts::{Disk, Format};
use crate::support::proxy::{Fault, Proxy};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox, binary, noise};

const EAGER: &str = "watch = { settle = '200ms', min-interval = '0s' }\n";
const WATCH: &str = "watch plan.toml --json";

/// Starts a watcher, and returns once its first run has finished.
#[track_caller]
fn watching(sandbox: &Sandbox) -> Background {
    let watcher = sandbox.in_background(WATCH);
    assert_eq!(watcher.run(1)["outcome"], "done", "{}", watcher.stderr());
    watcher
}

fn behind_a_proxy(job: &str) -> (Sandbox, Proxy) {
    let proxy = Container::in_memory().proxy();
    let sandbox = Sandbox::with(&(proxy.toml() + "encrypt = false\ntier = 'hot'\nlock-wait = '0s'"), job);
    sandbox.write("first.txt", "first");
    (sandbox, proxy)
}

/// Adds a file in a way that causes a single event, however this thread is scheduled.
fn drop_in(sandbox: &Sandbox, name: &str, content: impl AsRef<[u8]>) {
    fs::write(sandbox.path("incoming"), content).unwrap();
    fs::rename(sandbox.path("incoming"), sandbox.source(name)).unwrap();
}

/// Gives a run that should not come the time to show itself.
#[track_caller]
fn assert_rests_after(watcher: &Background, runs: usize) {
    watcher.run(runs);
    sleep(Duration::from_millis(1200));
    assert_eq!(watcher.runs().len(), runs, "{}", watcher.stderr());
}

#[track_caller]
fn until_archived(watcher: &Background, sandbox: &Sandbox, path: &str) {
    watcher.until(|| sandbox.run(&format!("ls plan.toml {path}")).code == Some(0));
}

fn report(run: &Value) -> &Value {
    &run["steps"][0]["report"]
}

fn started(run: &Value) -> Timestamp {
    run["started"].as_str().unwrap().parse().unwrap()
}

#[test]
fn one_edit_gives_one_run_and_an_idle_watcher_makes_no_request_and_holds_no_lock() {
    let (sandbox, proxy) = behind_a_proxy(&format!("{EAGER}write-pointers = true\nsteps = ['archive', 'check']"));
    let watcher = watching(&sandbox);
    drop_in(&sandbox, "second.txt", "second");
    let run = watcher.run(2);
    assert_eq!((&run["trigger"], run["steps"].as_array().unwrap().len()), (&"change".into(), 1));
    assert_eq!(report(&run)["pointers_written"], 1);
    proxy.forget_requests();
    fs::read(sandbox.source("first.txt")).unwrap();
    assert_rests_after(&watcher, 2);
    assert_eq!(proxy.requests().len(), 0);

    sandbox.run("cleanup plan.toml").ok();
    sandbox.run("status plan.toml").ok().says("watcher       running");
    watcher.end_with(Signal::TERM).ok();
    sandbox.run_at("2099-01-01T00:00Z", "status plan.toml").exits(1).says("no watcher is running");
}

#[test]
fn it_reads_only_what_changed_with_or_without_fast_hash() {
    for fast_hash in [false, true] {
        let sandbox = Sandbox::plain_with_a_file(&format!("{EAGER}fast-hash = {fast_hash}"));
        sandbox.write("big", noise(1, 100_000));
        // A file that is read within a clock tick of its last write is read again.
        sleep(Duration::from_millis(50));
        let watcher = watching(&sandbox);
        drop_in(&sandbox, "first.txt", "FIRST");
        assert_eq!(watcher.run(2)["steps"][0]["counts"]["source_bytes_read"], 5);
        sandbox.assert_restores_source();
    }
}

#[test]
fn it_waits_for_settle_and_for_min_interval() {
    let sandbox = Sandbox::plain_with_a_file(
        "watch = { settle = '1h', min-interval = '0s' }\n\
         [job.spaced]\nsource = 'source'\nrepository = 'main'\nwatch = { settle = '0s', min-interval = '1h' }\n\
         [job.eager]\nsource = 'source'\nrepository = 'main'\nwatch = { settle = '0s', min-interval = '0s' }",
    );
    let watcher = watching(&sandbox);
    watcher.run(3);
    drop_in(&sandbox, "second.txt", "second");
    assert_eq!(watcher.run(4)["job"], "eager");
    assert_rests_after(&watcher, 4);
}

#[test]
fn it_archives_under_endless_churn() {
    let sandbox = Sandbox::plain_with_a_file("watch = { settle = '300ms', min-interval = '0s' }");
    let watcher = watching(&sandbox);
    let mut count = 0;
    watcher.until(|| {
        count += 1;
        drop_in(&sandbox, "log", count.to_string());
        watcher.runs().iter().filter(|run| report(run)["snapshot"].is_string()).count() >= 3
    });
}

#[test]
fn a_write_inside_a_renamed_folder_is_archived_under_the_new_name() {
    let sandbox = Sandbox::plain_with_a_file(EAGER);
    sandbox.write("old/deep/a", "a");
    let watcher = watching(&sandbox);
    fs::rename(sandbox.source("old"), sandbox.source("new")).unwrap();
    assert_eq!(report(&watcher.run(2))["new_files"], 0);
    assert_rests_after(&watcher, 2);
    drop_in(&sandbox, "new/deep/b", "b");
    watcher.run(3);
    sandbox.assert_restores_source();
}

#[test]
fn it_comes_back_for_remove_after_and_its_own_removals_start_no_run() {
    let sandbox = Sandbox::plain_with_a_file(&format!("{EAGER}remove-local = true\nremove-after = '2s'"));
    let watcher = watching(&sandbox);
    drop_in(&sandbox, "second.txt", "second");
    let removed = || watcher.runs().iter().map(|run| report(run)["removed"]["count"].as_u64().unwrap()).sum::<u64>();
    watcher.until(|| removed() == 2);
    let runs = watcher.runs();
    assert_ne!(report(runs.last().unwrap())["removed"]["count"], 0);
    assert_rests_after(&watcher, runs.len());
    assert!(!sandbox.source("second.txt").exists() && sandbox.source("second.txt.pointer.arius").exists());
}

#[test]
fn upgrading_a_pointer_of_arius_5_starts_no_run() {
    let sandbox = Sandbox::plain_with_a_file(EAGER);
    sandbox.archive();
    let content = &sandbox.run("ls plan.toml --json").ok().json_lines()[0]["content"];
    sandbox.write("old.txt.pointer.arius", format!("{{\"BinaryHash\":{content}}}"));
    let watcher = watching(&sandbox);
    assert_eq!(report(&watcher.run(1))["pointers_written"], 1);
    assert_rests_after(&watcher, 1);
}

#[test]
fn what_arrives_during_a_run_gets_the_next() {
    for (name, job) in [("late.txt", ""), ("copy.pointer.arius", "write-pointers = true")] {
        let (sandbox, proxy) = behind_a_proxy(&format!("{EAGER}{job}"));
        let watcher = watching(&sandbox);
        let content = sandbox.run("ls plan.toml --json").ok().json_lines()[0]["content"].as_str().unwrap().to_owned();
        let mut late = Some(sandbox.source(name));
        proxy.inject(move |seen| {
            let is_last_write = seen.operation.is_write() && seen.blob.starts_with("snapshots/");
            late.take_if(|_| is_last_write).inspect(|path| fs::write(path, &content).unwrap());
            None
        });
        drop_in(&sandbox, "second.txt", "second");
        assert_eq!(report(&watcher.run(3))["files"], 3);
    }
}

#[test]
fn a_change_during_another_jobs_run_is_not_lost() {
    let sandbox = Sandbox::plain_with_a_file(&format!(
        "{EAGER}[job.slow]\nsource = 'source'\nrepository = 'main'\nschedule = '0 0 1 1 *'\n\
         before = ['sh', '-c', 'mkdir source/new && echo > source/new/a']"
    ));
    let watcher = watching(&sandbox);
    assert_eq!(watcher.run(2)["job"], "slow");
    assert_eq!((&watcher.run(3)["job"], &report(&watcher.run(3))["files"]), (&"photos".into(), &2.into()));
}

#[test]
fn our_own_folders_and_excluded_files_are_left_out_and_start_no_run() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.set_manifest(&format!(
        "state-dir = 'source/state'\nmetrics-file = 'source/metrics.prom'\n\
         [repository.main]\npath = 'source/vault'\nencrypt = false\n\
         [job.photos]\nsource = 'source'\nrepository = 'main'\nexclude = ['*.tmp', 'cache/']\n{EAGER}"
    ));
    let watcher = watching(&sandbox);
    for path in ["a.tmp", "cache/deep/b", "@eaDir/c"] {
        sandbox.write(path, "ignored");
    }
    assert_rests_after(&watcher, 1);
    drop_in(&sandbox, "second.txt", "second");
    assert_rests_after(&watcher, 2);
    let rows = sandbox.run("ls plan.toml --json").ok().json_lines();
    assert_eq!(rows.iter().map(|row| &row["path"]).collect::<Vec<_>>(), ["first.txt", "metrics.prom", "second.txt"]);
}

#[test]
fn an_overflowing_queue_is_reported_and_loses_nothing() {
    let sandbox = Sandbox::plain_with_a_file(EAGER);
    let mut files = ["a", "b"].map(|name| fs::File::create(sandbox.source(name)).unwrap());
    let watcher = watching(&sandbox);
    let queue: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    watcher.signal(Signal::STOP);
    sleep(Duration::from_millis(200));
    // The kernel merges an event with the one before if they are the same.
    for index in 0..queue * 2 {
        files[index % 2].write_all(b".").unwrap();
    }
    sandbox.write("unseen/a", "unseen");
    watcher.signal(Signal::CONT);
    watcher.until_it_says("the inotify queue overflowed");
    assert_rests_after(&watcher, 2);
    drop_in(&sandbox, "unseen/b", "its folder has a watch now");
    watcher.run(3);
    sandbox.assert_restores_source();
}

/// Starts the watcher in namespaces of its own, after a shell command.
fn watching_after(sandbox: &Sandbox, preparation: &str) -> Background {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &format!("{preparation} && exec \"$0\" {WATCH}")]);
    let watcher = Background::start(command.arg(binary()).current_dir(sandbox.path("")));
    watcher.run(1);
    watcher
}

#[test]
#[ignore = "needs user namespaces"]
fn at_the_inotify_limit_it_says_so_and_polls() {
    for reached_at_start in [true, false] {
        let sandbox = Sandbox::plain_with_a_file(EAGER);
        let make_folders = || fs::create_dir_all(sandbox.source("a/b/c/d")).unwrap();
        if reached_at_start {
            make_folders();
        }
        let watcher = watching_after(&sandbox, "echo 2 > /proc/sys/user/max_inotify_watches");
        make_folders();
        watcher.until_it_says("the inotify limit is reached");
        until_archived(&watcher, &sandbox, "a/b/c/d");
        drop_in(&sandbox, "a/b/c/d/deep.txt", "deep");
        until_archived(&watcher, &sandbox, "a/b/c/d/deep.txt");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_disk_that_is_mounted_in_the_source_is_noticed() {
    let sandbox = Sandbox::plain_with_a_file(EAGER);
    fs::create_dir(sandbox.source("disk")).unwrap();
    let wait = "for _ in $(seq 900); do [ -e plugged ] || sleep 0.1; done";
    let watcher =
        watching_after(&sandbox, &format!("({wait}; mount -t tmpfs none source/disk && echo > source/disk/a) & true"));
    fs::write(sandbox.path("plugged"), "").unwrap();
    until_archived(&watcher, &sandbox, "disk/a");
}

#[test]
fn a_source_that_is_replaced_is_watched_again() {
    let sandbox = Sandbox::plain_with_a_file(EAGER);
    let watcher = watching(&sandbox);
    fs::rename(sandbox.path("source"), sandbox.path("away")).unwrap();
    assert_eq!(watcher.run(2)["outcome"], "failed");
    sandbox.write("new.txt", "new");
    until_archived(&watcher, &sandbox, "new.txt");
    drop_in(&sandbox, "newer.txt", "newer");
    until_archived(&watcher, &sandbox, "newer.txt");
}

#[test]
fn it_outlives_an_outage_and_tries_again_unasked() {
    let (sandbox, proxy) = behind_a_proxy(EAGER);
    let watcher = watching(&sandbox);
    proxy.inject(|_| Some(Fault::REFUSED));
    drop_in(&sandbox, "second.txt", "second");
    assert_eq!(watcher.run(2)["outcome"], "failed");
    proxy.heal();
    watcher.until(|| watcher.runs().last().unwrap()["outcome"] == "done");
    sandbox.assert_restores_source();
}

#[test]
fn it_runs_every_step_of_a_scheduled_job_when_that_is_due() {
    let sandbox = Sandbox::plain_with_a_file("schedule = '0 3 * * *'\nsteps = ['archive', 'check']");
    sandbox.run_at("2030-01-01T12:00Z", "plan.toml").ok();
    let watcher = Background::start(sandbox.command(WATCH).env("ARIUS_RUN_NOW", "2030-01-02T02:59:58Z"));
    let run = watcher.run(1);
    assert_eq!((&run["trigger"], &run["steps"][1]["step"]), (&"schedule".into(), &"check".into()));
    assert!(started(&run) >= "2030-01-02T03:00Z".parse().unwrap());
    assert_rests_after(&watcher, 1);
}

#[test]
fn sighup_reloads_a_good_manifest_and_keeps_the_old_for_a_bad_one() {
    let sandbox = Sandbox::plain_with_a_file(EAGER);
    let watcher = watching(&sandbox);
    sandbox.configure(PLAIN_FOLDER.trim_end(), "wach = true");
    watcher.signal(Signal::HUP);
    watcher.until_it_says("keeping the old manifest: plan.toml:11");
    drop_in(&sandbox, "second.tmp", "second");
    assert_eq!(report(&watcher.run(2))["files"], 2);

    sandbox.configure(PLAIN_FOLDER, &format!("{EAGER}exclude = ['*.tmp']"));
    watcher.signal(Signal::HUP);
    assert_eq!(report(&watcher.run(3))["files"], 1);
    let ended = watcher.end_with(Signal::INT).ok();
    assert!(!ended.stderr.contains(['\x1b', '\r']), "{ended:?}");
}

#[test]
#[ignore = "needs root"]
fn a_folder_is_watched_once_it_becomes_readable() {
    let sandbox = Sandbox::plain_with_a_file(EAGER);
    let make_private = |name: &str| {
        fs::create_dir_all(sandbox.path("private/deep")).unwrap();
        fs::set_permissions(sandbox.path("private"), fs::Permissions::from_mode(0o700)).unwrap();
        fs::rename(sandbox.path("private"), sandbox.source(name)).unwrap();
    };
    assert!(Command::new("chown").args(["-R", "65534:65534"]).arg(sandbox.path("")).status().unwrap().success());
    make_private("from-the-start");
    let mut command = Command::new("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "/proc/self/fd/0"]).args(WATCH.split(' '));
    // The binary's own path may lead through a folder that is closed to others.
    command.stdin(fs::File::open(binary()).unwrap());
    let watcher = Background::start(command.current_dir(sandbox.path("")));
    assert_eq!(watcher.run(1)["outcome"], "incomplete");
    make_private("later");
    assert_eq!(watcher.run(2)["outcome"], "incomplete");

    let files = || report(watcher.runs().last().unwrap())["files"].as_u64().unwrap();
    for name in ["from-the-start", "later"] {
        let runs = watcher.runs().len();
        std::os::unix::fs::chown(sandbox.source(name), Some(65534), Some(65534)).unwrap();
        watcher.run(runs + 1);
        // The second file comes after any rescan, so only a watch can notice it.
        for file in ["a", "b"] {
            let before = files();
            drop_in(&sandbox, &format!("{name}/deep/{file}"), file);
            watcher.until(|| files() > before);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_disk_that_is_mounted_again_at_once_is_watched_again() {
    let sandbox = Sandbox::plain_with_a_file(EAGER);
    let disk = Disk::new(Format::Ext4, sandbox.source("disk"));
    let watcher = watching(&sandbox);
    watcher.signal(Signal::STOP);
    disk.unmount();
    disk.mount();
    watcher.signal(Signal::CONT);
    watcher.run(2);
    for path in ["disk/a", "disk/b"] {
        sandbox.write(path, path);
        until_archived(&watcher, &sandbox, path);
    }
}

#[test]
fn after_a_timeout_it_waits_for_the_schedule() {
    let timed_out = "repository = 'main'\nschedule = '0 2 * * *'\ntimeout = '1ns'";
    let sandbox = Sandbox::plain_with_a_file(&format!(
        "schedule = '0 2 * * *'\ntimeout = '1ns'\n{EAGER}\
         [job.unwatched]\nsource = 'source'\n{timed_out}\n\
         [job.failing]\nsource = 'missing'\nrepository = 'main'\nschedule = '0 2 * * *'"
    ));
    let watcher = Background::start(sandbox.command(WATCH).env("ARIUS_RUN_NOW", "2030-01-01T02:00Z"));
    // Any retry of the first two jobs would come before that of the last.
    watcher.run(4);
    let jobs: Vec<_> = watcher.runs().iter().map(|run| run["job"].clone()).collect();
    assert_eq!(jobs[..4], ["photos", "unwatched", "failing", "failing"]);
}
