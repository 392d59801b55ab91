//! Limits how fast a password, a token or a passphrase can be guessed.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_mins(5);
const MAX_FAILURES_OF_ONE_ADDRESS: usize = 5;
/// A guesser may have many addresses.
const MAX_FAILURES: usize = 50;

#[derive(Default)]
pub(super) struct Attempts {
    /// Those within the window, oldest first.
    failures: Mutex<Vec<Attempt>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Attempt {
    peer: IpAddr,
    time: Instant,
}

#[derive(Debug)]
pub(super) struct TooManyAttempts {
    pub(super) wait: Duration,
}

impl Attempts {
    /// An attempt counts as failed until it is forgiven, so that many at once gain nothing.
    pub(super) fn begin(&self, peer: IpAddr, now: Instant) -> Result<Attempt, TooManyAttempts> {
        let mut failures = self.failures.lock();
        failures.retain(|failure| now.duration_since(failure.time) < WINDOW);
        let own: Vec<_> = failures.iter().filter(|failure| failure.peer == peer).collect();
        let oldest = if own.len() >= MAX_FAILURES_OF_ONE_ADDRESS {
            own[0]
        } else if failures.len() >= MAX_FAILURES {
            &failures[0]
        } else {
            let attempt = Attempt { peer, time: now };
            failures.push(attempt);
            return Ok(attempt);
        };
        Err(TooManyAttempts { wait: WINDOW.saturating_sub(now.duration_since(oldest.time)) })
    }

    pub(super) fn forgive(&self, attempt: Attempt) {
        self.failures.lock().retain(|failure| *failure != attempt);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_are_limited_for_each_address_and_for_all_until_they_are_old() {
        let attempts = Attempts::default();
        let start = Instant::now();
        let begin = |host: u8, now| attempts.begin(IpAddr::from([127, 0, 0, host]), now);
        attempts.forgive(begin(1, start).unwrap());
        for host in 1..=10 {
            assert_eq!((0..9).filter(|_| begin(host, start).is_ok()).count(), MAX_FAILURES_OF_ONE_ADDRESS);
        }
        assert_eq!(begin(11, start + WINDOW / 2).err().unwrap().wait, WINDOW / 2);
        assert!(begin(1, start + WINDOW).is_ok());
    }
}
