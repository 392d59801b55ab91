//! Keeps the allocator's memory small. The static binaries use mimalloc, since musl's own allocator is slow.

/// It replaces `malloc` too, so zstd and SQLite share its memory.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(target_env = "gnu")]
pub(super) fn tune_allocator() {
    // SAFETY: mallopt only sets numbers.
    unsafe {
        // Each arena keeps freed memory of its own.
        libc::mallopt(libc::M_ARENA_MAX, crate::platform::cores().min(4) as i32);
        // A freed buffer of this size goes back to the system at once.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

#[cfg(target_env = "musl")]
pub(super) fn tune_allocator() {
    // With any delay, freed pages add half to the peak of an archive.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
}

/// Gives freed memory back to the system. Call it before a long wait.
pub(crate) fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
    #[cfg(target_env = "musl")]
    mimalloc::collect(true);
}
