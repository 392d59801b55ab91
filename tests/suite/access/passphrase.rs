//! A passphrase that the manifest leaves out.

use std::io::Write;

use crate::support::background::Background;
use crate::support::files::{in_place_of_binary, text_of};
use crate::support::sandbox::{PASSPHRASE, RunOutput, Sandbox, binary};

const RESCUE: &str = "state-dir = 'new-state'\n[repository.main]\npath = 'vault'\n";

/// Types `answer` once the program has asked, and has turned the echo off.
fn on_a_terminal(sandbox: &Sandbox, words: &str, answer: &str) -> RunOutput {
    let (keys, mut keyboard) = std::io::pipe().unwrap();
    let mut command = in_place_of_binary(sandbox, "script");
    let line = format!("tty > terminal; exec \"$RUN\" {words}");
    command.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    let running = Background::start(command.env("RUN", binary()).stdin(keys));
    running.until(|| {
        let terminal = std::fs::read_to_string(sandbox.path("terminal")).unwrap_or_default();
        let settings = RunOutput::of(in_place_of_binary(sandbox, "stty").args(["-F", terminal.trim()]));
        settings.stdout.split_whitespace().any(|setting| setting == "-echo")
    });
    writeln!(keyboard, "{answer}").unwrap();
    let output = running.wait();
    std::fs::remove_file(sandbox.path("terminal")).unwrap();
    output
}

fn after_a_disaster() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("letter", "Dear future");
    sandbox.archive();
    sandbox.set_manifest(RESCUE);
    sandbox
}

#[test]
#[ignore = "needs script, from bsdutils"]
fn a_reading_command_asks_on_a_terminal_and_shows_nothing_of_the_answer() {
    let sandbox = after_a_disaster();
    let output = on_a_terminal(&sandbox, "restore plan.toml --to out", PASSPHRASE).ok().says("Passphrase");
    assert!(!output.stdout.contains(PASSPHRASE));
    assert_eq!(text_of(sandbox.path("out/letter")), "Dear future");

    on_a_terminal(&sandbox, "cat plan.toml letter > copy", PASSPHRASE).ok();
    assert_eq!(text_of(sandbox.path("copy")), "Dear future");
    on_a_terminal(&sandbox, "ls plan.toml", "a wrong one").exits(1).says("passphrase");
    on_a_terminal(&sandbox, "snapshots plan.toml", "").exits(1).says("no passphrase was given");
}

#[test]
fn without_a_terminal_the_manifest_is_refused() {
    let sandbox = after_a_disaster();
    for words in ["restore plan.toml --to out", "ls plan.toml", "plan.toml", "cleanup plan.toml"] {
        sandbox.run(words).exits(2).says("set `passphrase`");
    }
}
