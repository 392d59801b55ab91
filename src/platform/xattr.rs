//! Extended attributes, as a snapshot records them. ACLs are among them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Xattr {
    pub name: Vec<u8>,
    pub value: Vec<u8>,
}

impl Xattr {
    /// Stands for the hidden flag of Windows. Other systems keep it as they do any attribute.
    pub(crate) fn hidden() -> Self {
        Self { name: b"user.arius-run.hidden".to_vec(), value: b"1".to_vec() }
    }

    /// Whether only root may set it.
    pub(crate) fn is_privileged(&self) -> bool {
        self.name.starts_with(b"security.") || self.name.starts_with(b"trusted.")
    }

    /// Whether the system gives it to every new file, as it does SELinux labels and NFS ACLs.
    pub(super) fn is_automatic(&self) -> bool {
        const SET_BY_PEOPLE: [&[u8]; 4] = [b"user.", b"trusted.", b"system.posix_acl_", b"security.capability"];
        !SET_BY_PEOPLE.iter().any(|prefix| self.name.starts_with(prefix))
    }
}
