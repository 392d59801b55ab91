//! Runs the commands among a job's sources, and decides what the snapshot gets for each.
//!
//! They run before the scan: a catalogue that is dumped first names no file that came after the scan.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Options;
use super::carry::{mark_as_carried, restorable_record};
use super::context::RunContext;
use super::entry_log::LoggedEntry;
use super::failure::Failure;
use super::previous::PreviousSnapshot;
use super::recorder::own_attributes;
use super::source_guards::has_shrunk;
use super::split_policy::piece_size_of;
use crate::format::ContentHash;
use crate::format::attributes::Record;
use crate::format::filetree::{FileLine, Form};
use crate::format::pieces::PieceSize;
use crate::monitor::{Counter, Severity};
use crate::platform::Kind;
use crate::platform::process::ChildOutput;
use crate::repository::blobs::Threads;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::{Error, Reader, Result, refuse};
use crate::source::SourceCommand;
use crate::source::splitting::{HashedPiece, StreamInput};

/// A dump often holds what its database shows to few.
const MODE: u32 = 0o600;

#[derive(Default)]
pub(super) struct Outputs {
    has_begun: AtomicBool,
    entries: Mutex<VecDeque<LoggedEntry>>,
}

impl Outputs {
    /// The entries of the commands that have ended, in the order of their keys.
    pub(super) fn so_far(&self) -> VecDeque<LoggedEntry> {
        self.entries.lock().clone()
    }
}

/// One version of a command's output, which the repository has or is getting.
#[derive(Clone)]
struct Version {
    record: Record,
    line: FileLine,
}

/// Why a command gave no new version.
enum NoVersion {
    /// The cause, for a person. The run goes on.
    Rejected(String),
    RunFailed(Error),
}

impl From<Error> for NoVersion {
    fn from(error: Error) -> Self {
        Self::RunFailed(error)
    }
}

/// Stored whole, output would need a temporary copy, and all of it would be uploaded again after any change.
pub(super) fn require_splitting(reader: &Reader, options: &Options) -> Result<()> {
    let Some(command) = options.sources.commands().first() else { return Ok(()) };
    let Some(reason) = reader.why_no_splitting() else { return Ok(()) };
    let name = command.name.display();
    refuse!(
        "{name} is a command's output, which needs pieces, but {reason}. A `before` hook can write it to a file instead"
    )
}

/// Fills `context.outputs`. A command that gives no new version fails the job, and the run goes on.
pub(super) fn run_commands(context: &RunContext, previous: Option<&StoredSnapshot>) -> Result<()> {
    // A second scan of the folders does not run the commands again.
    if context.outputs.has_begun.swap(true, Relaxed) {
        return Ok(());
    }
    let sources = &context.options.sources;
    let monitor = context.monitor();
    let mut previous = PreviousSnapshot::new(context.writer(), previous);
    let mut rejections = Vec::new();
    for command in sources.commands() {
        let last = last_version(context, &mut previous, command)?;
        let version = match new_version(context, command, last.as_ref()) {
            Ok(version) => version,
            Err(NoVersion::RunFailed(error)) => return Err(error),
            Err(NoVersion::Rejected(cause)) => {
                let entry = fall_back(context, command, previous.stored.zip(last), &cause);
                context.outputs.entries.lock().push_back(entry);
                rejections.push(format!("{}: {cause}", command.name.display()));
                continue;
            }
        };
        if let Some(Version { record, line }) = version {
            context.outputs.entries.lock().push_back(entry_of(command, record, Some(line)));
            monitor.add(Counter::FilesDone, 1);
        }
    }
    if sources.folders().is_empty() && rejections.len() == sources.commands().len() {
        refuse!("no source gave anything to archive, so no snapshot was made ({})", rejections.join("; "));
    }
    Ok(())
}

fn entry_of(command: &SourceCommand, record: Record, file: Option<FileLine>) -> LoggedEntry {
    LoggedEntry { key: command.key(), path: command.name.clone(), record, file }
}

fn last_version(
    context: &RunContext,
    previous: &mut PreviousSnapshot<'_>,
    command: &SourceCommand,
) -> Result<Option<Version>> {
    let Some(entry) = previous.find(&command.key())?.entry else { return Ok(None) };
    let Some(line) = entry.file() else { return Ok(None) };
    let record = restorable_record(&context.chunks, &context.trees, &entry)?;
    Ok(record.map(|record| Version { record, line }))
}

/// Names the failure, and gives the last good version with the snapshot that has it, or else a mark that there is none.
fn fall_back(
    context: &RunContext,
    command: &SourceCommand,
    last: Option<(&StoredSnapshot, Version)>,
    cause: &str,
) -> LoggedEntry {
    let report = |fate: &str| context.monitor().problem(Severity::Failure, &command.name, format!("{fate}: {cause}"));
    let Some((stored, Version { mut record, line })) = last else {
        report("left out");
        return entry_of(command, Record::left_out(Kind::File), None);
    };
    let from = mark_as_carried(&mut record, stored);
    report(&format!("carried over from snapshot {from}"));
    entry_of(command, record, Some(line))
}

/// A dry run takes the output to be as it was last time, and so has none the first time.
fn new_version(
    context: &RunContext,
    command: &SourceCommand,
    last: Option<&Version>,
) -> Result<Option<Version>, NoVersion> {
    if context.options.dry_run {
        let name = command.name.display();
        let program = command.program.path.display();
        context.monitor().notice(format!("{name}: would run `{program}`; changes in its output are not counted here"));
        return Ok(last.cloned());
    }
    let version = store_output(context, command, last)?;
    if !context.options.allow_shrink {
        require_plausible_size(version.record.size, last.map(|last| last.record.size), &context.options)?;
    }
    context.monitor().explain(&command.name, "a command's output");
    match last {
        // With its old time, output that has not changed makes no snapshot.
        Some(last) if last.line.content == version.line.content => {
            Ok(Some(Version { record: Record { mark: None, ..last.record.clone() }, line: last.line }))
        }
        _ => Ok(Some(version)),
    }
}

/// A command can succeed with a dump of the wrong database, or with a pipe whose first half has failed.
fn require_plausible_size(size: u64, last_size: Option<u64>, options: &Options) -> Result<(), NoVersion> {
    let before = last_size.unwrap_or(0);
    let cause = if size == 0 && last_size != Some(0) {
        "the command printed nothing".to_owned()
    } else if has_shrunk(before, size, options) {
        format!("the output has shrunk from {before} bytes to {size}, by more than max-shrink")
    } else {
        return Ok(());
    };
    Err(NoVersion::Rejected(format!("{cause}; if this is as it should be, archive once with --allow-shrink")))
}

fn store_output(context: &RunContext, command: &SourceCommand, last: Option<&Version>) -> Result<Version, NoVersion> {
    let monitor = context.monitor();
    let mut piece_size = PieceSize::FOR_STREAMS;
    if let Some(list) = last.and_then(|last| last.line.piece_list()) {
        piece_size = piece_size_of(context.writer(), list)?.unwrap_or(piece_size);
    }
    let mut input = StreamInput { stream: start(context, command)?, monitor };
    let count = |hashed: &HashedPiece| monitor.add(Counter::BytesDone, hashed.piece.size);
    match context.splitter.store(context, &mut input, piece_size, count) {
        Ok(Some(split)) => Ok(Version::of_now(split.content, Form::Split, split.size)),
        Ok(None) => Ok(store_empty_file(context)?),
        Err(Failure::Run(error)) => Err(error.into()),
        Err(Failure::File(error)) => {
            monitor.stop.check().map_err(Error::from)?;
            Err(NoVersion::Rejected(format!("`{}` failed ({error})", command.program.path.display())))
        }
    }
}

fn start(context: &RunContext, command: &SourceCommand) -> Result<ChildOutput, NoVersion> {
    let stop = &context.monitor().stop;
    stop.check().map_err(Error::from)?;
    tracing::debug!(name = command.name.display(), program = ?command.program, "running a source's command");
    let mut process = command.program.command();
    for name in &context.options.secret_variables {
        process.env_remove(name);
    }
    let cannot_start =
        |error| NoVersion::Rejected(format!("cannot start `{}`: {error}", command.program.path.display()));
    ChildOutput::spawn(process, stop).map_err(cannot_start)
}

/// A split file has at least one piece.
fn store_empty_file(context: &RunContext) -> Result<Version> {
    let content = context.writer().hasher().hash(b"");
    context.packer.tar_writer(Threads::All).add_if_new(content, Vec::new())?;
    Ok(Version::of_now(content, Form::Whole, 0))
}

impl Version {
    fn of_now(content: ContentHash, form: Form, size: u64) -> Self {
        let attributes = own_attributes(MODE);
        let line = FileLine { content, form, created: attributes.mtime, modified: attributes.mtime };
        Self { record: Record { size, ..Record::new(Kind::File, attributes) }, line }
    }
}
