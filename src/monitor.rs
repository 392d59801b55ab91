//! How running work reports its counts, its progress and the problems that it survives.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use strum::{EnumCount, EnumIter, IntoEnumIterator, IntoStaticStr};

use crate::clock::{Clock, Stop};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Counter {
    /// Progress of the current phase. A total of zero is not known.
    FilesDone,
    FilesTotal,
    BytesDone,
    BytesTotal,
    SourceFilesOpened,
    SourceBytesRead,
    ChunksRead,
    /// Chunks that the store has committed. They are not uploaded again, even if the run is then stopped.
    ChunksCommitted,
    BytesUploaded,
    BytesDownloaded,
    /// Calls to the store, retries included.
    ListRequests,
    HeadRequests,
    ReadRequests,
    WriteRequests,
    DeleteRequests,
    /// Copies and changes of tier.
    RehydrateRequests,
    Retries,
}

impl Counter {
    const PROGRESS: [Self; 4] = [Self::FilesDone, Self::FilesTotal, Self::BytesDone, Self::BytesTotal];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Something was left out or left as it was.
    Incomplete,
    /// Something is damaged or could not be done.
    Failure,
}

/// Something that went wrong with one file or blob, while the rest of the work went on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub severity: Severity,
    pub path: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Problems {
    pub count: u64,
    pub worst: Option<Severity>,
    /// The first thousand. The observer hears of every one.
    pub listed: Vec<Problem>,
}

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Notice(&'a str),
    Problem(&'a Problem),
    /// What was decided about one file, and why.
    Explanation {
        path: &'a str,
        verdict: &'a str,
    },
}

/// Shows events to a person. Text arrives with control characters already escaped.
pub trait Observer: Send + Sync {
    fn observe(&self, event: Event<'_>);

    fn wants_explanations(&self) -> bool {
        false
    }
}

struct Silent;

impl Observer for Silent {
    fn observe(&self, _: Event<'_>) {}
}

/// One step's link to the outside. Clones share their state.
#[derive(Clone)]
pub struct Monitor {
    pub clock: Clock,
    pub stop: Stop,
    observer: Arc<dyn Observer>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    counters: [AtomicU64; Counter::COUNT],
    /// Bytes that were given to an upload, and that the store has not yet taken.
    unsent: AtomicU64,
    /// The most that `BytesDone` has been read as in this phase.
    bytes_shown: AtomicU64,
    phase: Mutex<&'static str>,
    problems: Mutex<Problems>,
}

impl Default for Monitor {
    fn default() -> Self {
        Self::new(Arc::new(Silent), Clock::default(), Stop::default())
    }
}

impl Monitor {
    const LISTED_PROBLEMS: usize = 1000;

    pub fn new(observer: Arc<dyn Observer>, clock: Clock, stop: Stop) -> Self {
        Self { clock, stop, observer, state: Arc::default() }
    }

    pub fn add(&self, counter: Counter, amount: u64) {
        self.state.counters[counter as usize].fetch_add(amount, Release);
    }

    pub fn set(&self, counter: Counter, value: u64) {
        self.state.counters[counter as usize].store(value, Relaxed);
    }

    pub fn get(&self, counter: Counter) -> u64 {
        let value = self.state.counters[counter as usize].load(Acquire);
        if counter != Counter::BytesDone {
            return value;
        }
        // Bytes are held back a moment before they are counted, which must not make the progress go backwards.
        let taken = value.saturating_sub(self.state.unsent.load(Relaxed));
        self.state.bytes_shown.fetch_max(taken, Relaxed).max(taken)
    }

    /// Starts an empty tally of bytes that wait for the store.
    pub fn unsent(&self) -> Unsent {
        Unsent { state: self.state.clone(), bytes: 0 }
    }

    /// Every counter but those of progress, by name.
    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        Counter::iter()
            .filter(|each| !Counter::PROGRESS.contains(each))
            .map(|each| (each.into(), self.get(each)))
            .collect()
    }

    /// Starts a phase, such as "archiving", with its progress at zero.
    pub fn begin(&self, phase: &'static str) {
        *self.state.phase.lock() = phase;
        Counter::PROGRESS.into_iter().for_each(|counter| self.set(counter, 0));
        self.state.bytes_shown.store(0, Relaxed);
    }

    pub fn phase(&self) -> &'static str {
        *self.state.phase.lock()
    }

    pub fn notice(&self, message: impl Display) {
        self.observer.observe(Event::Notice(&printable(message.to_string())));
    }

    pub fn explain(&self, path: &[u8], verdict: impl Display) {
        if self.observer.wants_explanations() {
            let verdict = printable(verdict.to_string());
            self.observer.observe(Event::Explanation { path: &printable(path), verdict: &verdict });
        }
    }

    pub fn problem(&self, severity: Severity, path: impl AsRef<[u8]>, message: impl Display) {
        let problem = Problem { severity, path: printable(path), message: printable(format!("{message:#}")) };
        self.observer.observe(Event::Problem(&problem));
        let mut problems = self.state.problems.lock();
        problems.count += 1;
        problems.worst = problems.worst.max(Some(severity));
        if problems.listed.len() < Self::LISTED_PROBLEMS {
            problems.listed.push(problem);
        }
    }

    pub fn problems(&self) -> Problems {
        self.state.problems.lock().clone()
    }
}

/// Bytes that are left out of `BytesDone` until this is dropped, so that progress follows what the store has taken.
pub struct Unsent {
    state: Arc<State>,
    bytes: u64,
}

impl Unsent {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn add(&mut self, bytes: u64) {
        self.bytes += bytes;
        self.state.unsent.fetch_add(bytes, Relaxed);
    }

    /// Moves up to `bytes` to a tally of their own.
    pub fn split_off(&mut self, bytes: u64) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { state: self.state.clone(), bytes }
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.state.unsent.fetch_sub(self.bytes, Relaxed);
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.counts()).finish()
    }
}

/// Text that is safe on a terminal: control characters, direction overrides and stray bytes become escapes.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::with_capacity(bytes.as_ref().len());
    for chunk in bytes.as_ref().utf8_chunks() {
        let plain = chunk.valid().bytes().take_while(|byte| matches!(byte, b' '..=b'~')).count();
        text.push_str(&chunk.valid()[..plain]);
        for character in chunk.valid()[plain..].chars() {
            if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}
