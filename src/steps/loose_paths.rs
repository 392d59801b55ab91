//! What a typed path means where the snapshot has nothing of that very name: the file of a pointer, or a glob.

use std::collections::HashSet;
use std::path::{Path, PathBuf, is_separator};
use std::sync::Arc;

use super::browse::pattern::Pattern;
use super::typed_paths;
use crate::format::path::{TreePath, TreePathBuf};
use crate::format::pointer;
use crate::platform::os_path;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Selection, Walk};
use crate::repository::{Reader, Result, refuse};
use crate::source::pointers::PointerFile;

/// As [`typed_paths::resolve`], and the name of a pointer stands for its file.
pub(super) fn resolve(reader: &Arc<Reader>, stored: &StoredSnapshot, typed: &[PathBuf]) -> Result<Vec<TreePathBuf>> {
    let mut paths = typed_paths::resolve(reader, stored, typed)?;
    let pointers = take_absent(reader, stored, &mut paths, |path| file_of_pointer(path).is_some())?;
    let files = pointers.iter().filter_map(|path| file_of_pointer(path));
    let files: Vec<PathBuf> = files.map(|file| os_path(file).to_path_buf()).collect();
    paths.extend(typed_paths::resolve(reader, stored, &files)?);
    Ok(paths)
}

/// As [`resolve`], and a glob gives way to the paths that it matches.
pub(super) fn expand(reader: &Arc<Reader>, stored: &StoredSnapshot, typed: &[PathBuf]) -> Result<Vec<TreePathBuf>> {
    let (like_globs, plain): (Vec<_>, Vec<_>) = typed.iter().cloned().partition(|path| is_like_glob(path));
    let mut paths = resolve(reader, stored, &plain)?;
    let mut globs = Vec::new();
    for typed in like_globs {
        let mut literal = resolve(reader, stored, std::slice::from_ref(&typed))?;
        for absent in take_absent(reader, stored, &mut literal, |_| true)? {
            match Glob::new(&typed, &absent) {
                Some(glob) => globs.push(glob),
                // The caller reports that the snapshot has nothing there.
                None => literal.push(absent),
            }
        }
        paths.extend(literal);
    }
    if !globs.is_empty() {
        paths.extend(find_matches(reader, stored, globs)?);
    }
    Ok(paths)
}

fn file_of_pointer(path: &TreePath) -> Option<&[u8]> {
    let name = pointer::target_name(path.file_name())?;
    if PointerFile::can_stand_for(name) { pointer::target_name(path) } else { None }
}

fn is_like_glob(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.contains(['*', '?', '[', '{']))
}

/// Takes out of `paths` those that are in doubt, and that the snapshot turns out not to have.
fn take_absent(
    reader: &Arc<Reader>,
    stored: &StoredSnapshot,
    paths: &mut Vec<TreePathBuf>,
    is_in_doubt: impl Fn(&TreePath) -> bool,
) -> Result<Vec<TreePathBuf>> {
    let in_doubt: Vec<_> = paths.iter().filter(|path| is_in_doubt(path)).cloned().collect();
    if in_doubt.is_empty() {
        return Ok(Vec::new());
    }
    let selection = Selection::of(&in_doubt);
    let mut walk = Walk::new(reader, &stored.snapshot, selection)?;
    let mut absent: HashSet<_> = in_doubt.into_iter().collect();
    // The caller's own walk reports any damage.
    while !absent.is_empty()
        && let Some(entry) = walk.next_entry_ignoring_damage()?
    {
        absent.remove(&entry.path);
    }
    Ok(paths.extract_if(.., |path| absent.contains(path)).collect())
}

struct Glob {
    typed: PathBuf,
    pattern: Pattern,
    has_matched: bool,
}

impl Glob {
    /// `relative` is the typed path within the source. `None` if it is no valid glob.
    fn new(typed: &Path, relative: &TreePath) -> Option<Self> {
        // As in `find`, a glob with no slash matches a name in any folder.
        let is_anchored = typed.to_str()?.trim_end_matches(is_separator).contains(is_separator);
        let anchor = if is_anchored { "/" } else { "" };
        let pattern = Pattern::new(&format!("{anchor}{}", str::from_utf8(relative).ok()?), false).ok()?;
        Some(Self { typed: typed.to_owned(), pattern, has_matched: false })
    }
}

fn find_matches(reader: &Arc<Reader>, stored: &StoredSnapshot, mut globs: Vec<Glob>) -> Result<Vec<TreePathBuf>> {
    let mut walk = Walk::new(reader, &stored.snapshot, Selection::default())?.prefetched()?;
    let mut matches: Vec<TreePathBuf> = Vec::new();
    // Damage may hide a match, so this walk reports it.
    while let Some(entry) = walk.next_entry()? {
        if entry.key.is_root() {
            continue;
        }
        let mut is_match = false;
        for glob in globs.iter_mut().filter(|glob| glob.pattern.matches(&entry.path)) {
            glob.has_matched = true;
            is_match = true;
        }
        let is_covered = matches.last().is_some_and(|folder| entry.path.starts_with(folder));
        if is_match && !is_covered {
            matches.push(entry.path);
        }
    }
    if let Some(glob) = globs.iter().find(|glob| !glob.has_matched) {
        refuse!("snapshot {} has nothing at {}, and nothing that matches it", stored.name, glob.typed.display());
    }
    Ok(matches)
}
