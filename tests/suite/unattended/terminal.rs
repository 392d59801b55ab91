//! Hooks and secret commands on a real terminal, and ending them with all that they started.

use std::fs;
use std::io::{PipeWriter, Write};
use std::process::Command;

use rustix::process::Signal;

use crate::support::background::Background;
use crate::support::sandbox::{Sandbox, binary};

/// Starts a child, an orphan, and another orphan that ignores SIGTERM, and notes their ids.
const SPAWNER: &str = "
    sleep 120 & echo $! >> started
    (sleep 120 & echo $! >> started)
    (trap '' TERM; sleep 120 & echo $! >> started)
    touch ready
    wait
";
const AS_HOOK: (&str, &str) = ("encrypt = false", "before = ['sh', 'script.sh']");
const AS_SECRET: (&str, &str) = ("passphrase = { command = ['sh', 'script.sh'] }", "");

fn with_script((repository, job): (&str, &str), script: &str) -> Sandbox {
    let sandbox = Sandbox::with(&format!("path = 'vault'\n{repository}"), job);
    sandbox.write("a", "a");
    fs::write(sandbox.path("script.sh"), script).unwrap();
    sandbox
}

/// Runs the job on a new terminal, and returns its keyboard too.
fn on_a_terminal(sandbox: &Sandbox) -> (Background, PipeWriter) {
    let (keys, keyboard) = std::io::pipe().unwrap();
    let mut command = Command::new("script");
    command.args(["--quiet", "--return", "--command", "exec \"$RUN\" plan.toml", "/dev/null"]);
    command.env("RUN", binary()).env("SHELL", "/bin/sh");
    (Background::start(command.current_dir(sandbox.path("")).stdin(keys)), keyboard)
}

#[track_caller]
fn assert_all_ended(sandbox: &Sandbox) {
    let started = fs::read_to_string(sandbox.path("started")).unwrap();
    assert_eq!(started.lines().count(), 3);
    for pid in started.lines() {
        // A process that has ended has no command line, even before it is reaped.
        let command_line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        assert!(!command_line.starts_with(b"sleep"), "process {pid} lives on");
    }
}

#[test]
fn a_hook_and_a_secret_command_can_ask_on_the_terminal() {
    let asks = "touch ready; read answer < /dev/tty; echo $answer | tee answer";
    for place in [AS_HOOK, ("encrypt = false", "after = ['sh', 'script.sh']"), AS_SECRET] {
        let sandbox = with_script(place, asks);
        let (running, mut keyboard) = on_a_terminal(&sandbox);
        running.until(|| sandbox.path("ready").exists());
        keyboard.write_all(b"open sesame\n").unwrap();
        running.wait().ok();
        assert_eq!(fs::read_to_string(sandbox.path("answer")).unwrap(), "open sesame\n");
    }
}

#[test]
fn ctrl_c_ends_a_hook_or_a_secret_command_with_all_that_it_started() {
    for place in [AS_HOOK, AS_SECRET] {
        // Ignoring SIGHUP keeps the closing terminal from doing the work.
        let sandbox = with_script(place, &format!("trap '' HUP\n{SPAWNER}"));
        let (running, mut keyboard) = on_a_terminal(&sandbox);
        running.until(|| sandbox.path("ready").exists());
        keyboard.write_all(b"\x03").unwrap();
        running.wait().exits(75).says("stopped on request");
        assert_all_ended(&sandbox);
    }
}

#[test]
fn sigterm_ends_a_hook_or_a_secret_command_with_all_that_it_started() {
    for place in [AS_HOOK, AS_SECRET] {
        let sandbox = with_script(place, SPAWNER);
        let running = sandbox.in_background("plan.toml");
        running.until(|| sandbox.path("ready").exists());
        running.end_with(Signal::TERM).exits(75);
        assert_all_ended(&sandbox);
    }
}
