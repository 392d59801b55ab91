//! Setting up, schedules, other programs, and the web interface.

use std::fs;

use rustix::process::Signal;

use crate::site::{SERVE, Site};
use crate::support::background::Background;
use crate::support::files::{mode_of, text_of};
use crate::support::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox, noise};
use crate::wine::{drive, needed, windows_path};

#[test]
fn init_writes_a_manifest_that_runs_and_a_private_passphrase() {
    let sandbox = Sandbox::plain_with_a_file("");
    let init = r"init new.toml --source .\source --path .\vault --schedule daily";
    sandbox.windows(init).ok().says("arius-run new.toml --due");
    // Wine shows the rights of the administrators as those of the group.
    assert_eq!(mode_of(sandbox.path("new.pass")) & 0o007, 0);
    assert_ne!(mode_of(sandbox.path("new.toml")) & 0o007, 0);

    let state_home = tempfile::tempdir_in(drive("c:")).unwrap();
    let in_state_home = format!(r"set LOCALAPPDATA=C:\{}", state_home.path().file_name().unwrap().display());
    let program = windows_path(needed("ARIUS_WINDOWS_EXE").as_ref());
    fs::write(sandbox.path("run.bat"), format!("{in_state_home}\r\n{program} new.toml\r\n")).unwrap();
    RunOutput::of(sandbox.wine("cmd").args(["/c", "run.bat"])).ok().says("1 file");
    assert!(state_home.path().join("arius-run/journal.sqlite").exists());
}

#[test]
fn only_a_job_that_is_due_runs() {
    let sandbox = Sandbox::plain_with_a_file("schedule = 'daily'");
    for now in ["2030-01-01T10:00:00Z", "2030-01-01T11:00:00Z", "2030-01-02T10:00:00Z"] {
        RunOutput::of(sandbox.windows_command("plan.toml --due").env("ARIUS_RUN_NOW", now)).ok();
    }
    assert_eq!(sandbox.windows("history plan.toml --json").ok().json()["runs"].as_array().unwrap().len(), 2);
}

#[test]
fn what_windows_lacks_is_refused_by_name() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.windows("mount plan.toml here").exits(2).says("FUSE of Linux, which Windows lacks");
    sandbox.windows("systemd plan.toml --out units").exits(2).says("Windows has no systemd");
    sandbox.configure("path = 'vault'\npassphrase = { credential = 'vault' }", "");
    sandbox.windows("plan.toml").exits(2).says("Windows has no systemd");
}

#[test]
fn hooks_run_and_a_command_is_a_source() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, r"after = ['.\after.bat']");
    fs::write(sandbox.path("after.bat"), "@echo %ARIUS_RUN_FILES% files>after.txt\r\n").unwrap();
    let dump = hex::encode(noise(1, 3 << 20));
    fs::write(sandbox.path("dump.txt"), &dump).unwrap();
    let manifest = text_of(sandbox.path("plan.toml"));
    let with_command = |words: &str| manifest.replace("'source'", &format!("{{ dump = {{ command = {words} }} }}"));

    sandbox.set_manifest(&with_command("['cmd', '/c', 'type dump.txt']"));
    sandbox.archive_on_windows();
    assert!(sandbox.run("cat plan.toml dump").ok().stdout == dump);
    assert_eq!(text_of(sandbox.path("after.txt")).trim(), "1 files");

    sandbox.set_manifest(&with_command("['cmd', '/c', 'echo half & exit 7']"));
    assert_ne!(sandbox.windows("plan.toml").says("exit code: 7").code, Some(0));
    assert!(sandbox.run("cat plan.toml dump").stdout == dump);
}

#[test]
fn ctrl_c_ends_a_hook_and_status_sees_the_run_meanwhile() {
    let sandbox = Sandbox::plain_with_a_file(r"before = ['.\forever.bat']");
    fs::write(sandbox.path("forever.bat"), "@echo off\r\necho waiting\r\n:again\r\ngoto again\r\n").unwrap();
    let run = Background::start(&mut sandbox.windows_command("plan.toml"));
    run.until_it_says("waiting");
    sandbox.windows("status plan.toml").says("running");
    run.end_with(Signal::INT).exits(75);
}

#[test]
fn serve_watches_restores_and_saves_settings() {
    let sandbox = Sandbox::plain_with_a_file("watch = { settle = '1s', min-interval = '1s' }");
    let site = Site::logged_in(&mut sandbox.windows_command(SERVE));
    site.until("/files", "first.txt");
    sandbox.write("second.txt", "second");
    site.until("/files", "second.txt");
    assert_eq!(site.get(&site.about("/download", "second.txt")).text(), "second");

    let question = site.get(&format!("{}&place=replacing", site.about("/restore", "first.txt"))).is(200);
    site.submit(&question, "/restores", &[]).is(303);
    site.until("/restores", "Done</span>");

    let form = site.get("/job/settings?job=photos");
    site.submit(&form, "/job/settings", &[("on-disk", "files"), ("frequency", "never"), ("fast-hash", "on")]).is(303);
    assert!(text_of(sandbox.path("plan.toml")).contains("fast-hash = true"));
    site.server.end_with(Signal::INT).ok();
}
