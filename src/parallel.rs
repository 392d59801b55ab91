//! Ways to run many things at once in bounded memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use parking_lot::Mutex;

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
        let _ = (1..threads).try_for_each(|_| std::thread::Builder::new().spawn_scoped(scope, drain).map(drop));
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

/// Runs two things at once, on threads that may block.
pub fn both<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

/// Maps items on rayon and yields the results in order. It reads ahead until the weights reach a budget.
pub struct Ordered<I, F, U> {
    items: I,
    work: Arc<F>,
    budget: u64,
    under_way: VecDeque<(u64, Receiver<U>)>,
    weight: u64,
}

impl<I, F, U> Ordered<I, F, U> {
    /// Each item comes with its weight.
    pub fn new(items: I, budget: u64, work: F) -> Self {
        Self { items, work: Arc::new(work), budget, under_way: VecDeque::new(), weight: 0 }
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
            let work = self.work.clone();
            rayon::spawn_fifo(move || {
                let result = work(item);
                drop(work);
                let _ = sender.send(result);
            });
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
        self.under_way.drain(..).for_each(|(_, receiver)| drop(receiver.recv()));
    }
}
