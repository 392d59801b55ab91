//! Conditional writes, on servers that honour, refuse or silently ignore a condition.
//!
//! No server is trusted with one. The condition is checked by a HEAD before the write, which is enough for the holder
//! of the lock. It is also sent, unless the server refuses it, as a second guard.

use super::S3Store;
use super::caller::Answer;
use super::failure::Failure;
use super::request::Request;
use crate::parallel::join;
use crate::store::{Condition, ETag, Error, ErrorKind, Result, WriteOptions};

/// A server may refuse a longer body by closing the connection, which would pass for an outage.
const MAX_TRIAL_BYTES: usize = 64 << 10;

/// What the server does when it is sent a condition. That it accepts one does not show that it honours it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConditionSupport {
    Untried,
    Accepted,
    Refused,
}

/// A request that makes an object appear.
pub(super) struct Publication<'a> {
    pub(super) name: &'a str,
    pub(super) request: Request,
    pub(super) options: &'a WriteOptions,
    /// It is in the metadata of the new object.
    pub(super) write_id: u128,
    /// An earlier try may have landed.
    pub(super) is_uncertain: bool,
    pub(super) etag_of: fn(&str, &Answer) -> Result<ETag>,
}

impl S3Store {
    pub(super) fn publish(&self, mut publication: Publication<'_>) -> Result<ETag> {
        let options = publication.options;
        let is_conditional = options.condition != Condition::Always;
        let look = || {
            if is_conditional || publication.is_uncertain { self.look_before_writing(&publication) } else { Ok(None) }
        };
        let (still_locked, landed) = if options.fenced { join(|| self.lock.verify(), look) } else { (Ok(()), look()) };
        if let Some(etag) = landed? {
            return Ok(etag);
        }
        still_locked?;
        // Where conditions are ignored, only the fence keeps a late shard from replacing the next writer's.
        // A chunk, which names its tier, needs none: whoever writes it, it holds the same content.
        publication.request.is_fenced = options.fenced || (is_conditional && options.tier.is_none());

        let support = &self.caller.client.conditions;
        let sends_condition = match *support.lock() {
            ConditionSupport::Untried => is_conditional && publication.request.body.len() <= MAX_TRIAL_BYTES,
            ConditionSupport::Accepted => is_conditional,
            ConditionSupport::Refused => false,
        };
        if !sends_condition {
            return Ok(self.send_publication(&publication, &Condition::Always)?);
        }
        let failure = match self.send_publication(&publication, &options.condition) {
            Ok(etag) => {
                *support.lock() = ConditionSupport::Accepted;
                return Ok(etag);
            }
            Err(failure) if may_be_about_condition(&failure) => failure,
            Err(failure) => return Err(failure.error),
        };
        if let Some(etag) = self.look_before_writing(&publication)? {
            return Ok(etag);
        }
        // The condition holds, and yet the server objected.
        let etag = self.send_publication(&publication, &Condition::Always)?;
        if failure.error.kind == ErrorKind::Other {
            tracing::debug!(error = %failure.error, "the server takes no conditions");
            *support.lock() = ConditionSupport::Refused;
        }
        Ok(etag)
    }

    /// Fails unless the condition holds. Returns the ETag if this very write has landed already.
    fn look_before_writing(&self, publication: &Publication<'_>) -> Result<Option<ETag>> {
        let found = match self.object(publication.name)? {
            Some(found) if found.was_written_by(publication.write_id) => return Ok(Some(found.blob.etag)),
            found => found.map(|found| found.blob.etag),
        };
        match &publication.options.condition {
            Condition::Absent if found.is_some() => {
                Err(Error::new(ErrorKind::Conflict, publication.name, "it exists already"))
            }
            Condition::Matches(expected) if found.as_ref() != Some(expected) => {
                Err(Error::changed_by_another_writer(publication.name))
            }
            _ => Ok(None),
        }
    }

    fn send_publication(&self, publication: &Publication<'_>, condition: &Condition) -> Result<ETag, Failure> {
        let request = publication.request.clone();
        let request = match condition {
            Condition::Absent => request.header("if-none-match", "*"),
            Condition::Matches(etag) => request.header("if-match", etag.quoted()),
            Condition::Always => request,
        };
        Ok((publication.etag_of)(publication.name, &self.write(request)?)?)
    }
}

fn may_be_about_condition(failure: &Failure) -> bool {
    match failure.error.kind {
        ErrorKind::Conflict | ErrorKind::NotFound => true,
        ErrorKind::Other => matches!(failure.status, Some(400 | 501)),
        _ => false,
    }
}
