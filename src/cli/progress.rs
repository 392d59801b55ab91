//! The progress display on a terminal: two lines, each within 80 columns.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::text;
use super::wording::{duration, size};
use crate::journal::Progress;

const WITH_TOTAL: &str = "{prefix:.bold} [{wide_bar}] {percent:>3}%\n  {wide_msg}";
const WITHOUT_TOTAL: &str = "{prefix:.bold} {spinner}\n  {wide_msg}";
const LABEL_COLUMNS: usize = 24;
/// A rate taken over less time than this is noise.
const WARM_UP: Duration = Duration::from_secs(1);

/// It leaves nothing on the screen once dropped.
pub(super) struct ProgressDisplay {
    bar: ProgressBar,
    label: String,
    phase: String,
    unit: Unit,
}

/// What the bar counts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Files,
    Bytes,
}

impl Unit {
    fn for_progress(progress: &Progress) -> Self {
        if progress.is_in_bytes() { Self::Bytes } else { Self::Files }
    }
}

impl ProgressDisplay {
    /// Returns `None` if stderr is no terminal.
    pub(super) fn on_terminal(label: &str) -> Option<Self> {
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style(""));
        if bar.is_hidden() {
            return None;
        }
        let label = console::truncate_str(label, LABEL_COLUMNS, "...").into();
        Some(Self { bar, label, phase: String::new(), unit: Unit::Files })
    }

    pub(super) fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    pub(super) fn draw(&mut self, progress: &Progress) {
        let unit = Unit::for_progress(progress);
        if self.phase != progress.phase || self.unit != unit {
            self.phase.clone_from(&progress.phase);
            self.unit = unit;
            self.bar.set_prefix(format!("{}: {}", self.label, progress.phase));
            self.bar.reset();
        }
        let done = if unit == Unit::Bytes { progress.bytes_done } else { progress.files_done };
        let total = if unit == Unit::Bytes { progress.bytes_total } else { progress.files_total };
        let has_total = total > 0 && total >= done;
        self.bar.set_style(style(if has_total { WITH_TOTAL } else { WITHOUT_TOTAL }));
        self.bar.update(|state| {
            state.set_len(total.max(done));
            state.set_pos(done);
        });

        let mut parts = text::progress_amounts(progress);
        if done > 0 && self.bar.elapsed() >= WARM_UP {
            if unit == Unit::Bytes {
                parts.push(format!("{}/s", size(self.bar.per_sec() as u64)));
            }
            if total > done {
                parts.push(format!("{} left", duration(self.bar.eta().as_secs_f64().ceil())));
            }
        }
        self.bar.set_message(parts.join("  "));
        // At the right edge, the echo of Ctrl-C would start a new line, and the display would be left behind.
        let _ = console::Term::stderr().write_str("\r");
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    style.progress_chars("=> ").tick_chars("|/-\\ ")
}
