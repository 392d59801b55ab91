//! Finds the processes that a child has started.
//!
//! On a terminal they share our own process group, so a signal to a group cannot be used to end them.

use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};

use crate::platform::unix::os::processes;

/// An environment variable that holds our process id. It identifies descendants whose parent has died.
pub(super) const MARKER: &str = "ARIUS_RUN_PID";

/// A child and its descendants. Daemons, such as that of a FUSE mount, have left the session and are no part of it.
pub(crate) struct Family {
    /// `None` if the system does not show it.
    child: Option<Process>,
    members: Vec<Process>,
}

#[derive(Clone, Copy)]
pub(crate) struct Process {
    pub id: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// The start time, in the system's own unit. It tells a process from a later one with the same id.
    pub started: u64,
    pub is_zombie: bool,
}

impl Family {
    /// The child must not have been waited for yet.
    pub(crate) fn of(child: &Child) -> Self {
        Self { child: processes::describe(child.id() as i32), members: Vec::new() }
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        self.refresh();
        for pid in self.members.iter().filter_map(|member| Pid::from_raw(member.id)) {
            // It may have ended by itself, or have become another user.
            let _ = kill_process(pid, signal);
        }
    }

    pub(crate) fn is_alive(&mut self) -> bool {
        self.refresh();
        !self.members.is_empty()
    }

    fn refresh(&mut self) {
        let Some(child) = self.child else { return };
        let mut members = Vec::new();
        let mut others = Vec::new();
        for process in processes::all_ids().filter_map(processes::describe) {
            if process.is_zombie || process.session != child.session || process.started < child.started {
                continue;
            }
            if self.is_member(&process, &child) {
                members.push(process);
            } else {
                others.push(process);
            }
        }
        // The children of members are members too, and so on down.
        let mut next = 0;
        while next < members.len() {
            let parent = members[next].id;
            members.extend(others.extract_if(.., |process| process.parent == parent));
            next += 1;
        }
        self.members = members;
    }

    /// Whether something other than its parent shows that the process belongs to the family.
    fn is_member(&self, process: &Process, child: &Process) -> bool {
        process.is(child)
            || process.group == child.id
            || self.members.iter().any(|member| process.is(member))
            || process.has_marker()
    }
}

impl Process {
    fn is(&self, other: &Self) -> bool {
        self.id == other.id && self.started == other.started
    }

    fn has_marker(&self) -> bool {
        let marker = format!("{MARKER}={}", std::process::id());
        let environment = processes::environment(self.id).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable == marker.as_bytes())
    }
}
