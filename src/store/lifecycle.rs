//! What to tell a user about a storage account's lifecycle rules.

use super::{Result, Store};

/// The prefix that limits a rule to the chunks. Azure's prefixes start with the container's name.
pub(crate) fn chunks_prefix(store: &dyn Store) -> String {
    format!("{}/chunks/", container_name(store))
}

/// A warning, if the store keeps, and bills, the blobs that are deleted.
pub(crate) fn versioning_warning(store: &dyn Store) -> Result<Option<String>> {
    if !store.keeps_versions()? {
        return Ok(None);
    }
    Ok(Some(format!(
        "blob versioning is on, so a deleted or replaced blob is still billed until a lifecycle rule deletes its \
         previous versions. If the account has no such rule, add one with \"prefixMatch\": [\"{}/\"] and \
         \"actions\": {{\"version\": {{\"delete\": {{\"daysAfterCreationGreaterThan\": 30}}}}}}",
        container_name(store)
    )))
}

fn container_name(store: &dyn Store) -> &str {
    store.location().trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}
