//! Keeps `remove-local` from taking the files of an in-place restore straight away.

use std::time::Duration;

use jiff::Timestamp;

use super::{Session, Target};
use crate::format::path::TreePathBuf;
use crate::repository::Result;
use crate::spool::Spool;
use crate::steps::holds::Holds;

pub(super) struct Hold {
    holds: Holds,
    keep: Duration,
    until: Timestamp,
}

impl Hold {
    /// Call it before any file is written, since a watcher may see each at once. `None` if nothing is to be held.
    pub(super) fn begin(session: &Session, files: Spool<TreePathBuf>) -> Result<Option<Self>> {
        let (Target::InPlace { keep: Some(keep), .. }, Some(job)) = (&session.options.target, &session.options.job)
        else {
            return Ok(None);
        };
        if files.count() == 0 {
            return Ok(None);
        }
        let now = session.monitor().clock.now();
        let until = after(now, *keep);
        let mut holds = Holds::open(&session.reader.options.state_dir, job);
        holds.add(files.into_items()?, until, now)?;
        Ok(Some(Self { holds, keep: *keep, until }))
    }

    /// A rehydration takes hours, and the time counts from when the files are there.
    pub(super) fn renew(mut self, session: &Session) -> Result<()> {
        let until = after(session.monitor().clock.now(), self.keep);
        self.holds.extend(self.until, until)?;
        session.report.lock().held_until = Some(until);
        Ok(())
    }
}

fn after(now: Timestamp, keep: Duration) -> Timestamp {
    now.checked_add(keep).unwrap_or(Timestamp::MAX)
}
