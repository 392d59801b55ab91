//! Turns paths as a user types them into the paths that a snapshot has.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use crate::format::path::{self, PathKey, unescape};
use crate::format::unicode::composed;
use crate::monitor::printable;
use crate::repository::Repository;
use crate::repository::history::Stored;
use crate::repository::walk::{Selection, Step, Walk};

/// Makes each path relative to the source. One that the snapshot has only with its accents composed differently
/// gets the snapshot's spelling.
pub fn resolve(repository: &Arc<Repository>, stored: &Stored, typed: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    let source = stored.origin().map(|origin| unescape(&origin.source)).unwrap_or_default();
    let mut paths = Vec::new();
    // By the composed spelling: the paths that the snapshot has for it.
    let mut spellings = BTreeMap::new();
    for path in typed {
        let path = relative(path, Path::new(OsStr::from_bytes(&source)))?;
        if !path.is_ascii() {
            spellings.insert(composed(&path).into_owned(), Vec::new());
        }
        paths.push(path);
    }
    if spellings.is_empty() {
        return Ok(paths);
    }
    collect_spellings(repository, stored, &mut spellings)?;
    let mut resolved = Vec::new();
    for path in paths {
        match spellings.get(&*composed(&path)) {
            Some(found) if !found.is_empty() && !found.contains(&path) => resolved.extend(found.iter().cloned()),
            _ => resolved.push(path),
        }
    }
    Ok(resolved)
}

fn relative(path: &Path, source: &Path) -> Result<Vec<u8>> {
    let mut names = Vec::new();
    for component in path.strip_prefix(source).unwrap_or(path).components() {
        match component {
            Component::Normal(name) => names.push(name.as_bytes()),
            Component::ParentDir => bail!("{} has a `..`; give a path relative to the source", path.display()),
            _ => {}
        }
    }
    Ok(names.join(&b'/'))
}

/// Enters only the folders that may lead to one of the paths. The walk that follows names any damage.
fn collect_spellings(
    repository: &Arc<Repository>,
    stored: &Stored,
    spellings: &mut BTreeMap<Vec<u8>, Vec<Vec<u8>>>,
) -> Result<()> {
    let mut walk = Walk::new(repository, &stored.snapshot, Selection::default())?;
    while let Some(step) = walk.next().transpose()? {
        let Step::Entry(entry) = step else { continue };
        if entry.key.is_root() {
            continue;
        }
        let spelling = composed(&entry.path).into_owned();
        let inside = [&spelling, &b"/"[..]].concat();
        let next = spellings.range(inside..).next();
        if next.is_none_or(|(wanted, _)| !path::is_within(wanted, &spelling)) {
            walk.skip_folder();
        }
        if let Some(found) = spellings.get_mut(&spelling) {
            found.push(entry.path);
        }
    }
    Ok(())
}

/// The error for a path that a finished walk did not meet.
pub fn not_found(walk: &Walk, stored: &Stored, path: &[u8]) -> anyhow::Error {
    let shown = printable(path);
    let damage = [true, false].into_iter().find_map(|is_folder| walk.damage_at(&PathKey::of(path, is_folder)));
    match damage {
        Some(damage) => anyhow!("cannot tell whether snapshot {} has {shown}: {damage}", stored.name),
        None => anyhow!("snapshot {} has nothing at {shown}; `arius-run find` searches every snapshot", stored.name),
    }
}
