//! Imitations of kernels that offer less than the one that runs the tests.

use std::process::Command;

use libc::c_long;

use super::sandbox::RunOutput;
use super::seccomp;

/// The personality under which `uname` reports Linux 2.6.
const UNAME26: libc::c_ulong = 0x2_0000;
/// The last system call that Linux 4.4 brought.
const LAST_OLD_CALL: c_long = libc::SYS_mlock2;
const LAST_POSSIBLE_CALL: c_long = 511;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Real,
    /// It has an old version number, no call that is newer than Linux 4.4, and a `syncfs` that does nothing.
    Old,
    /// It answers `statx`, `renameat2` and `syncfs` with this error, as some container runtimes do.
    Refusing(i32),
}

impl Kernel {
    pub const IMITATIONS: [Self; 3] = [Self::Old, Self::Refusing(libc::ENOSYS), Self::Refusing(libc::EPERM)];

    /// An imitation needs root.
    pub fn run(self, command: &mut Command) -> RunOutput {
        println!("on the kernel {self:?}");
        // The imitation binds a thread and its children for good, so it gets a thread of its own.
        let run = || {
            self.imitate();
            RunOutput::of(command)
        };
        std::thread::scope(|scope| scope.spawn(run).join().unwrap())
    }

    fn imitate(self) {
        let answer = |call, error: i32| (call, libc::SECCOMP_RET_ERRNO | error as u32);
        match self {
            Self::Real => {}
            Self::Old => {
                // SAFETY: the call takes only a number.
                assert_ne!(unsafe { libc::personality(UNAME26) }, -1);
                let newer_calls = (LAST_OLD_CALL + 1..=LAST_POSSIBLE_CALL).map(|call| answer(call, libc::ENOSYS));
                seccomp::install(newer_calls.chain([answer(libc::SYS_syncfs, 0)]), 0);
            }
            Self::Refusing(error) => {
                let calls = [libc::SYS_statx, libc::SYS_renameat2, libc::SYS_syncfs];
                seccomp::install(calls.map(|call| answer(call, error)), 0);
            }
        }
    }
}
