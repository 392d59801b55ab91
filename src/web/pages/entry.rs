//! One file or folder, as the lists show it.

use jiff::Timestamp;

use super::{Badge, Tone};
use crate::format::path::{TreePath, escape};
use crate::monitor::printable;
use crate::platform::Kind;
use crate::repository::chunks::hydration::Hydration;
use crate::steps::browse::list;
use crate::web::backup::Backup;
use crate::web::{thumbnail, words};

pub(super) struct EntryView {
    pub(super) name: String,
    /// The path as a form's field holds it.
    pub(super) field: String,
    pub(super) link: String,
    pub(super) icon: &'static str,
    pub(super) thumbnail: Option<String>,
    pub(super) size: String,
    pub(super) modified: String,
    /// A line below the name.
    pub(super) note: String,
    pub(super) badges: Vec<Badge>,
}

impl EntryView {
    pub(super) fn new(backup: &Backup, path: &TreePath, kind: Kind) -> Self {
        let is_image = kind == Kind::File && thumbnail::is_image_name(path);
        Self {
            name: printable(path.file_name()),
            field: escape(path).into_owned(),
            link: backup.link(if kind == Kind::Folder { "/files" } else { "/file" }, path),
            icon: match kind {
                Kind::Folder => "folder",
                Kind::Symlink => "link",
                _ if is_image => "image",
                _ => "file",
            },
            thumbnail: is_image.then(|| backup.link("/thumbnail", path)),
            size: String::new(),
            modified: String::new(),
            note: String::new(),
            badges: Vec::new(),
        }
    }

    pub(super) fn with_facts(self, size: Option<u64>, modified: Option<Timestamp>) -> Self {
        let size = size.map(words::size).unwrap_or_default();
        Self { size, modified: modified.map(words::date).unwrap_or_default(), ..self }
    }

    /// Also says which folder it is in.
    pub(super) fn located(backup: &Backup, path: &TreePath, kind: Kind) -> Self {
        let folder = path.parent().filter(|folder| !folder.is_root());
        Self {
            note: folder.map(|folder| format!("In {}", folder.display())).unwrap_or_default(),
            ..Self::new(backup, path, kind)
        }
    }

    pub(super) fn listed(backup: &Backup, row: &list::Row) -> Self {
        let mut view = Self::new(backup, TreePath::new(&row.path.0), row.kind).with_facts(row.size, row.modified);
        if !is_online(row) {
            view.thumbnail = None;
        }
        view.note = row.target.as_ref().map(|target| format!("A link to {target}")).unwrap_or_default();
        if row.mark.carried_from.is_some() {
            view.badges.push(Tone::Warning.badge("Older version"));
        }
        view.badges.push(if row.local { ON_DISK } else { NOT_ON_DISK });
        view.badges.extend(storage_badge(row));
        view
    }
}

const ON_DISK: Badge = Badge { tone: Tone::Neutral, icon: "disk", label: "On disk" };
const NOT_ON_DISK: Badge = Badge { tone: Tone::Warning, icon: "gone", label: "Not on disk" };

pub(super) fn is_online(row: &list::Row) -> bool {
    row.hydration == Some(Hydration::Online)
}

fn storage_badge(row: &list::Row) -> Option<Badge> {
    match (row.in_repository, row.hydration) {
        (Some(false), _) => Some(Tone::Bad.badge("Not backed up")),
        (None, _) | (_, Some(Hydration::Missing)) => Some(Tone::Bad.badge("Damaged")),
        (_, Some(Hydration::Online)) => Some(Tone::Good.badge("Online")),
        (_, Some(Hydration::Archived)) => Some(Tone::Cold.badge("Cold storage")),
        (_, Some(Hydration::Rehydrating)) => Some(Badge { icon: "neutral", ..Tone::Cold.badge("On its way") }),
        (_, None) => None,
    }
}
