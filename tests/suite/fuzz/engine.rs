//! The fuzzer's loop. The library's own tests include this file too.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{mutate, number_from};

/// Limits on the accepted inputs that are kept for further mutation.
const MOST_KEPT: usize = 500;
const LONGEST_KEPT: usize = 8192;

/// `check` says whether the parser accepted an input. Accepted ones are mutated further, which reaches deeper.
pub(crate) fn fuzz(name: &str, mut corpus: Vec<Vec<u8>>, check: impl Fn(&[u8]) -> bool) {
    let cases = number_from("ARIUS_FUZZ", 3000);
    let mut random = fastrand::Rng::with_seed(number_from("ARIUS_SEED", 1));
    assert!(corpus.iter().all(|valid| check(valid)), "{name} refuses a valid input");
    let valid = corpus.len();
    let mut accepted = 0;
    for _ in 0..cases {
        let among = if random.bool() { valid } else { corpus.len() };
        let mut input = corpus[random.usize(..among)].clone();
        for _ in 0..random.choice([1, 1, 1, 2, 2, 4, 8]).unwrap() {
            let donor = &corpus[random.usize(..corpus.len())];
            mutate::once(&mut input, donor, &mut random);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&input)));
        if outcome.unwrap_or_else(|_| panic!("{name} fails on b\"{}\"", input.escape_ascii())) {
            accepted += 1;
            if corpus.len() == MOST_KEPT {
                corpus.swap_remove(random.usize(valid..MOST_KEPT));
            }
            if input.len() < LONGEST_KEPT {
                corpus.push(input);
            }
        }
    }
    println!("{name}: {cases} cases, {accepted} accepted");
    assert!(0 < accepted && accepted < cases, "the mutations of {name} reach only one outcome");
}
