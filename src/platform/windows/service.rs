//! How a long-running command is doing. The Task Scheduler has no way to be told.

pub(crate) fn notify_ready() {}

pub(crate) fn notify_status(_status: &str) {}

pub(crate) fn notify_stopping() {}
