//! Other processes: running a child, and finding out whether a process is still there.

mod child;
mod output;
mod program;

pub(crate) use super::sys::process::{is_gone, pid_namespace, prepare_child};
pub(crate) use super::sys::{boot_id, device_of, machine_id, mount_point_of, user_credential_store};
pub(crate) use child::{WaitError, wait_or_end};
pub(crate) use output::ChildOutput;
pub(crate) use program::Program;
