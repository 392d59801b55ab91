//! Doing something at intervals while other work goes on.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

/// Dropping it ends the ticks without waiting for the next, and drops whatever they own.
pub struct Ticker(Option<(Sender<()>, JoinHandle<()>)>);

impl Ticker {
    /// Ticks only inform, so there are simply none if the system refuses a thread.
    pub fn every(interval: Duration, mut tick: impl FnMut() + Send + 'static) -> Self {
        let (alive, dropped) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            while dropped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
        });
        Self(thread.ok().map(|thread| (alive, thread)))
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            let _ = thread.join();
        }
    }
}
