//! What to tell a user about a storage account's settings.

use super::{AzureStore, lease};
use crate::store::{Result, SettingsReview, Store};

impl AzureStore {
    pub(super) fn review(&self) -> Result<SettingsReview> {
        let mut review = SettingsReview::default();
        if self.keeps_versions()? {
            review.versioning = Some(format!(
                "blob versioning is on, so a deleted or replaced blob is still billed until a lifecycle rule deletes its \
                 previous versions. If the account has no such rule, add one with \"prefixMatch\": [\"{}\"] and \
                 \"actions\": {{\"version\": {{\"delete\": {{\"daysAfterCreationGreaterThan\": 30}}}}}}",
                self.name_in_rules("")
            ));
        } else {
            review.open_to_deletion.push("blob versioning is off, so an overwritten blob may be gone for good".into());
        }
        if self.may_delete_versions {
            let cause = "the credential may delete previous versions too; a SAS for the container without the \
                         permissions x and y may not";
            review.open_to_deletion.push(cause.into());
        }
        Ok(review)
    }

    /// Only a blob that was written while versioning was on has a version, so this asks about a recent one.
    fn keeps_versions(&self) -> Result<bool> {
        // Every writer of ours rewrites the lock's blob.
        let mut recent = self.properties(lease::LOCK_BLOB)?;
        // Arius takes no lock, so a repository that only Arius wrote to has none.
        if recent.is_none()
            && let Some(newest) = self.page("snapshots/", None, None)?.blobs.last()
        {
            recent = self.properties(&newest.name)?;
        }
        Ok(recent.is_some_and(|properties| properties.has_version))
    }
}
