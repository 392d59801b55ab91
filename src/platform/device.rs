//! The number of the device that a node stands for.

/// The two halves of what `stat` gives as one number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}
