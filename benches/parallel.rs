//! Times the helpers of `src/parallel.rs` beside the nearest thing that rayon offers.

#[allow(unused)]
#[path = "../src/parallel.rs"]
mod parallel;

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

/// As for Azure.
const LIMIT: usize = 128;
const ROUND_TRIP: Duration = Duration::from_millis(30);
const ROUNDS: usize = 5;

fn main() {
    for requests in [1, 256] {
        let ours = || parallel::in_flight(LIMIT, 0..requests, |_| request()).unwrap();
        let with_rayon = || (0..requests).into_par_iter().with_max_len(1).try_for_each(|_| request()).unwrap();
        compare(&format!("in_flight, {requests} requests"), ours, with_rayon);
    }
    for depth in [0, 4] {
        let ours = || parallel::traverse(LIMIT, vec![depth], read_folder).unwrap();
        let with_rayon = || rayon::scope(|scope| traverse_with_rayon(scope, depth));
        compare(&format!("traverse, a tree of depth {depth}"), ours, with_rayon);
    }
    compare_results_held();
}

fn request() -> Result<(), Infallible> {
    sleep(ROUND_TRIP);
    Ok(())
}

/// A folder with `depth` levels under it has four subfolders.
fn read_folder(depth: u32) -> Result<Vec<u32>, Infallible> {
    request()?;
    Ok(if depth == 0 { Vec::new() } else { vec![depth - 1; 4] })
}

fn traverse_with_rayon(scope: &Scope<'_>, depth: u32) {
    for child in read_folder(depth).unwrap() {
        scope.spawn(move |scope| traverse_with_rayon(scope, child));
    }
}

fn own_pool() -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(LIMIT).build().unwrap()
}

fn compare(task: &str, ours: impl Fn(), with_rayon: impl Fn() + Send + Sync) {
    let ours = median_time(ours);
    let on_own_pool = median_time(|| own_pool().install(&with_rayon));
    let on_shared_pool = median_time(&with_rayon);
    println!("{task}: ours {ours:.0?}, rayon's shared pool {on_shared_pool:.0?}, a pool of {LIMIT} {on_own_pool:.0?}");
}

fn median_time(work: impl Fn()) -> Duration {
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        work();
        times.push(started.elapsed());
    }
    times.sort();
    times[ROUNDS / 2]
}

/// With a slow consumer, how many results wait at once? Rayon keeps the order only by collecting them all.
fn compare_results_held() {
    static MADE: AtomicU64 = AtomicU64::new(0);
    let make = |_item: u64| MADE.fetch_add(1, Ordering::Relaxed);
    let most_held = |results: &mut dyn Iterator<Item = u64>| {
        let mut most = 0;
        for (taken, _result) in (0..).zip(results) {
            sleep(Duration::from_micros(100));
            most = most.max(MADE.load(Ordering::Relaxed) - taken);
        }
        MADE.store(0, Ordering::Relaxed);
        most
    };
    let ours = most_held(&mut parallel::OrderedMap::new((0..1000).map(|item| (1, item)), 6, make));
    let collected: Vec<_> = (0..1000).into_par_iter().map(make).collect();
    let with_rayon = most_held(&mut collected.into_iter());
    println!("OrderedMap, results held of 1000: ours {ours}, rayon {with_rayon}");
}
