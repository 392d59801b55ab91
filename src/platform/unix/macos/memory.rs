//! Keeps the allocator's memory small.

use std::ffi::c_void;

unsafe extern "C" {
    fn malloc_zone_pressure_relief(zone: *mut c_void, goal: usize) -> usize;
}

/// Gives freed memory back to the system. Call it before a long wait.
pub(crate) fn release_memory() {
    // SAFETY: no zone means every zone, and no goal means as much as possible.
    unsafe { malloc_zone_pressure_relief(std::ptr::null_mut(), 0) };
}
