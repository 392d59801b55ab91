//! The overview, and running jobs from their pages.

use std::fs;

use rustix::process::Signal;

use super::site::{SERVE, Site};
use crate::support::container::Container;
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox, noise};

const JOB: &str = "/job?job=photos";
const PHOTOS: [(&str, &str); 1] = [("job", "photos")];

#[test]
fn the_server_does_what_a_watcher_does() {
    let sandbox = Sandbox::plain_with_a_file("watch = { settle = '50ms', min-interval = '50ms' }");
    let site = Site::logged_in(&mut sandbox.command(&format!("{SERVE} --json")));
    assert_eq!(site.server.run(1)["url"], site.link.as_str());
    assert_eq!(site.server.run(2)["trigger"], "change");
    sandbox.write("second.txt", "second");
    site.until("/files", "second.txt");
    site.get("/").says("Everything is backed up").says("When files change");
    site.server.end_with(Signal::TERM).ok();
}

#[test]
fn a_dry_run_changes_nothing_and_a_run_names_what_it_missed() {
    let sandbox = Sandbox::plain_with_a_file("write-pointers = true");
    sandbox.write("<b>.pointer.arius", "0".repeat(64));
    let site = Site::of(&sandbox);
    let dry_run = site.post("/job/dry-run", &PHOTOS);
    site.until(dry_run.header("location"), "Technical details").says("A run would store 1 file (5 B).");
    assert!(!sandbox.path("vault").exists() && sandbox.recorded_outcomes().is_empty());

    site.post("/job/run", &PHOTOS).is(303);
    let job = site.until(JOB, "names those that were missed").says("1 problem");
    site.get(&job.link("/job/history?")).says("&#60;b&#62;").lacks("<b>").says("What changed");
    site.get("/").says("needs your attention");
}

#[test]
fn a_run_shows_its_rate_and_stays_stopped() {
    let sandbox =
        Sandbox::with(&format!("{PLAIN_FOLDER}upload-limit = '1MB/s'\nbundle-below = '1kB'"), "schedule = 'monthly'");
    for seed in 0..200 {
        sandbox.write(format!("{seed}.bin"), noise(seed, 200_000));
    }
    let site = Site::of(&sandbox);
    site.until(JOB, " left</p>").says("B/s");
    site.post("/job/stop", &PHOTOS);
    site.until(JOB, "Stopped early");

    // Another run goes through, so the stop was for one run alone.
    sandbox.configure(PLAIN_FOLDER, "");
    site.server.signal(Signal::HUP);
    site.server.until_it_says("reloaded the manifest");
    site.post("/job/run", &PHOTOS);
    site.until("/", "Everything is backed up");
    assert_eq!(sandbox.recorded_outcomes(), ["postponed", "done"]);
}

#[test]
fn each_refusal_comes_with_its_advice() {
    let sandbox = Sandbox::plain_with_a_file("");
    for number in 0..120 {
        sandbox.write(format!("many/{number}"), "x");
    }
    sandbox.archive();
    let site = Site::of(&sandbox);
    let run = |advice| {
        site.post("/job/run", &PHOTOS);
        site.until(JOB, advice)
    };
    fs::rename(sandbox.path("source"), sandbox.path("away")).unwrap();
    run("The folder cannot be found");
    fs::create_dir(sandbox.path("source")).unwrap();
    run("seems to be missing").lacks("allow-shrink\"");
    sandbox.write("first.txt", "first");
    let job = run("Many files have gone");
    site.submit(&job, "/job/run", &[]);
    site.until("/", "Everything is backed up");
    fs::rename(sandbox.path("vault"), sandbox.path("other")).unwrap();
    run("is not the usual one");
}

#[test]
fn each_copy_is_shown_and_stands_in_for_another() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.set_manifest(
        "state-dir = 'state'\n\
         repository.first = { path = 'first', encrypt = false }\n\
         repository.second = { path = 'second', encrypt = false }\n\
         job.photos = { source = 'source', repository = ['first', 'second'] }",
    );
    sandbox.run("plan.toml").ok();
    let site = Site::of(&sandbox);
    site.get("/").says("2 copies").says("Everything is backed up");
    let form = site.get("/job/settings?job=photos");
    let asked = site.submit(&form, "/job/settings", &[("on-disk", "pointers"), ("frequency", "never")]);
    site.until(asked.header("location"), "Yes, replace").says("1 file (5 B) would be deleted").says("first.txt");

    fs::remove_dir_all(sandbox.path("first/chunks")).unwrap();
    fs::remove_file(sandbox.source("first.txt")).unwrap();
    let question = site.get(&site.about("/restore", "first.txt")).says("value=\"first\"");
    site.submit(&question, "/restores", &[]);
    site.until("/restores", "Brought back 1 file");

    fs::remove_dir_all(sandbox.path("first")).unwrap();
    assert_eq!(site.get(&site.about("/download", "first.txt")).text(), "first");
    site.post("/job/run", &PHOTOS);
    site.until("/", "failing · ").says("needs your attention");
}

#[test]
fn the_overview_has_the_growth_and_the_bill_and_measures_again_after_a_run() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let sandbox = Sandbox::with(&format!("{}encrypt = false\ntier = 'cool'", proxy.toml()), "");
    let site = Site::of(&sandbox);
    let usage = site.get("/").link("/usage?");
    site.get(&usage).says("no backup here yet");
    sandbox.write("a", noise(1, 100_000));
    sandbox.archive();
    sandbox.write("b", noise(2, 200_000));
    sandbox.archive();
    site.get(&usage).says("Growth from 100.0 kB").says("to 300.0 kB").says("<dt>Cost a month</dt><dd>EUR 0.0001");
    proxy.forget_requests();
    site.get(&usage).says("300.0 kB");
    assert!(proxy.requests().is_empty());
}
