//! A real systemd that shares no file, process, network or control group with the host.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::support::sandbox::{RunOutput, binary};

/// This limit only turns a hang into a failure.
const GIVE_UP: Duration = Duration::from_secs(45);

pub struct Machine {
    unshare: Child,
    control_group: PathBuf,
    _root: TempDir,
}

impl Machine {
    pub fn boot() -> Self {
        let root = tempfile::tempdir().unwrap();
        let name = format!("arius-run-test{}", root.path().file_name().unwrap().display());
        let control_group = own_control_group().join(name);
        fs::create_dir(&control_group).expect("this test needs root");
        let join_group_and_unshare = "echo $$ > \"$0/cgroup.procs\" && \
            exec unshare --mount --pid --net --ipc --uts --cgroup --fork --kill-child \"$@\"";
        let mut command = Command::new("sh");
        command.args(["-c", join_group_and_unshare]).arg(&control_group);
        command.args(["sh", "-c", include_str!("boot.sh"), "boot"]);
        command.arg(root.path()).arg(binary());
        let log = NamedTempFile::new().unwrap();
        let unshare = command.stdin(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
        let machine = Self { unshare, control_group, _root: root };

        // Until it has its own root, a command would reach the host's files.
        let start = Instant::now();
        while !machine.has_started_systemd() {
            assert!(start.elapsed() < GIVE_UP, "systemd did not start: {}", fs::read_to_string(&log).unwrap());
            std::thread::sleep(Duration::from_millis(20));
        }
        machine.until("systemctl is-active multi-user.target");
        machine
    }

    /// Runs a shell script inside, as root. It ends at the first command that fails.
    pub fn run(&self, script: &str) -> RunOutput {
        let mut command = Command::new("nsenter");
        command.args(["--all", "--target", &self.init().unwrap().to_string(), "sh", "-ec", script]);
        command.env_clear().env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin").env("HOME", "/root");
        RunOutput::of(command.stdin(Stdio::null()))
    }

    #[track_caller]
    pub fn until(&self, script: &str) {
        let start = Instant::now();
        while self.run(script).code != Some(0) {
            if start.elapsed() > GIVE_UP {
                panic!("waited in vain for: {script}\n{}", self.run("cat /var/log/*; systemctl --all").stdout);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.outside(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Makes one of the host's loop devices appear at `path`.
    pub fn plug_in(&self, device: &str, path: &str) {
        RunOutput::of(Command::new("cp").args(["-a", device]).arg(self.outside(path))).ok();
    }

    fn outside(&self, path: &str) -> PathBuf {
        PathBuf::from(format!("/proc/{}/root{path}", self.init().unwrap()))
    }

    fn init(&self) -> Option<i32> {
        let children = RunOutput::of(Command::new("pgrep").args(["--parent", &self.unshare.id().to_string()]));
        children.stdout.trim().parse().ok()
    }

    fn has_started_systemd(&self) -> bool {
        let Some(pid) = self.init() else { return false };
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "systemd\n")
    }
}

impl Drop for Machine {
    /// The kernel ends every process of the namespace with its first one, and the mounts go with them.
    fn drop(&mut self) {
        match self.init().and_then(Pid::from_raw) {
            Some(init) => drop(kill_process(init, Signal::KILL)),
            None => drop(self.unshare.kill()),
        }
        let _ = self.unshare.wait();
        remove_control_group(&self.control_group);
    }
}

fn own_control_group() -> PathBuf {
    let mounts =
        RunOutput::of(Command::new("findmnt").args(["--noheadings", "--output=TARGET", "--types=cgroup2"])).ok();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
    Path::new(mounts.stdout.lines().next().unwrap()).join(own)
}

fn remove_control_group(group: &Path) {
    for entry in fs::read_dir(group).into_iter().flatten().flatten() {
        if entry.path().is_dir() {
            remove_control_group(&entry.path());
        }
    }
    let _ = fs::remove_dir(group);
}
