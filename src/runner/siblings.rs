//! The archive step of a job with several repositories: one leads, the others follow side by side, and then files
//! are removed. Each has its own monitor and record, and none that fails stops another.

use std::thread;

use super::side_effects::SideEffects;
use super::step_run::StepRun;
use super::{Runner, WorkError};
use crate::clock::Stop;
use crate::journal::{StepRecord, StepReport};
use crate::manifest::{Job, RepositorySpec, Step};
use crate::repository::{self, Error};
use crate::steps::archive::Options;
use crate::steps::archive::siblings::{Follower, Leader, Sibling, Siblings};

/// The quickest first, so that a slow one does not hold up its snapshot. The others can then read from a folder.
pub(super) fn in_archive_order(job: &Job) -> Vec<&RepositorySpec> {
    let mut repositories = job.cheapest_first();
    repositories.sort_by_key(|repository| (repository.folder().is_none(), repository.has_upload_limit()));
    repositories
}

pub(super) struct SiblingArchive<'a> {
    pub(super) runner: &'a Runner,
    pub(super) stop: &'a Stop,
    pub(super) effects: Option<&'a SideEffects<'a>>,
    pub(super) siblings: &'a Siblings,
    pub(super) options: &'a Options,
}

struct Attempt<'a, T> {
    sibling: &'a Sibling,
    step_run: StepRun<'a>,
    result: repository::Result<T>,
}

impl<'a> SiblingArchive<'a> {
    /// Returns a record for each of the `members`. The leader's comes first.
    pub(super) fn run(&self, members: &'a [Sibling]) -> Vec<StepRecord> {
        let mut failed = Vec::new();
        for (position, sibling) in members.iter().enumerate() {
            let mut step_run = self.step_run(sibling);
            let showing = step_run.show(&self.options.job, self.effects);
            let result = step_run.timed(|monitor| self.siblings.lead(sibling, self.options, monitor));
            drop(showing);
            match result {
                Ok(leader) => return self.go_on_after(leader, step_run, failed, &members[position + 1..]),
                Err(error) => failed.push(Attempt { sibling, step_run, result: Err(error) }),
            }
        }
        failed.into_iter().map(record_of).collect()
    }

    fn go_on_after(
        &self,
        leader: Leader,
        mut leader_run: StepRun<'a>,
        mut failed: Vec<Attempt<'a, Follower>>,
        rest: &'a [Sibling],
    ) -> Vec<StepRecord> {
        // A disk that has been away can refuse a change in the source that its siblings have long accepted.
        let refused = failed.extract_if(.., |attempt| matches!(attempt.result, Err(Error::Refused(_))));
        let following = refused.map(|attempt| attempt.sibling).chain(rest).collect();
        let mut attempts = self.follow(&leader, following);
        attempts.append(&mut failed);

        let followers = Vec::from_iter(attempts.iter().filter_map(|attempt| attempt.result.as_ref().ok()));
        let showing = leader_run.show(&self.options.job, self.effects);
        let result = leader_run.timed(|_| self.siblings.conclude(leader, &followers));
        drop(showing);

        let mut records = vec![leader_run.end(result.map(StepReport::Archive).map_err(WorkError::from))];
        records.extend(attempts.into_iter().map(record_of));
        records
    }

    fn follow(&self, leader: &Leader, following: Vec<&'a Sibling>) -> Vec<Attempt<'a, Follower>> {
        let siblings = self.siblings;
        let options = self.options;
        let job_span = tracing::Span::current();
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for sibling in following {
                let mut step_run = self.step_run(sibling);
                let shown = step_run.share();
                let job_span = &job_span;
                let thread = scope.spawn(move || {
                    let _entered = job_span.enter();
                    let result = step_run.timed(|monitor| siblings.follow(leader, sibling, options, monitor));
                    Attempt { sibling, step_run, result }
                });
                threads.push((shown, thread));
            }
            let mut attempts = Vec::new();
            for (shown, thread) in threads {
                // There is one progress display, which goes to the first that is still at work.
                let _showing = shown.show(&options.job, self.effects);
                attempts.push(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            attempts
        })
    }

    fn step_run(&self, sibling: &'a Sibling) -> StepRun<'a> {
        StepRun::new(self.runner, Step::Archive, Some(&sibling.name), self.stop)
    }
}

fn record_of(attempt: Attempt<'_, Follower>) -> StepRecord {
    let result = attempt.result.map(|follower| StepReport::Archive(follower.into_report()));
    attempt.step_run.end(result.map_err(WorkError::from))
}
