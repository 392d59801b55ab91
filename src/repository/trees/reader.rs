//! Reading filetrees and attribute segments, each checked against its hash before any of it is used.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Seek};

use parking_lot::Mutex;

use crate::format::attributes::{self, Line, Segment};
use crate::format::filetree::{self, Child, FileLine, Form};
use crate::format::path::{MAX_DEPTH, compare_names};
use crate::format::{Malformed, SegmentHash, TreeHash};
use crate::parallel::traverse;
use crate::repository::{BlobId, Damage, Error, Reader, Result};
use crate::spool::{Spill, Spilled};

/// How the line of a split file ends, as do those of a few folders.
const STAND_IN_FOLDER_END: &[u8] = b".arius-run/";
pub(super) const MAX_SPLIT_FILES: usize = 1_000_000;

/// A folder's children, in the order of their stored names.
///
/// The line of a split file is sorted by its stand-in, which comes later. So these are read first, and merged in.
pub(super) struct Tree {
    lines: Lines<Box<dyn BufRead + Send + Sync>>,
    has_split_files: bool,
    /// Those that have not been returned yet. The last of them comes first.
    split_files: Vec<(FileLine, String)>,
    /// The child that was read last, while split files before it are returned.
    waiting: Option<(Child, String)>,
    /// Of the child that was returned last, unless that lies in `lines`.
    name: String,
}

struct Lines<R> {
    hash: TreeHash,
    text: R,
    line: Vec<u8>,
}

impl Tree {
    /// `depth` counts the folders above it. The limit on that ends a walk of trees that name each other in a circle.
    pub(super) fn read(reader: &Reader, hash: TreeHash, depth: usize) -> Result<Self> {
        let blob = BlobId::Tree(hash);
        if depth > MAX_DEPTH {
            return Err(Damage::corrupt(blob, format!("it lies deeper than the limit of {MAX_DEPTH} folders")).into());
        }
        let mut text = read_verified(reader, &blob, hash.0, filetree::LIMIT)?;
        let split_files = match &mut text {
            Spilled::InMemory(bytes) if memchr::memmem::find(bytes, STAND_IN_FOLDER_END).is_none() => Vec::new(),
            Spilled::InMemory(bytes) => Lines::new(hash, bytes.as_slice()).split_files()?,
            Spilled::OnDisk(file) => {
                let split_files = Lines::new(hash, BufReader::new(&*file)).split_files()?;
                file.rewind()?;
                split_files
            }
        };
        let lines = Lines::new(hash, text.into_reader());
        Ok(Self { lines, has_split_files: !split_files.is_empty(), split_files, waiting: None, name: String::new() })
    }

    /// The next child, with its stored name.
    pub(super) fn next_child(&mut self) -> Result<Option<(Child, &str)>> {
        if !self.has_split_files {
            return self.lines.next_child();
        }
        while self.waiting.is_none()
            && let Some((child, name)) = self.lines.next_child()?
        {
            if !matches!(child, Child::File(FileLine { form: Form::Split, .. })) {
                self.waiting = Some((child, name.to_owned()));
            }
        }
        let comes_first = |(_, name): &mut (FileLine, String)| {
            self.waiting.as_ref().is_none_or(|(_, other)| compare_names(name.as_bytes(), other.as_bytes()).is_lt())
        };
        let next = match self.split_files.pop_if(comes_first) {
            Some((file, name)) => Some((Child::File(file), name)),
            None => self.waiting.take(),
        };
        let Some((child, name)) = next else { return Ok(None) };
        self.name = name;
        Ok(Some((child, &self.name)))
    }
}

impl<R: BufRead> Lines<R> {
    fn new(hash: TreeHash, text: R) -> Self {
        Self { hash, text, line: Vec::new() }
    }

    /// In descending order.
    fn split_files(mut self) -> Result<Vec<(FileLine, String)>> {
        let mut files = Vec::new();
        while self.read_line()? {
            if self.line.trim_ascii_end().ends_with(STAND_IN_FOLDER_END)
                && let Ok((Child::File(file), name)) = Child::parse(&self.line)
                && file.form == Form::Split
            {
                files.push((file, name.to_owned()));
            }
            if files.len() > MAX_SPLIT_FILES {
                let cause = format!("it has more than the limit of {MAX_SPLIT_FILES} split files");
                return Err(Damage::corrupt(BlobId::Tree(self.hash), cause).into());
            }
        }
        files.sort_by(|(_, left), (_, right)| compare_names(right.as_bytes(), left.as_bytes()));
        Ok(files)
    }

    fn next_child(&mut self) -> Result<Option<(Child, &str)>> {
        if !self.read_line()? {
            return Ok(None);
        }
        match Child::parse(&self.line) {
            Ok(child) => Ok(Some(child)),
            Err(error) => Err(Damage::corrupt(BlobId::Tree(self.hash), error).into()),
        }
    }

    /// Reads the next line that is not blank, and returns whether there is one.
    fn read_line(&mut self) -> Result<bool> {
        loop {
            self.line.clear();
            let length = self.text.by_ref().take(filetree::LINE_LIMIT).read_until(b'\n', &mut self.line)?;
            if length == 0 {
                return Ok(false);
            }
            if self.line.trim_ascii().is_empty() {
                continue;
            }
            let blob = BlobId::Tree(self.hash);
            if length as u64 == filetree::LINE_LIMIT {
                return Err(Damage::corrupt(blob, format!("a line is over the limit of {length} bytes")).into());
            }
            return Ok(true);
        }
    }
}

/// Whether reading a tree or segment costs a round trip or a key derivation. Only then is it cached, or read ahead.
pub(super) fn reads_are_slow(reader: &Reader) -> bool {
    reader.profile.remote || reader.config().arius_first
}

/// The plaintext of a blob that is named by the hash of that plaintext.
pub(super) fn read_verified(reader: &Reader, blob: &BlobId, hash: [u8; 32], limit: u64) -> Result<Spilled> {
    match read_own(reader, blob, hash, limit) {
        Err(Error::Damage(damage)) => reader.read_from_sibling(damage, |sibling| read_own(sibling, blob, hash, limit)),
        outcome => outcome,
    }
}

fn read_own(reader: &Reader, blob: &BlobId, hash: [u8; 32], limit: u64) -> Result<Spilled> {
    reader.monitor.stop.check()?;
    let uses_cache = reads_are_slow(reader);
    if uses_cache && let Some(text) = reader.cache.get(&blob.to_string(), "") {
        return Ok(Spilled::InMemory(text));
    }
    let mut text = Spill::new(reader.state.scratch());
    let mut hasher = reader.hasher().clone();
    reader.open_blob(blob)?.copy_to(limit, |piece| {
        hasher.update(piece);
        Ok(text.push(piece)?)
    })?;
    if hasher.finish::<[u8; 32]>() != hash {
        return Err(Damage::corrupt(blob.clone(), "it has the wrong hash").into());
    }
    let text = text.finish()?;
    if uses_cache && let Spilled::InMemory(bytes) = &text {
        reader.cache.put(&blob.to_string(), "", bytes);
    }
    Ok(text)
}

/// The segment that a snapshot names, which lists all its other segments.
pub(crate) fn read_segment_list(reader: &Reader, hash: SegmentHash) -> Result<Vec<Segment>> {
    parse_segment(reader, hash, attributes::parse_list)
}

pub(super) fn read_segment(reader: &Reader, hash: SegmentHash) -> Result<Vec<Line>> {
    parse_segment(reader, hash, attributes::parse_segment)
}

fn parse_segment<T>(reader: &Reader, hash: SegmentHash, parse: impl Fn(&[u8]) -> Result<T, Malformed>) -> Result<T> {
    let blob = BlobId::Segment(hash);
    let mut text = Vec::new();
    read_verified(reader, &blob, hash.0, attributes::LIMIT)?.into_reader().read_to_end(&mut text)?;
    parse(&text).map_err(|error| Damage::corrupt(blob, error).into())
}

/// Caches every tree under these roots, where reading them one at a time would be slow.
pub(crate) fn prefetch_trees(reader: &Reader, roots: impl Iterator<Item = TreeHash>) -> Result<()> {
    if !reads_are_slow(reader) {
        return Ok(());
    }
    let roots: HashSet<TreeHash> = roots.collect();
    let folders = roots.iter().map(|root| Folder::root(*root, ())).collect();
    let seen = Mutex::new(roots);
    // Whoever walks these trees afterwards reports their damage.
    read_in_parallel(reader, folders, |(), child, _name| {
        let Child::Folder(tree) = child else { return Ok(Visit::Skip) };
        let is_new = seen.lock().insert(tree);
        Ok(if is_new { Visit::Descend(()) } else { Visit::Skip })
    })?;
    Ok(())
}

/// A tree to read, with whatever the caller wants to know about it while it sees the children.
pub(super) struct Folder<T> {
    tree: TreeHash,
    depth: usize,
    tag: T,
}

impl<T> Folder<T> {
    pub(super) fn root(tree: TreeHash, tag: T) -> Self {
        Self { tree, depth: 0, tag }
    }
}

/// Whether to go into a child. Only a folder, or a split file's piece lists, can be gone into.
pub(super) enum Visit<T> {
    Descend(T),
    Skip,
}

/// Reads many trees at once, in no order. `visit` sees each child with its folder's tag and its stored name, and
/// returns a tag for each folder to go into. The result is the damage to the trees that could not be read.
pub(super) fn read_in_parallel<T: Send>(
    reader: &Reader,
    roots: Vec<Folder<T>>,
    visit: impl Fn(&T, Child, &str) -> Result<Visit<T>> + Sync,
) -> Result<Vec<Damage>> {
    let read_folder = |folder: &Folder<T>, subfolders: &mut Vec<Folder<T>>| {
        let mut tree = Tree::read(reader, folder.tree, folder.depth)?;
        while let Some((child, name)) = tree.next_child()? {
            if let Visit::Descend(tag) = visit(&folder.tag, child, name)?
                && let Some(tree) = child.tree()
            {
                subfolders.push(Folder { tree, depth: folder.depth + 1, tag });
            }
        }
        Ok(())
    };
    let found_damage = Mutex::new(Vec::new());
    traverse(reader.profile.small_requests, roots, |folder| {
        let mut subfolders = Vec::new();
        match read_folder(&folder, &mut subfolders) {
            Ok(()) => {}
            Err(Error::Damage(damage)) => found_damage.lock().push(damage),
            Err(error) => return Err(error),
        }
        Ok(subfolders)
    })?;
    Ok(found_damage.into_inner())
}
