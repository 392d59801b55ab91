//! The attribute stream: a line for each path with what a filetree cannot hold, cut into segments.

use serde::{Deserialize, Serialize};

use super::path::{MAX_DEPTH, PathKey, TreePath, TreePathBuf, escape, unescape};
use super::text::{parse_lines, push_digits, push_field};
use super::{Malformed, SegmentHash};
use crate::platform::{Attributes, FileTime, Kind, UnixAttributes, Xattr};

/// The longest segment, and the longest list of segments, that is read.
pub(crate) const LIMIT: u64 = 32 << 20;
/// The most bytes of extended attributes in one line, so that a segment always stays inside `LIMIT`.
pub(crate) const XATTRS_LIMIT: usize = 8 << 20;
const MEAN_LINES_PER_SEGMENT: u64 = 1024;
/// A segment ends once it is this long, whatever its last path.
const FULL_SEGMENT: usize = 1 << 20;
/// Every line has a mode, an owner and a group. A record that lacks them is written, and read back, with these.
static ABSENT_UNIX: UnixAttributes = UnixAttributes { mode: 0, uid: 0, gid: 0, xattrs: Vec::new() };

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
    /// The file changed while it was being read, and this is what was read. `last_steady` names the snapshot that has
    /// its last version that held still.
    Unsteady { last_steady: Option<String> },
}

impl Record {
    pub fn new(kind: Kind, attributes: Attributes) -> Self {
        Self { kind, attributes, size: 0, target: Vec::new(), link: None, sparse: false, only_copy: false, mark: None }
    }

    /// The record of a path of which there is no version.
    pub(crate) fn left_out(kind: Kind) -> Self {
        Self { mark: Some(Mark::LeftOut), ..Self::new(kind, Attributes::default()) }
    }

    /// Appends the record's line. `path` has the true bytes of each name, and is empty for the root.
    pub fn write(&self, path: &[u8], text: &mut Vec<u8>) {
        let unix = self.attributes.unix.as_ref().unwrap_or(&ABSENT_UNIX);
        text.push(letter_of(self.kind));
        text.push(b' ');
        push_digits::<4>(text, unix.mode, 8);
        push_field(text, unix.uid);
        push_field(text, unix.gid);
        push_field(text, self.attributes.mtime.seconds);
        push_field(text, self.attributes.mtime.nanos);
        push_field(text, self.size);
        push_escaped(text, " ", if path.is_empty() { b"." } else { path });

        if self.kind == Kind::Symlink {
            push_escaped(text, " target=", &self.target);
        }
        if let Some(link) = self.link {
            text.extend_from_slice(format!(" link={link:032x}").as_bytes());
        }
        if self.sparse {
            text.extend_from_slice(b" sparse=1");
        }
        if self.only_copy {
            text.extend_from_slice(b" only=1");
        }
        match &self.mark {
            Some(Mark::CarriedOver { from }) => push_escaped(text, " carried=", from.as_bytes()),
            Some(Mark::LeftOut) => text.extend_from_slice(b" lacks=all"),
            Some(Mark::XattrsLeftOut) => text.extend_from_slice(b" lacks=xattrs"),
            Some(Mark::Unsteady { last_steady }) => {
                push_escaped(text, " unsteady=", last_steady.as_deref().unwrap_or_default().as_bytes());
            }
            None => {}
        }
        for xattr in &unix.xattrs {
            push_escaped(text, " xattr=", &xattr.name);
            push_escaped(text, "=", &xattr.value);
        }
        text.push(b'\n');
    }

    /// Takes in one of the `name=value` fields that follow the path. Returns `None` if it is malformed or unknown.
    fn parse_optional_field(&mut self, field: &str) -> Option<()> {
        match field.split_once('=')? {
            ("target", target) if self.kind == Kind::Symlink => self.target = unescape(target),
            ("link", link) => self.link = Some(u128::from_str_radix(link, 16).ok()?),
            ("sparse", "1") => self.sparse = true,
            ("only", "1") => self.only_copy = true,
            ("carried", from) => {
                let from = String::from_utf8(unescape(from)).ok()?;
                self.mark = Some(Mark::CarriedOver { from });
            }
            ("unsteady", name) => {
                let name = String::from_utf8(unescape(name)).ok()?;
                self.mark = Some(Mark::Unsteady { last_steady: Some(name).filter(|name| !name.is_empty()) });
            }
            ("lacks", "all") => self.mark = Some(Mark::LeftOut),
            ("lacks", "xattrs") => self.mark = Some(Mark::XattrsLeftOut),
            ("xattr", pair) => {
                let (name, value) = pair.split_once('=')?;
                let unix = self.attributes.unix.as_mut()?;
                unix.xattrs.push(Xattr { name: unescape(name), value: unescape(value) });
            }
            _ => return None,
        }
        Some(())
    }
}

fn push_escaped(text: &mut Vec<u8>, label: &str, bytes: &[u8]) {
    text.extend_from_slice(label.as_bytes());
    text.extend_from_slice(escape(bytes).as_bytes());
}

fn letter_of(kind: Kind) -> u8 {
    match kind {
        Kind::File => b'f',
        Kind::Folder => b'd',
        Kind::Symlink => b'l',
        Kind::Fifo => b'p',
        Kind::Socket => b's',
        Kind::CharacterDevice => b'c',
        Kind::BlockDevice => b'b',
    }
}

fn parse_kind(letter: &str) -> Option<Kind> {
    match letter {
        "f" => Some(Kind::File),
        "d" => Some(Kind::Folder),
        "l" => Some(Kind::Symlink),
        "p" => Some(Kind::Fifo),
        "s" => Some(Kind::Socket),
        "c" => Some(Kind::CharacterDevice),
        "b" => Some(Kind::BlockDevice),
        _ => None,
    }
}

/// Parses the five fields from the mode to the nanoseconds.
fn parse_attributes<'a>(fields: &mut impl Iterator<Item = &'a str>) -> Option<Attributes> {
    let mode = u32::from_str_radix(fields.next()?, 8).ok()?;
    let uid: u32 = fields.next()?.parse().ok()?;
    let gid: u32 = fields.next()?.parse().ok()?;
    let seconds: i64 = fields.next()?.parse().ok()?;
    let nanos: u32 = fields.next()?.parse().ok()?;
    // To `chown`, the highest id means "leave it as it is".
    if mode > 0o7777 || uid == u32::MAX || gid == u32::MAX || nanos >= 1_000_000_000 {
        return None;
    }
    let unix = UnixAttributes { mode, uid, gid, xattrs: Vec::new() };
    Some(Attributes { mtime: FileTime { seconds, nanos }, unix: Some(unix) })
}

/// Refuses a path that could lead outside the folder that it is restored into, or that is too deep.
fn parse_path(field: &str, kind: Kind) -> Option<TreePathBuf> {
    if field == "." && kind == Kind::Folder {
        return Some(TreePath::ROOT.to_owned());
    }
    let path = unescape(field);
    if path.contains(&0) {
        return None;
    }
    for (depth, name) in path.split(|&byte| byte == b'/').enumerate() {
        if depth > MAX_DEPTH || matches!(name, b"" | b"." | b"..") {
            return None;
        }
    }
    Some(path.into())
}

/// One line of a segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub key: PathKey,
    pub path: TreePathBuf,
    pub record: Record,
}

impl Line {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split(' ');
        let kind = parse_kind(fields.next()?)?;
        let attributes = parse_attributes(&mut fields)?;
        let mut record = Record::new(kind, attributes);
        record.size = fields.next()?.parse().ok()?;
        let path = parse_path(fields.next()?, kind)?;
        for field in fields {
            record.parse_optional_field(field)?;
        }
        let key = PathKey::of(&path, kind == Kind::Folder);
        Some(Self { key, path, record })
    }
}

pub fn parse_segment(text: &[u8]) -> Result<Vec<Line>, Malformed> {
    let lines = parse_lines(text, Line::parse)?;
    check_order(lines.iter().map(|line| &line.key))?;
    Ok(lines)
}

/// Whether a segment ends after this path.
///
/// That depends on the path alone unless the segment is full, so a change to one line leaves the others as they were.
pub(crate) fn ends_segment(key: &PathKey, segment_length: usize) -> bool {
    segment_length >= FULL_SEGMENT || xxhash_rust::xxh3::xxh3_64(&key.0).is_multiple_of(MEAN_LINES_PER_SEGMENT)
}

/// One line of the list of segments that a snapshot names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub hash: SegmentHash,
    /// The key of the segment's first line.
    pub first: PathKey,
}

impl Segment {
    pub fn write(&self, text: &mut Vec<u8>) {
        text.extend_from_slice(format!("{} {}\n", self.hash, escape(&self.first.0)).as_bytes());
    }

    fn parse(line: &str) -> Option<Self> {
        let (hash, first) = line.split_once(' ')?;
        Some(Self { hash: SegmentHash::parse(hash)?, first: PathKey(unescape(first)) })
    }
}

pub fn parse_list(text: &[u8]) -> Result<Vec<Segment>, Malformed> {
    let segments = parse_lines(text, Segment::parse)?;
    check_order(segments.iter().map(|segment| &segment.first))?;
    Ok(segments)
}

/// The keys must ascend, with no repeat.
fn check_order<'a>(keys: impl Iterator<Item = &'a PathKey>) -> Result<(), Malformed> {
    if !keys.is_sorted_by(|left, right| left < right) {
        return Err(Malformed::new("its lines are out of order"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_written_back_exactly() {
        let text = b"l 0777 1 2 -3 4 0 a%20b/%FF target=..%3D only=1 carried=x xattr=user.a=%00\n";
        let line = parse_segment(text).unwrap().remove(0);
        let mut written = Vec::new();
        line.record.write(&line.path, &mut written);
        assert_eq!(written, text);
    }

    #[test]
    fn a_record_without_unix_attributes_has_the_usual_fields() {
        let mut text = Vec::new();
        Record::new(Kind::File, Attributes::default()).write(b"file", &mut text);
        assert_eq!(text, b"f 0000 0 0 0 0 0 file\n");
    }
}
