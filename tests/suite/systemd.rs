//! Generated and shipped units, judged by systemd's own tools and by running their command lines.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::support::background::Background;
use crate::support::sandbox::{FOLDER, PLAIN_FOLDER, RunOutput, Sandbox, binary};

const ODD_FOLDER: &str = "it's 100% \"odd\" $HOME \\ é;";
const ODD_JOB: &str = "-a/b %n $x";

/// A scheduled job and a watched one, with as much in their names as systemd could misread.
fn odd_units(flags: &str) -> (Sandbox, Vec<PathBuf>) {
    let sandbox = Sandbox::new();
    let folder = sandbox.path(ODD_FOLDER);
    fs::create_dir_all(folder.join("in put")).unwrap();
    fs::write(folder.join("in put/a"), "a").unwrap();
    let job = "source = 'in put'\nrepository = 'main'";
    let text = format!(
        "state-dir = 'state'\n[repository.main]\n{PLAIN_FOLDER}\n\
         [job.'{ODD_JOB}']\n{job}\nschedule = '30 2 1 * mon'\n[job.live]\n{job}\nwatch = true\n[job.manual]\n{job}"
    );
    fs::write(folder.join("my plan.toml"), text).unwrap();
    let mut command = sandbox.command(&format!("systemd --out units {flags}"));
    RunOutput::of(command.arg(folder.join("my plan.toml"))).ok().says("enable --now");
    let units = files_in(&sandbox.path("units"));
    (sandbox, units)
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// The shipped templates as instances for `plan.toml`, with the sandbox in place of /etc/arius-run.
fn shipped_units(sandbox: &Sandbox) -> Vec<PathBuf> {
    fs::create_dir(sandbox.path("units")).unwrap();
    for template in files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("systemd")) {
        let text = fs::read_to_string(&template).unwrap();
        let text = text.replace("/usr/local/bin/arius-run", binary());
        let text = text.replace("/etc/arius-run/", sandbox.path("").to_str().unwrap());
        let name = template.file_name().unwrap().to_str().unwrap().replace('@', "@plan");
        fs::write(sandbox.path("units").join(name), text).unwrap();
    }
    files_in(&sandbox.path("units"))
}

/// A unit's `ExecStart`, unquoted as systemd.service(5) describes, with an empty environment.
fn command_of(unit: &Path) -> Command {
    let text = fs::read_to_string(unit).unwrap();
    let mut characters = text.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap().chars();
    let mut words = vec![String::new()];
    let mut quoted = false;
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            ' ' if !quoted => words.push(String::new()),
            '\\' | '%' | '$' => match (character, characters.next().unwrap()) {
                ('%', 'i') => words.last_mut().unwrap().push_str("plan"),
                ('%', next @ '%') | ('$', next @ '$') | ('\\', next @ ('\\' | '"')) => {
                    words.last_mut().unwrap().push(next)
                }
                special => panic!("systemd would expand {special:?}"),
            },
            _ => words.last_mut().unwrap().push(character),
        }
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env_clear().current_dir("/");
    command
}

fn assert_watches(sandbox: &Sandbox, unit: &Path) {
    let manager = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    manager.set_nonblocking(true).unwrap();
    let watcher = Background::start(command_of(unit).env("NOTIFY_SOCKET", sandbox.path("notify")));
    let mut heard = String::new();
    let mut buffer = [0; 256];
    watcher.until(|| {
        let length = manager.recv(&mut buffer).unwrap_or(0);
        heard += str::from_utf8(&buffer[..length]).unwrap();
        heard.contains(": done")
    });
    assert!(heard.starts_with("READY=1"), "{heard}");
    watcher.end_with(Signal::TERM).ok();
}

#[test]
fn generated_command_lines_run_with_an_empty_environment() {
    let (sandbox, units) = odd_units("");
    let [service, _timer, watcher] = units.as_slice() else { panic!("{units:?}") };
    RunOutput::of(&mut command_of(service)).ok().says(&format!("{ODD_JOB}: archive"));
    RunOutput::of(&mut command_of(service)).ok().says("not due");
    assert_watches(&sandbox, watcher);
}

#[test]
fn a_manifest_with_pages_gets_one_unit_that_serves_them() {
    let sandbox = Sandbox::plain_with_a_file("schedule = 'monthly'\n[web]\nlisten = '127.0.0.1:0'");
    sandbox.run("systemd plan.toml --out units").ok().says("enable --now arius-run-plan.serve.service");
    let units = files_in(&sandbox.path("units"));
    let [server] = units.as_slice() else { panic!("{units:?}") };
    assert_watches(&sandbox, server);

    sandbox.configure(PLAIN_FOLDER, "[web]\npassword = { env = 'PAGES' }");
    sandbox.run("systemd plan.toml --out units").exits(2).says("the [web] table needs PAGES");
    sandbox.configure(PLAIN_FOLDER, "[web]\npassword = { credential = 'pages' }");
    sandbox.run("systemd plan.toml --out units").ok();
    let text = fs::read_to_string(server).unwrap();
    assert!(text.contains("LoadCredential=pages:") && text.contains("AF_INET"), "{text}");
}

#[test]
fn shipped_command_lines_run_with_an_empty_environment() {
    let sandbox = Sandbox::plain_with_a_file("schedule = 'monthly'\nwatch = true");
    let units = shipped_units(&sandbox);
    let [watcher, service, _timer] = units.as_slice() else { panic!("{units:?}") };
    RunOutput::of(&mut command_of(service)).ok().says("snapshot");
    assert_watches(&sandbox, watcher);
    assert_eq!(sandbox.recorded_outcomes(), ["done", "done"]);
}

/// systemd only warns of a line that it ignores, so any word about our units is a failure.
#[track_caller]
fn assert_verified(units: &[PathBuf]) {
    let ran = RunOutput::of(Command::new("systemd-analyze").args(["verify", "--man=no"]).args(units)).ok();
    assert!(!ran.stderr.contains("arius-run"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs systemd-analyze"]
fn units_pass_systemd_analyze_verify() {
    assert_verified(&shipped_units(&Sandbox::new()));
    for flags in ["", "--user", "--env-file secrets%.env"] {
        assert_verified(&odd_units(flags).1);
    }
    let sandbox = Sandbox::new();
    for example in ["azure-nas", "inbox"] {
        let manifest = format!("{}/examples/{example}.toml", env!("CARGO_MANIFEST_DIR"));
        RunOutput::of(sandbox.command("systemd --out units").arg(manifest)).ok();
    }
    assert_verified(&files_in(&sandbox.path("units")));
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_agrees_with_our_next_run_times() {
    for schedule in [
        "hourly",
        "daily",
        "weekly",
        "monthly",
        "30 2 * * *",
        "*/20 9-17 * * mon-fri",
        "5/25 */7 * * *",
        "0 0 * * 0",
        "0 0 * * 5-7",
        "0 4 31 * *",
        "0 0 29 feb *",
        "15 6 1,15 jan,jul *",
        "0 12 13 * fri",
        "0 12 */10 * tue",
        "0 12 10 * */3",
        "0 12 1-31 * mon",
    ] {
        let sandbox = Sandbox::with(FOLDER, &format!("schedule = '{schedule}'"));
        let validated = sandbox.run_at("2030-01-30T16:30Z", "validate plan.toml --json").ok().json();
        let ours: Vec<String> = serde_json::from_value(validated["jobs"][0]["next_runs"].clone()).unwrap();
        sandbox.run("systemd plan.toml --out units").ok();
        let timer = fs::read_to_string(sandbox.path("units/arius-run-plan-photos.timer")).unwrap();
        let mut analyze = Command::new("systemd-analyze");
        analyze.args(["calendar", "--iterations=3", "--base-time=2030-01-30 16:30:00"]).env("TZ", "UTC");
        let answer =
            RunOutput::of(analyze.args(timer.lines().filter_map(|line| line.strip_prefix("OnCalendar=")))).ok();
        let times = answer.stdout.lines().filter_map(|line| line.strip_suffix(" UTC")?.rsplit_once(": "));
        let mut theirs: Vec<_> = times.map(|(_, time)| time[4..].replace(' ', "T") + "Z").collect();
        theirs.sort();
        theirs.dedup();
        assert_eq!(ours, theirs[..3], "{schedule}");
    }
}

fn service_for(sandbox: &Sandbox, flags: &str) -> String {
    sandbox.run(&format!("systemd plan.toml --out units {flags}")).ok();
    fs::read_to_string(sandbox.path("units/arius-run-plan-photos.service")).unwrap()
}

#[test]
fn a_unit_gets_its_secrets_or_is_refused() {
    let sandbox = Sandbox::with("path = 'vault'\npassphrase = { env = 'VAULT' }", "schedule = 'daily'");
    sandbox.run("systemd plan.toml --out units").exits(2).says("VAULT").says("--env-file");
    assert!(!sandbox.path("units").exists());
    assert!(service_for(&sandbox, "--env-file /etc/vault.env").contains("\nEnvironmentFile=/etc/vault.env\n"));
    sandbox.configure("path = 'vault'\npassphrase = { credential = 'vault' }", "schedule = 'daily'");
    assert!(service_for(&sandbox, "").contains("\nLoadCredential=vault:/etc/credstore/vault\n"));
    let own_store = sandbox.path(".config/credstore");
    assert!(
        service_for(&sandbox, "--user").contains(&format!("\nLoadCredential=vault:{}/vault\n", own_store.display()))
    );
}

#[test]
fn a_unit_waits_for_what_its_job_needs() {
    let sandbox = Sandbox::with(FOLDER, "schedule = 'daily'");
    let disk = sandbox.path("").canonicalize().unwrap().join("disk");
    fs::rename(sandbox.source(""), &disk).unwrap();
    std::os::unix::fs::symlink(&disk, sandbox.path("source")).unwrap();
    let unit = service_for(&sandbox, "");
    assert!(unit.contains(&format!("\nRequiresMountsFor={}\n", disk.display())), "{unit}");
    assert!(!unit.contains("network-online.target") && !unit.contains("AF_INET"));

    sandbox.configure(FOLDER, "schedule = 'daily'\nping = 'http://127.0.0.1:1/'");
    let unit = service_for(&sandbox, "");
    assert!(unit.contains("After=network-online.target") && unit.contains("AF_INET"));
}

#[test]
fn a_unit_may_write_only_what_its_job_needs_and_mounts_nothing_in_the_source() {
    let sandbox = Sandbox::new();
    // `None` if the file system is not confined. The sandbox's own folders are left out.
    let writable = |top: &str, source: &str, job: &str| {
        sandbox.set_manifest(&format!(
            "state-dir = 'state'\n{top}\n[repository.main]\n{PLAIN_FOLDER}\n\
             [job.photos]\nsource = '{source}'\nrepository = 'main'\nschedule = 'daily'\n{job}"
        ));
        let unit = service_for(&sandbox, "");
        let paths = unit.lines().filter_map(|line| line.strip_prefix("ReadWritePaths=-"));
        let paths: Vec<_> = paths.filter(|path| path.starts_with("/nas")).collect();
        unit.contains("ProtectSystem=strict").then(|| paths.join(" "))
    };
    assert_eq!(writable("", "/nas/photos", "").unwrap(), "");
    assert_eq!(writable("", "/nas/photos", "write-pointers = true").unwrap(), "/nas");
    assert_eq!(writable("metrics-file = '/nas/metrics/a.prom'", "/nas/photos", "").unwrap(), "/nas/metrics");
    assert_eq!(writable("metrics-file = '/nas/photos/metrics/a.prom'", "/nas/photos", "").unwrap(), "/nas");
    assert_eq!(writable("", "/nas", "write-pointers = true"), None);
    assert_eq!(writable("", "/home", ""), None);
    assert_eq!(writable("", "/nas/photos", "before = ['true']"), None);
}

#[test]
fn only_units_from_the_same_manifest_are_replaced() {
    let sandbox = Sandbox::new();
    sandbox.run("systemd plan.toml --out units").exits(2).says("no job has `watch` or a `schedule`");
    sandbox.configure(FOLDER, "schedule = 'daily'");
    service_for(&sandbox, "");
    fs::copy(sandbox.path("plan.toml"), sandbox.source("plan.toml")).unwrap();
    sandbox.run("systemd source/plan.toml --out units").exits(1).says("was not written from this manifest");
}
