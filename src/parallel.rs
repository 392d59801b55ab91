//! Ways to run many things at once in bounded memory.
//!
//! For work that only computes, use rayon directly. Most of these functions run calls that block, such as a store's.
//! On rayon's shared pool, which has one thread for each core, such calls would allow only that many requests in
//! flight, and would keep the cores from hashing. Tokio's blocking pool cannot run work that borrows.
//! `docs/performance.md` has the measured gains.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{IntoIter, Receiver, sync_channel};
use std::thread::{self, Scope};

use parking_lot::{Mutex, MutexGuard};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Runs `work` on up to `limit` items at a time, on threads that may block, and stops at the first error.
///
/// A rayon pool of its own would fail if the system refused it one thread. Here fewer threads then do the work.
pub(crate) fn in_flight<T: Send, E: Send>(
    limit: usize,
    items: impl IntoIterator<Item = T, IntoIter: Send>,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let items = items.into_iter();
    let (_, most_items) = items.size_hint();
    let threads = limit.min(most_items.unwrap_or(limit));
    let items = Mutex::new(items);
    let first_error = Mutex::new(None);

    let worker = || {
        while first_error.lock().is_none() {
            let Some(item) = items.lock().next() else {
                return;
            };
            if let Err(error) = work(item) {
                first_error.lock().get_or_insert(error);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            if thread::Builder::new().spawn_scoped(scope, worker).is_err() {
                break;
            }
        }
        worker();
    });
    match first_error.into_inner() {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// Like [`in_flight`], with the results in the order of the items.
pub(crate) fn map_in_flight<T: Send, U: Send, E: Send>(
    limit: usize,
    items: impl IntoIterator<Item = T, IntoIter: Send>,
    work: impl Fn(T) -> Result<U, E> + Sync,
) -> Result<Vec<U>, E> {
    let results = Mutex::new(Vec::new());
    in_flight(limit, items.into_iter().enumerate(), |(position, item)| {
        let result = work(item)?;
        results.lock().push((position, result));
        Ok(())
    })?;
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(position, _)| *position);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// Like [`in_flight`], for a tree: the work on each item returns its children, which are worked on in turn.
///
/// Threads start only as there is work for them. A rayon pool would start all `limit` of them for a single item.
pub(crate) fn traverse<T: Send, E: Send>(
    limit: usize,
    roots: Vec<T>,
    work: impl Fn(T) -> Result<Vec<T>, E> + Sync,
) -> Result<(), E> {
    let state = TraversalState { queue: roots.into(), threads: 1, outcome: Ok(()) };
    let traversal = Traversal { limit, work, state: Mutex::new(state) };
    thread::scope(|scope| traversal.run_worker(scope));
    traversal.state.into_inner().outcome
}

struct Traversal<T, E, F> {
    limit: usize,
    work: F,
    state: Mutex<TraversalState<T, E>>,
}

struct TraversalState<T, E> {
    queue: VecDeque<T>,
    threads: usize,
    outcome: Result<(), E>,
}

impl<T: Send, E: Send, F: Fn(T) -> Result<Vec<T>, E> + Sync> Traversal<T, E, F> {
    /// A worker ends when the queue is empty. One that later adds to the queue starts new ones.
    fn run_worker<'a>(&'a self, scope: &'a Scope<'a, '_>) {
        let mut state = self.state.lock();
        while state.outcome.is_ok()
            && let Some(item) = state.queue.pop_front()
        {
            if !state.queue.is_empty() && state.threads < self.limit {
                let spawned = thread::Builder::new().spawn_scoped(scope, || self.run_worker(scope));
                if spawned.is_ok() {
                    state.threads += 1;
                }
            }
            match MutexGuard::unlocked(&mut state, || (self.work)(item)) {
                Ok(children) => state.queue.extend(children),
                Err(error) if state.outcome.is_ok() => state.outcome = Err(error),
                Err(_) => {}
            }
        }
        state.threads -= 1;
    }
}

/// Runs two things at once, like `rayon::join`, but on threads that may block.
pub(crate) fn join<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let thread = scope.spawn(first);
        let second_result = second();
        match thread.join() {
            Ok(first_result) => (first_result, second_result),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    })
}

/// Produces batches on another thread, a few ahead of `consume`.
///
/// The batches end at an empty one or at a failure, so `consume` has seen them all only if this succeeds.
pub(crate) fn prefetch<T: Send, E: Send>(
    mut produce: impl FnMut() -> Result<Vec<T>, E> + Send,
    consume: impl FnOnce(IntoIter<Vec<T>>) -> Result<(), E>,
) -> Result<(), E> {
    let (sender, receiver) = sync_channel(2);
    let producer = move || loop {
        let batch = produce()?;
        if batch.is_empty() || sender.send(batch).is_err() {
            return Ok(());
        }
    };
    let (produced, consumed) = join(producer, || consume(receiver.into_iter()));
    consumed?;
    produced
}

/// Maps items on rayon and yields the results in order. It reads ahead until the items' weights reach a budget.
///
/// Rayon's own `par_bridge` neither keeps the order nor bounds the memory that waiting results take.
pub(crate) struct OrderedMap<I, F, U> {
    items: I,
    work: Arc<F>,
    /// Once it is set, no further work begins.
    cancelled: Arc<AtomicBool>,
    /// `None` stands for rayon's shared pool.
    pool: Option<ThreadPool>,
    budget: u64,
    pending: VecDeque<Pending<U>>,
    pending_weight: u64,
}

/// An item whose result has not been yielded yet.
struct Pending<U> {
    weight: u64,
    result: Receiver<U>,
}

impl<T, U, I, F> OrderedMap<I, F, U>
where
    T: Send + 'static,
    U: Send + 'static,
    I: Iterator<Item = (u64, T)>,
    F: Fn(T) -> U + Send + Sync + 'static,
{
    /// Each item comes after its weight.
    pub(crate) fn new(items: I, budget: u64, work: F) -> Self {
        Self {
            items,
            work: Arc::new(work),
            cancelled: Arc::default(),
            pool: None,
            budget,
            pending: VecDeque::new(),
            pending_weight: 0,
        }
    }

    /// Use this for work that takes long or blocks. If the system has no more threads to give, the shared ones do it.
    pub(crate) fn on_own_threads(mut self) -> Self {
        self.pool = ThreadPoolBuilder::new().build().ok();
        self
    }

    fn start(&mut self, weight: u64, item: T) {
        let (sender, receiver) = sync_channel(1);
        let work = self.work.clone();
        let cancelled = self.cancelled.clone();
        let job = move || {
            let result = if cancelled.load(Relaxed) { None } else { Some(work(item)) };
            // What `work` captured must be let go before the receiver learns that this job has ended.
            drop(work);
            if let Some(result) = result {
                let _ = sender.send(result);
            }
        };
        match &self.pool {
            Some(pool) => pool.spawn_fifo(job),
            None => rayon::spawn_fifo(job),
        }
        self.pending.push_back(Pending { weight, result: receiver });
        self.pending_weight += weight;
    }
}

impl<T, U, I, F> Iterator for OrderedMap<I, F, U>
where
    T: Send + 'static,
    U: Send + 'static,
    I: Iterator<Item = (u64, T)>,
    F: Fn(T) -> U + Send + Sync + 'static,
{
    type Item = U;

    fn next(&mut self) -> Option<U> {
        while self.pending_weight < self.budget
            && let Some((weight, item)) = self.items.next()
        {
            self.start(weight, item);
        }
        let oldest = self.pending.pop_front()?;
        self.pending_weight -= oldest.weight;
        Some(oldest.result.recv().expect("a panic on rayon ends the process"))
    }
}

impl<I, F, U> Drop for OrderedMap<I, F, U> {
    /// Waits for the work under way, since none may outlive the caller's lock on the repository.
    fn drop(&mut self) {
        self.cancelled.store(true, Relaxed);
        for pending in self.pending.drain(..) {
            let _ = pending.result.recv();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[test]
    fn blocking_work_runs_as_wide_as_the_limit_and_keeps_its_order() {
        let all_started = Barrier::new(16);
        let results = map_in_flight(16, 0..64, |number| {
            all_started.wait();
            Ok::<_, ()>(number)
        });
        assert_eq!(results, Ok(Vec::from_iter(0..64)));
    }

    #[test]
    fn an_error_ends_endless_work() {
        let fail_at_100 = |number: u64| if number == 100 { Err(number) } else { Ok(()) };
        assert_eq!(in_flight(4, 0.., fail_at_100), Err(100));
        assert_eq!(prefetch(|| Ok(vec![100]), |batches| batches.flatten().try_for_each(fail_at_100)), Err(100));
    }

    #[test]
    fn every_node_of_a_tree_is_visited_once() {
        let visited = Mutex::new(Vec::new());
        let outcome = traverse(8, vec![1], |node| {
            visited.lock().push(node);
            Ok::<_, ()>(if node < 128 { vec![2 * node, 2 * node + 1] } else { Vec::new() })
        });
        assert_eq!(outcome, Ok(()));
        let mut visited = visited.into_inner();
        visited.sort_unstable();
        assert_eq!(visited, Vec::from_iter(1..256));
    }

    #[test]
    fn an_ordered_map_reads_ahead_only_to_its_budget_and_leaves_no_work_behind() {
        let started = Arc::new(AtomicUsize::new(0));
        let counter = started.clone();
        let items = (0..).map(|number| (10, number));
        let results = OrderedMap::new(items, 30, move |number: u32| {
            counter.fetch_add(1, Relaxed);
            number
        });
        assert_eq!(Vec::from_iter(results.take(5)), [0, 1, 2, 3, 4]);
        assert_eq!(Arc::strong_count(&started), 1);
        assert!(started.load(Relaxed) <= 7);
    }
}
