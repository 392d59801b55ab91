//! The number of the device that a node stands for.

/// The two halves of what `stat` gives as one number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

impl From<u64> for DeviceNumber {
    fn from(number: u64) -> Self {
        Self { major: rustix::fs::major(number), minor: rustix::fs::minor(number) }
    }
}
