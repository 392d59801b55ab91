//! Running Windows programs in a sandbox, and reading what Wine keeps of a file's flags.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::background::Background;
use crate::support::sandbox::{RunOutput, Sandbox};

pub const READ: u32 = 0x8000_0000;
pub const WRITE: u32 = 0x4000_0000;
pub const SHARE_NOTHING: u32 = 0;
pub const SHARE_READ: u32 = 1;
pub const SHARE_ALL: u32 = 7;

pub const REMOVE_LOCAL: &str = "remove-local = true\nremove-after = '0s'";

pub fn needed(variable: &str) -> OsString {
    std::env::var_os(variable).unwrap_or_else(|| panic!("this needs ${variable}; run it with .ci/windows"))
}

/// The folder that Wine shows as the drive, such as `n:`.
pub fn drive(letter: &str) -> PathBuf {
    Path::new(&needed("WINEPREFIX")).join("dosdevices").join(letter)
}

/// The path by which a Windows program reaches one of ours.
pub fn windows_path(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', r"\")
}

pub fn is_hidden(path: impl AsRef<Path>) -> bool {
    let mut flags = [0; 16];
    let length = rustix::fs::getxattr(path.as_ref(), "user.DOSATTRIB", &mut flags[..]).unwrap_or(0);
    flags[..length] == *b"0x2"
}

fn other_program() -> &'static Path {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/windows/other_program.c");
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("other_program.exe");
        let mut compiler = Command::new("x86_64-w64-mingw32-gcc");
        RunOutput::of(compiler.args(["-Wall", "-Werror", "-o"]).arg(&program).arg(source)).ok();
        program
    });
    &PROGRAM
}

impl Sandbox {
    /// Any Windows program, in the sandbox.
    pub fn wine(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("wine");
        command.arg(program).current_dir(self.path("")).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.path("")).env("TZ", "UTC");
        command.env("WINEPREFIX", needed("WINEPREFIX")).env("WINEDEBUG", "-all").env("LANG", "C.UTF-8");
        command
    }

    /// As [`Sandbox::command`], for the Windows program.
    pub fn windows_command(&self, words: &str) -> Command {
        let mut command = self.wine(needed("ARIUS_WINDOWS_EXE"));
        command.args(words.split_whitespace());
        command
    }

    pub fn windows(&self, words: &str) -> RunOutput {
        RunOutput::of(&mut self.windows_command(words))
    }

    /// Runs the job on Windows, where it must succeed, and returns the report of its first step.
    #[track_caller]
    pub fn archive_on_windows(&self) -> Value {
        self.windows("plan.toml --json").ok().first_step()["report"].clone()
    }

    /// Sets or clears a flag, as in `+h`.
    pub fn attrib(&self, flag: &str, path: &str) {
        RunOutput::of(self.wine("attrib").args([flag, path])).ok();
    }

    /// Another program has the file open until the result is dropped.
    pub fn hold(&self, path: &str, access: u32, share: u32) -> Background {
        let mut command = self.wine(other_program());
        let holder = Background::start(command.args(["hold", path, &access.to_string(), &share.to_string()]));
        holder.until_it_says("held");
        holder
    }

    /// Another program tries again and again to open the file for writing.
    pub fn probe(&self, path: &str) -> Background {
        let prober = Background::start(self.wine(other_program()).args(["probe", path]));
        prober.until_it_says("probing");
        prober
    }
}
