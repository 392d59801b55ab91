//! The lines of a filetree: one folder's files and folders.

use jiff::Timestamp;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use super::path::{is_forbidden, split_file_name, split_stand_in};
use super::text::push_digits;
use super::{ContentHash, Malformed, TreeHash};
use crate::platform::FileTime;

/// The longest filetree that is read. This is room for about seven million entries.
pub(crate) const LIMIT: u64 = 1 << 30;
/// The longest line that is read.
pub(crate) const LINE_LIMIT: u64 = 4096;

/// How a file's content is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    Whole,
    /// As a list of pieces. Only format 2 has these.
    Split,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileLine {
    /// What identifies the content, and what a pointer holds. For a split file it is the hash of its top piece list,
    /// which the index does not have.
    pub content: ContentHash,
    pub form: Form,
    /// A split file's line has no times. A walk takes them from its attributes.
    pub created: FileTime,
    pub modified: FileTime,
}

impl FileLine {
    /// The top piece list of a split file.
    pub fn piece_list(&self) -> Option<TreeHash> {
        match self.form {
            Form::Whole => None,
            Form::Split => Some(TreeHash(self.content.0)),
        }
    }
}

/// What one line says about a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Child {
    File(FileLine),
    Folder(TreeHash),
}

impl Child {
    /// The filetree that this line names: a folder's, or a split file's top piece list.
    pub fn tree(&self) -> Option<TreeHash> {
        match self {
            Self::File(file) => file.piece_list(),
            Self::Folder(tree) => Some(*tree),
        }
    }

    pub fn write(&self, name: &str, text: &mut Vec<u8>) {
        match self {
            Self::File(FileLine { content, form: Form::Split, .. }) => {
                return Self::Folder(TreeHash(content.0)).write(&split_stand_in(name), text);
            }
            Self::File(file) => {
                text.extend_from_slice(&file.content.digits());
                text.extend_from_slice(b" F ");
                let start = text.len();
                push_time(text, file.created);
                // The two are usually equal, and copying is quicker than formatting.
                if file.modified == file.created {
                    text.extend_from_within(start..);
                } else {
                    push_time(text, file.modified);
                }
                text.extend_from_slice(name.as_bytes());
            }
            Self::Folder(tree) => {
                text.extend_from_slice(&tree.digits());
                text.extend_from_slice(b" D ");
                text.extend_from_slice(name.as_bytes());
                text.push(b'/');
            }
        }
        text.push(b'\n');
    }

    /// Returns the child and its stored name.
    pub fn parse(line: &[u8]) -> Result<(Self, &str), Malformed> {
        if let Ok(text) = str::from_utf8(line)
            && let Some((child, name)) = Self::parse_fields(text.trim_end_matches(['\n', '\r']))
            && !is_forbidden(name)
        {
            return Ok((child, name));
        }
        Err(Malformed::line(line))
    }

    fn parse_fields(line: &str) -> Option<(Self, &str)> {
        let (hash, rest) = line.split_at_checked(64)?;
        if let Some(name) = rest.strip_prefix(" D ") {
            let tree = TreeHash::parse(hash)?;
            let name = name.strip_suffix('/')?;
            let Some(file_name) = split_file_name(name) else { return Some((Self::Folder(tree), name)) };
            let no_time = FileTime::default();
            let file =
                FileLine { content: ContentHash(tree.0), form: Form::Split, created: no_time, modified: no_time };
            return Some((Self::File(file), file_name));
        }
        let (created_text, rest) = rest.strip_prefix(" F ")?.split_once(' ')?;
        let (modified_text, name) = rest.split_once(' ')?;
        let created = parse_time(created_text)?;
        let modified = if modified_text == created_text { created } else { parse_time(modified_text)? };
        let file = FileLine { content: ContentHash::parse(hash)?, form: Form::Whole, created, modified };
        Some((Self::File(file), name))
    }
}

/// A time as a filetree keeps it: within the years 1 to 9999, in steps of 100 ns.
pub fn stored_time(time: FileTime) -> FileTime {
    const YEAR_ONE: i64 = -62_135_596_800;
    FileTime { seconds: time.seconds.clamp(YEAR_ONE, Timestamp::MAX.as_second()), nanos: time.nanos / 100 * 100 }
}

/// Appends `2023-11-14T22:13:20.1234567+00:00` and a space.
fn push_time(text: &mut Vec<u8>, time: FileTime) {
    let time = stored_time(time);
    let civil = Offset::UTC.to_datetime(Timestamp::from_second(time.seconds).unwrap_or_default());
    push_digits::<4>(text, civil.year() as u32, 10);
    text.push(b'-');
    push_digits::<2>(text, civil.month() as u32, 10);
    text.push(b'-');
    push_digits::<2>(text, civil.day() as u32, 10);
    text.push(b'T');
    push_digits::<2>(text, civil.hour() as u32, 10);
    text.push(b':');
    push_digits::<2>(text, civil.minute() as u32, 10);
    text.push(b':');
    push_digits::<2>(text, civil.second() as u32, 10);
    text.push(b'.');
    push_digits::<7>(text, time.nanos / 100, 10);
    text.extend_from_slice(b"+00:00 ");
}

fn parse_time(text: &str) -> Option<FileTime> {
    const NANOS_PER_SECOND: i32 = 1_000_000_000;
    let time = match text.parse::<Timestamp>() {
        Ok(time) => time,
        // The end of the year 9999 is valid to Arius, and beyond the range of jiff.
        Err(_) if text.starts_with("9999-12-3") => Timestamp::MAX,
        Err(_) => return None,
    };
    let mut seconds = time.as_second();
    let mut nanos = time.subsec_nanosecond();
    // Before 1970 jiff's fraction is negative, and a file time's never is.
    if nanos < 0 {
        seconds -= 1;
        nanos += NANOS_PER_SECOND;
    }
    Some(FileTime { seconds, nanos: nanos as u32 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_at_the_edges_come_back_as_they_are_stored() {
        for seconds in [i64::MIN, -1, 0, i64::MAX] {
            let time = FileTime { seconds, nanos: 123_456_789 };
            let line_with = |time| {
                Child::File(FileLine {
                    content: ContentHash([1; 32]),
                    form: Form::Whole,
                    created: time,
                    modified: time,
                })
            };
            let mut text = Vec::new();
            line_with(time).write("a b", &mut text);
            assert_eq!(Child::parse(&text), Ok((line_with(stored_time(time)), "a b")));
        }
    }
}
