//! One file for each page: the functions that answer its requests, and the values that its template shows.

mod advice;
mod chart;
pub(super) mod dry_run;
mod health;
pub(super) mod job;
pub(super) mod key;
pub(super) mod login;
pub(super) mod overview;
pub(super) mod removal;
pub(super) mod run;
mod schedule;
pub(super) mod settings;
pub(super) mod usage;

/// The colour and the icon of a state, from the best to the worst. Its name is a class of the style sheet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Tone {
    Good,
    Neutral,
    Warning,
    Bad,
}

/// A state in a few words.
#[derive(Clone, Copy, PartialEq)]
struct Badge {
    tone: Tone,
    label: &'static str,
}

impl Tone {
    const fn badge(self, label: &'static str) -> Badge {
        Badge { tone: self, label }
    }
}
