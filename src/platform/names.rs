//! Names and paths as a snapshot holds them.

/// Splits a relative path into its folder and its last name.
pub(crate) fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memrchr(b'/', path) {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (&[], path),
    }
}
