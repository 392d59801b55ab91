//! Lone pointers that the snapshot does not have where they now are, as after a move since the last run.
//!
//! A pointer says which content its file has. So each of these gets an entry of its own, from whichever snapshot has
//! that content.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use super::entries::compile_excludes;
use crate::format::ContentHash;
use crate::format::attributes::Record;
use crate::format::path::{PathKey, TreePath, TreePathBuf};
use crate::platform::{Attributes, Dir, FolderCursor, Kind};
use crate::repository::snapshots::{History, StoredSnapshot};
use crate::repository::trees::{Cursor, Entry, PathLookup, Selection, Walk};
use crate::repository::{Error, Result};
use crate::source::pointers::PointerFile;
use crate::source::scan::ScanEntry;
use crate::source::{Source, SourceFolder, Sources};
use crate::steps::restore::Session;
use crate::steps::restore::set_attributes::attributes_at;

/// By key: an entry for each such pointer, and for the folders that lead to it.
pub(super) type ExtraEntries = BTreeMap<PathKey, Entry>;

struct MovedPointer {
    /// Of the file that it stands for.
    path: TreePathBuf,
    /// A pointer carries those of its file.
    attributes: Attributes,
}

pub(super) fn find(
    session: &Session,
    history: &History,
    stored: &StoredSnapshot,
    sources: &Sources,
    paths: &[TreePathBuf],
) -> Result<ExtraEntries> {
    let walk = Walk::new(&session.reader, &stored.snapshot, Selection::of(paths))?.prefetched()?;
    let mut finder = Finder { session, snapshot: Cursor::new(walk), moved: HashMap::new() };
    let mut in_order = Vec::from_iter(paths);
    in_order.sort_by_cached_key(|path| PathKey::of(path, true));
    in_order.dedup_by(|later, earlier| later.starts_with(earlier));
    let mut folders = FolderCursor::new(sources.open_present());
    for path in in_order {
        if folders.folder(path).is_ok() {
            finder.look_under(sources, path)?;
        } else if let Ok((dir, name)) = folders.parent_of(path)
            && let Some(pointer) = PointerFile::read_lone(&dir, name)
        {
            finder.compare(path, &dir, &pointer)?;
        }
    }
    finder.into_entries(history, stored)
}

struct Finder<'a> {
    session: &'a Session,
    snapshot: Cursor,
    moved: HashMap<ContentHash, Vec<MovedPointer>>,
}

impl Finder<'_> {
    fn look_under(&mut self, sources: &Sources, folder: &TreePathBuf) -> Result<()> {
        let Some(on_disk) = sources.disk_path(folder) else { return Ok(()) };
        let part = Sources::table(vec![SourceFolder { top: folder.clone(), path: on_disk }], Vec::new());
        let no_excludes = compile_excludes(&[], &[]).map_err(Error::Refused)?;
        let scan = Source::new(&part, &no_excludes, &[]).and_then(|source| source.scan(None))?;
        for (location, entry) in scan {
            self.session.monitor().stop.check()?;
            if let ScanEntry::LonePointer(pointer) = entry {
                self.compare(&location.path, &location.dir, &pointer)?;
            }
        }
        Ok(())
    }

    fn compare(&mut self, path: &TreePath, dir: &Dir, pointer: &PointerFile) -> Result<()> {
        if let PathLookup::Found(entry) = self.snapshot.find(&PathKey::of(path, false))?
            && entry.file().is_some_and(|file| file.content == pointer.content)
        {
            return Ok(());
        }
        match pointer_attributes(dir, path, pointer) {
            Ok(attributes) => {
                self.moved.entry(pointer.content).or_default().push(MovedPointer { path: path.to_owned(), attributes });
            }
            Err(error) => self.session.fail(path, format!("its pointer cannot be read: {error}")),
        }
        Ok(())
    }

    /// Searches the chosen snapshot first, and then the others from the newest back.
    fn into_entries(mut self, history: &History, stored: &StoredSnapshot) -> Result<ExtraEntries> {
        let mut entries = ExtraEntries::new();
        let mut searched_folders = HashSet::new();
        for candidate in std::iter::once(stored).chain(history.snapshots.iter().rev()) {
            if self.moved.is_empty() {
                break;
            }
            let mut walk = Walk::new(&self.session.reader, &candidate.snapshot, Selection::default())?.prefetched()?;
            // Damage can only hide a content, which is then reported as not found.
            while !self.moved.is_empty()
                && let Some(entry) = walk.next_entry_ignoring_damage()?
            {
                if entry.tree().is_some_and(|tree| !searched_folders.insert(tree)) {
                    walk.skip_folder();
                }
                for pointer in entry.file().and_then(|file| self.moved.remove(&file.content)).unwrap_or_default() {
                    add_entries(&mut entries, pointer, &entry);
                }
            }
        }
        for pointer in self.moved.values().flatten() {
            self.session.fail(&pointer.path, "no snapshot of this repository has the content that its pointer names");
        }
        Ok(entries)
    }
}

fn pointer_attributes(dir: &Dir, path: &TreePath, pointer: &PointerFile) -> io::Result<Attributes> {
    attributes_at(dir, &PointerFile::name_for(path.file_name(), Some(pointer)))
}

/// `original` is any entry with the pointer's content.
fn add_entries(entries: &mut ExtraEntries, pointer: MovedPointer, original: &Entry) {
    for folder in pointer.path.ancestors().skip(1) {
        let key = PathKey::of(folder, true);
        let entry = Entry { key: key.clone(), path: folder.to_owned(), kind: Kind::Folder, child: None, record: None };
        entries.entry(key).or_insert(entry);
    }
    let record = original.record.as_ref().map(|record| Record {
        size: record.size,
        sparse: record.sparse,
        ..Record::new(Kind::File, pointer.attributes)
    });
    let key = PathKey::of(&pointer.path, false);
    entries.insert(key.clone(), Entry { key, path: pointer.path, kind: Kind::File, child: original.child, record });
}
