//! A job that achieves nothing is reported, through `status`, the ping, the `on-failure` hook and the metrics.

use std::fs;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::Signal;

use crate::support::container::Container;
use crate::support::mock_azure::wire::{self, Server};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox, noise};

/// A job with every kind of alarm set up.
struct Alarmed {
    sandbox: Sandbox,
    pings: Arc<Mutex<Vec<String>>>,
    _service: Server,
}

impl Alarmed {
    fn new(repository: &str, job: &str) -> Self {
        let pings = Arc::new(Mutex::new(Vec::new()));
        let heard = pings.clone();
        let service = Server::start(move |request| {
            heard.lock().push(request.uri().to_string());
            std::future::ready(Ok(wire::reply(200, &[], "OK").map(wire::whole)))
        });
        let hook = "on-failure = ['sh', '-c', 'echo $ARIUS_RUN_OUTCOME >> alarms']";
        let sandbox = Sandbox::with(repository, &format!("ping = '{}/token'\n{hook}\n{job}", service.origin));
        let text = fs::read_to_string(sandbox.path("plan.toml")).unwrap();
        sandbox.set_manifest(&format!("metrics-file = 'arius.prom'\n{text}"));
        sandbox.write("a", "a");
        Self { sandbox, pings, _service: service }
    }

    #[track_caller]
    fn assert_alarms(&self, count: usize) {
        let hooks = fs::read_to_string(self.sandbox.path("alarms")).unwrap_or_default().lines().count();
        let pings = self.pings.lock().iter().filter(|ping| ping.ends_with("/fail")).count();
        assert_eq!([hooks, pings], [count, count]);
    }

    fn is_healthy_in_the_metrics(&self) -> bool {
        let text = fs::read_to_string(self.sandbox.path("arius.prom")).unwrap();
        text.lines().find(|line| line.starts_with("arius_run_healthy{")).expect(&text).ends_with(" 1")
    }
}

#[test]
fn a_timeout_that_stores_nothing_alarms_at_once() {
    for schedule in ["", "schedule = 'daily'"] {
        let job = Alarmed::new(PLAIN_FOLDER, &format!("timeout = '1ns'\n{schedule}"));
        job.sandbox.run("plan.toml").exits(75);
        job.assert_alarms(1);
        job.sandbox.run("status plan.toml").exits(1).says("photos: failing").says("stored nothing");
        assert!(!job.is_healthy_in_the_metrics());
    }
}

#[test]
fn a_job_that_stays_locked_out_alarms_until_it_gets_through() {
    let container = Container::in_memory();
    let job = Alarmed::new(&(container.toml() + "encrypt = false\nlock-wait = '0s'"), "");
    job.sandbox.run_at("2030-01-01T12:00Z", "plan.toml").ok();
    let other_writer = container.store();
    other_writer.try_lock().unwrap();
    job.sandbox.run_at("2030-01-01T12:01Z", "plan.toml").exits(75);
    job.sandbox.run_at("2030-01-01T12:02Z", "plan.toml").exits(75);
    job.assert_alarms(0);
    job.sandbox.run_at("2030-01-01T12:03Z", "status plan.toml").ok();
    job.sandbox.run_at("2030-01-02T12:00Z", "status plan.toml").exits(1).says("photos: overdue");

    job.sandbox.run_at("2030-01-01T12:04Z", "plan.toml").exits(75);
    job.assert_alarms(1);
    job.sandbox.run_at("2030-01-01T12:05Z", "status plan.toml").exits(1).says("3 runs in a row stored nothing");
    assert!(!job.is_healthy_in_the_metrics());

    other_writer.unlock();
    job.sandbox.run_at("2030-01-01T12:06Z", "plan.toml").ok();
    job.sandbox.run_at("2030-02-01T12:00Z", "status plan.toml").ok();
    job.assert_alarms(1);
    assert!(job.is_healthy_in_the_metrics());
}

#[test]
fn a_disk_that_stays_away_alarms_once_a_week() {
    for schedule in ["", "schedule = 'daily'"] {
        let job = Alarmed::new("path = 'usb/vault'\nencrypt = false\nremovable = true", schedule);
        for (day, alarms) in [(1, 0), (2, 0), (9, 1), (10, 1), (16, 2)] {
            job.sandbox.run_at(&format!("2030-01-{day:02}T12:00Z"), "plan.toml").ok().says("is absent");
            job.sandbox.run_at(&format!("2030-01-{day:02}T14:00Z"), "status plan.toml").exits(1).says("overdue");
            job.assert_alarms(alarms);
        }
        assert!(!job.is_healthy_in_the_metrics());
    }
}

#[test]
fn a_ping_that_is_answered_with_200_but_dropped_is_reported() {
    let answers = [
        ("OK", false),
        ("Created", false),
        (r#"{"ok":true}"#, false),
        ("OK (not found)", true),
        ("OK (rate limited)\n", true),
        (r#"{"ok":false,"msg":"no monitor secret-token"}"#, true),
    ];
    for (body, is_dropped) in answers {
        let service = Server::start(move |_| std::future::ready(Ok(wire::reply(200, &[], body).map(wire::whole))));
        let sandbox = Sandbox::plain_with_a_file(&format!("ping = '{}/secret-token'", service.origin));
        let ran = sandbox.run("plan.toml").ok();
        assert_eq!(ran.stderr.contains("the ping failed"), is_dropped, "{body}: {}", ran.stderr);
        assert!(!ran.stderr.contains("secret-token"));
    }
}

#[test]
fn a_run_that_hangs_before_its_first_step_does_not_pass_for_healthy() {
    let sandbox = Sandbox::plain_with_a_file("before = ['sh', '-c', 'touch ready; sleep 120']");
    let running = sandbox.in_background("plan.toml");
    running.until(|| sandbox.path("ready").exists());
    sandbox.run("status plan.toml").ok();
    let much_later = sandbox.run_at("2099-01-01T00:00Z", "status plan.toml");
    running.end_with(Signal::TERM).exits(75);
    much_later.exits(1).says("has taken no step");
}

#[test]
fn a_file_too_large_for_the_timeout_alarms_on_every_run() {
    let job = Alarmed::new(&format!("{PLAIN_FOLDER}\nupload-limit = '50kB/s'"), "timeout = '1s'");
    fs::remove_file(job.sandbox.source("a")).unwrap();
    job.sandbox.write("film", noise(1, 8 << 20));
    for run in 1..=2 {
        job.sandbox.run("plan.toml").exits(75).says("stored nothing");
        job.assert_alarms(run);
    }
    job.sandbox.run("status plan.toml").exits(1).says("photos: failing");
}
