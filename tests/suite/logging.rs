//! The debug log that `ARIUS_RUN_LOG` switches on: what it shows, and that it holds no secret.

use std::fs;

use rustix::process::Signal;

use crate::support::azurite::KEY;
use crate::support::background::Background;
use crate::support::container::Container;
use crate::support::proxy::Fault;
use crate::support::sandbox::{FOLDER, PASSPHRASE, RunOutput, Sandbox};

const KEY_DERIVATION: &str = "deriving a key from the passphrase";

fn run_with_log(sandbox: &Sandbox, filter: &str, words: &str) -> RunOutput {
    RunOutput::of(sandbox.command(words).env("ARIUS_RUN_LOG", filter))
}

#[test]
fn the_log_shows_the_steps_and_no_secret() {
    let ping_token = "5e1f-ping-token";
    let hook_token = "77c0-hook-token";
    let proxy = Container::in_memory().proxy();
    proxy.inject(move |request| (request.container == ping_token).then_some(Fault::Answer(200, "")));
    let sas = proxy.sas("racwdl");
    let by_key = proxy.toml() + "tier = 'hot'\n";
    let by_sas = by_key.replace(&format!("key = \"{KEY}\""), &format!("sas = '{sas}'"));
    let job = format!("ping = '{}/{ping_token}'\nbefore = ['true', '{hook_token}']", proxy.endpoint);

    let sandbox = Sandbox::new();
    let mut logs = Vec::new();
    for repository in [&by_key, &by_sas] {
        sandbox.configure(repository, &job);
        for filter in ["trace", "trace,azure_core=trace,reqwest=trace,hyper_util=trace"] {
            sandbox.write(format!("file {}", logs.len()), logs.len().to_string());
            let output = run_with_log(&sandbox, filter, "plan.toml --json").ok();
            assert_eq!(output.first_step()["outcome"], "done");
            logs.push(output.stderr);
        }
    }
    assert!(proxy.fired() >= logs.len(), "each run pings");
    let export = run_with_log(&sandbox, "trace", "key export plan.toml").ok();

    for log in &logs {
        assert!(log.contains("the step begins") && log.contains("the step has ended"), "{log}");
        for line in log.lines().filter(|line| line.contains(" TRACE ") || line.contains(" DEBUG ")) {
            assert!(line.contains(" arius_run"), "another crate has logged: {line}");
        }
    }
    logs.push(export.stderr);
    let recovery_key = &export.stdout[8..40];
    let (_, signature) = sas.rsplit_once("sig=").unwrap();
    // The log might encode the signature in another way, so look for a part that needs no encoding.
    let signature = &signature.split('%').max_by_key(|piece| piece.len()).unwrap()[2..];
    for log in &logs {
        for secret in [PASSPHRASE, recovery_key, &KEY[..20], signature, ping_token, hook_token] {
            assert!(!log.contains(secret), "{secret} is in:\n{log}");
        }
    }
}

#[test]
fn nothing_is_logged_unless_asked_for_and_a_bad_filter_is_refused() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.archive();
    assert_eq!(sandbox.run("check plan.toml").ok().stderr, "");
    assert_eq!(run_with_log(&sandbox, "", "check plan.toml").ok().stderr, "");
    assert_ne!(run_with_log(&sandbox, "debug", "check plan.toml").ok().stderr, "");
    run_with_log(&sandbox, "verbose", "check plan.toml").exits(2).says("ARIUS_RUN_LOG is not a log filter");
}

#[test]
fn a_job_of_several_steps_derives_its_key_once() {
    let sandbox = Sandbox::with(FOLDER, "steps = ['archive', 'check', 'cleanup']");
    sandbox.write("file", "content");
    sandbox.archive();
    let log = run_with_log(&sandbox, "debug", "plan.toml").ok().stderr;
    assert_eq!(log.matches(KEY_DERIVATION).count(), 1, "{log}");
}

#[test]
fn a_watcher_derives_its_key_once() {
    let sandbox = Sandbox::with(FOLDER, "watch = { settle = '200ms', min-interval = '0s' }");
    sandbox.write("first", "first");
    sandbox.archive();
    let watcher = Background::start(sandbox.command("watch plan.toml --json").env("ARIUS_RUN_LOG", "debug"));
    watcher.run(1);
    fs::write(sandbox.path("second"), "second").unwrap();
    fs::rename(sandbox.path("second"), sandbox.source("second")).unwrap();
    watcher.run(2);
    let log = watcher.end_with(Signal::INT).ok().stderr;
    assert_eq!(log.matches(KEY_DERIVATION).count(), 1, "{log}");
}
