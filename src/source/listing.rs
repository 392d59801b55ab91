//! One folder's children in stored order, with each pointer joined to its file or standing in for it.

use std::io;

use rayon::prelude::*;

use super::pointers::PointerFile;
use crate::format::path::{compare_names, stored_name};
use crate::format::pointer;
use crate::platform::{self, Dir, Kind};

/// Kept small, since a folder may have millions.
pub struct Child {
    pub name: Box<[u8]>,
    pub kind: Kind,
    stand_in: Option<Box<Box<str>>>,
    pub role: Option<Box<Role>>,
}

/// What a child has to do with pointers.
pub enum Role {
    /// A file with its pointer beside it.
    HasPointer(PointerFile),
    /// The file is not there, and this pointer stands for it.
    LonePointer(PointerFile),
    /// The file is not there, and what has the name of its pointer cannot be read as one.
    LoneBadPointer(io::Error),
    /// That bad pointer under its own name. It may just as well be an ordinary file.
    BadPointer,
    /// A pointer under its own name, since a folder, a link or another pointer has taken its file's.
    DisplacedPointer,
}

impl Child {
    fn new(name: &[u8], kind: Kind, at_top: bool) -> Self {
        let stored = stored_name(name, kind == Kind::Folder, at_top);
        let stand_in = (stored.as_bytes() != name).then(|| Box::new(stored.into()));
        Self { name: name.into(), kind, stand_in, role: None }
    }

    fn file(name: &[u8], role: Option<Role>) -> Self {
        Self { role: role.map(Box::new), ..Self::new(name, Kind::File, false) }
    }

    pub fn stored_name(&self) -> &[u8] {
        self.stand_in.as_ref().map_or(&self.name, |stand_in| stand_in.as_bytes())
    }
}

pub fn list(dir: &Dir, at_top: bool) -> io::Result<Vec<Child>> {
    let mut children = Vec::new();
    let mut pointer_names: Vec<Box<[u8]>> = Vec::new();
    dir.read(|name, kind| {
        // With no kind, its stat has failed. That fails again later, where the entry can be named.
        let kind = kind.unwrap_or(Kind::File);
        if kind == Kind::File && pointer::target_name(name).is_some_and(PointerFile::can_stand_for) {
            pointer_names.push(name.into());
        } else if kind == Kind::Folder || !platform::is_partial_name(name) {
            children.push(Child::new(name, kind, at_top));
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

/// Where a stored name is among sorted children.
pub fn position(children: &[Child], stored_name: &[u8]) -> Option<usize> {
    children.binary_search_by(|child| compare_names(child.stored_name(), stored_name)).ok()
}

fn sort(children: &mut [Child]) {
    children.sort_unstable_by(|left, right| compare_names(left.stored_name(), right.stored_name()));
}

fn file_name_of(pointer_name: &[u8]) -> &[u8] {
    &pointer_name[..pointer_name.len() - pointer::SUFFIX.len()]
}

fn attach_pointers(dir: &Dir, mut names: Vec<Box<[u8]>>, children: &mut Vec<Child>) {
    // Of one file's pointers whose suffixes differ in case, the one in lower case comes first.
    names.sort_unstable_by(|left, right| file_name_of(left).cmp(file_name_of(right)).then(right.cmp(left)));
    let sorted = children.len();
    let mut last_file_name: &[u8] = &[];
    for names in names.chunks(4096) {
        let pointers: Vec<_> = names.par_iter().with_min_len(64).map(|name| PointerFile::try_read(dir, name)).collect();
        for (name, pointer) in names.iter().zip(pointers) {
            let file_name = file_name_of(name);
            let file = position(&children[..sorted], stored_name(file_name, false, false).as_bytes());
            let is_taken = file_name == last_file_name || file.is_some_and(|at| children[at].kind != Kind::File);
            last_file_name = file_name;
            match (pointer, file) {
                (Ok(_), _) if is_taken => children.push(Child::file(name, Some(Role::DisplacedPointer))),
                (Ok(pointer), Some(at)) => children[at].role = Some(Box::new(Role::HasPointer(pointer))),
                (Ok(pointer), None) => children.push(Child::file(file_name, Some(Role::LonePointer(pointer)))),
                (Err(error), None) if !is_taken && error.kind() != io::ErrorKind::NotFound => {
                    children.push(Child::file(file_name, Some(Role::LoneBadPointer(error))));
                    children.push(Child::file(name, Some(Role::BadPointer)));
                }
                (Err(_), _) => children.push(Child::file(name, None)),
            }
        }
    }
}
