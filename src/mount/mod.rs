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
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fuser::{BackgroundSession, Config, MountOption, Session};

use crate::monitor::Monitor;
use crate::repository::{CacheMode, Context, Repository, Result, refuse};
use operations::Operations;
use tree::Tree;

/// A read may wait long for its chunk, and must not hold up the listings meanwhile.
const THREADS: usize = 8;

pub(crate) struct Options {
    /// `None` shows every job.
    pub job: Option<String>,
    pub folder: PathBuf,
}

/// Dropping it unmounts. Programs that still use the file system get errors once this process has ended.
pub(crate) struct Mount {
    _session: BackgroundSession,
    has_ended: Arc<AtomicBool>,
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
        let has_ended = Arc::new(AtomicBool::new(false));
        let operations = Operations::new(tree, monitor.clone(), has_ended.clone());
        match Session::new(operations, folder, &config).and_then(Session::spawn) {
            Ok(session) => Ok(Self { _session: session, has_ended }),
            Err(error) => refuse!(
                "cannot mount at {}: {}; mounting needs access to /dev/fuse, and either root or the program \
                 fusermount3, while `arius-run cat` and `arius-run restore` need neither",
                folder.display(),
                error.to_string().trim_end()
            ),
        }
    }

    /// Whether another program has unmounted it.
    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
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
