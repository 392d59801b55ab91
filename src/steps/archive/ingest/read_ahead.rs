//! Asks the disk for a group's next files while the present one is hashed. One read for each core leaves a disk idle.
//!
//! Asking costs a second open of each file, so it is done only while reads are seen to reach the disk.

use std::collections::VecDeque;

use crate::platform;
use crate::source::scan::EntryLocation;
use crate::steps::archive::stages::Examined;

const MAX_FILES: usize = 64;
const MAX_BYTES: u64 = 8 << 20;
/// The kernel reads ahead by itself within a long file.
const MAX_BYTES_OF_FILE: u64 = 4 << 20;

pub(super) struct ReadAhead {
    /// How many of the remaining entries have been considered.
    considered: usize,
    blocks_read: u64,
}

impl ReadAhead {
    pub(super) fn new() -> Self {
        Self { considered: 0, blocks_read: platform::blocks_read_by_thread() }
    }

    /// Call it after each entry, with those that follow.
    pub(super) fn advance(&mut self, remaining: &VecDeque<(EntryLocation, Examined)>) {
        self.considered = self.considered.saturating_sub(1);
        if self.considered > 0 {
            return;
        }
        let blocks_before = std::mem::replace(&mut self.blocks_read, platform::blocks_read_by_thread());
        let is_cold = self.blocks_read > blocks_before;
        let mut bytes = 0;
        for (location, examined) in remaining.iter().take(MAX_FILES) {
            self.considered += 1;
            let Examined::Unread(file) = examined else { continue };
            if file.verdict.reuses() {
                continue;
            }
            let length = file.stat.size.min(MAX_BYTES_OF_FILE);
            if is_cold && let Ok(opened) = location.dir.open_file(location.name()) {
                platform::start_reading(&opened, 0, length);
            }
            bytes += length;
            if bytes >= MAX_BYTES {
                break;
            }
        }
    }
}
