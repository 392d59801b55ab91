//! Runs a program under a seccomp filter that stops it at each call that syncs or changes a name.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::{Child, Command, Stdio};

use libc::c_long;

use crate::support::sandbox::RunOutput;
use crate::support::seccomp;

const SYNCS: [c_long; 4] = [libc::SYS_sync, libc::SYS_fsync, libc::SYS_fdatasync, libc::SYS_syncfs];
const CHANGES: &[c_long] = &[
    libc::SYS_renameat,
    libc::SYS_renameat2,
    libc::SYS_unlinkat,
    libc::SYS_linkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syncs {
    Real,
    /// Each sync succeeds and does nothing.
    Disabled,
}

/// Kills the program just before its call number `last`, if it gets that far. Also returns the number of calls.
pub fn run_until(command: &mut Command, last: usize, syncs: Syncs) -> (RunOutput, usize) {
    let (mut child, listener) = spawn_filtered(command);
    let mut calls = 0;
    while child.try_wait().unwrap().is_none() {
        let Some(call) = next_call(&listener) else { continue };
        if calls == last {
            child.kill().unwrap();
            break;
        }
        calls += 1;
        let is_skipped = syncs == Syncs::Disabled && SYNCS.contains(&c_long::from(call.data.nr));
        let flags = if is_skipped { 0 } else { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 };
        let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
        // SAFETY: the descriptor is open, and the call reads this structure. It fails only if the caller has died.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }
    (child.wait_with_output().unwrap().into(), calls)
}

/// A filter binds the thread that installs it and that thread's children, so it gets a thread of its own.
fn spawn_filtered(command: &mut Command) -> (Child, OwnedFd) {
    let spawn = || {
        let listener = install_filter();
        (command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(), listener)
    };
    std::thread::scope(|scope| scope.spawn(spawn).join().unwrap())
}

fn install_filter() -> OwnedFd {
    let rules = SYNCS.iter().chain(CHANGES).map(|call| (*call, libc::SECCOMP_RET_USER_NOTIF));
    let listener = seccomp::install(rules, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: with that flag, the result is a new descriptor.
    unsafe { OwnedFd::from_raw_fd(listener) }
}

/// Waits up to 10 ms for the program to stop at a call.
fn next_call(listener: &OwnedFd) -> Option<libc::seccomp_notif> {
    let mut poll = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: both calls get an open descriptor and a structure of the right type, for which zeros are valid.
    unsafe {
        if libc::poll(&mut poll, 1, 10) != 1 || poll.revents & libc::POLLIN == 0 {
            return None;
        }
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        (libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) == 0).then_some(call)
    }
}
