//! How running work reports its counts, its progress and the problems that it survives.

mod counters;
mod held;
mod printable;
mod problems;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::clock::{Clock, Stop};
pub use counters::Counter;
use counters::Counters;
pub(crate) use counters::Unsent;
pub(crate) use held::HeldProblems;
pub(crate) use printable::printable;
pub(crate) use problems::Problems;
pub use problems::{Problem, Severity};

/// Something that a person may want to see while the work runs.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Notice(&'a str),
    Problem(&'a Problem),
    /// What was decided about one file, and why.
    Explanation {
        path: &'a str,
        verdict: &'a str,
    },
}

/// Shows events to a person. Text arrives with control characters already escaped.
pub trait Observer: Send + Sync {
    fn observe(&self, event: Event<'_>);

    fn wants_explanations(&self) -> bool {
        false
    }
}

struct Silent;

impl Observer for Silent {
    fn observe(&self, _: Event<'_>) {}
}

/// One operation's link to the outside. Clones share their state.
#[derive(Clone)]
pub struct Monitor {
    pub clock: Clock,
    pub stop: Stop,
    observer: Arc<dyn Observer>,
    counters: Arc<Counters>,
    phase: Arc<Mutex<&'static str>>,
    problems: Arc<Mutex<Problems>>,
}

impl Default for Monitor {
    fn default() -> Self {
        Self::new(Arc::new(Silent), Clock::default(), Stop::default())
    }
}

impl Monitor {
    pub fn new(observer: Arc<dyn Observer>, clock: Clock, stop: Stop) -> Self {
        Self { clock, stop, observer, counters: Arc::default(), phase: Arc::default(), problems: Arc::default() }
    }

    /// The same operation's monitor, with another stop signal.
    pub(crate) fn with_stop(&self, stop: Stop) -> Self {
        Self { stop, ..self.clone() }
    }

    /// For a look at another repository on the side, whose counts and phases are not this operation's.
    pub(crate) fn silent(&self) -> Self {
        Self::new(Arc::new(Silent), self.clock, self.stop.clone())
    }

    pub fn add(&self, counter: Counter, amount: u64) {
        self.counters.add(counter, amount);
    }

    pub(crate) fn set(&self, counter: Counter, value: u64) {
        self.counters.set(counter, value);
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.counters.get(counter)
    }

    /// Starts an empty tally of bytes that wait for the store.
    pub(crate) fn unsent(&self) -> Unsent {
        Unsent::new(self.counters.clone())
    }

    /// Every counter but those of progress, by name.
    pub(crate) fn counts(&self) -> BTreeMap<String, u64> {
        self.counters.by_name()
    }

    /// Starts a phase, such as "archiving", with its progress at zero.
    pub(crate) fn begin(&self, phase: &'static str) {
        tracing::debug!(phase, "phase begins");
        *self.phase.lock() = phase;
        self.counters.reset_progress();
    }

    pub(crate) fn phase(&self) -> &'static str {
        *self.phase.lock()
    }

    pub(crate) fn notice(&self, message: impl Display) {
        self.observer.observe(Event::Notice(&printable(message.to_string())));
    }

    pub(crate) fn explain(&self, path: &[u8], verdict: impl Display) {
        if self.observer.wants_explanations() {
            let verdict = printable(verdict.to_string());
            self.observer.observe(Event::Explanation { path: &printable(path), verdict: &verdict });
        }
    }

    pub(crate) fn problem(&self, severity: Severity, path: impl AsRef<[u8]>, message: impl Display) {
        let problem = Problem { severity, path: printable(path), message: printable(format!("{message:#}")) };
        self.observer.observe(Event::Problem(&problem));
        self.problems.lock().record(problem);
    }

    pub(crate) fn problems(&self) -> Problems {
        self.problems.lock().clone()
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.counts()).finish()
    }
}
