//! Ways to run many things at once in bounded memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{Builder, Scope};

use parking_lot::{Mutex, MutexGuard};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Runs `work` on up to `limit` items at a time, on threads that may block, and stops at the first error.
pub fn in_flight<T: Send, E: Send>(
    limit: usize,
    items: impl IntoIterator<Item = T, IntoIter: Send>,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let items = items.into_iter();
    let threads = limit.min(items.size_hint().1.unwrap_or(limit));
    let (items, failure) = (Mutex::new(items), Mutex::new(None));
    let next = || if failure.lock().is_some() { None } else { items.lock().next() };
    let drain = || {
        while let Some(item) = next() {
            if let Err(error) = work(item) {
                failure.lock().get_or_insert(error);
            }
        }
    };
    std::thread::scope(|scope| {
        // If the system has no more threads to give, fewer do the work.
        let _ = (1..threads).try_for_each(|_| Builder::new().spawn_scoped(scope, drain).map(drop));
        drain();
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Like [`in_flight`], with the results in the order of the items.
pub fn map_in_flight<T: Send, U: Send, E: Send>(
    limit: usize,
    items: impl IntoIterator<Item = T, IntoIter: Send>,
    work: impl Fn(T) -> Result<U, E> + Sync,
) -> Result<Vec<U>, E> {
    let results = Mutex::new(Vec::new());
    in_flight(limit, items.into_iter().enumerate(), |(at, item)| {
        work(item).map(|result| results.lock().push((at, result)))
    })?;
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(at, _)| *at);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// Like [`in_flight`], where the work on each item gives further items. Threads start as there is work for them.
pub fn spreading<T: Send, E: Send>(
    limit: usize,
    seeds: Vec<T>,
    work: impl Fn(T) -> Result<Vec<T>, E> + Sync,
) -> Result<(), E> {
    let spread =
        Spread { limit, work, state: Mutex::new(SpreadState { waiting: seeds.into(), threads: 1, outcome: Ok(()) }) };
    std::thread::scope(|scope| spread.drain(scope));
    spread.state.into_inner().outcome
}

struct Spread<T, E, F> {
    limit: usize,
    work: F,
    state: Mutex<SpreadState<T, E>>,
}

struct SpreadState<T, E> {
    waiting: VecDeque<T>,
    threads: usize,
    outcome: Result<(), E>,
}

impl<T: Send, E: Send, F: Fn(T) -> Result<Vec<T>, E> + Sync> Spread<T, E, F> {
    fn drain<'a>(&'a self, scope: &'a Scope<'a, '_>) {
        let mut state = self.state.lock();
        while state.outcome.is_ok()
            && let Some(item) = state.waiting.pop_front()
        {
            if !state.waiting.is_empty() && state.threads < self.limit {
                state.threads += usize::from(Builder::new().spawn_scoped(scope, || self.drain(scope)).is_ok());
            }
            match MutexGuard::unlocked(&mut state, || (self.work)(item)) {
                Ok(further) => state.waiting.extend(further),
                Err(error) if state.outcome.is_ok() => state.outcome = Err(error),
                Err(_) => {}
            }
        }
        state.threads -= 1;
    }
}

/// Runs two things at once, on threads that may block.
pub fn both<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

/// Makes batches on another thread, a few ahead of `take`, until one is empty or either side fails.
pub fn ahead<T: Send, E: Send>(
    mut make: impl FnMut() -> Result<Vec<T>, E> + Send,
    take: impl FnMut(Vec<T>) -> Result<(), E>,
) -> Result<(), E> {
    let (sender, receiver) = sync_channel(4);
    let make_all = move || loop {
        let batch = make()?;
        if batch.is_empty() || sender.send(batch).is_err() {
            return Ok(());
        }
    };
    let (made, taken) = both(make_all, || receiver.into_iter().try_for_each(take));
    taken.and(made)
}

/// Maps items on rayon and yields the results in order. It reads ahead until the weights reach a budget.
pub struct Ordered<I, F, U> {
    items: I,
    work: Arc<F>,
    /// Once it is set, no further work begins.
    abandoned: Arc<AtomicBool>,
    pool: Option<ThreadPool>,
    budget: u64,
    under_way: VecDeque<(u64, Receiver<U>)>,
    weight: u64,
}

impl<I, F, U> Ordered<I, F, U> {
    /// Each item comes with its weight.
    pub fn new(items: I, budget: u64, work: F) -> Self {
        Self {
            items,
            work: Arc::new(work),
            abandoned: Arc::default(),
            pool: None,
            budget,
            under_way: VecDeque::new(),
            weight: 0,
        }
    }

    /// For work that takes long or blocks. If the system has no more threads to give, the shared ones do it.
    pub fn on_own_threads(mut self) -> Self {
        self.pool = ThreadPoolBuilder::new().build().ok();
        self
    }
}

impl<T, U, I, F> Iterator for Ordered<I, F, U>
where
    T: Send + 'static,
    U: Send + 'static,
    I: Iterator<Item = (u64, T)>,
    F: Fn(T) -> U + Send + Sync + 'static,
{
    type Item = U;

    fn next(&mut self) -> Option<U> {
        while self.weight < self.budget
            && let Some((weight, item)) = self.items.next()
        {
            let (sender, receiver) = sync_channel(1);
            let (work, abandoned) = (self.work.clone(), self.abandoned.clone());
            let job = move || {
                let result = (!abandoned.load(Relaxed)).then(|| work(item));
                drop(work);
                let _ = result.map(|result| sender.send(result));
            };
            match &self.pool {
                Some(pool) => pool.spawn_fifo(job),
                None => rayon::spawn_fifo(job),
            }
            self.under_way.push_back((weight, receiver));
            self.weight += weight;
        }
        let (weight, receiver) = self.under_way.pop_front()?;
        self.weight -= weight;
        Some(receiver.recv().expect("a panic on rayon ends the process"))
    }
}

impl<I, F, U> Drop for Ordered<I, F, U> {
    /// No work may outlive the caller's lock.
    fn drop(&mut self) {
        self.abandoned.store(true, Relaxed);
        self.under_way.drain(..).for_each(|(_, receiver)| drop(receiver.recv()));
    }
}
