//! Joins a removed file and an added one with the same content into one rename.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::format::ContentHash;
use crate::format::filetree::FileLine;
use crate::format::path::TreePathBuf;

/// The files that were removed or added. An empty file is none of them, since all such files are alike.
#[derive(Default)]
pub(super) struct RenameFinder {
    removed: HashMap<ContentHash, Vec<TreePathBuf>>,
    /// Each removed content once, by its size.
    removed_by_size: HashMap<u64, Vec<FileLine>>,
    added: Vec<AddedFile>,
}

pub(super) struct AddedFile {
    pub path: TreePathBuf,
    /// `None` for a file of the source that has not been read.
    pub content: Option<ContentHash>,
    pub size: Option<u64>,
}

#[derive(Default)]
pub(super) struct Renames {
    /// By the new path.
    pub old_paths: HashMap<TreePathBuf, TreePathBuf>,
    pub renamed_away: HashSet<TreePathBuf>,
}

impl RenameFinder {
    pub(super) fn note_removed(&mut self, path: TreePathBuf, file: FileLine, size: Option<u64>) {
        let paths = self.removed.entry(file.content).or_default();
        if paths.is_empty()
            && let Some(size) = size
        {
            self.removed_by_size.entry(size).or_default().push(file);
        }
        paths.push(path);
    }

    pub(super) fn note_added(&mut self, file: AddedFile) {
        self.added.push(file);
    }

    /// `identify` is given a file that has not been read, and the removed contents of its size. It says which it has.
    pub(super) fn finish<E>(
        mut self,
        mut identify: impl FnMut(&TreePathBuf, &[FileLine]) -> Result<Option<ContentHash>, E>,
    ) -> Result<Renames, E> {
        let mut added: HashMap<ContentHash, Vec<TreePathBuf>> = HashMap::new();
        for file in self.added {
            let same_size = file.size.and_then(|size| self.removed_by_size.get(&size));
            let content = match (file.content, same_size) {
                (None, Some(candidates)) => identify(&file.path, candidates)?,
                (content, _) => content,
            };
            if let Some(content) = content.filter(|content| self.removed.contains_key(content)) {
                added.entry(content).or_default().push(file.path);
            }
        }
        let mut renames = Renames::default();
        for (content, new_paths) in added {
            renames.pair(self.removed.remove(&content).unwrap_or_default(), new_paths);
        }
        Ok(renames)
    }
}

impl Renames {
    /// Among files with one content, those that kept their names are paired first, and the rest in order.
    fn pair(&mut self, old_paths: Vec<TreePathBuf>, new_paths: Vec<TreePathBuf>) {
        let mut by_name: HashMap<&[u8], VecDeque<&TreePathBuf>> = HashMap::new();
        for old in &old_paths {
            by_name.entry(old.file_name()).or_default().push_back(old);
        }
        let mut with_new_names = Vec::new();
        for new in new_paths {
            match by_name.get_mut(new.file_name()).and_then(VecDeque::pop_front) {
                Some(old) => self.add(old.clone(), new),
                None => with_new_names.push(new),
            }
        }
        let unpaired: Vec<_> = old_paths.into_iter().filter(|old| !self.renamed_away.contains(old)).collect();
        for (old, new) in unpaired.into_iter().zip(with_new_names) {
            self.add(old, new);
        }
    }

    fn add(&mut self, old: TreePathBuf, new: TreePathBuf) {
        self.renamed_away.insert(old.clone());
        self.old_paths.insert(new, old);
    }
}
