//! What identifies this machine and our user, and the system's clock.

use std::path::PathBuf;
use std::time::Duration;

use super::os;

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(crate) fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub(crate) fn group_id() -> u32 {
    rustix::process::getegid().as_raw()
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Where systemd 258 looks for the credentials of a user's units.
pub(crate) fn user_credential_store() -> Option<PathBuf> {
    let config = match std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from) {
        Some(folder) if folder.is_absolute() => folder,
        _ => std::env::home_dir()?.join(".config"),
    };
    Some(config.join("credstore"))
}

/// A clock that never steps, and that goes on through suspend.
pub fn since_boot() -> Duration {
    let time = rustix::time::clock_gettime(os::system::BOOT_CLOCK);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
