//! Keeps the allocator's memory small. The static binaries use mimalloc, since musl's own allocator is slow.

/// It replaces `malloc` too, so zstd and SQLite share its memory.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Memory stays bounded if a freed buffer of this size goes back to the system at once.
const BIG_BUFFER: i32 = 1 << 20;

#[cfg(target_env = "gnu")]
pub(super) fn tune_allocator() {
    // SAFETY: mallopt only sets numbers.
    unsafe {
        // Each arena keeps freed memory of its own.
        libc::mallopt(libc::M_ARENA_MAX, crate::platform::cores().min(4) as i32);
        libc::mallopt(libc::M_MMAP_THRESHOLD, BIG_BUFFER);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

#[cfg(target_env = "musl")]
pub(super) fn tune_allocator() {
    let kibibytes = BIG_BUFFER / 1024;
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, kibibytes.into());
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
