//! Results, on stdout: as text for a person, or as JSON.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::Serialize;

use super::text::Text;
use crate::monitor::printable;

/// Clones share one buffer. Text is made printable line by line, so escape a name that may hold a newline first.
///
/// A reader that leaves early, as `head` does, causes no error, so the exit code still tells how the work went.
#[derive(Clone)]
pub(super) struct Output {
    pub(super) json: bool,
    is_terminal: bool,
    state: Arc<Mutex<State>>,
}

struct State {
    stdout: BufWriter<Stdout>,
    has_document: bool,
    is_closed: bool,
}

impl Output {
    pub(super) fn new(json: bool) -> Self {
        let state = State { stdout: BufWriter::new(io::stdout()), has_document: false, is_closed: false };
        Self { json, is_terminal: io::stdout().is_terminal(), state: Arc::new(Mutex::new(state)) }
    }

    /// Prints a command's whole result.
    pub(super) fn report(&self, report: &(impl Serialize + Text)) -> Result<()> {
        self.document(report, &report.text())
    }

    /// Prints a command's whole result, where the JSON and the text come from different values.
    pub(super) fn document(&self, json: &impl Serialize, text: &str) -> Result<()> {
        self.state.lock().has_document = true;
        if self.json {
            let document = serde_json::to_string_pretty(json)? + "\n";
            self.raw(document.as_bytes())
        } else {
            self.text(text)
        }
    }

    /// Prints one item of a stream, as a line of text or of JSON Lines. Only a terminal gets it at once.
    pub(super) fn item(&self, item: &(impl Serialize + Text)) -> Result<()> {
        let line = if self.json { serde_json::to_string(item)? + "\n" } else { printable_lines(&item.text()) };
        self.write(line.as_bytes())?;
        if self.is_terminal {
            self.flush()?;
        }
        Ok(())
    }

    /// Prints a line of JSON Lines at once, if the output is JSON.
    pub(super) fn json_line(&self, item: &impl Serialize) -> Result<()> {
        if !self.json {
            return Ok(());
        }
        let line = serde_json::to_string(item)? + "\n";
        self.raw(line.as_bytes())
    }

    /// Prints text at once, unless the output is JSON.
    pub(super) fn text(&self, text: &str) -> Result<()> {
        if self.json {
            return Ok(());
        }
        self.raw(printable_lines(text).as_bytes())
    }

    /// Prints these very bytes at once.
    pub(super) fn raw(&self, bytes: &[u8]) -> Result<()> {
        self.write(bytes)?;
        self.flush()
    }

    /// Gives a reader of JSON the error, unless that would make a second document.
    pub(super) fn failure(&self, error: &impl Serialize) {
        let has_document = self.state.lock().has_document;
        if !has_document {
            let _ = self.json_line(error);
        }
    }

    /// Whether the reader has left, so that there is no point in producing more.
    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub(super) fn flush(&self) -> Result<()> {
        let mut state = self.state.lock();
        let flushed = state.stdout.flush();
        state.check(flushed)
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        let written = state.stdout.write_all(bytes);
        state.check(written)
    }
}

impl State {
    fn check(&mut self, written: io::Result<()>) -> Result<()> {
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.is_closed = true;
                Ok(())
            }
            other => other.context("cannot write the output"),
        }
    }
}

fn printable_lines(text: &str) -> String {
    text.split_terminator('\n').map(|line| printable(line) + "\n").collect()
}
