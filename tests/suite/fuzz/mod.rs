//! A seeded mutation fuzzer for every parser of stored bytes. `docs/testing.md` has the method.

mod engine;
mod mutate;
mod parsers;

use crate::support::scale::number_from;
use engine::fuzz;
