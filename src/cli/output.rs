//! Results, on stdout: as text for a person, or as JSON.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde::Serialize;

use super::text::Text;
use crate::monitor::printable;

/// The reader has left, as `head` does. It ends the command quietly.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct ClosedPipe;

/// Clones share one buffer. Text is made printable line by line, so escape a name that may hold a newline first.
#[derive(Clone)]
pub struct Output {
    pub json: bool,
    is_terminal: bool,
    state: Arc<Mutex<State>>,
}

struct State {
    stdout: BufWriter<Stdout>,
    has_document: bool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        let state = State { stdout: BufWriter::new(io::stdout()), has_document: false };
        Self { json, is_terminal: io::stdout().is_terminal(), state: Arc::new(Mutex::new(state)) }
    }

    /// Prints a command's whole result. A closed pipe is no error here, so the exit code still tells the truth.
    pub fn report(&self, report: &(impl Serialize + Text)) -> Result<()> {
        self.document(report, report.text())
    }

    /// As `report`, where the text and the JSON come from different values.
    pub fn document(&self, json: &impl Serialize, text: impl Display) -> Result<()> {
        self.state.lock().has_document = true;
        let text = if self.json { serde_json::to_string_pretty(json)? + "\n" } else { lines(text) };
        unless_closed(self.write(text.as_bytes(), true))
    }

    /// Prints one item of a stream: a line of text, or of JSON Lines. Fails with [`ClosedPipe`].
    pub fn item(&self, item: &(impl Serialize + Text)) -> Result<()> {
        if self.json {
            return self.json_line(item);
        }
        self.write(lines(item.text()).as_bytes(), self.is_terminal)
    }

    /// Prints a line of JSON Lines, if the output is JSON. Fails with [`ClosedPipe`].
    pub fn json_line(&self, item: &impl Serialize) -> Result<()> {
        if !self.json {
            return Ok(());
        }
        let line = serde_json::to_string(item)? + "\n";
        self.write(line.as_bytes(), self.is_terminal)
    }

    /// Prints text at once, unless the output is JSON. A closed pipe is no error.
    pub fn text(&self, text: impl Display) -> Result<()> {
        if self.json { Ok(()) } else { unless_closed(self.write(lines(text).as_bytes(), true)) }
    }

    /// Prints these very bytes at once. Fails with [`ClosedPipe`].
    pub fn raw(&self, bytes: &[u8]) -> Result<()> {
        self.write(bytes, true)
    }

    pub fn flush(&self) -> Result<()> {
        unless_closed(self.write(&[], true))
    }

    /// Gives a reader of JSON the error, unless that would make a second document.
    pub(super) fn failure(&self, error: &serde_json::Value) {
        if self.json && !self.state.lock().has_document {
            let _ = self.raw(format!("{error}\n").as_bytes());
        }
    }

    fn write(&self, bytes: &[u8], flush: bool) -> Result<()> {
        let stdout = &mut self.state.lock().stdout;
        match stdout.write_all(bytes).and_then(|()| if flush { stdout.flush() } else { Ok(()) }) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
            written => written.map_err(|error| anyhow::Error::new(error).context("cannot write the output")),
        }
    }
}

fn lines(text: impl Display) -> String {
    text.to_string().split_terminator('\n').map(|line| printable(line) + "\n").collect()
}

fn unless_closed(written: Result<()>) -> Result<()> {
    written.or_else(|error| if error.is::<ClosedPipe>() { Ok(()) } else { Err(error) })
}
