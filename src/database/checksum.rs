//! Checksums for rows, since SQLite does not notice a flipped bit in a value.

use xxhash_rust::xxh3::xxh3_64;

/// Prefixes a value with a checksum of it and its key.
pub(crate) fn add_checksum(key: &[u8], value: &[u8]) -> Vec<u8> {
    [&checksum(key, value)[..], value].concat()
}

/// The value behind the checksum. `None` means that the row is damaged, or belongs to another key.
pub(crate) fn verify_checksum<'a>(key: &[u8], row: &'a [u8]) -> Option<&'a [u8]> {
    let (stored, value) = row.split_first_chunk()?;
    if *stored == checksum(key, value) { Some(value) } else { None }
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 8] {
    // Without the rotation, a key and its value could be swapped.
    (xxh3_64(key).rotate_left(1) ^ xxh3_64(value)).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_that_is_changed_cut_or_under_another_key_is_refused() {
        let row = add_checksum(b"key", b"value");
        assert_eq!(verify_checksum(b"key", &row), Some(&b"value"[..]));
        assert_eq!(verify_checksum(b"other", &row), None);
        for position in 0..row.len() {
            let mut changed = row.clone();
            changed[position] ^= 1;
            assert_eq!(verify_checksum(b"key", &changed), None);
            assert_eq!(verify_checksum(b"key", &row[..position]), None);
        }
    }
}
