//! Notices changes in one source: by inotify where it can see, and by polling where it cannot.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use notify::event::EventKindMask;
use notify::{Config, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use super::events::{self, PendingEvents};
use super::filter::Filter;
use super::pacing::Activity;
use crate::manifest::{Job, Manifest, Watch, resolved};
use crate::platform::{self, FileId, FileSystem, Stat};
use crate::runner::Runner;
use crate::source::SourceFolder;

/// How often we check whether the source is still the folder that we watch. A mount causes no event.
const MOUNT_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const SHORTEST_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct ChangeDetector<'a> {
    runner: &'a Runner,
    manifest: &'a Manifest,
    job: &'a Job,
    folder: &'a SourceFolder,
    poll_interval: Duration,
    pending: Arc<Mutex<PendingEvents>>,
    filter: Arc<Filter>,
    mounts: SourceMounts,
    mounts_checked: Instant,
    inotify: Option<RecommendedWatcher>,
    /// `None` while inotify sees every change.
    last_poll: Option<Poll>,
}

#[derive(Clone, Copy)]
struct Poll {
    fingerprint: u64,
    taken: Instant,
}

/// Which folder the source is, and what is mounted in it.
#[derive(PartialEq)]
struct SourceMounts {
    root: Option<FileId>,
    mount_points: Vec<PathBuf>,
}

impl SourceMounts {
    fn of(source: &Path) -> Self {
        let source = resolved(source);
        let root = Stat::of_path(&source).ok().map(|stat| stat.id());
        Self { root, mount_points: platform::mount_points_under(&source) }
    }
}

impl<'a> ChangeDetector<'a> {
    pub(super) fn start(
        runner: &'a Runner,
        manifest: &'a Manifest,
        job: &'a Job,
        folder: &'a SourceFolder,
        watch: Watch,
    ) -> Self {
        let mut detector = Self {
            runner,
            manifest,
            job,
            folder,
            poll_interval: watch.min_interval.max(watch.settle).max(SHORTEST_POLL_INTERVAL),
            pending: Arc::default(),
            filter: Arc::new(Filter::new(manifest, job, folder)),
            mounts: SourceMounts::of(&folder.path),
            mounts_checked: Instant::now(),
            inotify: None,
            last_poll: None,
        };
        detector.attach();
        detector
    }

    /// When the changes were seen that no run has taken yet. Call it often: it also polls, and mends the watch.
    pub(super) fn activity(&mut self) -> Option<Activity> {
        self.mend_watch();
        if let Some(earlier) = self.last_poll
            && earlier.taken.elapsed() >= self.poll_interval
        {
            let latest = self.poll();
            if latest.fingerprint != earlier.fingerprint {
                self.pending.lock().note_activity();
            }
        }
        self.pending.lock().activity
    }

    /// Hands over the changed paths as a snapshot has them, and forgets that there was any change.
    pub(super) fn take_changes(&mut self) -> BTreeSet<PathBuf> {
        self.wait_for_queued_events();
        let mut pending = self.pending.lock();
        pending.activity = None;
        let top = platform::os_path(&self.folder.top);
        mem::take(&mut pending.paths).iter().map(|relative| top.join(relative)).collect()
    }

    /// Takes the changes. Until `end_archive`, the archive step's own writes in the source are ignored.
    pub(super) fn begin_archive(&mut self) -> BTreeSet<PathBuf> {
        if self.last_poll.is_some() {
            self.poll();
        }
        let paths = self.take_changes();
        self.pending.lock().is_archiving = true;
        paths
    }

    /// Returns how many pointers appeared meanwhile.
    pub(super) fn end_archive(&mut self) -> usize {
        self.wait_for_queued_events();
        let mut pending = self.pending.lock();
        pending.is_archiving = false;
        mem::take(&mut pending.pointers).len()
    }

    /// Calls for a run, as a change would.
    pub(super) fn note_activity(&self) {
        self.pending.lock().note_activity();
    }

    /// The first call wakes inotify's thread, which then reads its queue. The second waits for that thread to answer.
    fn wait_for_queued_events(&mut self) {
        if let Some(inotify) = &mut self.inotify {
            let _ = inotify.update_paths(Vec::new());
            let _ = inotify.watched_paths();
        }
    }

    /// Watches anew, or falls back to polling, if inotify may be missing changes.
    fn mend_watch(&mut self) {
        let trouble = mem::take(&mut self.pending.lock().trouble);
        let is_time_to_check = self.mounts_checked.elapsed() >= MOUNT_CHECK_INTERVAL;
        if is_time_to_check {
            self.mounts_checked = Instant::now();
        }
        if trouble.overflowed {
            // Folders that were made meanwhile have no watch.
            self.restart("the inotify queue overflowed");
        } else if trouble.root_changed || (is_time_to_check && SourceMounts::of(&self.folder.path) != self.mounts) {
            self.restart("the source or a mount in it came or went");
        } else if is_time_to_check && self.denied_folder_is_readable() {
            self.restart("a folder has become readable");
        } else if let Some(failure) = trouble.failure {
            self.inotify = None;
            self.start_polling(&failure);
            self.pending.lock().note_activity();
        }
    }

    /// This also forgets the denied folders that are gone.
    fn denied_folder_is_readable(&self) -> bool {
        let denied = self.pending.lock().denied.clone();
        for folder in denied {
            match folder.read_dir() {
                Ok(_) => return true,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                Err(_) => {
                    self.pending.lock().denied.remove(&folder);
                }
            }
        }
        false
    }

    fn restart(&mut self, reason: &str) {
        self.runner.notice(&self.job.name, format!("{reason}; rescanning"));
        self.inotify = None;
        self.last_poll = None;
        self.mounts = SourceMounts::of(&self.folder.path);
        self.mounts_checked = Instant::now();
        self.filter = Arc::new(Filter::new(self.manifest, self.job, self.folder));
        self.attach();
        self.pending.lock().note_activity();
    }

    /// Starts inotify, and polls as well if that cannot see everything.
    fn attach(&mut self) {
        let root = self.filter.root.clone();
        self.pending.lock().denied.clear();
        match self.start_inotify() {
            Ok(inotify) => self.inotify = Some(inotify),
            Err(error) => {
                if events::is_permission_denied(&error) && root.read_dir().is_err() {
                    self.pending.lock().denied.insert(root);
                }
                self.start_polling(&events::describe(&error));
                return;
            }
        }
        if self.denied_folder_is_readable() {
            // A security module may refuse a watch on what it lets us read. Starting again would not help.
            self.pending.lock().denied.clear();
            self.start_polling("a folder cannot be watched");
        } else if let Some(mount) = self.network_mount() {
            self.start_polling(&format!("inotify cannot see others' changes on the mount at {}", mount.display()));
        } else {
            self.runner.notice(&self.job.name, format!("watching {}", root.display()));
        }
    }

    fn network_mount(&self) -> Option<PathBuf> {
        let mut candidates = self.mounts.mount_points.iter().chain([&self.filter.root]);
        candidates.find(|path| matches!(platform::file_system(path), Ok(FileSystem::Network))).cloned()
    }

    fn start_inotify(&self) -> notify::Result<RecommendedWatcher> {
        let filter = self.filter.clone();
        let pending = self.pending.clone();
        // Closing after a write is the only trace of a write through a memory map.
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let config = Config::default().with_follow_symlinks(false).with_event_kinds(kinds);
        let mut inotify = RecommendedWatcher::new(move |event| pending.lock().record(event, &filter), config)?;
        inotify.watch(&self.filter.root, RecursiveMode::Recursive)?;
        Ok(inotify)
    }

    fn start_polling(&mut self, reason: &str) {
        let interval = humantime::format_duration(self.poll_interval);
        self.runner.notice(&self.job.name, format!("{reason}; rescanning every {interval}"));
        self.poll();
    }

    fn poll(&mut self) -> Poll {
        let poll = Poll { fingerprint: self.filter.fingerprint(&self.runner.stop), taken: Instant::now() };
        tracing::debug!(job = self.job.name, fingerprint = poll.fingerprint, "polled the source");
        self.last_poll = Some(poll);
        poll
    }
}
