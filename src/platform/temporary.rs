//! The names that files have for a moment in a user's folder, and how a file gets and loses such a name.

use std::io;

use serde::{Deserialize, Serialize};

use super::{Dir, FileTime, Stat, sys};

const PREFIX: &[u8] = b".arius-run-";
const HASH_DIGITS: usize = 32;
const PARTIAL_SUFFIX: &[u8] = b".partial";
const DELETION_SUFFIX: &[u8] = b".removing";

/// The name of a file that is being written. Every attempt uses the same, and so clears what a killed one left.
pub(crate) fn partial_name(name: &[u8]) -> Vec<u8> {
    derived_name(name, PARTIAL_SUFFIX)
}

/// The name that a file gets before its last check and its deletion. What a crash leaves under it is the user's data.
///
/// It follows from the file's own name, so the pointer beside it tells the next run what the file was called.
pub(crate) fn deletion_name(name: &[u8]) -> Vec<u8> {
    derived_name(name, DELETION_SUFFIX)
}

fn derived_name(name: &[u8], suffix: &[u8]) -> Vec<u8> {
    let digits = format!("{:0HASH_DIGITS$x}", xxhash_rust::xxh3::xxh3_128(name));
    [PREFIX, digits.as_bytes(), suffix].concat()
}

/// Whether this is a name from [`partial_name`]. Such a file is never the user's data.
pub(crate) fn is_partial_name(name: &[u8]) -> bool {
    is_derived_name(name, PARTIAL_SUFFIX)
}

/// Whether this is a name from [`deletion_name`].
pub(crate) fn is_deletion_name(name: &[u8]) -> bool {
    is_derived_name(name, DELETION_SUFFIX)
}

/// Whether this is a name of either kind.
pub(crate) fn is_temporary_name(name: &[u8]) -> bool {
    is_partial_name(name) || is_deletion_name(name)
}

fn is_derived_name(name: &[u8], suffix: &[u8]) -> bool {
    let digits = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(suffix));
    digits.is_some_and(|digits| digits.len() == HASH_DIGITS && digits.iter().all(u8::is_ascii_hexdigit))
}

/// What a new file may replace when it gets its name.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Replace {
    Nothing,
    Anything,
    /// The file that was there, unless it has been edited since. Its ctime says nothing, since its links may move that.
    Version {
        size: u64,
        mtime: FileTime,
    },
}

impl Replace {
    pub(crate) fn version(stat: &Stat) -> Self {
        Self::Version { size: stat.size, mtime: stat.mtime }
    }

    pub(crate) fn is_allowed(self) -> bool {
        self != Self::Nothing
    }
}

/// Why a file that was to be replaced stays.
#[derive(Debug, thiserror::Error)]
#[error("it has changed since the restore was asked for")]
pub(crate) struct EditedMeanwhile;

impl Dir {
    /// Calls `create` with the temporary name for `name`. If that name is taken, it is cleared for a second call.
    pub(crate) fn create_temporary<T>(&self, name: &[u8], create: impl Fn(&[u8]) -> io::Result<T>) -> io::Result<T> {
        let temporary = partial_name(name);
        match create(&temporary) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.remove_file(&temporary)?;
                create(&temporary)
            }
            other => other,
        }
    }

    /// Gives `name` to the file that has the temporary name for it. After a failure, that file is removed.
    pub(crate) fn rename_temporary(&self, name: &[u8], replace: Replace) -> io::Result<()> {
        let temporary = partial_name(name);
        let renamed =
            self.require_unedited(name, replace).and_then(|()| self.rename(&temporary, name, replace.is_allowed()));
        let Err(error) = renamed else {
            return Ok(());
        };
        match self.remove_file(&temporary) {
            // The file was there, so the fault may lie in the new name.
            Ok(()) => Err(explain_name_error(error)),
            Err(_) => Err(error),
        }
    }

    /// Fails with [`EditedMeanwhile`] if only one version may be replaced, and another has the name.
    pub(crate) fn require_unedited(&self, name: &[u8], replace: Replace) -> io::Result<()> {
        let is_version = matches!(replace, Replace::Version { .. });
        if is_version && self.stat(name).is_ok_and(|stat| Replace::version(&stat) != replace) {
            return Err(io::Error::other(EditedMeanwhile));
        }
        Ok(())
    }
}

/// Rewords the error of making a new name in a folder that exists, if it means that the name was refused.
pub(crate) fn explain_name_error(error: io::Error) -> io::Error {
    if sys::is_refused_name(&error) { refused_name() } else { error }
}

pub(crate) fn refused_name() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidFilename, "the file system does not accept its name")
}
