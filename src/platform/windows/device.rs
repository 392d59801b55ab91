//! The number of the device that a node stands for. Windows has no nodes, but a snapshot from Linux may.

use crate::platform::DeviceNumber;

/// In hex digits, Linux lays the number out as `MMMMMmmmmmmMMMmm`.
impl From<u64> for DeviceNumber {
    fn from(number: u64) -> Self {
        let major = (number >> 32 & 0xffff_f000) | (number >> 8 & 0xfff);
        let minor = (number >> 12 & 0xffff_ff00) | (number & 0xff);
        Self { major: major as u32, minor: minor as u32 }
    }
}
