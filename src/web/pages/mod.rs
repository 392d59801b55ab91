//! One file for each page: the functions that answer its requests, and the values that its template shows.

mod advice;
pub(super) mod changes;
mod chart;
pub(super) mod download;
pub(super) mod dry_run;
mod entry;
pub(super) mod file;
pub(super) mod files;
mod health;
pub(super) mod job;
pub(super) mod key;
pub(super) mod login;
mod navigation;
pub(super) mod overview;
pub(super) mod preview;
pub(super) mod removal;
pub(super) mod restore;
pub(super) mod restores;
mod results;
pub(super) mod run;
mod schedule;
pub(super) mod search;
pub(super) mod settings;
pub(super) mod tree;
pub(super) mod usage;

/// How good a state is, from the best to the worst. Its name is a class of the style sheet, and an icon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Tone {
    Good,
    Neutral,
    Cold,
    Warning,
    Bad,
}

/// A state in a few words.
#[derive(Clone, Copy, PartialEq)]
struct Badge {
    tone: Tone,
    icon: &'static str,
    label: &'static str,
}

struct Link {
    label: String,
    href: String,
    is_current: bool,
}

impl Tone {
    fn badge(self, label: &'static str) -> Badge {
        Badge { tone: self, icon: self.into(), label }
    }
}
