//! Holds back the problems of an attempt, since a later attempt may resolve them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Event, Monitor, Observer, Problem};

/// Dropping it drops the problems unseen.
pub(crate) struct HeldProblems {
    /// It shares its progress, its counts and its notices with the monitor that it was made from.
    pub monitor: Monitor,
    holder: Arc<Holder>,
}

struct Holder {
    original: Monitor,
    problems: Mutex<Vec<Problem>>,
}

impl Observer for Holder {
    fn observe(&self, event: Event<'_>) {
        match event {
            Event::Problem(problem) => self.problems.lock().push(problem.clone()),
            Event::Notice(_) | Event::Explanation { .. } => self.original.observer.observe(event),
        }
    }

    fn wants_explanations(&self) -> bool {
        self.original.observer.wants_explanations()
    }
}

impl HeldProblems {
    pub(crate) fn new(original: &Monitor) -> Self {
        let holder = Arc::new(Holder { original: original.clone(), problems: Mutex::default() });
        let monitor = Monitor { observer: holder.clone(), problems: Arc::default(), ..original.clone() };
        Self { monitor, holder }
    }

    /// Reports them to the original monitor.
    pub(crate) fn release(self) {
        let original = &self.holder.original;
        for problem in self.holder.problems.lock().drain(..) {
            original.observer.observe(Event::Problem(&problem));
            original.problems.lock().record(problem);
        }
    }
}
