//! One folder's children in stored order, with each pointer joined to its file or taking its place.

use std::cmp::Ordering;
use std::io;

use rayon::prelude::*;

use super::pointers::PointerFile;
use crate::format::path::{compare_names, stored_name};
use crate::format::pointer;
use crate::platform::{self, Dir, Kind};

/// How many pointers are read in parallel before they are attached. It bounds memory in a huge folder.
const POINTERS_PER_ROUND: usize = 4096;
/// Fewer pointers than this are not worth another thread.
const MIN_POINTERS_PER_THREAD: usize = 64;

/// A folder may have millions of children, so the fields that are rarely set take up one word each.
pub(super) struct ListedChild {
    pub name: Box<[u8]>,
    pub kind: Kind,
    stand_in: Option<Box<StandIn>>,
    pub role: Option<Box<PointerRole>>,
}

/// The name under which a child is stored, where that is not its own.
struct StandIn(String);

/// What a child has to do with pointers.
pub(super) enum PointerRole {
    /// A file with its pointer beside it.
    Paired(PointerFile),
    /// The file is not there, and this pointer stands for it.
    Lone(PointerFile),
    /// The file is not there, and the entry that has the name of its pointer cannot be read as a pointer.
    LoneBad(io::Error),
    /// That unreadable pointer under its own name. It may just as well be an ordinary file.
    Bad,
    /// A pointer under its own name, since a folder, a link or another pointer has taken its file's name.
    Displaced,
}

impl ListedChild {
    fn new(name: &[u8], kind: Kind, at_top: bool) -> Self {
        let stored = stored_name(name, kind == Kind::Folder, at_top);
        let stand_in = if stored.as_bytes() == name { None } else { Some(Box::new(StandIn(stored.into_owned()))) };
        Self { name: name.into(), kind, stand_in, role: None }
    }

    fn file(name: &[u8]) -> Self {
        Self::new(name, Kind::File, false)
    }

    fn with_role(name: &[u8], role: PointerRole) -> Self {
        Self { role: Some(Box::new(role)), ..Self::file(name) }
    }

    pub(crate) fn stored_name(&self) -> &[u8] {
        match &self.stand_in {
            Some(stand_in) => stand_in.0.as_bytes(),
            None => &self.name,
        }
    }
}

/// Lists a folder, without our own unfinished files. `at_top` says that it is the snapshot's root.
pub(super) fn list(dir: &Dir, at_top: bool) -> io::Result<Vec<ListedChild>> {
    let mut children = Vec::new();
    let mut pointer_names: Vec<Box<[u8]>> = Vec::new();
    dir.read(|name, kind| {
        // A child has no kind if its stat failed. The stat fails again later, where the failure can be reported.
        let kind = kind.unwrap_or(Kind::File);
        if kind == Kind::File && pointer::target_name(name).is_some_and(PointerFile::can_stand_for) {
            pointer_names.push(name.into());
        } else if kind == Kind::Folder || !platform::is_partial_name(name) {
            children.push(ListedChild::new(name, kind, at_top));
        }
    })?;
    sort(&mut children);
    if !pointer_names.is_empty() {
        attach_pointers(dir, pointer_names, &mut children);
        sort(&mut children);
    }
    // A name that changes while the folder is being read can be listed twice.
    children.dedup_by(|later, earlier| later.stored_name() == earlier.stored_name());
    Ok(children)
}

/// Finds a stored name among sorted children.
pub(super) fn position(children: &[ListedChild], stored_name: &[u8]) -> Option<usize> {
    children.binary_search_by(|child| compare_names(child.stored_name(), stored_name)).ok()
}

fn sort(children: &mut [ListedChild]) {
    children.sort_unstable_by(|left, right| compare_names(left.stored_name(), right.stored_name()));
}

fn file_name_of(pointer_name: &[u8]) -> &[u8] {
    &pointer_name[..pointer_name.len() - pointer::SUFFIX.len()]
}

fn by_file_then_lower_case_first(left: &[u8], right: &[u8]) -> Ordering {
    let by_file = file_name_of(left).cmp(file_name_of(right));
    // Lower-case letters have the higher codes.
    let lower_case_first = left.cmp(right).reverse();
    by_file.then(lower_case_first)
}

/// Reads each pointer, and gives it to its file among the sorted `children`, or else appends it to them.
fn attach_pointers(dir: &Dir, mut names: Vec<Box<[u8]>>, children: &mut Vec<ListedChild>) {
    // One file can have pointers whose suffixes differ in case. Only the first counts.
    names.sort_unstable_by(|left, right| by_file_then_lower_case_first(left, right));
    let sorted_length = children.len();
    let mut previous_file_name: &[u8] = &[];
    for round in names.chunks(POINTERS_PER_ROUND) {
        let in_parallel = round.par_iter().with_min_len(MIN_POINTERS_PER_THREAD);
        let pointers: Vec<_> = in_parallel.map(|name| PointerFile::try_read(dir, name)).collect();
        for (name, pointer) in round.iter().zip(pointers) {
            let file_name = file_name_of(name);
            let file_index = position(&children[..sorted_length], stored_name(file_name, false, false).as_bytes());
            let is_other_kind = file_index.is_some_and(|index| children[index].kind != Kind::File);
            let is_displaced = is_other_kind || file_name == previous_file_name;
            previous_file_name = file_name;

            match (pointer, file_index) {
                (Ok(_), _) if is_displaced => {
                    children.push(ListedChild::with_role(name, PointerRole::Displaced));
                }
                (Ok(pointer), Some(index)) => {
                    children[index].role = Some(Box::new(PointerRole::Paired(pointer)));
                }
                (Ok(pointer), None) => {
                    children.push(ListedChild::with_role(file_name, PointerRole::Lone(pointer)));
                }
                (Err(error), None) if !is_displaced && error.kind() != io::ErrorKind::NotFound => {
                    children.push(ListedChild::with_role(file_name, PointerRole::LoneBad(error)));
                    children.push(ListedChild::with_role(name, PointerRole::Bad));
                }
                (Err(_), _) => children.push(ListedChild::file(name)),
            }
        }
    }
}
