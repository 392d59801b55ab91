//! The number of the device that a node stands for.

use crate::platform::DeviceNumber;

impl From<u64> for DeviceNumber {
    fn from(number: u64) -> Self {
        let number = number as rustix::fs::Dev;
        Self { major: rustix::fs::major(number), minor: rustix::fs::minor(number) }
    }
}
