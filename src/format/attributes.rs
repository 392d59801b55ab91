//! The attribute stream: a line for each path with what a filetree cannot hold, cut into segments.

use serde::{Deserialize, Serialize};

use super::path::{DEEPEST, PathKey, escape, unescape};
use super::{Malformed, SegmentHash, parse_lines, push_digits, push_field};
use crate::platform::{Attributes, FileTime, Kind, Xattr};

/// For a segment, and for a list of segments.
pub const LIMIT: u64 = 32 << 20;
/// For one line, so that a segment always stays inside `LIMIT`.
pub const XATTRS_LIMIT: usize = 8 << 20;
const MEAN_LINES: u64 = 1024;
const LONGEST_SEGMENT: usize = 1 << 20;
const LETTERS: [(Kind, u8); 7] = [
    (Kind::File, b'f'),
    (Kind::Folder, b'd'),
    (Kind::Symlink, b'l'),
    (Kind::Fifo, b'p'),
    (Kind::Socket, b's'),
    (Kind::CharacterDevice, b'c'),
    (Kind::BlockDevice, b'b'),
];

/// What is recorded of one path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub kind: Kind,
    pub attributes: Attributes,
    /// A file's length, or the number of the device that a node stands for.
    pub size: u64,
    /// Where a symlink leads.
    pub target: Vec<u8>,
    /// Shared by the hard links to one file.
    pub link: Option<u128>,
    pub sparse: bool,
    /// The source has only a pointer for this file, or is about to.
    pub only_copy: bool,
    /// `None` if the path was read in full.
    pub mark: Option<Mark>,
}

/// What a snapshot lacks of a path that could not be read in full.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mark {
    /// This is the path's last version. `from` names the snapshot whose run read it.
    CarriedOver { from: String },
    /// There is no version of it. Only the line's kind and path mean anything, and no filetree lists it.
    LeftOut,
    /// Its extended attributes, apart from ACLs, were over the limit.
    XattrsLeftOut,
}

impl Record {
    pub fn new(kind: Kind, attributes: Attributes) -> Self {
        Self { kind, attributes, size: 0, target: Vec::new(), link: None, sparse: false, only_copy: false, mark: None }
    }

    /// `path` has the true bytes of each name, and is empty for the root.
    pub fn write(&self, path: &[u8], text: &mut Vec<u8>) {
        let Attributes { mode, uid, gid, mtime, xattrs } = &self.attributes;
        text.extend([LETTERS[self.kind as usize].1, b' ']);
        push_digits::<4>(text, *mode, 8);
        push_field(text, *uid);
        push_field(text, *gid);
        push_field(text, mtime.seconds);
        push_field(text, mtime.nanos);
        push_field(text, self.size);
        let mut push = |label: &str, bytes: &[u8]| {
            text.extend_from_slice(label.as_bytes());
            text.extend_from_slice(escape(bytes).as_bytes());
        };
        push(" ", if path.is_empty() { b"." } else { path });
        if self.kind == Kind::Symlink {
            push(" target=", &self.target);
        }
        if let Some(link) = self.link {
            push(" link=", format!("{link:032x}").as_bytes());
        }
        if self.sparse {
            push(" sparse=", b"1");
        }
        if self.only_copy {
            push(" only=", b"1");
        }
        match &self.mark {
            Some(Mark::CarriedOver { from }) => push(" carried=", from.as_bytes()),
            Some(Mark::LeftOut) => push(" lacks=", b"all"),
            Some(Mark::XattrsLeftOut) => push(" lacks=", b"xattrs"),
            None => {}
        }
        for xattr in xattrs {
            push(" xattr=", &xattr.name);
            push("=", &xattr.value);
        }
        text.push(b'\n');
    }

    fn parse(line: &str) -> Option<(Vec<u8>, Self)> {
        let mut fields = line.split(' ');
        let letter = fields.next()?.as_bytes();
        let kind = LETTERS.into_iter().find(|pair| [pair.1] == letter)?.0;
        let attributes = Attributes {
            mode: u32::from_str_radix(fields.next()?, 8).ok().filter(|mode| *mode <= 0o7777)?,
            uid: fields.next()?.parse().ok().filter(|uid| *uid != u32::MAX)?,
            gid: fields.next()?.parse().ok().filter(|gid| *gid != u32::MAX)?,
            mtime: FileTime {
                seconds: fields.next()?.parse().ok()?,
                nanos: fields.next()?.parse().ok().filter(|nanos| *nanos < 1_000_000_000)?,
            },
            xattrs: Vec::new(),
        };
        let mut record = Self { size: fields.next()?.parse().ok()?, ..Self::new(kind, attributes) };
        let path = match fields.next()? {
            "." if kind == Kind::Folder => Vec::new(),
            path => Some(unescape(path)).filter(|path| is_plain_relative(path))?,
        };
        for field in fields {
            match field.split_once('=')? {
                ("target", target) if kind == Kind::Symlink => record.target = unescape(target),
                ("link", link) => record.link = Some(u128::from_str_radix(link, 16).ok()?),
                ("sparse", "1") => record.sparse = true,
                ("only", "1") => record.only_copy = true,
                ("carried", from) => {
                    record.mark = Some(Mark::CarriedOver { from: String::from_utf8(unescape(from)).ok()? });
                }
                ("lacks", "all") => record.mark = Some(Mark::LeftOut),
                ("lacks", "xattrs") => record.mark = Some(Mark::XattrsLeftOut),
                ("xattr", pair) => {
                    let (name, value) = pair.split_once('=')?;
                    record.attributes.xattrs.push(Xattr { name: unescape(name), value: unescape(value) });
                }
                _ => return None,
            }
        }
        Some((path, record))
    }
}

fn is_plain_relative(path: &[u8]) -> bool {
    let mut names = path.split(|&byte| byte == b'/').enumerate();
    !path.contains(&0) && names.all(|(depth, name)| depth <= DEEPEST && !matches!(name, b"" | b"." | b".."))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub key: PathKey,
    pub path: Vec<u8>,
    pub record: Record,
}

pub fn parse_segment(text: &[u8]) -> Result<Vec<Line>, Malformed> {
    let lines = parse_lines(text, |line| {
        let (path, record) = Record::parse(line)?;
        Some(Line { key: PathKey::of(&path, record.kind == Kind::Folder), path, record })
    })?;
    in_order(lines, |line| &line.key)
}

/// Cuts depend on the path alone, so a change to one line leaves every other segment as it was.
pub fn ends_segment(key: &PathKey, segment_length: usize) -> bool {
    segment_length >= LONGEST_SEGMENT || xxhash_rust::xxh3::xxh3_64(&key.0).is_multiple_of(MEAN_LINES)
}

/// A line of the list that a snapshot names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub hash: SegmentHash,
    pub first: PathKey,
}

impl Segment {
    pub fn write(&self, text: &mut Vec<u8>) {
        text.extend_from_slice(format!("{} {}\n", self.hash, escape(&self.first.0)).as_bytes());
    }
}

pub fn parse_list(text: &[u8]) -> Result<Vec<Segment>, Malformed> {
    let segments = parse_lines(text, |line| {
        let (hash, first) = line.split_once(' ')?;
        Some(Segment { hash: SegmentHash::parse(hash)?, first: PathKey(unescape(first)) })
    })?;
    in_order(segments, |segment| &segment.first)
}

fn in_order<T>(items: Vec<T>, key: impl Fn(&T) -> &PathKey) -> Result<Vec<T>, Malformed> {
    let sorted = items.is_sorted_by(|left, right| key(left) < key(right));
    if sorted { Ok(items) } else { Err(Malformed::new("its lines are out of order")) }
}
