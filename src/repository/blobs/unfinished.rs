//! The uploads that killed runs have left, in a store that bills their blocks until they are aborted.

use super::BlobId;
use crate::parallel::in_flight;
use crate::repository::{Reader, Result, Writer};
use crate::store::{ErrorKind, UnfinishedUpload};

/// Only those to the names of this repository's blobs. Under the lock, none of them is still going on.
pub(crate) fn list(reader: &Reader) -> Result<Vec<UnfinishedUpload>> {
    let mut uploads = match reader.store.unfinished_uploads() {
        Ok(uploads) => uploads,
        // The rest of a cleanup is worth doing without a permission that it has no use for.
        Err(error) if matches!(error.kind, ErrorKind::Denied | ErrorKind::Other) => {
            reader.warn_once(format!("unfinished uploads, if there are any, stay and are billed: {error}"));
            Vec::new()
        }
        Err(error) => return Err(error.into()),
    };
    uploads.retain(|upload| !matches!(BlobId::parse(&upload.name), BlobId::Other(_)));
    Ok(uploads)
}

pub(crate) fn abort(writer: &Writer, uploads: &[UnfinishedUpload]) -> Result<()> {
    let store = writer.store()?;
    Ok(in_flight(writer.profile.small_requests, uploads, |upload| store.abort_upload(upload))?)
}
