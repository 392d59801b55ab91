//! Writes the files of one chunk after another.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};

use super::Context;
use super::downloads::Files;
use super::plan::Task;
use crate::monitor::Counter;
use crate::platform::{self, Beneath, Dir, Publisher, Staged};
use crate::repository::{Content, is_fatal};
use crate::store::ErrorKind;

/// A smaller content is verified in memory before any file is made.
const IN_MEMORY: u64 = 1 << 20;
const WRITEBACK_EVERY: u64 = 4 << 20;
const FILES_PER_SYNC: usize = 20_000;
const PATH_BYTES_PER_SYNC: usize = 4 << 20;
const SYNC_INTERVAL: Duration = Duration::from_secs(2);
const PAGE: u64 = 4096;

/// The chunk turned out to be in the Archive tier.
pub struct Offline;

/// One thread's share of the files.
pub struct Writer<'a> {
    context: &'a Context,
    files: &'a Files,
    folders: Beneath,
    publisher: Publisher,
    /// For each file that waits in the publisher: its size, and whether hard links wait for it.
    waiting: Vec<(u64, bool)>,
    waiting_path_bytes: usize,
    published: Instant,
    /// The latest big files, with their sizes, until they have had time to reach the disk.
    cached: VecDeque<(File, u64)>,
    buffer: Vec<u8>,
}

impl<'a> Writer<'a> {
    pub fn new(context: &'a Context, files: &'a Files, root: &Arc<Dir>) -> Self {
        let (folders, publisher) = (Beneath::new(root.clone()), Publisher::new(root.clone()));
        Self {
            context,
            files,
            folders,
            publisher,
            waiting: Vec::new(),
            waiting_path_bytes: 0,
            published: Instant::now(),
            cached: VecDeque::new(),
            buffer: Vec::new(),
        }
    }

    /// Damage costs only the files that it reaches, and each of those is named.
    pub fn restore_chunk(&mut self, number: usize, blob: &str) -> Result<Option<Offline>> {
        let (needed, mut wanted, mut own_failure) = (&self.files.chunks[number], self.files.contents(number)?, None);
        let read = self.context.repository.read_chunk(needed.hash, blob, needed.is_large, |content| {
            let hash = content.hash;
            if wanted.contains(&hash) {
                match self.restore_content(number, blob, content) {
                    Ok(read) => read?,
                    Err(error) => own_failure = Some(error),
                }
                wanted.remove(&hash);
            }
            Ok(if wanted.is_empty() || own_failure.is_some() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        });
        own_failure.map_or(Ok(()), Err)?;
        let cause = match read {
            Err(error) if is_fatal(&error) => return Err(error),
            Err(error) if ErrorKind::of(&error) == Some(ErrorKind::Archived) => return Ok(Some(Offline)),
            Err(error) => format!("{error:#}"),
            Ok(()) => format!("{blob} lacks its content"),
        };
        self.files.note_unread(number, wanted, cause);
        Ok(None)
    }

    /// The inner error is the chunk's, and the outer one the target's.
    fn restore_content(&mut self, number: usize, blob: &str, content: Content<'_>) -> Result<Result<()>> {
        let (context, files) = (self.context, self.files);
        let mut tasks = files.tasks(number, content.hash);
        let mut first = None;
        let poured = if let Some(size) = content.size.filter(|size| *size <= IN_MEMORY) {
            self.buffer.clear();
            content.pour(size, |piece| self.buffer.extend_from_slice(piece))
        } else {
            while first.is_none() {
                let Some(task) = tasks.next().transpose()? else { return Ok(Ok(())) };
                match self.begin(&task) {
                    Ok(output) => first = Some((task, output)),
                    Err(error) => context.fail_to_write(&task.path, error)?,
                }
            }
            let Some((task, output)) = &mut first else { return Ok(Ok(())) };
            // A size that came from Arius's index can be that of a symlink, so a tar's own header goes first.
            let limit = content.size.or(task.wanted.record().map(|record| record.size));
            content.pour(limit.unwrap_or(files.chunks[number].size_bound), |piece| output.write(piece))
        };
        match poured {
            Ok(true) => {}
            Err(error) => return Ok(Err(error)),
            Ok(false) => {
                for task in first.map(|(task, _)| Ok(task)).into_iter().chain(tasks) {
                    context.fail(&task?.path, format!("its content in {blob} has the wrong hash"));
                }
                return Ok(Ok(()));
            }
        }
        if let Some((_, output)) = &mut first {
            output.end();
        }
        for task in tasks {
            context.monitor().stop.check()?;
            let task = task?;
            let written = self.begin(&task).map(|mut output| {
                match &first {
                    Some((_, original)) => output.copy_from(original),
                    None => output.write(&self.buffer),
                }
                output
            });
            self.finish(task, written)?;
        }
        first.map_or(Ok(()), |(task, output)| self.finish(task, Ok(output))).map(Ok)
    }

    fn begin(&mut self, task: &Task) -> io::Result<Output<'a>> {
        let (dir, name) = self.context.place_for(&mut self.folders, &task.path)?;
        let sparse = task.wanted.record().is_some_and(|record| record.sparse);
        Ok(Output { context: self.context, staged: Staged::create(dir, name)?, sparse, length: 0, outcome: Ok(()) })
    }

    fn finish(&mut self, task: Task, written: io::Result<Output<'_>>) -> Result<()> {
        let queued = written.and_then(|mut output| {
            output.end();
            let Output { staged, length, outcome, .. } = output;
            outcome?;
            self.context.set_attributes(&task, &staged.dir, &staged.file);
            self.write_behind(&staged.file, length);
            self.publisher.add(staged, task.path.clone(), task.replace)?;
            self.waiting_path_bytes += task.path.len();
            self.waiting.push((length, task.wanted.record().is_some_and(|record| record.link.is_some())));
            Ok(())
        });
        queued.or_else(|error| self.context.fail_to_write(&task.path, error))?;
        self.context.monitor().add(Counter::FilesDone, 1);
        let is_due = is_time_to_publish(self.waiting.len(), self.waiting_path_bytes)
            || self.published.elapsed() >= SYNC_INTERVAL;
        if is_due { self.publish() } else { Ok(()) }
    }

    fn write_behind(&mut self, file: &File, length: u64) {
        if length >= IN_MEMORY {
            platform::write_behind(file, 0, length);
            while self.cached.iter().map(|(_, size)| size).sum::<u64>() > platform::WRITE_LAG {
                self.cached.pop_front().inspect(|(oldest, _)| platform::uncache(oldest));
            }
            self.cached.extend(file.try_clone().map(|file| (file, length)));
        }
    }

    /// A linked file that cannot be linked to is copied from its leader, which was verified.
    pub fn copy(&mut self, task: Task, leader: &File) -> Result<()> {
        let written = self.begin(&task).map(|mut output| {
            output.copy_file(leader);
            output
        });
        self.finish(task, written)
    }

    pub fn publish(&mut self) -> Result<()> {
        let (context, mut waiting, mut outcome) = (self.context, self.waiting.drain(..), Ok(()));
        let published = self.publisher.publish(|path, renamed| match (renamed, waiting.next().unwrap_or_default()) {
            (Ok(()), (size, is_linked)) => {
                context.report.lock().restored.add(size);
                context.monitor().explain(path, "restored");
                if is_linked {
                    context.landed.lock().insert(path.to_vec());
                }
            }
            (Err(error), _) => {
                outcome = context.fail_to_write(path, error).and(std::mem::replace(&mut outcome, Ok(())))
            }
        });
        self.published = Instant::now();
        self.waiting_path_bytes = 0;
        published.with_context(|| context.cannot_sync()).and(outcome)
    }
}

/// The paths of waiting files are held in memory.
pub fn is_time_to_publish(files: usize, path_bytes: usize) -> bool {
    files >= FILES_PER_SYNC || path_bytes >= PATH_BYTES_PER_SYNC
}

/// A file being filled. After a failure it takes nothing more, and keeps the error for the end.
struct Output<'a> {
    context: &'a Context,
    staged: Staged,
    sparse: bool,
    length: u64,
    outcome: io::Result<()>,
}

impl Output<'_> {
    fn write(&mut self, piece: &[u8]) {
        let (file, start) = (&self.staged.file, self.length);
        if self.outcome.is_ok() {
            self.outcome =
                if self.sparse { write_around_zeros(file, piece, start) } else { file.write_all_at(piece, start) };
        }
        self.length += piece.len() as u64;
        if start / WRITEBACK_EVERY != self.length / WRITEBACK_EVERY {
            platform::write_behind(file, start / WRITEBACK_EVERY * WRITEBACK_EVERY, WRITEBACK_EVERY);
        }
        self.context.monitor().add(Counter::BytesDone, piece.len() as u64);
    }

    fn copy_from(&mut self, original: &Self) {
        match &original.outcome {
            Ok(()) => self.copy_file(&original.staged.file),
            Err(error) => self.outcome = Err(io::Error::new(error.kind(), error.to_string())),
        }
    }

    fn copy_file(&mut self, original: &File) {
        let mut buffer = Vec::new();
        while self.outcome.is_ok() {
            buffer.clear();
            let go_on = self.context.monitor().stop.check().map_err(io::Error::other);
            match go_on.and_then(|()| platform::read_onto(original, self.length, IN_MEMORY as usize, &mut buffer)) {
                Ok(0) => return,
                Ok(_) => self.write(&buffer),
                Err(error) => self.outcome = Err(error),
            }
        }
    }

    /// A hole at the end has no write to give it its length.
    fn end(&mut self) {
        if self.sparse && self.outcome.is_ok() {
            self.outcome = self.staged.file.set_len(self.length);
        }
    }
}

fn write_around_zeros(file: &File, piece: &[u8], start: u64) -> io::Result<()> {
    static ZEROS: [u8; PAGE as usize] = [0; PAGE as usize];
    let (head, rest) = piece.split_at(piece.len().min((start.next_multiple_of(PAGE) - start) as usize));
    let (mut at, mut data_from) = (0, 0);
    for page in [head].into_iter().chain(rest.chunks(PAGE as usize)) {
        if *page == ZEROS[..page.len()] {
            file.write_all_at(&piece[data_from..at], start + data_from as u64)?;
            data_from = at + page.len();
        }
        at += page.len();
    }
    file.write_all_at(&piece[data_from..], start + data_from as u64)
}
