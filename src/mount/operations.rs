//! The kernel's requests. A failure gives the program EIO, and the user a line that says why.

use std::ffi::OsStr;
use std::io;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use fuser::{
    Errno, FileHandle, Filesystem, FopenFlags, Generation, INodeNo, InitFlags, KernelConfig, LockOwner, OpenFlags,
    ReplyAttr, ReplyData, ReplyDirectory, ReplyDirectoryPlus, ReplyEntry, ReplyOpen, ReplyXattr, Request,
};
use parking_lot::Mutex;

use super::tree::{Child, Lookup, Status, Tree};
use super::{THREADS, attributes};
use crate::monitor::{Monitor, Severity};
use crate::platform::os_name;
use crate::repository::{Error, Result};

/// No inode number is ever used twice.
const GENERATION: Generation = Generation(0);
const DOTS: [&[u8]; 2] = [b".", b".."];
/// The kernel repeats a failed read, and so do programs. Within this time, one line is enough.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Operations {
    tree: Tree,
    monitor: Monitor,
    /// The kernel can do without requests to open a file.
    can_skip_open: bool,
    /// Likewise for a folder. It then keeps each listing, and must be able to notice that one has changed.
    can_skip_opendir: bool,
    last_failure: Mutex<Option<Failure>>,
}

struct Failure {
    inode: INodeNo,
    at: Instant,
}

impl Operations {
    pub(super) fn new(tree: Tree, monitor: Monitor) -> Self {
        Self { tree, monitor, can_skip_open: false, can_skip_opendir: false, last_failure: Mutex::default() }
    }

    fn report(&self, inode: INodeNo, error: Error) -> Errno {
        let mut last = self.last_failure.lock();
        let is_repeat = last.as_ref().is_some_and(|last| last.inode == inode && last.at.elapsed() < REPORT_INTERVAL);
        if is_repeat || matches!(error, Error::Stopped(_)) {
            return Errno::EIO;
        }
        *last = Some(Failure { inode, at: Instant::now() });
        drop(last);
        let advice = match error {
            Error::Offline(_) => "; `arius-run get` or `arius-run restore --path` shows the cost, and brings it back",
            _ => "",
        };
        self.monitor.problem(Severity::Failure, self.tree.describe(inode), format!("{error}{advice}"));
        Errno::EIO
    }

    /// Gives `add` each child from `offset` on, with the offset that follows it, until it says that the reply is full.
    fn list(&self, inode: INodeNo, offset: u64, mut add: impl FnMut(&OsStr, Child, u64) -> bool) -> Result<()> {
        let mut next = offset;
        for dots in DOTS.iter().skip(offset as usize) {
            // The kernel resolves these two names itself, and ignores their attributes.
            let attributes = attributes::of_upper_folder(inode, std::time::UNIX_EPOCH);
            let status = Status { attributes, lifetime: Duration::ZERO };
            next += 1;
            if add(&os_name(dots), Child { status, name_lifetime: Duration::ZERO }, next) {
                return Ok(());
            }
        }
        self.tree.list(inode, next as usize - DOTS.len(), |name, child| {
            next += 1;
            if add(&os_name(name), child, next) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
    }
}

impl Filesystem for Operations {
    fn init(&mut self, _request: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // Each of these only saves requests, so a kernel may lack any.
        let wanted = InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_CACHE_SYMLINKS
            | InitFlags::FUSE_AUTO_INVAL_DATA;
        let _ = config.add_capabilities(wanted & config.capabilities());
        self.can_skip_open = config.capabilities().contains(InitFlags::FUSE_NO_OPEN_SUPPORT);
        self.can_skip_opendir =
            config.capabilities().contains(InitFlags::FUSE_NO_OPENDIR_SUPPORT | InitFlags::FUSE_AUTO_INVAL_DATA);
        // Reads ahead must leave some threads free for other requests.
        let _ = config.set_max_background(THREADS as u16 - 2);
        Ok(())
    }

    fn lookup(&self, _request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.tree.look_up(parent, name.as_encoded_bytes()) {
            Ok(Lookup::Found(Child { status, name_lifetime })) => {
                reply.entry_with_ttls(&status.lifetime, &name_lifetime, &status.attributes, GENERATION);
            }
            // The inode zero lets the kernel remember that the name is absent.
            Ok(Lookup::Absent { lifetime }) => {
                reply.entry(&lifetime, &attributes::of_upper_folder(INodeNo(0), std::time::UNIX_EPOCH), GENERATION);
            }
            Err(error) => reply.error(self.report(parent, error)),
        }
    }

    fn getattr(&self, _request: &Request, inode: INodeNo, _handle: Option<FileHandle>, reply: ReplyAttr) {
        match self.tree.current_status(inode) {
            Ok(status) => reply.attr(&status.lifetime, &status.attributes),
            Err(error) => reply.error(self.report(inode, error)),
        }
    }

    fn readlink(&self, _request: &Request, inode: INodeNo, reply: ReplyData) {
        match self.tree.record(inode) {
            Ok(Some(record)) => reply.data(&record.target),
            Ok(None) => reply.error(Errno::EINVAL),
            Err(error) => reply.error(self.report(inode, error)),
        }
    }

    fn open(&self, _request: &Request, _inode: INodeNo, _flags: OpenFlags, _clears_setuid: bool, reply: ReplyOpen) {
        if self.can_skip_open {
            // This answer makes the kernel open every file by itself from now on.
            reply.error(Errno::ENOSYS);
        } else {
            reply.opened(FileHandle(0), FopenFlags::FOPEN_KEEP_CACHE);
        }
    }

    fn opendir(&self, _request: &Request, _inode: INodeNo, _flags: OpenFlags, reply: ReplyOpen) {
        if self.can_skip_opendir {
            reply.error(Errno::ENOSYS);
        } else {
            reply.opened(FileHandle(0), FopenFlags::empty());
        }
    }

    fn read(
        &self,
        _request: &Request,
        inode: INodeNo,
        _handle: FileHandle,
        offset: u64,
        size: u32,
        _flags: OpenFlags,
        _lock_owner: Option<LockOwner>,
        reply: ReplyData,
    ) {
        match self.tree.read(inode, offset..offset.saturating_add(size.into())) {
            Ok(bytes) => reply.data(&bytes),
            Err(error) => reply.error(self.report(inode, error)),
        }
    }

    fn readdir(&self, _request: &Request, inode: INodeNo, _handle: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        let add = |name: &OsStr, child: Child, next| {
            let attributes = child.status.attributes;
            reply.add(attributes.ino, next, attributes.kind, name)
        };
        match self.list(inode, offset, add) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(self.report(inode, error)),
        }
    }

    fn readdirplus(
        &self,
        _request: &Request,
        inode: INodeNo,
        _handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let add = |name: &OsStr, Child { status, name_lifetime }, next| {
            reply.add_with_ttls(next, name, &status.lifetime, &name_lifetime, &status.attributes, GENERATION)
        };
        match self.list(inode, offset, add) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(self.report(inode, error)),
        }
    }

    fn getxattr(&self, _request: &Request, inode: INodeNo, name: &OsStr, size: u32, reply: ReplyXattr) {
        let record = match self.tree.record(inode) {
            Ok(record) => record,
            Err(error) => return reply.error(self.report(inode, error)),
        };
        let mut xattrs = record.iter().flat_map(|record| record.attributes.xattrs());
        match xattrs.find(|xattr| xattr.name == name.as_encoded_bytes()) {
            Some(xattr) => reply_with_xattr(reply, size, &xattr.value),
            None => reply.error(Errno::NO_XATTR),
        }
    }

    fn listxattr(&self, _request: &Request, inode: INodeNo, size: u32, reply: ReplyXattr) {
        let record = match self.tree.record(inode) {
            Ok(record) => record,
            Err(error) => return reply.error(self.report(inode, error)),
        };
        let mut names = Vec::new();
        for xattr in record.iter().flat_map(|record| record.attributes.xattrs()) {
            names.extend_from_slice(&xattr.name);
            names.push(0);
        }
        reply_with_xattr(reply, size, &names);
    }
}

/// A program that offers no room asks how much it needs.
fn reply_with_xattr(reply: ReplyXattr, room: u32, bytes: &[u8]) {
    if room == 0 {
        reply.size(bytes.len() as u32);
    } else if bytes.len() > room as usize {
        reply.error(Errno::ERANGE);
    } else {
        reply.data(bytes);
    }
}
