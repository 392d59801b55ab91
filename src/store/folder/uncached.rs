//! Reading a blob back from the disk rather than from memory.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::platform;

/// Drops a blob's body from the page cache, so that the next read of it comes from the disk.
///
/// An absent blob is no error here: the read that follows reports it.
pub fn drop_from_page_cache(root: &Path, name: &str) -> io::Result<()> {
    let Some(file) = super::if_present(File::open(root.join(name)))? else {
        return Ok(());
    };
    // The kernel keeps pages that are not written yet, as after the repository was copied here.
    file.sync_data()?;
    platform::uncache(&file);
    Ok(())
}
