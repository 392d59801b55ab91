//! Tells this restore's rehydrated copies from those of other restores, and deletes them when it is done.

use super::Session;
use crate::format::ContentHash;
use crate::platform;
use crate::repository::Result;
use crate::repository::chunks::hydration::RehydratedCopies;

/// The label on this restore's copies. It is the same for every run of one restore, with or without its state folder.
pub(super) fn owner(session: &Session) -> String {
    let options = &session.options;
    let target = options.target.absolute_path();
    let identity = format!("restore {} {target:?} {:?} {:?}", platform::host_name(), options.job, options.paths);
    let hash: ContentHash = session.reader.hasher().hash(identity.as_bytes());
    hex::encode(&hash.0[..16])
}

/// After a failure the copies stay, so that another try need not pay for them again.
pub(super) fn delete_if_finished(session: &Session) -> Result<()> {
    let is_finished = {
        let report = session.report.lock();
        report.pending_chunks == 0 && report.failed == 0
    };
    if is_finished && !session.reader.profile.expires_copies && session.reader.profile.remote {
        let copies = RehydratedCopies::list(&session.reader)?;
        let deleted = session.rehydrator.delete_copies_of(&owner(session), &copies)?;
        session.report.lock().deleted_copies = deleted;
    }
    Ok(())
}
