//! How the gaps in an incomplete snapshot are shown.

use serde::Serialize;

use crate::format::attributes::Mark;
use crate::repository::snapshots::StoredSnapshot;

/// Both fields are null for a path that was read in full.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct ShownMark {
    pub mark: Option<MarkKind>,
    /// The snapshot whose run read this version.
    pub carried_from: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MarkKind {
    CarriedOver,
    LeftOut,
    XattrsLeftOut,
    Unsteady,
}

impl MarkKind {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::CarriedOver => "carried over",
            Self::LeftOut => "left out",
            Self::XattrsLeftOut => "xattrs left out",
            Self::Unsteady => "changed while read",
        }
    }
}

impl ShownMark {
    pub(super) fn of(mark: Option<&Mark>) -> Self {
        match mark {
            Some(Mark::CarriedOver { from }) => {
                Self { mark: Some(MarkKind::CarriedOver), carried_from: Some(from.clone()) }
            }
            Some(Mark::LeftOut) => Self { mark: Some(MarkKind::LeftOut), carried_from: None },
            Some(Mark::XattrsLeftOut) => Self { mark: Some(MarkKind::XattrsLeftOut), carried_from: None },
            Some(Mark::Unsteady { .. }) => Self { mark: Some(MarkKind::Unsteady), carried_from: None },
            None => Self::default(),
        }
    }
}

pub(super) fn explain(mark: &Mark) -> String {
    match mark {
        Mark::CarriedOver { from } => {
            format!("carried over from snapshot {from}, since it could not be read when this one was made")
        }
        Mark::LeftOut => "left out of the snapshot, since it could not be read when that was made".into(),
        Mark::XattrsLeftOut => "the snapshot lacks its extended attributes, which were over the limit".into(),
        Mark::Unsteady { last_steady } => {
            let fact = "it kept changing while it was being read, so it may be a mix of two versions";
            match last_steady {
                Some(snapshot) => format!("{fact}; snapshot {snapshot} has its last steady version"),
                None => fact.to_owned(),
            }
        }
    }
}

/// A warning for the gaps that no mark shows: those of a partial snapshot, or of an incomplete one of version 0.1.0.
pub(crate) fn unmarked_gaps(stored: &StoredSnapshot) -> Option<String> {
    let origin = stored.origin()?;
    if origin.partial {
        return Some(format!(
            "snapshot {} is partial: its run had not finished, so some paths are missing or have an older version",
            stored.name
        ));
    }
    if origin.complete || origin.marked > 0 {
        return None;
    }
    Some(format!(
        "snapshot {} is incomplete, and does not record what it lacks; \
         `arius-run history --verbose` names that on the machine that made it, and `arius-run diff` shows what it may be",
        stored.name
    ))
}
