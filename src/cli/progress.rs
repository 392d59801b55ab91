//! The progress display on a terminal: two lines, each within 80 columns.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::text;
use super::wording::{size, span};
use crate::journal::Progress;

const WITH_TOTAL: &str = "{prefix:.bold} [{wide_bar}] {percent:>3}%\n  {wide_msg}";
const WITHOUT_TOTAL: &str = "{prefix:.bold} {spinner}\n  {wide_msg}";
const LABEL_COLUMNS: usize = 24;
/// A rate taken over less time than this is noise.
const WARM_UP: Duration = Duration::from_secs(1);

/// It leaves nothing on the screen once dropped.
pub struct Display {
    bar: ProgressBar,
    label: String,
    /// The phase on show, and whether the bar counts its bytes rather than its files.
    measure: (String, bool),
}

impl Display {
    pub fn on_terminal(label: &str) -> Option<Self> {
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style(""));
        let label = console::truncate_str(label, LABEL_COLUMNS, "...").into();
        (!bar.is_hidden()).then(|| Self { bar, label, measure: Default::default() })
    }

    pub fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    pub fn draw(&mut self, progress: &Progress) {
        let in_bytes = progress.bytes_total > 0 || (progress.bytes_done > 0 && progress.files_total == 0);
        let (done, total) = match in_bytes {
            true => (progress.bytes_done, progress.bytes_total),
            false => (progress.files_done, progress.files_total),
        };
        let measure = (progress.phase.clone(), in_bytes);
        if self.measure != measure {
            self.measure = measure;
            self.bar.set_prefix(format!("{}: {}", self.label, progress.phase));
            self.bar.reset();
        }
        let has_total = total > 0 && total >= done;
        self.bar.set_style(style(if has_total { WITH_TOTAL } else { WITHOUT_TOTAL }));
        self.bar.update(|state| {
            state.set_len(total.max(done));
            state.set_pos(done);
        });

        let mut parts = text::progress_amounts(progress);
        if done > 0 && self.bar.elapsed() >= WARM_UP {
            parts.extend(in_bytes.then(|| format!("{}/s", size(self.bar.per_sec() as u64))));
            parts.extend((total > done).then(|| format!("{} left", span(self.bar.eta().as_secs_f64().ceil()))));
        }
        self.bar.set_message(parts.join("  "));
        // At the right edge, the echo of Ctrl-C would start a new line, and the display would be left behind.
        let _ = console::Term::stderr().write_str("\r");
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    style.progress_chars("=> ").tick_chars("|/-\\ ")
}
