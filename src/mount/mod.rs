//! A repository as a read-only file system, on FUSE: `JOB/latest` and `JOB/SNAPSHOT`.
//!
//! `operations` answers the kernel from `tree`. `history` has the two upper levels of that, and `listing` reads the
//! folders of a snapshot.

mod attributes;
mod history;
mod inodes;
mod listing;
mod listing_cache;
mod operations;
mod snapshot_view;
mod tree;

use std::io;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fuser::{Config, MountOption, Session, SessionUnmounter};

use crate::monitor::Monitor;
use crate::repository::{CacheMode, Context, Repository, Result, refuse};
use operations::Operations;
use tree::Tree;

/// A read may wait long for its chunk, and must not hold up the listings meanwhile.
const THREADS: usize = 8;
/// How long an unmount waits for the programs that still use the file system.
const UNMOUNT_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Options {
    /// `None` shows every job.
    pub job: Option<String>,
    pub folder: PathBuf,
}

pub(crate) struct Mount {
    unmounter: SessionUnmounter,
    session: JoinHandle<io::Result<()>>,
}

impl Mount {
    pub(crate) fn new(repository: &Repository, options: &Options, monitor: &Monitor) -> Result<Self> {
        let reader = repository.read(CacheMode::Cached, monitor)?;
        let tree = Tree::new(&reader, options.job.clone())?;
        let folder = &options.folder;
        prepare_folder(folder)?;

        let mut config = Config::default();
        // Only the user who mounts gets in, and that user has the passphrase, so the archived modes bar nobody.
        config.mount_options = vec![
            MountOption::RO,
            MountOption::NoSuid,
            MountOption::NoDev,
            MountOption::FSName("arius-run".to_owned()),
            MountOption::Subtype("arius-run".to_owned()),
        ];
        config.n_threads = Some(THREADS);
        let mut session = match Session::new(Operations::new(tree, monitor.clone()), folder, &config) {
            Ok(session) => session,
            Err(error) => refuse!(
                "cannot mount at {}: {}; mounting needs access to /dev/fuse, and either root or the program \
                 fusermount3, while `arius-run cat` and `arius-run restore` need neither",
                folder.display(),
                error.to_string().trim_end()
            ),
        };
        let unmounter = session.unmount_callable();
        let session = thread::Builder::new().spawn(move || session.run()).context("cannot start a thread")?;
        Ok(Self { unmounter, session })
    }

    /// Whether another program has unmounted it.
    pub(crate) fn has_ended(&self) -> bool {
        self.session.is_finished()
    }

    /// The folder is free at once. A program that is still inside gets errors when this process has ended.
    pub(crate) fn unmount(mut self) -> Result<()> {
        self.unmounter.unmount().context("cannot unmount")?;
        let start = Instant::now();
        while !self.has_ended() {
            if start.elapsed() >= UNMOUNT_PATIENCE {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(10));
        }
        match self.session.join() {
            Ok(outcome) => outcome.context("the mount failed"),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    }
}

/// A mount would hide what the folder holds, and that might be a source or the repository itself.
fn prepare_folder(folder: &Path) -> Result<()> {
    let shown = folder.display();
    match folder.read_dir().map(|mut children| children.next()) {
        Ok(None) => Ok(()),
        Ok(Some(_)) => refuse!("{shown} is not empty; mount at an empty folder"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            std::fs::create_dir(folder).with_context(|| format!("cannot create {shown}"))
        }
        Err(error) if error.kind() == io::ErrorKind::NotConnected => {
            refuse!("{shown} has a mount whose program is gone; `fusermount3 -u` or `umount` removes it")
        }
        Err(error) => Err(error).with_context(|| format!("cannot mount at {shown}")),
    }
}
