//! Gives a restored path its attributes, and reports those that the file system did not keep.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::Session;
use super::limits::Limits;
use super::plan::RestoreItem;
use super::wanted::{Differences, WantedAttributes};
use crate::platform::{self, Attributes, Dir, Stat};

/// `file` is `dir` itself, or lies in it.
pub(super) fn set_attributes(session: &Session, item: &RestoreItem, dir: &Arc<Dir>, file: &File) {
    match apply(&item.wanted, file, dir.passes_on_acl(), session.file_systems.limits(dir)) {
        Ok(true) if is_sure_to_be_kept(&item.wanted, dir) => {}
        Ok(_) => report_losses(session, item, dir, attributes_of(file)),
        Err(error) => session.note_lost_attributes(&item.path, error),
    }
}

/// The same for a symlink or special file, which cannot be opened.
pub(super) fn set_attributes_at(session: &Session, item: &RestoreItem, dir: &Arc<Dir>, name: &[u8]) {
    let Some(record) = item.wanted.record() else { return };
    match record.attributes.apply_at(dir, name) {
        Ok(true) if is_sure_to_be_kept(&item.wanted, dir) => {}
        Ok(_) => report_losses(session, item, dir, attributes_at(dir, name)),
        Err(error) => session.note_lost_attributes(&item.path, error),
    }
}

pub(super) fn attributes_at(dir: &Dir, name: &[u8]) -> io::Result<Attributes> {
    Ok(Attributes::new(&dir.stat(name)?, dir.xattrs_of(name)?))
}

fn attributes_of(file: &File) -> io::Result<Attributes> {
    Ok(Attributes::new(&Stat::of(file)?, platform::xattrs_of(file)?))
}

/// Returns false if something was refused that only root may set.
fn apply(wanted: &WantedAttributes, file: &File, may_have_acl: bool, limits: Limits) -> io::Result<bool> {
    match wanted {
        WantedAttributes::Recorded(record) if limits.keeps_modes => record.attributes.apply(file, may_have_acl),
        WantedAttributes::Recorded(record) => record.attributes.apply_without_mode(file),
        WantedAttributes::Unrecorded { mode, mtime } => {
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
fn is_sure_to_be_kept(wanted: &WantedAttributes, dir: &Dir) -> bool {
    let is_time_in_range = match wanted.record() {
        Some(record) => i32::try_from(record.attributes.mtime.seconds).is_ok(),
        None => true,
    };
    is_time_in_range && dir.keeps_attributes()
}

fn report_losses(session: &Session, item: &RestoreItem, dir: &Arc<Dir>, read_back: io::Result<Attributes>) {
    let found = match read_back {
        Ok(found) => found,
        Err(error) => {
            session.note_lost_attributes(&item.path, error);
            return;
        }
    };
    let differences = item.wanted.compare(&found, session.file_systems.limits(dir));
    if differences.owner {
        session.note_lost_owner(&item.path);
    }
    let others = Differences { owner: false, ..differences };
    if others.any() {
        session.note_lost_attributes(&item.path, format!("the file system did not keep its {}", others.names()));
    }
}
