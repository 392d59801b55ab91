//! Tells systemd how a long-running command is doing. Outside systemd, nobody is listening.

use sd_notify::NotifyState;

pub(crate) fn notify_ready() {
    notify(NotifyState::Ready);
}

pub(crate) fn notify_status(status: &str) {
    notify(NotifyState::Status(status));
}

pub(crate) fn notify_stopping() {
    notify(NotifyState::Stopping);
}

fn notify(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}
