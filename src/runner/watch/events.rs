//! Gathers inotify's events, on its thread, until the change detector takes them.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::Instant;

use notify::event::{ModifyKind, RenameMode};
use notify::{ErrorKind, Event, EventKind};
use xxhash_rust::xxh3::xxh3_64;

use super::filter::{EventClass, Filter};
use super::pacing::Activity;

/// Changed paths beyond this many are not recorded. The run still finds them by their sizes and times.
pub(super) const MAX_PATHS: usize = 100_000;

#[derive(Default)]
pub(super) struct PendingEvents {
    pub(super) activity: Option<Activity>,
    /// The changed paths, relative to the source.
    pub(super) paths: BTreeSet<PathBuf>,
    pub(super) is_archiving: bool,
    /// Hashes of the paths of the pointers that appeared while archiving.
    pub(super) pointers: HashSet<u64>,
    /// Folders that have no watch because we may not read them.
    pub(super) denied: BTreeSet<PathBuf>,
    pub(super) trouble: WatchTrouble,
}

/// Reasons why inotify may now be missing changes.
#[derive(Default)]
pub(super) struct WatchTrouble {
    pub(super) overflowed: bool,
    pub(super) root_changed: bool,
    pub(super) failure: Option<String>,
}

impl PendingEvents {
    pub(super) fn record(&mut self, event: notify::Result<Event>, filter: &Filter) {
        match event {
            Ok(event) => self.record_event(&event, filter),
            // The archive step cannot read that folder either, and says so.
            Err(error) if is_permission_denied(&error) => self.denied.extend(error.paths),
            Err(error) => self.trouble.failure = Some(describe(&error)),
        }
    }

    fn record_event(&mut self, event: &Event, filter: &Filter) {
        tracing::trace!(kind = ?event.kind, paths = ?event.paths, "inotify event");
        if event.need_rescan() {
            self.trouble.overflowed = true;
        }
        // Unmounting removed the watches, even if the disk is back before we look at the mounts again.
        if event.info() == Some("unmount") {
            self.trouble.root_changed = true;
        }
        // Each half of a rename has had an event of its own.
        if event.kind == EventKind::Modify(ModifyKind::Name(RenameMode::Both)) {
            return;
        }
        for path in &event.paths {
            match filter.classify(event.kind, path, self.is_archiving) {
                EventClass::Ignored => {}
                EventClass::PointerWritten => {
                    self.pointers.insert(xxh3_64(path.as_os_str().as_encoded_bytes()));
                }
                EventClass::Change(relative) => self.record_change(event.kind, relative.into()),
            }
        }
    }

    fn record_change(&mut self, kind: EventKind, relative: PathBuf) {
        self.note_activity();
        let is_root = relative.as_os_str().is_empty();
        if !is_root && self.paths.len() < MAX_PATHS {
            self.paths.insert(relative);
        }
        if is_root && matches!(kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_))) {
            self.trouble.root_changed = true;
        }
    }

    /// Notes that something has changed just now, which calls for a run.
    pub(super) fn note_activity(&mut self) {
        let now = Instant::now();
        let first = self.activity.map_or(now, |activity| activity.first);
        self.activity = Some(Activity { first, latest: now });
    }
}

pub(super) fn is_permission_denied(error: &notify::Error) -> bool {
    matches!(&error.kind, ErrorKind::Io(cause) if cause.kind() == io::ErrorKind::PermissionDenied)
}

pub(super) fn describe(error: &notify::Error) -> String {
    match &error.kind {
        ErrorKind::MaxFilesWatch => "the inotify limit is reached (raise fs.inotify.max_user_watches)".into(),
        ErrorKind::PathNotFound => "the source does not exist".into(),
        _ => format!("inotify failed: {error}"),
    }
}
