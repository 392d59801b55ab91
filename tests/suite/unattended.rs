//! Stopping, bandwidth limits, removable disks, hooks, pings, metrics and `status`.

mod alarms;
mod removable;
mod terminal;

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Signal;

use crate::support::background::Background;
use crate::support::container::Container;
use crate::support::mock_azure::wire::{self, Server};
use crate::support::proxy::{Fault, LoggedRequest, Proxy};
use crate::support::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox, noise};

const CHUNKS: usize = 8;

/// The marker, a small blob, is among the chunks too.
fn stores_chunk(seen: &LoggedRequest) -> bool {
    seen.blob.starts_with("chunks/") && seen.bytes_up >= 4096
}

/// The link goes silent after three chunks, and the program would wait an hour for it.
fn stalling_upload(job: &str) -> (Sandbox, Proxy, Background) {
    let proxy = Container::in_memory().proxy();
    let sandbox = Sandbox::with(&(proxy.toml() + "encrypt = false\nbundle-below = '1KiB'\ntier = 'hot'"), job);
    for index in 0..CHUNKS {
        sandbox.write(index.to_string(), noise(index as u64, 4096));
    }
    let mut count = 0;
    proxy.inject(move |seen| {
        if stores_chunk(seen) {
            count += 1;
        }
        (stores_chunk(seen) && count > 3).then_some(Fault::Stall)
    });
    let running = Background::start(sandbox.command("plan.toml --due").env("ARIUS_RUN_PATIENCE", "1h"));
    (sandbox, proxy, running)
}

fn assert_carries_on(sandbox: &Sandbox, proxy: &Proxy) {
    proxy.heal();
    sandbox.configure(
        &(proxy.toml() + "encrypt = false\nbundle-below = '1KiB'\ntier = 'hot'\nlock-wait = '0s'"),
        "schedule = 'daily'",
    );
    sandbox.run_at("2099-01-01T00:00Z", "plan.toml --due").ok();
    assert_eq!(proxy.requests().iter().filter(|seen| stores_chunk(seen) && seen.fault.is_none()).count(), CHUNKS);
    assert_eq!(sandbox.recorded_outcomes(), ["postponed", "done"]);
    sandbox.assert_restores_source();
}

fn stops_on(signal: Signal) {
    let (sandbox, proxy, running) = stalling_upload("schedule = 'daily'\nafter = ['touch', 'tidied']");
    running.until(|| proxy.fired() > 0);
    running.end_with(signal).exits(75).says("stopped on request");
    assert!(sandbox.path("tidied").exists());
    assert!(sandbox.run("status plan.toml").stdout.contains("due since"));
    assert_carries_on(&sandbox, &proxy);
}

#[test]
fn sigterm_stops_a_run_and_keeps_what_was_uploaded() {
    stops_on(Signal::TERM);
}

#[test]
fn ctrl_c_stops_a_run_and_keeps_what_was_uploaded() {
    stops_on(Signal::INT);
}

#[test]
fn a_timeout_stops_a_run_and_keeps_what_was_uploaded() {
    let (sandbox, proxy, running) =
        stalling_upload("schedule = 'daily'\ntimeout = '2s'\non-failure = ['touch', 'alarm']");
    running.wait().exits(75).says("time ran out");
    assert!(!sandbox.path("alarm").exists(), "a run that stores chunks is no failure");
    assert_carries_on(&sandbox, &proxy);
}

const BY_DAY: &str = "{ '08:00' = '2kB/s', '23:00' = 'off' }";

/// By day the file would take over an hour; at night, by the local clock, it goes through.
fn is_held_back_by_day(sandbox: &Sandbox, words: &str) {
    let at = |time: &str| {
        let mut command = sandbox.command(words);
        Background::start(command.env("TZ", "JST-9").env("ARIUS_RUN_NOW", format!("2030-01-01T{time}:00+09:00")))
    };
    let by_day = at("10:00");
    std::thread::sleep(Duration::from_secs(3));
    by_day.end_with(Signal::TERM).exits(75);
    at("03:00").wait().ok();
}

#[test]
fn upload_limit_follows_its_timetable() {
    let proxy = Container::in_memory().proxy();
    let sandbox = Sandbox::with(&format!("{}encrypt = false\ntier = 'hot'\nupload-limit = {BY_DAY}", proxy.toml()), "");
    sandbox.write("film", noise(1, 8 << 20));
    is_held_back_by_day(&sandbox, "plan.toml");
    assert_eq!(proxy.requests().iter().map(|seen| seen.bytes_up).sum::<usize>() >> 20, 8);
    sandbox.assert_restores_source();
}

#[test]
fn upload_limit_holds_for_a_folder_too() {
    let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}\nupload-limit = {BY_DAY}"), "");
    sandbox.write("film", noise(1, 8 << 20));
    is_held_back_by_day(&sandbox, "plan.toml");
}

#[test]
fn download_limit_follows_its_timetable() {
    let container = Container::in_memory();
    let repository = format!("{}encrypt = false\ntier = 'hot'\n", container.toml());
    let sandbox = Sandbox::with(&repository, "");
    sandbox.write("film", noise(1, 8 << 20));
    sandbox.archive();
    sandbox.configure(&format!("{repository}download-limit = {BY_DAY}"), "");
    is_held_back_by_day(&sandbox, "restore plan.toml --to out");
    assert!(fs::read(sandbox.path("out/film")).unwrap() == noise(1, 8 << 20));
}

#[test]
fn an_absent_removable_disk_is_skipped_and_its_job_stays_due() {
    let sandbox = Sandbox::with("path = 'usb/vault'\nencrypt = false\nremovable = true", "schedule = 'daily'");
    sandbox.write("a", "a");
    sandbox.run_at("2030-01-01T12:00Z", "plan.toml --due").ok().says("is absent");
    assert!(!sandbox.path("usb").exists());
    fs::create_dir(sandbox.path("usb")).unwrap();
    sandbox.run_at("2030-01-01T12:01Z", "plan.toml --due --allow-new-repository").ok().says("snapshot");

    // An unplugged disk leaves an empty mount point.
    fs::rename(sandbox.path("usb"), sandbox.path("drawer")).unwrap();
    fs::create_dir(sandbox.path("usb")).unwrap();
    sandbox.run_at("2030-01-03T12:00Z", "plan.toml --due").ok().says("is absent");
    assert!(!sandbox.path("usb/vault").exists());
    sandbox.run_at("2030-01-03T12:01Z", "status plan.toml").exits(1).says("overdue");

    fs::rename(sandbox.path("drawer"), sandbox.path("usb")).unwrap();
    sandbox.run_at("2030-01-03T12:02Z", "plan.toml --due").ok();
    assert_eq!(sandbox.recorded_outcomes(), ["skipped", "done", "skipped", "done"]);
}

#[test]
fn an_absent_disk_that_is_not_removable_fails() {
    let sandbox = Sandbox::with("path = 'usb/vault'\nencrypt = false", "");
    sandbox.write("a", "a");
    sandbox.run("plan.toml").exits(1).says("usb");
    assert!(!sandbox.path("usb").exists());
}

/// Runs a job whose hooks note their calls and then run these commands, and returns the notes.
fn hooks_called(sandbox: &Sandbox, before: &str, after: &str, code: i32) -> String {
    let hook = |name: &str, then: &str| {
        format!(
            "{name} = ['sh', '-c', 'echo {name} $ARIUS_RUN_JOB $ARIUS_RUN_OUTCOME $ARIUS_RUN_FILES >> log; {then}']\n"
        )
    };
    sandbox.configure(PLAIN_FOLDER, &(hook("before", before) + &hook("after", after) + &hook("on-failure", "")));
    fs::write(sandbox.path("log"), "").unwrap();
    sandbox.run("plan.toml").exits(code);
    fs::read_to_string(sandbox.path("log")).unwrap().trim().replace('\n', "; ")
}

#[test]
fn hooks_run_in_order_and_hear_the_result() {
    let sandbox = Sandbox::plain_with_a_file("");
    assert_eq!(hooks_called(&sandbox, "false", "", 1), "before photos; on-failure photos failed 0");
    assert!(!sandbox.path("vault").exists());
    assert_eq!(hooks_called(&sandbox, "echo > source/dump", "", 0), "before photos; after photos done 2");
    assert_eq!(
        hooks_called(&sandbox, "", "false", 1),
        "before photos; after photos done 2; on-failure photos failed 2"
    );
    assert_eq!(
        hooks_called(&sandbox, "rm -r source", "", 1),
        "before photos; after photos failed 0; on-failure photos failed 0"
    );
}

#[test]
fn a_hook_gets_its_arguments_as_they_are_and_runs_beside_the_manifest() {
    let sandbox = Sandbox::plain_with_a_file("before = ['touch', '$HOME; *']");
    RunOutput::of(sandbox.command("../plan.toml").current_dir(sandbox.source(""))).ok();
    assert!(sandbox.path("$HOME; *").exists());
}

#[test]
fn a_timeout_ends_a_hook_that_hangs() {
    let sandbox = Sandbox::plain_with_a_file("timeout = '200ms'\nbefore = ['sh', '-c', 'sleep 600 & sleep 600']");
    // The pipes close only once the hook's own children have gone too.
    sandbox.run("plan.toml").exits(75).says("time ran out");
}

#[test]
fn pings_tell_of_the_start_and_of_the_end_and_never_fail_a_job() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let status = Arc::new(Mutex::new(200));
    let service = Server::start({
        let heard = heard.clone();
        let status = status.clone();
        move |request| {
            heard.lock().push(request.uri().to_string());
            std::future::ready(Ok(wire::reply(*status.lock(), &[], "").map(wire::whole)))
        }
    });
    let ping = format!("ping = '{}/token?create=1'\n", service.origin);
    let sandbox = Sandbox::plain_with_a_file("");
    let pings = |job: &str, words: &str, code| {
        sandbox.configure(PLAIN_FOLDER, &(ping.clone() + job));
        sandbox.run(words).exits(code);
        std::mem::take(&mut *heard.lock()).join(" ").replace("?create=1", "?")
    };
    assert_eq!(pings("", "plan.toml --dry-run", 0), "");
    assert_eq!(pings("", "plan.toml", 0), "/token/start? /token?");
    assert_eq!(pings("before = ['false']", "plan.toml", 1), "/token/fail?");
    assert_eq!(pings("timeout = '1ns'", "plan.toml", 75), "/token/start? /token/fail?");
    *status.lock() = 500;
    assert_eq!(pings("", "plan.toml", 0), "/token/start? /token? /token? /token?");
}

#[test]
fn the_metrics_file_keeps_the_last_success_through_a_failure() {
    let sandbox = Sandbox::plain_with_a_file("[job.'a \"b\"']\nsource = 'source'\nrepository = 'main'");
    let text = fs::read_to_string(sandbox.path("plan.toml")).unwrap();
    sandbox.set_manifest(&format!("metrics-file = 'arius.prom'\n{text}"));
    let gauge = |name: &str, job: &str| -> f64 {
        let start = format!("arius_run_{name}{{name=\"{job}\",repository=\"main\"}} ");
        let text = fs::read_to_string(sandbox.path("arius.prom")).unwrap();
        text.lines().find_map(|line| line.strip_prefix(&start)).expect(&text).parse().unwrap()
    };
    sandbox.run_at("2030-01-01T00:00Z", "plan.toml --job photos").ok();
    assert_eq!([gauge("last_run_success", "photos"), gauge("source_bytes", "photos")], [1.0, 5.0]);
    assert_eq!(gauge("last_success_timestamp_seconds", "a \\\"b\\\""), 0.0);

    fs::remove_dir_all(sandbox.source("")).unwrap();
    sandbox.run_at("2030-01-02T00:00Z", "plan.toml --job photos").exits(1);
    assert_eq!(gauge("last_run_success", "photos"), 0.0);
    assert_eq!((gauge("last_success_timestamp_seconds", "photos") / 3600.0).floor() * 3600.0, 1_893_456_000.0);
}

#[test]
fn status_raises_the_alarm_for_a_job_that_fails_or_has_stopped() {
    let sandbox = Sandbox::plain_with_a_file("schedule = '0 3 * * *'");
    let status = |now: &str| sandbox.run_at(now, "status plan.toml");
    status("2030-01-01T12:00Z").exits(1).says("has never finished a run");
    sandbox.run_at("2030-01-01T12:00Z", "plan.toml").ok();
    status("2030-01-01T13:00Z").ok().says("photos: ok").says("next run      2030-01-02 03:00");
    status("2030-01-02T03:30Z").ok().says("due since");
    status("2030-01-02T04:30Z").exits(1).says("photos: overdue");

    fs::rename(sandbox.source(""), sandbox.path("away")).unwrap();
    sandbox.run_at("2030-01-02T05:00Z", "plan.toml --due").exits(1);
    status("2030-01-02T05:30Z").exits(1).says("photos: failing").says("last success  2030-01-01 12:0");
    fs::rename(sandbox.path("away"), sandbox.source("")).unwrap();
    sandbox.run_at("2030-01-02T06:00Z", "plan.toml --due").ok();
    status("2030-01-02T06:30Z").ok();
}

#[test]
fn status_reminds_of_the_recovery_key_until_it_is_exported() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "a");
    sandbox.archive();
    sandbox.run("status plan.toml").ok().says("arius-run key export plan.toml --repository=main");
    sandbox.run("key export plan.toml --repository=main").ok();
    assert!(!sandbox.run("status plan.toml").ok().stdout.contains("key export"));
}
