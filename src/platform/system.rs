//! The machine's cores and its randomness.

use std::sync::LazyLock;

pub(crate) fn cores() -> usize {
    // The answer is kept, because asking reads several files about control groups.
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Random bytes that are fit for keys.
pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}
