//! Progress as the pages show it, with the rate and the time left.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use parking_lot::Mutex;

use super::words::{self, counted, size};
use crate::journal::Progress;

/// The rate is that of this long a stretch.
const WINDOW: Duration = Duration::from_secs(30);
/// A rate taken over less time than this is noise.
const WARM_UP: Duration = Duration::from_secs(1);

pub(super) struct ProgressView {
    pub(super) phase: String,
    /// `None` while the total is not known.
    pub(super) percent: Option<u64>,
    pub(super) details: String,
}

impl ProgressView {
    pub(super) fn waiting(phase: &str) -> Self {
        Self { phase: phase.to_owned(), percent: None, details: String::new() }
    }
}

/// Learns rates from what the pages have shown, which also works for a run in another process.
#[derive(Default)]
pub(super) struct RateMeters {
    samples: Mutex<HashMap<String, VecDeque<Sample>>>,
}

struct Sample {
    time: Instant,
    progress: Progress,
}

/// The bytes, or else the files, of one phase.
#[derive(Clone, Copy)]
struct Amount {
    done: u64,
    total: u64,
}

impl Amount {
    fn of(progress: &Progress) -> Self {
        if progress.is_in_bytes() {
            Self { done: progress.bytes_done, total: progress.bytes_total }
        } else {
            Self { done: progress.files_done, total: progress.files_total }
        }
    }
}

impl RateMeters {
    /// `work` tells this piece of work from any other.
    pub(super) fn view(&self, work: String, progress: Option<&Progress>) -> ProgressView {
        let Some(progress) = progress else { return ProgressView::waiting("Getting ready") };
        let Amount { done, total } = Amount::of(progress);
        let mut details = amounts(progress);
        if let Some(rate) = self.rate(work, progress) {
            if progress.is_in_bytes() {
                details.push(format!("{}/s", size(rate as u64)));
            }
            if total > done
                && let Ok(left) = Duration::try_from_secs_f64((total - done) as f64 / rate)
            {
                details.push(format!("about {} left", words::duration(left)));
            }
        }
        let percent = if total >= done { done.saturating_mul(100).checked_div(total) } else { None };
        ProgressView { phase: phase_in_plain_words(&progress.phase), percent, details: details.join(" · ") }
    }

    /// In the progress's own unit, for each second.
    fn rate(&self, work: String, progress: &Progress) -> Option<f64> {
        let mut all = self.samples.lock();
        all.retain(|_, samples| {
            samples.retain(|sample| sample.time.elapsed() < WINDOW);
            !samples.is_empty()
        });
        let samples = all.entry(work).or_default();
        samples
            .retain(|old| old.progress.phase == progress.phase && old.progress.is_in_bytes() == progress.is_in_bytes());
        samples.push_back(Sample { time: Instant::now(), progress: progress.clone() });
        let oldest = samples.front().filter(|oldest| oldest.time.elapsed() >= WARM_UP)?;
        let gained = Amount::of(progress).done.checked_sub(Amount::of(&oldest.progress).done)?;
        Some(gained as f64 / oldest.time.elapsed().as_secs_f64())
    }
}

fn amounts(progress: &Progress) -> Vec<String> {
    let Progress { files_done, files_total, bytes_done, bytes_total, .. } = *progress;
    let mut amounts = Vec::new();
    if files_total > 0 && files_total >= files_done {
        amounts.push(format!("{} of {}", HumanCount(files_done), counted(files_total, "file")));
    } else if files_done > 0 {
        amounts.push(counted(files_done, "file"));
    }
    if bytes_total > 0 && bytes_total >= bytes_done {
        amounts.push(format!("{} of {}", size(bytes_done), size(bytes_total)));
    } else if bytes_done > 0 {
        amounts.push(size(bytes_done));
    }
    amounts
}

fn phase_in_plain_words(phase: &str) -> String {
    words::capitalized(match phase {
        "starting" | "opening" | "planning" => "getting ready",
        "archiving" => "backing up",
        "saving" => "finishing",
        "removing" => "replacing files with pointers",
        "waiting for the lock" => "waiting for another backup to finish",
        other => other,
    })
}
