//! Setting up odd files, and running the binary as someone else or with mounts of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags};
use serde_json::Value;

use super::sandbox::{RunOutput, Sandbox, binary};

pub const NOBODY: u32 = 65_534;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Lets the clock that stamps files tick, so that what was just written counts as being at rest.
pub fn let_files_rest() {
    std::thread::sleep(Duration::from_millis(40));
}

pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

pub fn mode_of(path: impl AsRef<Path>) -> u32 {
    path.as_ref().symlink_metadata().unwrap().mode() & 0o7777
}

pub fn mtime_of(path: impl AsRef<Path>) -> (i64, i64) {
    let stat = path.as_ref().symlink_metadata().unwrap();
    (stat.mtime(), stat.mtime_nsec())
}

/// Does not follow a symlink.
pub fn set_mtime(path: impl AsRef<Path>, (tv_sec, tv_nsec): (i64, i64)) {
    let time = Timespec { tv_sec, tv_nsec };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path.as_ref(), &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
}

pub fn set_xattr(path: impl AsRef<Path>, name: &str, value: &[u8]) {
    rustix::fs::lsetxattr(path.as_ref(), name, value, XattrFlags::empty()).unwrap();
}

/// Gives `user` every right, in the `access` or the `default` ACL. The group gets none.
pub fn grant(path: impl AsRef<Path>, acl: &str, user: u32) {
    let entries = [(1u16, 7u16, u32::MAX), (2, 7, user), (4, 0, u32::MAX), (16, 7, u32::MAX), (32, 0, u32::MAX)];
    let mut value = 2u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        value.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    set_xattr(path, &format!("system.posix_acl_{acl}"), &value);
}

pub fn make_node(path: impl AsRef<Path>, kind: rustix::fs::FileType, device: u64) {
    rustix::fs::mknodat(CWD, path.as_ref(), kind, 0o640.into(), device).unwrap();
}

/// Inverts one byte in place.
pub fn flip_byte(path: impl AsRef<Path>, offset: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}

#[track_caller]
pub fn text_of(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// Returns the names in order, and none if the folder is missing.
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let children = folder.as_ref().read_dir().into_iter().flatten();
    let mut names: Vec<_> = children.map(|child| child.unwrap().file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// The bytes of every regular file under a folder, by relative path.
pub fn contents_under(folder: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut contents = BTreeMap::new();
    for child in folder.as_ref().read_dir().unwrap().map(Result::unwrap) {
        let name = PathBuf::from(child.file_name());
        let kind = child.file_type().unwrap();
        if kind.is_dir() {
            contents.extend(contents_under(child.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else if kind.is_file() {
            contents.insert(name, fs::read(child.path()).unwrap());
        }
    }
    contents
}

/// The name of the snapshot that an archive step must have made.
#[track_caller]
pub fn snapshot_of(step: &Value) -> String {
    step["report"]["snapshot"].as_str().unwrap_or_else(|| panic!("no snapshot in {step:#}")).to_owned()
}

/// A command for another program, with the folder and the environment that the binary would get.
pub fn in_place_of_binary(sandbox: &Sandbox, program: &str) -> Command {
    let model = sandbox.command("");
    let mut command = Command::new(program);
    command.current_dir(sandbox.path("")).env_clear();
    command.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

/// Runs the binary without privileges. Under root, that hands the whole sandbox to `nobody`.
pub fn run_unprivileged(sandbox: &Sandbox, words: &str) -> RunOutput {
    if !is_root() {
        return sandbox.run(words);
    }
    RunOutput::of(Command::new("chown").args(["-hR", "65534:65534"]).arg(sandbox.path(""))).ok();
    run_as_nobody(sandbox, words)
}

pub fn run_as_nobody(sandbox: &Sandbox, words: &str) -> RunOutput {
    // The binary's own path may lead through a folder that is closed to others.
    let binary = File::open(binary()).unwrap();
    let mut command = in_place_of_binary(sandbox, &format!("/proc/self/fd/{}", binary.as_raw_fd()));
    RunOutput::of(command.args(words.split_whitespace()).uid(NOBODY).gid(NOBODY))
}

/// Runs a bash script in the sandbox, with the binary as `$RUN`. It ends at the first command that fails.
pub fn run_script(sandbox: &Sandbox, script: &str) -> RunOutput {
    RunOutput::of(in_place_of_binary(sandbox, "bash").env("RUN", binary()).args(["-ec", script]))
}

/// The same, in a mount namespace of its own. It needs root.
pub fn run_script_with_mounts(sandbox: &Sandbox, script: &str) -> RunOutput {
    let mut command = in_place_of_binary(sandbox, "unshare");
    RunOutput::of(command.env("RUN", binary()).args(["--mount", "bash", "-ec", script]))
}

/// Runs the binary, which must succeed, and returns its peak memory in KiB.
#[track_caller]
pub fn peak_memory(sandbox: &Sandbox, words: &str, most_open_files: Option<u32>) -> u64 {
    // The kernel's figure for a child includes its parent's peak, so the binary cannot be the test's own child.
    let measure = "import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=open(\"errors\", \"w\"))
print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
    let limit = most_open_files.map_or(String::new(), |count| format!("ulimit -n {count};"));
    let printed = run_script(sandbox, &format!("{limit} python3 -c '{measure}' $RUN {words}")).ok().stdout;
    let (code, peak) = printed.trim().split_once(' ').unwrap();
    assert_eq!(code, "0", "{words}: {:.300}", text_of(sandbox.path("errors")));
    peak.parse().unwrap()
}
