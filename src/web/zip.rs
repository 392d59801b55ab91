//! Writes part of a snapshot as a zip. Nothing is compressed, since photos and videos would gain nothing.

use std::cell::Cell;
use std::io::{self, BufWriter, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use zip::result::ZipError;
use zip::write::{SimpleFileOptions, StreamWriter};
use zip::{DateTime, ZipWriter};

use super::error::{PageError, Result};
use super::stored::OpenBackup;
use crate::format::path::{TreePath, TreePathBuf};
use crate::monitor::{Problems, Severity};
use crate::platform::Kind;
use crate::repository::trees::Entry;
use crate::steps::export::Export;

const NOTE_NAME: &str = "READ ME - some files are missing.txt";
const BUFFER_BYTES: usize = 256 << 10;

type GatedZip<'a, W> = ZipWriter<StreamWriter<BufWriter<Gate<'a, W>>>>;

/// Drops all output once it is closed.
struct Gate<'a, W> {
    out: W,
    is_closed: &'a Cell<bool>,
}

impl<W: Write> Write for Gate<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_closed.get() { Ok(bytes.len()) } else { self.out.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.is_closed.get() { Ok(()) } else { self.out.flush() }
    }
}

/// Names in the zip start below `base`. Whatever cannot go in is named in a note at the top of the zip.
pub(super) fn write(backup: &OpenBackup, paths: &[TreePathBuf], base: &TreePath, out: impl Write) -> Result<()> {
    finish_if_filled(out, |zip| fill(zip, backup, paths, base))
}

fn finish_if_filled<W: Write>(out: W, fill: impl FnOnce(&mut GatedZip<'_, W>) -> Result<()>) -> Result<()> {
    let is_closed = Cell::new(false);
    let gate = Gate { out, is_closed: &is_closed };
    let mut zip = ZipWriter::new_stream(BufWriter::with_capacity(BUFFER_BYTES, gate));
    if let Err(error) = fill(&mut zip) {
        // A writer that is dropped finishes its zip, in which a file that was cut short would pass for whole.
        is_closed.set(true);
        return Err(error);
    }
    Ok(zip.finish()?.flush()?)
}

fn fill(zip: &mut GatedZip<'_, impl Write>, backup: &OpenBackup, paths: &[TreePathBuf], base: &TreePath) -> Result<()> {
    let monitor = &backup.reader.monitor;
    let leave_out = |entry: &Entry, why| monitor.problem(Severity::Incomplete, &entry.path, why);
    Export::new(&backup.reader, &backup.contents, &backup.stored, paths)?.for_each(|entry, file| {
        let name = name_in_zip(&entry.path, base);
        let options = options_for(entry);
        match (entry.kind, file, &entry.record) {
            (Kind::Folder, ..) if name.is_empty() => {}
            (Kind::Folder, ..) => zip.add_directory(name, options)?,
            (Kind::Symlink, _, Some(record)) => {
                zip.add_symlink(name, String::from_utf8_lossy(&record.target), options)?
            }
            (_, Some(file), _) => {
                zip.start_file(name, options.large_file(file.size() >= u32::MAX.into()))?;
                backup.contents.write_to::<PageError>(file, zip)?;
            }
            _ => leave_out(entry, "left out: a zip cannot hold this kind of file"),
        }
        Ok::<_, PageError>(())
    })?;
    let problems = monitor.problems();
    if problems.count > 0 {
        zip.start_file(NOTE_NAME, SimpleFileOptions::default())?;
        zip.write_all(note(&problems).as_bytes())?;
    }
    Ok(())
}

/// A stray byte is written as `%FF`. So is a backslash, which Windows would take for a way into another folder.
fn name_in_zip(path: &TreePath, base: &TreePath) -> String {
    let relative = path.components().skip(base.components().count()).collect::<Vec<_>>().join(&b'/');
    let mut name = String::new();
    for run in relative.utf8_chunks() {
        name += &run.valid().replace('\\', "%5C");
        name.extend(run.invalid().iter().map(|byte| percent_encoding::percent_encode_byte(*byte)));
    }
    name
}

fn options_for(entry: &Entry) -> SimpleFileOptions {
    let mut options = SimpleFileOptions::default();
    if let Some(mode) = entry.record.as_ref().and_then(|record| record.attributes.mode()) {
        options = options.unix_permissions(mode);
    }
    let modified = entry.mtime().and_then(|time| zip_time(time.seconds));
    options.last_modified_time(modified.unwrap_or_default())
}

/// `None` outside the years that a zip can hold.
fn zip_time(seconds: i64) -> Option<DateTime> {
    let time = TimeZone::system().to_datetime(Timestamp::from_second(seconds).ok()?);
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(i8::cast_unsigned);
    DateTime::from_date_and_time(time.year().try_into().ok()?, month, day, hour, minute, second).ok()
}

fn note(problems: &Problems) -> String {
    let mut lines = vec!["These files are missing from this zip, or are not in their latest version:".to_owned()];
    lines.extend(problems.listed.iter().map(|problem| format!("{}: {}", problem.path, problem.message)));
    let unlisted = problems.count - problems.listed.len() as u64;
    if unlisted > 0 {
        lines.push(format!("and {unlisted} more"));
    }
    lines.join("\r\n")
}

impl From<ZipError> for PageError {
    fn from(error: ZipError) -> Self {
        Self::failed(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zip_that_breaks_off_within_a_file_cannot_be_opened() {
        let mut sent = Vec::new();
        let outcome = finish_if_filled(&mut sent, |zip| {
            zip.start_file("film", SimpleFileOptions::default())?;
            zip.write_all(&vec![1; 2 * BUFFER_BYTES])?;
            Err(PageError::failed("a tar is missing"))
        });
        assert!(outcome.is_err());
        assert!(sent.starts_with(b"PK"));
        assert!(zip::ZipArchive::new(io::Cursor::new(sent)).is_err());
    }
}
