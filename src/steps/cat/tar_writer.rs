//! Entries of a snapshot as a tar in GNU's form, with pax records for what that cannot hold.

use std::collections::HashMap;
use std::io::{self, Write};

use tar::{Builder, EntryType, Header};

use super::Error;
use crate::format::attributes::Record;
use crate::format::path::TreePathBuf;
use crate::monitor::{Monitor, Severity};
use crate::platform::{self, FileTime, Kind};
use crate::repository::files::{ContentReader, StoredFile};
use crate::repository::trees::{Entry, LinkGroup};

/// What GNU tar puts in place of a name that is too long for a header.
const LONG_NAME: &str = "././@LongLink";
const RECORD_SIZE: u64 = 512;
const NANOS_PER_SECOND: u128 = 1_000_000_000;

pub(super) struct TarWriter<'a> {
    contents: &'a ContentReader,
    monitor: &'a Monitor,
    out: &'a mut dyn Write,
    /// The first path of each set of hard links.
    originals: HashMap<LinkGroup, TreePathBuf>,
}

/// A header, with the pax records that go before it.
struct Member {
    header: Header,
    extensions: Vec<(String, Vec<u8>)>,
}

impl<'a> TarWriter<'a> {
    pub(super) fn new(contents: &'a ContentReader, monitor: &'a Monitor, out: &'a mut dyn Write) -> Self {
        Self { contents, monitor, out, originals: HashMap::new() }
    }

    pub(super) fn append(&mut self, entry: &Entry, file: Option<&StoredFile>) -> Result<(), Error> {
        let Some(entry_type) = entry_type(entry.kind) else {
            self.monitor.problem(Severity::Incomplete, &entry.path, "left out: a tar cannot hold a socket");
            return Ok(());
        };
        let mut member = Member::new(entry, entry_type);
        let mut body = file;
        if let Some(record) = &entry.record {
            member.add_record(record)?;
            self.add_xattrs(&mut member, entry, record);
        }
        if let Some(original) = self.original_of(entry) {
            member.header.set_entry_type(EntryType::Link);
            member.link_to(&original);
            body = None;
        }
        let size = body.map_or(0, StoredFile::size);
        member.header.set_size(size);
        self.out.write_all(&member.into_bytes(entry)?)?;

        if let Some(body) = body {
            self.contents.write_to::<Error>(body, self.out)?;
            self.write_zeros(size.next_multiple_of(RECORD_SIZE) - size)?;
        }
        Ok(())
    }

    /// A tar that fails on the way gets no end, so that its reader notices too.
    pub(super) fn finish(mut self) -> io::Result<()> {
        self.write_zeros(2 * RECORD_SIZE)?;
        self.out.flush()
    }

    fn write_zeros(&mut self, count: u64) -> io::Result<()> {
        self.out.write_all(&[0; 2 * RECORD_SIZE as usize][..count as usize])
    }

    /// The earlier path that this entry is a hard link to.
    fn original_of(&mut self, entry: &Entry) -> Option<TreePathBuf> {
        let original = self.originals.entry(entry.link_group()?).or_insert_with(|| entry.path.clone());
        if *original == entry.path { None } else { Some(original.clone()) }
    }

    fn add_xattrs(&self, member: &mut Member, entry: &Entry, record: &Record) {
        for xattr in record.attributes.xattrs() {
            let Ok(name) = str::from_utf8(&xattr.name) else {
                let message = "an extended attribute was left out, since its name is not UTF-8";
                self.monitor.problem(Severity::Incomplete, &entry.path, message);
                continue;
            };
            // A pax record's key ends at the first `=`.
            let name = name.replace('%', "%25").replace('=', "%3D");
            member.extensions.push((format!("SCHILY.xattr.{name}"), xattr.value.clone()));
        }
    }
}

impl Member {
    /// Without a record, the path is ours and private, since nothing says who may read it.
    fn new(entry: &Entry, entry_type: EntryType) -> Self {
        let mut header = Header::new_gnu();
        header.set_entry_type(entry_type);
        header.set_mode(if entry.kind == Kind::Folder { 0o700 } else { 0o600 });
        set_owner(&mut header, (platform::user_id(), platform::group_id()));
        let mtime = entry.mtime().unwrap_or_else(FileTime::now);
        header.set_mtime(mtime.seconds.max(0) as u64);
        let mut extensions = Vec::new();
        if mtime.nanos != 0 || mtime.seconds < 0 {
            extensions.push(("mtime".to_owned(), decimal_seconds(mtime).into_bytes()));
        }
        Self { header, extensions }
    }

    fn add_record(&mut self, record: &Record) -> io::Result<()> {
        if let Some(unix) = &record.attributes.unix {
            self.header.set_mode(unix.mode);
            set_owner(&mut self.header, unix.local_owner());
        }
        match record.kind {
            Kind::Symlink => self.link_to(&record.target),
            Kind::CharacterDevice | Kind::BlockDevice => {
                let device = platform::DeviceNumber::from(record.size);
                self.header.set_device_major(device.major)?;
                self.header.set_device_minor(device.minor)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn link_to(&mut self, target: &[u8]) {
        let fits = self.header.set_link_name_literal(target).is_ok();
        if !fits {
            self.extensions.push(("linkpath".to_owned(), target.to_vec()));
            // Some readers take a member with no link name in its header for a plain file.
            let _ = self.header.set_link_name_literal(LONG_NAME);
        }
    }

    /// All that comes before the member's content.
    fn into_bytes(mut self, entry: &Entry) -> io::Result<Vec<u8>> {
        let mut builder = Builder::new(Vec::new());
        builder.append_pax_extensions(self.extensions.iter().map(|(key, value)| (key.as_str(), value.as_slice())))?;
        let path = if entry.path.is_root() { b"." } else { entry.path.as_bytes() };
        set_path(&mut builder, &mut self.header, path)?;
        self.header.set_cksum();
        builder.append(&self.header, io::empty())?;
        Ok(std::mem::take(builder.get_mut()))
    }
}

/// The path goes in as bytes. The `tar` crate would take a `\` or a `C:` in it as the system that we run on does.
fn set_path(builder: &mut Builder<Vec<u8>>, header: &mut Header, path: &[u8]) -> io::Result<()> {
    let field = &mut header.as_old_mut().name;
    let length = path.len().min(field.len());
    field[..length].copy_from_slice(&path[..length]);
    if length == path.len() {
        return Ok(());
    }
    let terminated = [path, b"\0"].concat();
    let mut long_name = Header::new_gnu();
    long_name.as_old_mut().name[..LONG_NAME.len()].copy_from_slice(LONG_NAME.as_bytes());
    long_name.set_entry_type(EntryType::GNULongName);
    long_name.set_mode(0o644);
    set_owner(&mut long_name, (0, 0));
    long_name.set_size(terminated.len() as u64);
    long_name.set_cksum();
    builder.append(&long_name, terminated.as_slice())
}

/// A tar has no way to say that there is no owner, so its writers on Windows say root.
fn set_owner(header: &mut Header, owner: (u32, u32)) {
    let (uid, gid) = if owner.0 == platform::NO_OWNER { (0, 0) } else { owner };
    header.set_uid(uid.into());
    header.set_gid(gid.into());
}

fn entry_type(kind: Kind) -> Option<EntryType> {
    match kind {
        Kind::File => Some(EntryType::Regular),
        Kind::Folder => Some(EntryType::Directory),
        Kind::Symlink => Some(EntryType::Symlink),
        Kind::Fifo => Some(EntryType::Fifo),
        Kind::CharacterDevice => Some(EntryType::Char),
        Kind::BlockDevice => Some(EntryType::Block),
        Kind::Socket => None,
    }
}

fn decimal_seconds(time: FileTime) -> String {
    let sign = if time.seconds < 0 { "-" } else { "" };
    let nanos = time.as_nanos().unsigned_abs();
    format!("{sign}{}.{:09}", nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND)
}
