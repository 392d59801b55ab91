//! The lines of `ls`, `diff` and `find`, each of which shows one entry of a snapshot.

use jiff::Timestamp;

use super::Text;
use crate::cli::wording::{local_time, size};
use crate::monitor::printable;
use crate::platform::Kind;
use crate::steps::ShownMark;
use crate::steps::browse::{diff, find, list};

impl Text for list::Row {
    fn text(&self) -> String {
        let pointer = if self.pointer { 'P' } else { '-' };
        let local = if self.local { 'L' } else { '-' };
        let (stored, state) = match self.in_repository {
            Some(true) => ('R', self.hydration.map_or("", <&str>::from)),
            Some(false) => ('-', ""),
            None => ('?', "damaged"),
        };
        let bytes = self.size.map(size).unwrap_or_default();
        let modified = time_column(self.modified);
        let mut line = format!("{pointer}{local}{stored} {state:<11} {bytes:>10} {modified} {}", self.path);
        if let Some(target) = &self.target {
            line += &format!(" -> {target}");
        } else if self.kind == Kind::Folder {
            line.push('/');
        }
        line + &mark_suffix(&self.mark)
    }
}

impl Text for diff::Row {
    fn text(&self) -> String {
        let change: &str = self.change.into();
        let slash = if self.kind == Kind::Folder { "/" } else { "" };
        let from = self.from.as_ref().map(|from| format!("{from} -> ")).unwrap_or_default();
        format!("{change:<10} {from}{}{slash}{}", self.path, mark_suffix(&self.mark))
    }
}

impl Text for find::Row {
    fn text(&self) -> String {
        let job = printable(&self.job);
        let bytes = self.size.map_or("-".to_owned(), size);
        let modified = time_column(self.modified);
        let trashed = if self.trashed { " (in the trash)" } else { "" };
        format!("{job} {} {bytes:>10} {modified} {}{trashed}", self.snapshot, self.path)
    }
}

fn time_column(time: Option<Timestamp>) -> String {
    match time {
        Some(time) => local_time(time),
        None => format!("{:16}", "-"),
    }
}

/// What follows the path of an entry that could not be read in full.
fn mark_suffix(mark: &ShownMark) -> String {
    if let Some(snapshot) = &mark.carried_from {
        return format!(" (carried over from {})", printable(snapshot));
    }
    match mark.mark {
        Some(kind) => format!(" ({})", kind.describe()),
        None => String::new(),
    }
}
