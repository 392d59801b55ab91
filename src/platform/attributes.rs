//! The attributes that a snapshot records of a path, and that a restore gives back.

use serde::{Deserialize, Serialize};

use super::{FileTime, Stat, Xattr, group_id, user_id};

const SET_USER_ID: u32 = 0o4000;
const SET_GROUP_ID: u32 = 0o2000;
pub(super) const GROUP_BITS: u32 = 0o070;
pub(super) const OWNER_WRITES: u32 = 0o200;

/// The owner and the group of a path from a system that has no such numbers. No real user has it.
pub(crate) const NO_OWNER: u32 = u32::MAX - 2;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub mtime: FileTime,
    /// `None` where the system has no such attributes, or where they are not known.
    pub unix: Option<UnixAttributes>,
}

/// The attributes that only Unix has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnixAttributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Sorted by name. ACLs are among them.
    pub xattrs: Vec<Xattr>,
}

impl Attributes {
    pub fn new(stat: &Stat, xattrs: Vec<Xattr>) -> Self {
        let unix = UnixAttributes { mode: stat.mode, uid: stat.uid, gid: stat.gid, xattrs };
        Self { mtime: stat.mtime, unix: Some(unix) }
    }

    pub fn mode(&self) -> Option<u32> {
        self.unix.as_ref().map(|unix| unix.mode)
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.mode().is_some_and(|mode| mode & OWNER_WRITES == 0)
    }

    pub fn xattrs(&self) -> &[Xattr] {
        match &self.unix {
            Some(unix) => &unix.xattrs,
            None => &[],
        }
    }

    /// Those of `found` that someone has added since these attributes were recorded.
    pub(crate) fn surplus_xattrs<'a>(&'a self, found: &'a [Xattr]) -> impl Iterator<Item = &'a Xattr> {
        found.iter().filter(|xattr| !xattr.is_automatic() && !self.has_xattr(&xattr.name))
    }

    fn has_xattr(&self, name: &[u8]) -> bool {
        self.xattrs().iter().any(|xattr| xattr.name == name)
    }
}

impl UnixAttributes {
    /// The user and the group to give the path here. One that was recorded without an owner becomes ours.
    pub(crate) fn local_owner(&self) -> (u32, u32) {
        if self.uid == NO_OWNER { (user_id(), group_id()) } else { (self.uid, self.gid) }
    }

    /// The mode to give a file that has this owner and group, which need not be the recorded ones.
    ///
    /// The file must not run as the wrong user or group, nor give the wrong group more rights than everyone has.
    pub(crate) fn mode_under(&self, uid: u32, gid: u32) -> u32 {
        let mut mode = self.mode;
        if uid != self.uid {
            mode &= !SET_USER_ID;
        }
        if gid != self.gid {
            let rights_of_others = self.mode << 3;
            let rights_of_group_alone = GROUP_BITS & !rights_of_others;
            mode &= !(SET_GROUP_ID | rights_of_group_alone);
        }
        mode
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_owner_or_group_gains_no_rights() {
        let recorded = UnixAttributes { mode: 0o6774, uid: 1, gid: 2, xattrs: Vec::new() };
        assert_eq!(recorded.mode_under(1, 2), 0o6774);
        assert_eq!(recorded.mode_under(9, 2), 0o2774);
        assert_eq!(recorded.mode_under(1, 9), 0o4744);
    }
}
