//! Reading filetrees and attribute segments, each checked against its hash before any of it is used.

use std::collections::HashSet;
use std::io::{BufRead, Cursor, Read};

use anyhow::Result;
use parking_lot::Mutex;

use super::{Damaged, Repository, survive};
use crate::format::attributes::{self, Line, Segment};
use crate::format::filetree::{self, Child};
use crate::format::path::DEEPEST;
use crate::format::{Malformed, SegmentHash, TreeHash, layout};
use crate::parallel::spreading;
use crate::spool::{Spill, Spilled};

/// A folder's children, in stored order.
pub(super) struct Tree {
    hash: TreeHash,
    text: Box<dyn BufRead + Send>,
    line: Vec<u8>,
}

impl Tree {
    pub fn next_child(&mut self) -> Result<Option<(Child, &str)>> {
        loop {
            self.line.clear();
            let length = self.text.by_ref().take(filetree::LINE_LIMIT).read_until(b'\n', &mut self.line)?;
            if length == 0 {
                return Ok(None);
            }
            if !self.line.trim_ascii().is_empty() {
                let parsed = match length as u64 == filetree::LINE_LIMIT {
                    true => Err(Malformed(format!("a line is over the limit of {length} bytes"))),
                    false => Child::parse(&self.line),
                };
                return parsed.map(Some).map_err(|error| Damaged::new(&layout::tree(self.hash), error).into());
            }
        }
    }
}

impl Repository {
    /// Whether reading a tree or segment costs a round trip or a key derivation.
    pub(super) fn reads_slowly(&self) -> bool {
        self.profile.remote || self.config.arius_first
    }

    fn read_addressed(&self, name: &str, hash: [u8; 32], limit: u64) -> Result<Box<dyn BufRead + Send>> {
        self.monitor.stop.check()?;
        if let Some(text) = self.reads_slowly().then(|| self.cache.get(name, "")).flatten() {
            return Ok(Box::new(Cursor::new(text)));
        }
        let (mut text, mut hasher) = (Spill::new(self.state.scratch()), self.hasher().clone());
        self.open_blob(name)?.pour(limit, |piece| {
            hasher.update(piece);
            Ok(text.push(piece)?)
        })?;
        if hasher.finish::<[u8; 32]>() != hash {
            return Err(Damaged::new(name, "it has the wrong hash").into());
        }
        let text = text.finish()?;
        if let (Spilled::InMemory(text), true) = (&text, self.reads_slowly()) {
            self.cache.put(name, "", text);
        }
        Ok(text.into_reader())
    }

    pub(super) fn read_tree(&self, hash: TreeHash) -> Result<Tree> {
        Ok(Tree { hash, text: self.read_addressed(&layout::tree(hash), hash.0, filetree::LIMIT)?, line: Vec::new() })
    }

    pub fn read_segment_list(&self, hash: SegmentHash) -> Result<Vec<Segment>> {
        self.parse_segment(hash, attributes::parse_list)
    }

    pub(super) fn read_segment(&self, hash: SegmentHash) -> Result<Vec<Line>> {
        self.parse_segment(hash, attributes::parse_segment)
    }

    fn parse_segment<T>(&self, hash: SegmentHash, parse: impl Fn(&[u8]) -> Result<T, Malformed>) -> Result<T> {
        let (name, mut text) = (layout::segment(hash), Vec::new());
        self.read_addressed(&name, hash.0, attributes::LIMIT)?.read_to_end(&mut text)?;
        parse(&text).map_err(|error| Damaged::new(&name, error).into())
    }

    /// Caches every tree under these roots, where reading them one at a time would be slow.
    pub fn prefetch_trees(&self, roots: impl Iterator<Item = TreeHash>) -> Result<()> {
        let seen = Mutex::new(HashSet::new());
        let roots =
            roots.filter(|root| self.reads_slowly() && seen.lock().insert(*root)).map(|root| (root, ())).collect();
        self.explore(roots, |(), child, _| {
            Ok(matches!(child, Child::Folder(tree) if seen.lock().insert(tree)).then_some(()))
        })?;
        Ok(())
    }

    /// Reads many trees at once. `visit` sees each child with its folder's tag, and returns a
    /// tag for each folder to go into. The result is the trees that could not be read.
    pub(super) fn explore<T: Send>(
        &self,
        roots: Vec<(TreeHash, T)>,
        visit: impl Fn(&T, Child, &str) -> Result<Option<T>> + Sync,
    ) -> Result<Vec<Damaged>> {
        let (roots, damage) = (roots.into_iter().map(|(hash, tag)| (hash, tag, 0)).collect(), Mutex::new(Vec::new()));
        spreading(self.profile.small_requests, roots, |(hash, tag, depth)| {
            let mut folders = Vec::new();
            let tree = if depth > DEEPEST { Err(too_deep(hash).into()) } else { self.read_tree(hash) };
            let read = tree.and_then(|mut tree| {
                while let Some((child, name)) = tree.next_child()? {
                    if let (Some(tag), Child::Folder(hash)) = (visit(&tag, child, name)?, child) {
                        folders.push((hash, tag, depth + 1));
                    }
                }
                Ok(())
            });
            survive(read).map(|read| damage.lock().extend(read.err())).map(|()| folders)
        })?;
        Ok(damage.into_inner())
    }
}

pub(super) fn too_deep(tree: TreeHash) -> Damaged {
    Damaged::new(&layout::tree(tree), format!("it lies deeper than the limit of {DEEPEST} folders"))
}
