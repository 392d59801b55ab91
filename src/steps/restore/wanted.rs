//! The attributes that a restored path should have: setting them, and saying how a path differs from them.

use std::fs::File;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Context;
use super::limits::Limits;
use super::plan::Task;
use crate::format::attributes::Record;
use crate::platform::{self, Attributes, Dir, FileTime, Kind, Stat};

/// Arius keeps times in steps of this many nanoseconds.
const FILETREE_TIME_STEP: i128 = 100;

#[derive(Clone, Serialize, Deserialize)]
pub enum Wanted {
    Recorded(Record),
    /// All that Arius keeps, or all that is left where the attributes are lost.
    Bare {
        mode: u32,
        mtime: Option<FileTime>,
    },
}

/// What differs, of all that the file system can keep.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Differences {
    /// Or an extended attribute that only root can set.
    pub owner: bool,
    pub mode: bool,
    pub time: bool,
    pub xattrs: bool,
}

impl Differences {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }

    /// Whether the user who restores could mend any of them.
    pub fn any_mendable(&self) -> bool {
        self.mode || self.time || self.xattrs || self.owner && platform::is_root()
    }

    pub fn names(&self) -> String {
        let all =
            [(self.owner, "owner"), (self.mode, "mode"), (self.time, "time"), (self.xattrs, "extended attributes")];
        let names: Vec<_> = all.into_iter().filter(|(differs, _)| *differs).map(|(_, name)| name).collect();
        names.join(", ")
    }
}

impl Wanted {
    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Recorded(record) => Some(record),
            Self::Bare { .. } => None,
        }
    }

    pub fn compare(&self, found: &Attributes, limits: Limits) -> Differences {
        let differs_from = |time: FileTime, step: i128| (time.as_nanos() - found.mtime.as_nanos()).abs() >= step;
        let record = match self {
            Self::Recorded(record) => record,
            // Arius keeps no mode, so the one that is there is as good as any.
            Self::Bare { mtime, .. } => {
                let step = limits.time_step.max(FILETREE_TIME_STEP);
                return Differences { time: mtime.is_some_and(|time| differs_from(time, step)), ..Default::default() };
            }
        };
        let wanted = &record.attributes;
        let mut differences = Differences { time: differs_from(wanted.mtime, limits.time_step), ..Default::default() };
        if limits.keeps_modes {
            differences.owner = wanted.uid != found.uid || wanted.gid != found.gid;
            let is_allowed = found.mode == wanted.mode || found.mode == wanted.mode_under(found.uid, found.gid);
            differences.mode = record.kind != Kind::Symlink && !is_allowed;
        }
        for lacking in wanted.xattrs.iter().filter(|xattr| !found.xattrs.contains(xattr)) {
            if lacking.is_privileged() {
                differences.owner = true;
            } else {
                differences.xattrs = true;
            }
        }
        differences.xattrs |= wanted.surplus_xattrs(&found.xattrs).next().is_some();
        differences
    }

    /// Returns false if something was refused that only root may set.
    fn apply(&self, file: &File, may_have_acl: bool, limits: Limits) -> io::Result<bool> {
        match self {
            Self::Recorded(record) if limits.keeps_modes => record.attributes.apply(file, may_have_acl),
            Self::Recorded(record) => record.attributes.apply_without_mode(file),
            Self::Bare { mode, mtime } => {
                if limits.keeps_modes {
                    platform::set_mode(file, *mode)?;
                }
                if let Some(mtime) = mtime {
                    mtime.set_as_mtime(file)?;
                }
                Ok(true)
            }
        }
    }

    /// A native file system does as it is told, except that it clamps a time outside its range.
    fn is_sure_to_be_kept(&self, dir: &Dir) -> bool {
        let is_in_range = self.record().is_none_or(|record| i32::try_from(record.attributes.mtime.seconds).is_ok());
        is_in_range && dir.is_native()
    }
}

pub fn attributes_of(file: &File) -> io::Result<Attributes> {
    Ok(Attributes::new(&Stat::of(file)?, platform::xattrs_of(file)?))
}

pub fn attributes_at(dir: &Dir, name: &[u8]) -> io::Result<Attributes> {
    Ok(Attributes::new(&dir.stat(name)?, dir.xattrs_of(name)?))
}

impl Context {
    /// Sets the attributes of `file`, which is `dir` or lies in it, and names what did not take.
    pub(super) fn set_attributes(&self, task: &Task, dir: &Arc<Dir>, file: &File) {
        let applied = task.wanted.apply(file, dir.passes_on_acl(), self.file_systems.limits(dir));
        self.verify(task, dir, applied, || attributes_of(file));
    }

    /// The same for a symlink or special file.
    pub(super) fn set_attributes_at(&self, task: &Task, dir: &Arc<Dir>, name: &[u8]) {
        if let Some(record) = task.wanted.record() {
            self.verify(task, dir, record.attributes.apply_at(dir, name), || attributes_at(dir, name));
        }
    }

    fn verify(
        &self,
        task: &Task,
        dir: &Arc<Dir>,
        applied: io::Result<bool>,
        read: impl Fn() -> io::Result<Attributes>,
    ) {
        let found = match applied {
            Ok(true) if task.wanted.is_sure_to_be_kept(dir) => return,
            Ok(_) => read(),
            Err(error) => Err(error),
        };
        let differences = match found {
            Ok(found) => task.wanted.compare(&found, self.file_systems.limits(dir)),
            Err(error) => return self.note_lost_attributes(&task.path, error),
        };
        if differences.owner {
            self.note_lost_owner(&task.path);
        }
        let others = Differences { owner: false, ..differences };
        if others.any() {
            self.note_lost_attributes(&task.path, format!("the file system did not keep its {}", others.names()));
        }
    }
}
