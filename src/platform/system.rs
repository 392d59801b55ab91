//! What sets this system apart from others, and the machine's cores and randomness.

use std::sync::LazyLock;

/// The system, as messages name it.
pub(crate) const NAME: &str = cfg_select! {
    windows => "Windows",
    target_os = "macos" => "macOS",
    _ => "Linux",
};

pub(crate) const HAS_SYSTEMD: bool = cfg!(target_os = "linux");

/// Whether `remove-local` is offered. On macOS nothing proves that a file has no writer, or that a disk has its copy.
pub(crate) const CAN_REMOVE: bool = !cfg!(target_os = "macos");

/// Whether files have a read-only and a hidden flag, in place of modes and extended attributes.
pub(crate) const HAS_FILE_FLAGS: bool = cfg!(windows);

/// Whether people type paths with `\` between the names, and in any letter case.
pub(crate) const HAS_WINDOWS_PATHS: bool = cfg!(windows);

/// Whether an open file's pages can be dropped from the cache.
pub(crate) const CAN_UNCACHE: bool = cfg!(target_os = "linux");

/// Names the meaning of a file's id and change time. Those that another system recorded prove nothing here.
pub(crate) const SIGNAL_SET: u8 = cfg_select! {
    target_os = "linux" => 0,
    windows => 1,
    _ => 2,
};

/// One word for the system's shell. On Windows that is `cmd` or PowerShell, and no path holds a double quote.
pub(crate) fn quoted(word: &str) -> String {
    if cfg!(windows) { format!("\"{word}\"") } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub(crate) fn cores() -> usize {
    // The answer is kept, because asking reads several files about control groups.
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Random bytes that are fit for keys.
pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}
