//! A command's output as a source.

use std::fs;

use rustix::process::Signal;

use super::{archived_files, restore, set_repository_and_sources, set_sources, snapshots, with_sources};
use crate::support::files::{contents_under, mode_of, names_in, peak_memory, snapshot_of, text_of};
use crate::support::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox, noise};

/// The output sorts between the two folders.
const WITH_SCRIPT: &str = "{ mail = 'source/m', 'n.sql' = { command = ['sh', 'script'] }, photos = 'source/p' }";
const ONLY_SCRIPT: &str = "{ 'n.sql' = { command = ['sh', 'script'] } }";

fn with_script(source: &str, script: &str, job: &str) -> Sandbox {
    let sandbox = with_sources(source, job);
    set_script(&sandbox, script);
    sandbox
}

fn set_script(sandbox: &Sandbox, script: &str) {
    fs::write(sandbox.path("script"), script).unwrap();
}

#[track_caller]
fn restored_output(sandbox: &Sandbox, exit_code: i32) -> String {
    restore(sandbox, exit_code);
    text_of(sandbox.path("back/n.sql"))
}

/// Whether the process whose id the script wrote to the file `pid` is still running.
fn is_running(sandbox: &Sandbox) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", text_of(sandbox.path("pid")).trim()));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn output_is_a_private_file_and_makes_a_snapshot_only_when_it_changes() {
    let source = "{ a = { command = ['printf', '%s', '$HOME; *'] }, mail = 'source/m', \
                  'n.sql' = { command = ['sh', 'script'] }, z = { command = ['pwd'] } }";
    let sandbox = with_script(source, "echo first; echo a remark >&2; cat", "");
    sandbox.run("plan.toml").ok().says("a remark");
    assert_eq!(restored_output(&sandbox, 0), "first\n");
    assert_eq!(mode_of(sandbox.path("back/n.sql")), 0o600);
    assert_eq!(text_of(sandbox.path("back/a")), "$HOME; *");
    assert_eq!(text_of(sandbox.path("back/z")).trim(), sandbox.path("").to_str().unwrap().trim_end_matches('/'));

    assert!(sandbox.archive()["report"]["snapshot"].is_null());
    set_script(&sandbox, "echo second");
    snapshot_of(&sandbox.archive());
    assert_eq!(restored_output(&sandbox, 0), "second\n");
    sandbox.run("check plan.toml --read-data").ok();
}

#[test]
fn large_output_streams_in_little_memory_and_an_insertion_stores_little() {
    let sandbox = with_script(ONLY_SCRIPT, "head -c 200000000 /dev/zero; cat dump", "");
    let mut dump = noise(1, 8 << 20);
    fs::write(sandbox.path("dump"), &dump).unwrap();
    assert!(peak_memory(&sandbox, "plan.toml", None) < 128 << 20);

    set_script(&sandbox, "cat dump");
    dump.splice(4_000_000..4_000_000, *b"a new row");
    fs::write(sandbox.path("dump"), &dump).unwrap();
    let step = sandbox.run("plan.toml --allow-shrink --json").ok().first_step();
    assert!(step["report"]["new_bytes"].as_u64().unwrap() < 1 << 20, "{step}");
    restore(&sandbox, 0);
    assert!(fs::read(sandbox.path("back/n.sql")).unwrap() == dump);
}

#[test]
fn a_command_that_fails_keeps_its_last_version_and_the_rest_is_archived() {
    let job = "steps = ['archive', 'cleanup']\nkeep = { last = 1 }\non-failure = ['touch', 'alarm']";
    let sandbox = with_script(WITH_SCRIPT, "echo good", job);
    sandbox.archive();
    let failures = [
        ("echo half; exit 7", "exit status: 7"),
        ("echo half; kill -9 $$", "SIGKILL"),
        ("echo half; exec >&-; sleep 0.2; exit 8", "exit status: 8"),
        ("echo half; sleep 60 & echo $! > pid; exit 9", "exit status: 9"),
    ];
    for (script, cause) in failures {
        set_script(&sandbox, script);
        sandbox.write("m/inbox", script);
        sandbox.run("plan.toml").exits(1).says("n.sql").says(cause).says("carried over");
        assert_eq!(restored_output(&sandbox, 3), "good\n");
        assert_eq!(text_of(sandbox.path("back/mail/inbox")), script);
    }
    assert!(!is_running(&sandbox));
    assert!(sandbox.path("alarm").exists());
    sandbox.run("status plan.toml").says("n.sql").says("exit status: 9");

    set_script(&sandbox, "echo mended");
    assert_eq!(sandbox.archive()["report"]["complete"], true);
    assert_eq!(restored_output(&sandbox, 0), "mended\n");
}

#[test]
fn a_command_that_never_worked_is_left_out_and_alone_makes_no_snapshot() {
    let sandbox = with_sources("{ 'n.sql' = { command = ['no-such-program', 'a-token'] } }", "");
    let ran = sandbox.run("plan.toml").exits(1).says("cannot start `no-such-program`");
    assert!(!ran.stderr.contains("a-token"));
    assert!(!sandbox.path("vault/snapshots").exists() || snapshots(&sandbox) == 0);

    set_sources(&sandbox, WITH_SCRIPT, "");
    set_script(&sandbox, "echo half; exit 1");
    sandbox.run("plan.toml").exits(1).says("left out");
    restore(&sandbox, 3);
    assert_eq!(names_in(sandbox.path("back")), ["mail", "photos"]);
}

#[test]
fn output_that_is_empty_or_has_shrunk_is_held_back_until_it_is_allowed() {
    let sandbox = with_script(WITH_SCRIPT, "true", "");
    sandbox.run("plan.toml").exits(1).says("printed nothing").says("--allow-shrink");
    set_script(&sandbox, "printf %01000d 0");
    sandbox.archive();
    for (script, cause) in [("true", "printed nothing"), ("printf %0499d 0", "from 1000 bytes to 499")] {
        set_script(&sandbox, script);
        sandbox.lose_state();
        sandbox.run("plan.toml").exits(1).says(cause).says("--allow-shrink");
        assert_eq!(restored_output(&sandbox, 3).len(), 1000);
    }
    set_script(&sandbox, "printf %0500d 0");
    sandbox.archive();

    set_script(&sandbox, "true");
    sandbox.run("plan.toml --allow-shrink").ok();
    sandbox.archive();
    assert_eq!(restored_output(&sandbox, 0), "");
    set_script(&sandbox, "exit 1");
    sandbox.run("plan.toml --allow-shrink").exits(1);
}

#[test]
fn dropping_a_command_or_making_it_a_folder_needs_consent() {
    let sandbox = with_script(WITH_SCRIPT, "echo rows", "");
    sandbox.archive();
    set_sources(&sandbox, "{ mail = 'source/m', photos = 'source/p' }", "");
    sandbox.run("plan.toml").exits(1).says("no longer has its source n.sql");
    set_sources(&sandbox, "{ mail = 'source/m', 'n.sql' = 'source/m', photos = 'source/p' }", "");
    sandbox.run("plan.toml").exits(1).says("--allow-moved-source");
    sandbox.run("plan.toml --allow-moved-source").ok();

    set_sources(&sandbox, WITH_SCRIPT, "");
    set_script(&sandbox, "exit 1");
    sandbox.run("plan.toml --allow-moved-source").exits(1).says("left out");
    sandbox.run("check plan.toml").ok();
}

#[test]
fn a_stop_or_a_timeout_ends_the_command_with_its_children_and_keeps_none_of_its_output() {
    let sandbox = with_script(WITH_SCRIPT, "echo good", "");
    sandbox.archive();
    set_script(&sandbox, "trap 'exit 0' TERM; echo half; sleep 600 & echo $! > new-pid; mv new-pid pid; wait");
    let running = sandbox.in_background("plan.toml");
    running.until(|| sandbox.path("pid").exists());
    running.end_with(Signal::TERM).exits(75);
    assert!(!is_running(&sandbox));

    set_sources(&sandbox, WITH_SCRIPT, "timeout = '1s'");
    sandbox.run("plan.toml").exits(75).says("time ran out");
    assert!(!is_running(&sandbox));
    assert_eq!(restored_output(&sandbox, 0), "good\n");
}

#[test]
fn a_stopped_run_publishes_the_output_of_the_commands_that_had_ended() {
    let source = "{ a = 'source/m', 'n.sql' = { command = ['echo', 'rows'] }, z = { command = ['sh', 'script'] } }";
    let sandbox = with_script(source, "echo half; touch started; sleep 600", "");
    let running = sandbox.in_background("plan.toml");
    running.until(|| sandbox.path("started").exists());
    running.end_with(Signal::TERM).exits(75).says("partial snapshot");
    assert_eq!(restored_output(&sandbox, 3), "rows\n");
    assert_eq!(names_in(sandbox.path("back")), ["n.sql"]);

    set_script(&sandbox, "echo whole");
    sandbox.archive();
    assert_eq!(archived_files(&sandbox), ["a/inbox", "n.sql", "z"]);
}

#[test]
fn output_that_a_process_left_behind_holds_open_is_not_taken_for_whole() {
    let sandbox = with_script(ONLY_SCRIPT, "echo half; sleep 600 & echo $! > pid", "");
    sandbox.run("plan.toml").exits(1).says("left a process behind");
    assert!(!is_running(&sandbox));
}

#[test]
fn a_dry_run_starts_no_command() {
    let sandbox = with_script(WITH_SCRIPT, "touch ran; echo rows", "");
    sandbox.run("plan.toml --dry-run").ok().says("n.sql: would run `sh`");
    assert!(!sandbox.path("ran").exists());
    sandbox.archive();
    fs::remove_file(sandbox.path("ran")).unwrap();
    sandbox.run("plan.toml --dry-run").ok().says("no change: 3 files");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_command_gets_its_own_variables_and_none_of_our_secrets() {
    let sandbox = with_script(ONLY_SCRIPT, "env | tee seen", "");
    set_repository_and_sources(&sandbox, "path = 'vault'\npassphrase = { env = 'VAULT_PASS' }", ONLY_SCRIPT, "");
    RunOutput::of(sandbox.command("plan.toml").env("VAULT_PASS", "ours alone").env("PGUSER", "app")).ok();
    let seen = text_of(sandbox.path("seen"));
    assert!(seen.contains("PGUSER=app") && !seen.contains("ours alone"), "{seen}");
}

#[test]
fn removal_spares_what_a_command_needs_and_gives_its_output_no_pointer() {
    let source = "{ mail = 'source/m', 'n.sql' = { command = ['sh', 'source/m/dump.sh'] } }";
    let sandbox = with_sources(source, "remove-local = true\nremove-after = '0s'");
    sandbox.write("m/dump.sh", "echo rows");
    for _ in 0..2 {
        sandbox.archive();
    }
    assert_eq!(names_in(sandbox.source("m")), ["dump.sh", "inbox.pointer.arius"]);
    assert_eq!(archived_files(&sandbox), ["mail/dump.sh", "mail/inbox", "n.sql"]);
}

#[test]
fn a_command_that_cannot_work_is_refused_with_the_way_out() {
    let cases = [
        ("", "{ db.sql = { command = ['true'] } }", "", "a name with a dot needs quotes"),
        ("", "{ command = ['true'] }", "", "a name with its folder or command"),
        ("", "{ db = { command = 'pg_dump app' } }", "", "a list in [brackets]"),
        ("", "{ db = { command = [] } }", "", "job.home.source.db.command: expected a program"),
        ("", ONLY_SCRIPT, "watch = true", "cannot be watched"),
        ("shared-with-arius = true", ONLY_SCRIPT, "", "a `before` hook"),
    ];
    let sandbox = Sandbox::new();
    for (repository, source, job, cause) in cases {
        set_repository_and_sources(&sandbox, &format!("{PLAIN_FOLDER}{repository}"), source, job);
        sandbox.run("validate plan.toml").exits(2).says(cause);
    }
}

#[test]
fn a_unit_waits_for_every_folder_and_leaves_a_command_unconfined() {
    let sandbox = with_sources(WITH_SCRIPT, "schedule = 'daily'");
    sandbox.run("systemd plan.toml --out units").ok();
    let units = String::from_utf8(contents_under(sandbox.path("units")).into_values().flatten().collect()).unwrap();
    assert!(units.contains("Not confined"), "{units}");
    for folder in ["m", "p"] {
        let is_waited_for =
            |line: &str| line.starts_with("RequiresMountsFor") && line.contains(&format!("source/{folder}"));
        assert!(units.lines().any(is_waited_for), "{units}");
    }
}
