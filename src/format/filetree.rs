//! The lines of a filetree: one folder's files and folders.

use jiff::Timestamp;
use jiff::tz::Offset;

use super::path::is_forbidden;
use super::{ContentHash, Malformed, TreeHash, push_digits};
use crate::platform::FileTime;

/// The text of one folder. This is room for about seven million entries.
pub const LIMIT: u64 = 1 << 30;
pub const LINE_LIMIT: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileLine {
    pub content: ContentHash,
    pub created: FileTime,
    pub modified: FileTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Child {
    File(FileLine),
    Folder(TreeHash),
}

impl Child {
    pub fn write(&self, name: &str, text: &mut Vec<u8>) {
        match self {
            Self::File(file) => {
                text.extend_from_slice(&file.content.digits());
                text.extend_from_slice(b" F ");
                let start = text.len();
                push_time(text, file.created);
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

    /// A child and its name.
    pub fn parse(line: &[u8]) -> Result<(Self, &str), Malformed> {
        let fields = str::from_utf8(line).ok().and_then(|text| Self::parse_fields(text.trim_end_matches(['\n', '\r'])));
        fields.filter(|(_, name)| !is_forbidden(name)).ok_or_else(|| Malformed::line(line))
    }

    fn parse_fields(line: &str) -> Option<(Self, &str)> {
        let (hash, rest) = line.split_at_checked(64)?;
        if let Some(name) = rest.strip_prefix(" D ") {
            return Some((Self::Folder(TreeHash::parse(hash)?), name.strip_suffix('/')?));
        }
        let (created_text, rest) = rest.strip_prefix(" F ")?.split_once(' ')?;
        let (modified_text, name) = rest.split_once(' ')?;
        let created = parse_time(created_text)?;
        let modified = if modified_text == created_text { created } else { parse_time(modified_text)? };
        Some((Self::File(FileLine { content: ContentHash::parse(hash)?, created, modified }), name))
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
    let fields = [civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()];
    for (separator, field) in b"--T::".iter().zip(fields) {
        text.push(*separator);
        push_digits::<2>(text, field as u32, 10);
    }
    text.push(b'.');
    push_digits::<7>(text, time.nanos / 100, 10);
    text.extend_from_slice(b"+00:00 ");
}

fn parse_time(text: &str) -> Option<FileTime> {
    // The last day of the year 9999 is valid to Arius and beyond jiff.
    let time: Timestamp = text.parse().ok().or_else(|| text.starts_with("9999-12-3").then_some(Timestamp::MAX))?;
    let nanos = time.subsec_nanosecond();
    Some(FileTime { seconds: time.as_second() - i64::from(nanos < 0), nanos: nanos.rem_euclid(1_000_000_000) as u32 })
}
