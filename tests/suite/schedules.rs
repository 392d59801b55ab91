//! `--due`, across daylight saving and downtime.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::sandbox::{RunOutput, Sandbox};

/// Brussels, with no need for a time zone database.
const ZONE: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

fn runs_at(sandbox: &Sandbox, now: &str) -> bool {
    let ran = RunOutput::of(sandbox.command("plan.toml --due --json").env("TZ", ZONE).env("ARIUS_RUN_NOW", now));
    ran.ok().json()["jobs"] != json!([])
}

/// Asks every half hour for four hours from `start`, on three nights running, and returns when the job ran.
fn nightly_runs(start: &str) -> Vec<String> {
    let sandbox = Sandbox::plain_with_a_file("schedule = '30 2 * * *'");
    let start: Timestamp = start.parse().unwrap();
    assert!(runs_at(&sandbox, &(start - SignedDuration::from_hours(8)).to_string()));
    let minutes = (0..3).flat_map(|night| (0..8).map(move |step| night * 1440 + step * 30));
    let times = minutes.map(|minutes| (start + SignedDuration::from_mins(minutes)).to_string());
    times.filter(|time| runs_at(&sandbox, time)).collect()
}

#[test]
fn a_time_that_daylight_saving_skips_still_comes_once() {
    assert_eq!(
        nightly_runs("2030-03-29T23:00Z"),
        ["2030-03-30T01:30:00Z", "2030-03-31T01:00:00Z", "2030-04-01T00:30:00Z"]
    );
}

#[test]
fn a_time_that_daylight_saving_repeats_comes_only_once() {
    assert_eq!(
        nightly_runs("2030-10-25T23:00Z"),
        ["2030-10-26T00:30:00Z", "2030-10-27T00:30:00Z", "2030-10-28T01:30:00Z"]
    );
}

#[test]
fn a_catch_up_in_the_repeated_hour_is_that_days_only_run() {
    let sandbox = Sandbox::plain_with_a_file("schedule = '30 2 * * *'");
    let times = ["2030-10-26T12:00Z", "2030-10-27T01:10Z", "2030-10-27T01:11Z", "2030-10-27T01:31Z"];
    assert_eq!(times.map(|time| runs_at(&sandbox, time)), [true, true, false, false]);
}

#[test]
fn three_days_switched_off_give_one_catch_up() {
    let sandbox = Sandbox::plain_with_a_file("schedule = '30 2 * * *'");
    let times = ["2030-01-01T12:00Z", "2030-01-04T12:00Z", "2030-01-04T12:05Z", "2030-01-05T01:30Z"];
    assert_eq!(times.map(|time| runs_at(&sandbox, time)), [true, true, false, true]);
}

#[test]
fn a_run_under_a_wrong_clock_does_not_silence_the_schedule() {
    let sandbox = Sandbox::plain_with_a_file("schedule = 'daily'");
    let times = ["2099-01-01T12:00Z", "2030-01-01T12:00Z", "2030-01-01T13:00Z"];
    assert_eq!(times.map(|time| runs_at(&sandbox, time)), [true, true, false]);
}

#[test]
fn a_job_with_no_schedule_is_never_due() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.run("plan.toml --due").ok().says("photos: has no schedule");
    assert!(!sandbox.path("vault").exists());
}

#[test]
fn validate_shows_the_next_runs() {
    let sandbox = Sandbox::plain_with_a_file("schedule = 'weekly'");
    let ran = sandbox.run_at("2030-01-01T12:00Z", "validate plan.toml");
    ran.ok().says("2030-01-07 00:00, 2030-01-14 00:00, 2030-01-21 00:00");
}

#[test]
fn a_job_that_runs_out_of_time_waits_for_its_next_scheduled_time() {
    let sandbox = Sandbox::plain_with_a_file("schedule = '0 2 * * *'\ntimeout = '1ns'");
    sandbox.run_at("2030-01-01T02:00Z", "plan.toml --due").exits(75);
    for now in ["2030-01-01T02:15Z", "2030-01-01T09:00Z", "2030-01-02T01:59Z"] {
        sandbox.run_at(now, "plan.toml --due").ok().says("not due until 2030-01-02 02:00");
    }
    sandbox.run_at("2030-01-01T12:00Z", "status plan.toml").exits(1).says("next run      2030-01-02 02:00");
    sandbox.run_at("2030-01-02T02:00Z", "plan.toml --due").exits(75);
}
