//! Carries a restore on from a sibling, where it has met damage or its store has failed.
//!
//! The same snapshot is restored again from the sibling, which need only have the contents. Files that are in place
//! are compared and left alone, so the last attempt's problems are those of the whole restore.

use std::sync::Arc;

use parking_lot::Mutex;

use super::report::FromSibling;
use super::{Consent, ConsentAnswer, Options, Quote, Report, execute};
use crate::monitor::{HeldProblems, Monitor};
use crate::repository::snapshots::History;
use crate::repository::{CacheMode, Error, Fallback, Reader, Repository, Result};
use crate::steps::counted;

struct Attempt {
    outcome: Result<Report>,
    problems: HeldProblems,
}

struct Restore<'a> {
    repository: &'a Repository,
    reader: Arc<Reader>,
    /// The snapshot is chosen from this in every attempt.
    history: History,
    options_for_siblings: Options,
    consent: Consent<'a>,
    /// The cost that has been accepted in all attempts. One that ends in an error may have spent its share too.
    accepted: Mutex<f64>,
    monitor: &'a Monitor,
}

pub(super) fn run(
    repository: &Repository,
    options: &Options,
    consent: Consent<'_>,
    monitor: &Monitor,
) -> Result<Report> {
    let options_for_siblings = options.for_later();
    let reader = repository.read(CacheMode::Cached, monitor)?;
    let history = History::load_with_trash(&reader)?;
    let restore =
        Restore { repository, reader, history, options_for_siblings, consent, accepted: Mutex::new(0.0), monitor };

    let problems = HeldProblems::new(monitor);
    let consent = |quote: &Quote| restore.seek_consent(quote, 0.0);
    let outcome = execute::run(repository, Some(&restore.history), options, &consent, &problems.monitor);
    let mut best = Attempt { outcome, problems };
    if let Ok(report) = &best.outcome
        && best.shortfall().is_some()
    {
        note_damage(&restore.reader, report);
    }
    for sibling in repository.fallbacks() {
        let Some(shortfall) = best.shortfall() else { break };
        match restore.carry_on(sibling, &best, &shortfall) {
            Ok(attempt) => best = attempt,
            Err(error @ Error::Stopped(_)) => return Err(error),
            Err(Error::Declined(_)) => monitor.notice(format!(
                "did not carry on from the sibling {}, since the cost was not accepted; --max-cost accepts it",
                sibling.name
            )),
            Err(error) => monitor.notice(format!("cannot carry on from the sibling {}: {error}", sibling.name)),
        }
    }
    best.problems.release();
    Ok(Report { problems: monitor.problems(), ..best.outcome? })
}

impl Attempt {
    /// What another repository might do better.
    fn shortfall(&self) -> Option<String> {
        match &self.outcome {
            Ok(report) if report.failed > report.unwritable => {
                Some(format!("{} could not be read", counted(report.failed - report.unwritable, "file")))
            }
            Err(error @ (Error::Damage(_) | Error::Store(_))) => Some(error.to_string()),
            Ok(_) | Err(_) => None,
        }
    }
}

impl Restore<'_> {
    /// `spent` is what the earlier attempts have had accepted.
    fn seek_consent(&self, quote: &Quote, spent: f64) -> ConsentAnswer {
        let quote = Quote { spent: spent + quote.spent, ..quote.clone() };
        let answer = (self.consent)(&quote);
        if answer == ConsentAnswer::Accepted {
            let mut accepted = self.accepted.lock();
            *accepted = accepted.max(quote.total());
        }
        answer
    }

    fn carry_on(&self, sibling: &Fallback, earlier: &Attempt, shortfall: &str) -> Result<Attempt> {
        let reader = sibling.repository.read(CacheMode::Cached, self.monitor)?;
        if reader.key() != self.reader.key() {
            return Err(Error::Refused("it has another key; restore from it with --repository".to_owned()));
        }
        self.monitor.notice(format!("{shortfall}; carrying on from the sibling {}", sibling.name));

        // The sibling may never have had this snapshot, and then its trees come from where it was chosen.
        let first = Fallback { name: String::new(), repository: self.repository.clone(), is_announced: false };
        let others = self.repository.fallbacks().iter().map(|other| Fallback { is_announced: false, ..other.clone() });
        let repository = sibling.repository.falling_back_on(std::iter::once(first).chain(others).collect());

        let nothing_yet = Report::default();
        let before = earlier.outcome.as_ref().unwrap_or(&nothing_yet);
        let spent = *self.accepted.lock();
        let consent = |quote: &Quote| self.seek_consent(quote, spent);
        let problems = HeldProblems::new(self.monitor);
        let mut report =
            execute::run(&repository, Some(&self.history), &self.options_for_siblings, &consent, &problems.monitor)?;
        if !report.damaged_chunks.is_empty() {
            note_damage(&reader, &report);
        }

        report.from_siblings.clone_from(&before.from_siblings);
        if report.restored.count > 0 {
            report.from_siblings.push(FromSibling { repository: sibling.name.clone(), files: report.restored });
        }
        report.identical = report.identical.saturating_sub(before.restored.count);
        report.planned = if earlier.outcome.is_ok() { before.planned } else { report.planned };
        report.restored = report.restored.plus(before.restored);
        report.special_files += before.special_files;
        report.pointers_written += before.pointers_written;
        report.requested_chunks += before.requested_chunks;
        // The files that this sibling lacks may be those whose rehydration has been paid for elsewhere.
        if report.failed > report.unwritable && !report.is_pending() {
            report.pending = before.pending;
            report.pending_chunks = before.pending_chunks;
            report.pending_metadata = before.pending_metadata;
        }
        if let Some(quote) = &mut report.quote {
            quote.spent = spent;
        } else {
            report.quote.clone_from(&before.quote);
        }
        Ok(Attempt { outcome: Ok(report), problems })
    }
}

/// So that the job's next run heals it. A state folder that cannot be written must not cost the restore.
fn note_damage(reader: &Reader, report: &Report) {
    let state = &reader.state;
    if let Err(error) = state.note_damage().and(state.add_suspect_chunks(report.damaged_chunks.iter().copied())) {
        tracing::warn!(%error, "cannot note the damage");
    }
}
