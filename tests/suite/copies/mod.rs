//! Jobs with several repositories, and `copy`.

mod copy;
mod filling;
mod healing;
mod reading;
mod removal;
mod status;

use crate::support::container::Container;
use crate::support::sandbox::{Sandbox, noise};
use crate::support::siblings::SPLITTING;
use crate::support::vault::LARGE;

const ALLOW: &str = "plan.toml --json --allow-new-repository";
const SPLIT_LENGTH: usize = 400_000;

/// A large chunk and two members of a tar. Returns their length in all.
fn write_files(sandbox: &Sandbox, seed: u64) -> u64 {
    sandbox.write(format!("large-{seed}"), noise(seed, 2 * LARGE));
    sandbox.write(format!("small/first-{seed}"), noise(seed + 1000, 1000));
    sandbox.write(format!("small/second-{seed}"), noise(seed + 2000, 1000));
    2 * LARGE as u64 + 2000
}

fn cloud(container: &Container, tier: &str) -> String {
    format!("{}tier = '{tier}'\nencrypt = false\n", container.toml())
}
