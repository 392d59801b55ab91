//! The attributes that a restored path should have, and how a path differs from them.

use serde::{Deserialize, Serialize};

use super::limits::Limits;
use crate::format::attributes::Record;
use crate::platform::{self, Attributes, FileTime, Kind};

/// Arius keeps times in steps of this many nanoseconds.
const FILETREE_TIME_STEP: i128 = 100;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum WantedAttributes {
    Recorded(Record),
    /// For a snapshot of Arius, and where the attributes are lost. The mode is a default.
    Unrecorded {
        mode: u32,
        mtime: Option<FileTime>,
    },
}

impl WantedAttributes {
    pub(crate) fn record(&self) -> Option<&Record> {
        match self {
            Self::Recorded(record) => Some(record),
            Self::Unrecorded { .. } => None,
        }
    }

    pub(crate) fn recorded_size(&self) -> Option<u64> {
        self.record().map(|record| record.size)
    }

    pub(crate) fn compare(&self, found: &Attributes, limits: Limits) -> Differences {
        match self {
            Self::Recorded(record) => compare_with_record(record, found, limits),
            // No mode was recorded, so the one that is there is as good as any.
            Self::Unrecorded { mtime, .. } => {
                let step = limits.time_step.max(FILETREE_TIME_STEP);
                let time = mtime.is_some_and(|mtime| times_differ(mtime, found.mtime, step));
                Differences { time, ..Differences::default() }
            }
        }
    }
}

fn compare_with_record(record: &Record, found: &Attributes, limits: Limits) -> Differences {
    let wanted = &record.attributes;
    let time = times_differ(wanted.mtime, found.mtime, limits.time_step);
    let mut differences = Differences { time, ..Differences::default() };
    if limits.keeps_modes
        && let Some(wanted) = &wanted.unix
        && let Some(found) = &found.unix
    {
        differences.owner = wanted.uid != found.uid || wanted.gid != found.gid;
        let is_right_mode = found.mode == wanted.mode || found.mode == wanted.mode_under(found.uid, found.gid);
        differences.mode = record.kind != Kind::Symlink && !is_right_mode;
    } else if platform::HAS_FILE_FLAGS {
        differences.mode = record.kind == Kind::File && wanted.is_read_only() != found.is_read_only();
    }
    for xattr in wanted.xattrs() {
        if found.xattrs().contains(xattr) {
            continue;
        }
        if xattr.is_privileged() {
            differences.owner = true;
        } else {
            differences.xattrs = true;
        }
    }
    if wanted.surplus_xattrs(found.xattrs()).next().is_some() {
        differences.xattrs = true;
    }
    differences
}

fn times_differ(wanted: FileTime, found: FileTime, step_nanos: i128) -> bool {
    (wanted.as_nanos() - found.as_nanos()).abs() >= step_nanos
}

/// What differs, of all that the file system can keep.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Differences {
    /// The owner, the group, or an extended attribute that only root can set.
    pub owner: bool,
    pub mode: bool,
    pub time: bool,
    pub xattrs: bool,
}

impl Differences {
    pub(crate) fn any(&self) -> bool {
        *self != Self::default()
    }

    /// Whether the user who restores could mend any of them.
    pub(crate) fn any_mendable(&self) -> bool {
        self.mode || self.time || self.xattrs || (self.owner && platform::is_root())
    }

    pub(crate) fn names(&self) -> String {
        let mut names = Vec::new();
        if self.owner {
            names.push("owner");
        }
        if self.mode {
            names.push("mode");
        }
        if self.time {
            names.push("time");
        }
        if self.xattrs {
            names.push("extended attributes");
        }
        names.join(", ")
    }
}
