//! Turns paths as a user types them into the paths that a snapshot has.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::format::path::{PathKey, TreePath, TreePathBuf};
use crate::format::unicode::composed;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Selection, Walk};
use crate::repository::{Error, Reader, Result, refuse};
use crate::source::Sources;

/// For each path with its accents composed: the spellings of it that the snapshot has.
type Spellings = BTreeMap<Vec<u8>, Vec<TreePathBuf>>;

/// Makes each path relative to the source. One that the snapshot has only with its accents composed differently
/// gets the snapshot's spelling.
pub(super) fn resolve(reader: &Arc<Reader>, stored: &StoredSnapshot, typed: &[PathBuf]) -> Result<Vec<TreePathBuf>> {
    let sources = stored.origin().map(Sources::folders_of);
    let mut paths = Vec::new();
    let mut spellings = Spellings::new();
    for path in typed {
        let path = match sources.as_ref().and_then(|sources| sources.snapshot_path(path)) {
            Some(inside) => inside,
            None => from_top(path)?,
        };
        if !path.is_ascii() {
            spellings.insert(composed(&path).into_owned(), Vec::new());
        }
        paths.push(path);
    }
    if spellings.is_empty() {
        return Ok(paths);
    }
    collect_spellings(reader, stored, &mut spellings)?;
    let mut resolved = Vec::new();
    for path in paths {
        match spellings.get(&*composed(&path)) {
            Some(found) if !found.is_empty() && !found.contains(&path) => resolved.extend_from_slice(found),
            _ => resolved.push(path),
        }
    }
    Ok(resolved)
}

/// The error for a path that a finished walk did not meet.
pub(super) fn not_found(walk: &Walk, stored: &StoredSnapshot, path: &TreePath) -> Error {
    let snapshot = &stored.name;
    let shown = path.display();
    let damage_as_folder = walk.damage_at(&PathKey::of(path, true));
    let damage_as_file = walk.damage_at(&PathKey::of(path, false));
    let message = match damage_as_folder.or(damage_as_file) {
        Some(damage) => format!("cannot tell whether snapshot {snapshot} has {shown}: {damage}"),
        None => format!("snapshot {snapshot} has nothing at {shown}; `arius-run find` searches every snapshot"),
    };
    Error::Refused(message)
}

fn from_top(path: &Path) -> Result<TreePathBuf> {
    let mut relative = TreePathBuf::default();
    for component in path.components() {
        match component {
            Component::Normal(name) => relative.push(name.as_encoded_bytes()),
            Component::ParentDir => refuse!("{} has a `..`; give a path relative to the source", path.display()),
            Component::Prefix(_) | Component::RootDir | Component::CurDir => {}
        }
    }
    Ok(relative)
}

/// Enters only the folders that may lead to one of the paths.
fn collect_spellings(reader: &Arc<Reader>, stored: &StoredSnapshot, spellings: &mut Spellings) -> Result<()> {
    let mut walk = Walk::new(reader, &stored.snapshot, Selection::default())?;
    // The caller's own walk reports any damage.
    while let Some(entry) = walk.next_entry_ignoring_damage()? {
        if entry.key.is_root() {
            continue;
        }
        let spelling = composed(&entry.path).into_owned();
        if !has_path_under(spellings, &spelling) {
            walk.skip_folder();
        }
        if let Some(found) = spellings.get_mut(&spelling) {
            found.push(entry.path);
        }
    }
    Ok(())
}

fn has_path_under(spellings: &Spellings, folder: &[u8]) -> bool {
    let prefix = [folder, b"/"].concat();
    let next = spellings.range::<Vec<u8>, _>(&prefix..).next();
    next.is_some_and(|(path, _)| path.starts_with(&prefix))
}
