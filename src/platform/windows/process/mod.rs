//! Other processes: running a child, and ending it with all that it started.

mod child;
mod pipe;

pub(crate) use child::{Family, end, is_interrupted, prepare_child, terminal_is_shared};
pub(crate) use pipe::{is_readable_within, large_pipe};

/// A process id proves nothing here, since nothing tells which boot it is from. A lock on a file does.
pub(crate) fn is_gone(_pid: u64) -> bool {
    false
}

pub(crate) fn pid_namespace() -> Option<String> {
    None
}
