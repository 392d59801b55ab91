//! Choosing jobs, dry runs, JSON, exit codes, and the journal.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::container::Container;
use crate::support::proxy::Fault;
use crate::support::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox};
use crate::support::tree::Tree;

/// Beside `photos`, a job for each other way in which a run can end.
fn with_every_outcome() -> Sandbox {
    let sandbox = Sandbox::plain_with_a_file(
        "[job.broken]\nsource = 'missing'\nrepository = 'main'\nsteps = ['archive', 'check']\n\
         [job.late]\nsource = 'source'\nrepository = 'main'\ntimeout = '1ns'\n\
         [job.partial]\nsource = 'partial'\nrepository = 'main'\nwrite-pointers = true\nsteps = ['archive', 'check']",
    );
    // A folder stands where the pointer should go.
    fs::create_dir_all(sandbox.path("partial/a.pointer.arius")).unwrap();
    fs::write(sandbox.path("partial/a"), "a").unwrap();
    sandbox
}

fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|each| each[key].clone()).collect()
}

#[test]
fn the_worst_job_decides_the_exit_code() {
    let sandbox = with_every_outcome();
    for (jobs, code) in [
        ("photos", 0),
        ("partial photos", 3),
        ("late partial photos", 75),
        ("broken late partial", 1),
        ("broken fotos", 2),
    ] {
        let flags: String = jobs.split(' ').map(|job| format!(" --job {job}")).collect();
        assert_eq!(sandbox.run(&format!("plan.toml --json{flags}")).exits(code).json()["exit_code"], code);
    }
    assert_eq!(sandbox.recorded_outcomes().len(), 9);
}

#[test]
fn a_failed_step_ends_its_job_and_the_others_still_run() {
    let sandbox = with_every_outcome();
    let jobs = &sandbox.run("--json plan.toml").exits(1).says("error: broken: archive: ").json()["jobs"];
    assert_eq!(column(jobs, "job"), json!(["photos", "broken", "late", "partial"]));
    assert_eq!(column(jobs, "outcome"), json!(["done", "failed", "postponed", "incomplete"]));
    assert_eq!(column(&jobs[1]["steps"], "step"), json!(["archive"]));
    assert_eq!(column(&jobs[3]["steps"], "step"), json!(["archive", "check"]));

    assert_eq!(sandbox.recorded_outcomes(), ["done", "failed", "postponed", "incomplete"]);
    sandbox.run("history plan.toml -v --job partial").ok().says("its pointer cannot be written").says("check: done");
    assert_eq!(sandbox.run("history plan.toml --limit 1 --json").ok().json()["runs"].as_array().unwrap().len(), 1);
    sandbox.run("history plan.toml --job photo").exits(2).says("did you mean `photos`?");
}

#[test]
fn a_dry_run_changes_nothing() {
    let sandbox = Sandbox::plain_with_a_file(
        "remove-local = true\nremove-after = '0s'\nsteps = ['archive', 'repair', 'cleanup', 'check']\n\
         before = ['touch', 'hooked']\nafter = ['touch', 'hooked']",
    );
    let assert_leaves_no_trace = || {
        // SQLite makes and removes its companion files even to read a cache.
        let before = Tree::read(&sandbox.path("")).without_folder_times();
        sandbox.run("plan.toml --dry-run").ok().says("would store 1 new file").says("would remove 1 file");
        assert_eq!(sandbox.run("plan.toml --dry-run --json").ok().first_step()["report"]["new_bytes"], 5);
        before.assert_equals(&Tree::read(&sandbox.path("")).without_folder_times());
    };
    assert_leaves_no_trace();
    assert!(!sandbox.path("state").exists());
    sandbox.archive();
    sandbox.write("second.txt", "again");
    assert_leaves_no_trace();
}

#[test]
fn reading_the_journal_creates_nothing() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.run("history plan.toml").ok().says("No runs yet");
    sandbox.run("status plan.toml").ok().says("photos: new");
    sandbox.run("validate plan.toml").ok();
    assert!(!sandbox.path("state").exists());
    sandbox.archive();
    assert_eq!(sandbox.path("state").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn json_is_one_document_on_success_and_on_failure() {
    let sandbox = Sandbox::plain_with_a_file("before = ['echo', 'noise']");
    for words in ["snapshots plan.toml", "restore plan.toml --to out", "check plan.toml", "ls plan.toml"] {
        let document = sandbox.run(&format!("{words} --json")).exits(1).json();
        assert!(document["error"].is_string() && document["exit_code"] == 1, "{document}");
    }
    for words in ["missing.toml", "plan.toml --no-such-flag", "restore plan.toml", "watch plan.toml"] {
        assert_eq!(sandbox.run(&format!("{words} --json")).exits(2).json()["exit_code"], 2);
    }
    for command in "run validate snapshots stats check repair cleanup status history".split(' ') {
        assert!(sandbox.run(&format!("{command} plan.toml --json -v")).ok().json().is_object());
    }
    assert!(sandbox.run("restore plan.toml --to out --json").ok().json().is_object());
}

#[test]
fn a_mistyped_command_gets_a_suggestion() {
    Sandbox::new().run("restor plan.toml").exits(2).says("'restore'");
}

#[test]
fn a_run_shows_its_progress_and_once_killed_shows_as_interrupted() {
    let proxy = Container::in_memory().proxy();
    let sandbox = Sandbox::with(&(proxy.toml() + "encrypt = false"), "schedule = 'daily'");
    sandbox.write("a", "a");
    proxy.inject(|seen| (seen.operation.is_write() && seen.blob.starts_with("snapshots/")).then_some(Fault::Stall));
    let running = sandbox.in_background("plan.toml --due");
    let status = || sandbox.run("status plan.toml --json").json()["jobs"][0].clone();
    running.until(|| proxy.fired() > 0 && status()["running"]["progress"].is_object());
    sandbox.run("status plan.toml").ok().says("progress");
    sandbox.run("plan.toml --due").ok().says("not due");
    assert_eq!(sandbox.recorded_outcomes(), ["running"]);

    running.end_with(Signal::KILL);
    assert_eq!(sandbox.recorded_outcomes(), ["interrupted"]);
    sandbox.run("status plan.toml").exits(1).says("was interrupted");
    proxy.heal();
    proxy.break_lease();
    sandbox.run("plan.toml --due").ok();
    assert_eq!(sandbox.recorded_outcomes(), ["interrupted", "done"]);
}

#[test]
fn a_locked_repository_means_try_later() {
    let container = Container::in_memory();
    let sandbox = Sandbox::with(&(container.toml() + "encrypt = false\nlock-wait = '0s'"), "");
    sandbox.write("a", "a");
    sandbox.archive();
    let other_writer = container.store();
    other_writer.try_lock().unwrap();
    sandbox.run("plan.toml").exits(75).says("photos: postponed");
    sandbox.run("cleanup plan.toml").exits(75);
    sandbox.run("status plan.toml").ok();
}

fn journal(sandbox: &Sandbox) -> rusqlite::Connection {
    rusqlite::Connection::open(sandbox.path("state/journal.sqlite")).unwrap()
}

#[test]
fn the_journal_keeps_500_runs_of_a_job() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.archive();
    let copies = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600)
                  INSERT INTO runs SELECT NULL, i, manifest, job, cause, started, finished, outcome, message FROM runs, n";
    journal(&sandbox).execute(copies, []).unwrap();
    sandbox.archive();
    let count = |table| journal(&sandbox).query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0));
    assert_eq!([count("runs"), count("steps")], [Ok(500u32), Ok(1)]);
}

#[test]
fn a_damaged_journal_is_set_aside_and_stops_no_archive() {
    let sandbox = Sandbox::plain_with_a_file("schedule = 'daily'");
    let path = sandbox.path("state/journal.sqlite");
    let damages: [&dyn Fn(); 4] = [
        &|| fs::write(&path, "not a database, though long enough to be taken for one".repeat(9)).unwrap(),
        &|| fs::write(&path, &fs::read(&path).unwrap()[..5000]).unwrap(),
        &|| journal(&sandbox).execute_batch("DROP TABLE jobs").unwrap(),
        &|| journal(&sandbox).execute_batch("UPDATE runs SET started = 'scribble'").unwrap(),
    ];
    sandbox.archive();
    for damage in damages {
        damage();
        sandbox.run("status plan.toml").exits(1).says("is damaged");
        sandbox.run("plan.toml").ok().says("the journal was damaged");
        assert_eq!(sandbox.recorded_outcomes(), ["done"]);
        sandbox.run("status plan.toml").ok();
    }
}

#[test]
fn a_newer_journal_is_refused_and_left_alone() {
    let sandbox = Sandbox::plain_with_a_file("watch = true");
    sandbox.archive();
    journal(&sandbox).pragma_update(None, "user_version", 2).unwrap();
    let before = fs::read(sandbox.path("state/journal.sqlite")).unwrap();
    for command in ["run", "history", "status", "watch"] {
        sandbox.run(&format!("{command} plan.toml")).exits(1).says("has version 2").says("upgrade arius-run");
    }
    sandbox.assert_restores_source();
    assert_eq!(fs::read(sandbox.path("state/journal.sqlite")).unwrap(), before);
}

#[test]
fn a_closed_pipe_ends_output_quietly_and_hides_no_failure() {
    let sandbox = with_every_outcome();
    let closed = || std::io::pipe().unwrap().1;
    for words in ["plan.toml --job photos", "ls plan.toml --job photos", "history plan.toml", "schema", "--help"] {
        assert_eq!(RunOutput::of(sandbox.command(words).stdout(closed())).ok().stderr, "");
    }
    RunOutput::of(sandbox.command("plan.toml --json -v").stdout(closed()).stderr(closed())).exits(1);
    assert_eq!(sandbox.recorded_outcomes().len(), 5);
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    RunOutput::of(sandbox.command("ls plan.toml --job photos").stdout(full)).exits(1).says("cannot write the output");
}

#[test]
fn the_state_folder_is_the_same_with_an_empty_environment() {
    let sandbox = Sandbox::new();
    sandbox.set_manifest(&format!("[repository.main]\n{PLAIN_FOLDER}"));
    let state_dir = |command: &mut std::process::Command| RunOutput::of(command).ok().json()["state_dir"].clone();
    let bare = state_dir(sandbox.command("validate plan.toml --json").env_clear());
    let home =
        RunOutput::of(std::process::Command::new("bash").args(["--norc", "-c", "echo ~"]).env_clear()).ok().stdout;
    assert_eq!(state_dir(sandbox.command("validate plan.toml --json").env("HOME", home.trim())), bare);
    let expected = if crate::support::files::is_root() { "/var/lib/arius-run" } else { ".local/state/arius-run" };
    assert!(bare.as_str().unwrap().ends_with(expected), "{bare}");
}

#[test]
fn a_manifest_keeps_its_history_under_another_name() {
    let sandbox = Sandbox::plain_with_a_file("before = ['false']");
    sandbox.run("plan.toml").exits(1);
    std::os::unix::fs::symlink("plan.toml", sandbox.path("link.toml")).unwrap();
    sandbox.run("status link.toml").exits(1).says("photos: failing");

    // A copy is a manifest of its own, and so is a link whose relative paths lead elsewhere.
    fs::copy(sandbox.path("plan.toml"), sandbox.path("copy.toml")).unwrap();
    sandbox.run("status copy.toml").ok().says("photos: new");
    fs::create_dir(sandbox.path("other")).unwrap();
    for name in ["plan.toml", "state"] {
        std::os::unix::fs::symlink(sandbox.path(name), sandbox.path("other").join(name)).unwrap();
    }
    sandbox.run("status other/plan.toml").ok().says("photos: new");

    fs::rename(sandbox.path("plan.toml"), sandbox.path("renamed.toml")).unwrap();
    sandbox.run("renamed.toml").exits(1);
    assert_eq!(
        column(&sandbox.run("history renamed.toml --json").ok().json()["runs"], "job").as_array().unwrap().len(),
        2
    );
}
