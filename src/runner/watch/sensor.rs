//! Notices changes in one source: by inotify where it can see, and by polling where it cannot.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::event::{EventKindMask, ModifyKind, RenameMode};
use notify::{Config, ErrorKind, Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use super::filter::{Filter, Happening, MAX_PATHS};
use super::pacing::Activity;
use crate::manifest::{Job, Manifest, Watch, resolved};
use crate::platform::{self, FileSystem};
use crate::runner::Runner;

/// How often we look whether the source is still the folder that we watch. A mount causes no event.
const GROUND_CHECK: Duration = Duration::from_secs(2);

pub(super) struct Sensor {
    runner: Runner,
    manifest: Manifest,
    job: Job,
    poll_interval: Duration,
    seen: Arc<Mutex<Seen>>,
    filter: Arc<Filter>,
    ground: (Ground, Instant),
    watcher: Option<RecommendedWatcher>,
    /// The source's last fingerprint and when it was taken, while we poll.
    polled: Option<(u64, Instant)>,
}

/// What the watcher's thread has gathered.
#[derive(Default)]
struct Seen {
    activity: Option<Activity>,
    paths: BTreeSet<PathBuf>,
    archiving: bool,
    /// Hashes of the paths of the pointers that appeared while archiving.
    pointers: HashSet<u64>,
    overflowed: bool,
    root_changed: bool,
    failure: Option<String>,
    /// Folders that have no watch because we may not read them.
    denied: BTreeSet<PathBuf>,
}

/// Which folder the source is, and what is mounted in it.
#[derive(PartialEq)]
struct Ground {
    identity: Option<(u64, u64)>,
    mounts: Vec<PathBuf>,
}

impl Ground {
    fn of(source: &Path) -> Self {
        let identity = source.metadata().ok().map(|stat| (stat.dev(), stat.ino()));
        Self { identity, mounts: platform::mount_points_under(&resolved(source)) }
    }
}

impl Sensor {
    pub fn start(runner: &Runner, manifest: &Manifest, job: &Job, watch: Watch) -> Self {
        let mut sensor = Self {
            runner: runner.clone(),
            manifest: manifest.clone(),
            job: job.clone(),
            poll_interval: watch.min_interval.max(watch.settle).max(Duration::from_secs(1)),
            seen: Arc::default(),
            filter: Arc::new(Filter::new(manifest, job)),
            ground: (Ground::of(&job.source), Instant::now()),
            watcher: None,
            polled: None,
        };
        sensor.attach();
        sensor
    }

    /// The changes that no run has taken yet. Call it often: it also polls, and mends the watch.
    pub fn activity(&mut self) -> Option<Activity> {
        let (overflowed, root_changed, failure) = {
            let seen = &mut *self.seen.lock();
            (std::mem::take(&mut seen.overflowed), std::mem::take(&mut seen.root_changed), seen.failure.take())
        };
        let is_time_to_look = self.ground.1.elapsed() >= GROUND_CHECK;
        if is_time_to_look {
            self.ground.1 = Instant::now();
        }
        if overflowed {
            // Folders made meanwhile have no watch.
            self.start_again("the inotify queue overflowed");
        } else if root_changed || (is_time_to_look && Ground::of(&self.job.source) != self.ground.0) {
            self.start_again("the source or a mount in it came or went");
        } else if is_time_to_look && self.denied_folder_is_readable() {
            self.start_again("a folder has become readable");
        } else if let Some(failure) = failure {
            self.watcher = None;
            self.poll_because(&failure);
            self.seen.lock().stir();
        }
        if self.polled.is_some_and(|(_, taken)| taken.elapsed() >= self.poll_interval) && self.poll() {
            self.seen.lock().stir();
        }
        self.seen.lock().activity
    }

    /// Hands over the changed paths, and forgets that there was any change.
    pub fn take(&mut self) -> BTreeSet<PathBuf> {
        self.drain();
        let mut seen = self.seen.lock();
        seen.activity = None;
        std::mem::take(&mut seen.paths)
    }

    /// As `take`. Until `end_archive`, what the archive step does in the source is no change.
    pub fn begin_archive(&mut self) -> BTreeSet<PathBuf> {
        if self.polled.is_some() {
            self.poll();
        }
        let paths = self.take();
        self.seen.lock().archiving = true;
        paths
    }

    /// If more pointers appeared than the step wrote, someone else has been at work.
    pub fn end_archive(&mut self, pointers_written: u64) {
        self.drain();
        let mut seen = self.seen.lock();
        seen.archiving = false;
        if std::mem::take(&mut seen.pointers).len() as u64 > pointers_written {
            seen.stir();
        }
    }

    /// Returns once the events queued so far have been seen. The first call has them read, the second waits.
    fn drain(&mut self) {
        if let Some(watcher) = &mut self.watcher {
            let _ = watcher.update_paths(Vec::new());
            let _ = watcher.watched_paths();
        }
    }

    fn denied_folder_is_readable(&self) -> bool {
        let denied = self.seen.lock().denied.clone();
        for folder in denied {
            match folder.read_dir() {
                Ok(_) => return true,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                Err(_) => drop(self.seen.lock().denied.remove(&folder)),
            }
        }
        false
    }

    fn start_again(&mut self, reason: &str) {
        self.runner.notice(&self.job.name, format!("{reason}; rescanning"));
        (self.watcher, self.polled) = (None, None);
        self.ground = (Ground::of(&self.job.source), Instant::now());
        self.filter = Arc::new(Filter::new(&self.manifest, &self.job));
        self.attach();
        self.seen.lock().stir();
    }

    fn attach(&mut self) {
        let root = self.filter.root.clone();
        self.seen.lock().denied.clear();
        match self.inotify() {
            Ok(watcher) => self.watcher = Some(watcher),
            Err(error) => {
                if is_denial(&error) && root.read_dir().is_err() {
                    self.seen.lock().denied.insert(root);
                }
                return self.poll_because(&describe(&error));
            }
        }
        // A security module may refuse a watch on what it lets us read. Starting again would not help.
        if self.denied_folder_is_readable() {
            self.seen.lock().denied.clear();
            return self.poll_because("a folder cannot be watched");
        }
        let is_remote = |path: &&PathBuf| platform::file_system(path).is_ok_and(|kind| kind == FileSystem::Network);
        let remote = self.ground.0.mounts.iter().chain([&root]).find(is_remote).cloned();
        match remote {
            Some(mount) => {
                self.poll_because(&format!("inotify cannot see others' changes on the mount at {}", mount.display()));
            }
            None => self.runner.notice(&self.job.name, format!("watching {}", root.display())),
        }
    }

    fn inotify(&self) -> notify::Result<RecommendedWatcher> {
        let (filter, seen) = (self.filter.clone(), self.seen.clone());
        // Closing after a write is the only trace of a write through a memory map.
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let config = Config::default().with_follow_symlinks(false).with_event_kinds(kinds);
        let mut watcher = RecommendedWatcher::new(move |event| seen.lock().record(event, &filter), config)?;
        watcher.watch(&self.filter.root, RecursiveMode::Recursive)?;
        Ok(watcher)
    }

    fn poll_because(&mut self, reason: &str) {
        let interval = humantime::format_duration(self.poll_interval);
        self.runner.notice(&self.job.name, format!("{reason}; rescanning every {interval}"));
        self.poll();
    }

    /// Whether the source differs from when it was last polled.
    fn poll(&mut self) -> bool {
        let fingerprint = self.filter.fingerprint(&self.runner.stop);
        self.polled.replace((fingerprint, Instant::now())).is_some_and(|(earlier, _)| earlier != fingerprint)
    }
}

impl Seen {
    fn record(&mut self, event: notify::Result<Event>, filter: &Filter) {
        let event = match event {
            Ok(event) => event,
            // The archive step cannot read that folder either, and says so.
            Err(error) if is_denial(&error) => return self.denied.extend(error.paths),
            Err(error) => return self.failure = Some(describe(&error)),
        };
        self.overflowed |= event.need_rescan();
        // The watches went with the disk, even if it is back before we look at the mounts again.
        self.root_changed |= event.info() == Some("unmount");
        // Each half of a rename has had an event of its own.
        if event.kind == EventKind::Modify(ModifyKind::Name(RenameMode::Both)) {
            return;
        }
        for path in &event.paths {
            let relative = match filter.judge(event.kind, path, self.archiving) {
                Some(Happening::Change(relative)) => relative,
                Some(Happening::PointerArrived) => {
                    self.pointers.insert(xxhash_rust::xxh3::xxh3_64(path.as_os_str().as_encoded_bytes()));
                    continue;
                }
                None => continue,
            };
            self.stir();
            if relative.as_os_str().is_empty() {
                self.root_changed |=
                    matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)));
            } else if self.paths.len() < MAX_PATHS {
                self.paths.insert(relative.into());
            }
        }
    }

    fn stir(&mut self) {
        let now = Instant::now();
        self.activity = Some(Activity { first: self.activity.map_or(now, |activity| activity.first), latest: now });
    }
}

fn is_denial(error: &notify::Error) -> bool {
    matches!(&error.kind, ErrorKind::Io(cause) if cause.kind() == io::ErrorKind::PermissionDenied)
}

fn describe(error: &notify::Error) -> String {
    match &error.kind {
        ErrorKind::MaxFilesWatch => "the inotify limit is reached (raise fs.inotify.max_user_watches)".into(),
        ErrorKind::PathNotFound => "the source does not exist".into(),
        _ => format!("inotify failed: {error}"),
    }
}
