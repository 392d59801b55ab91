//! A job's `source`: one folder, or a table of sources.

use super::error::{FieldError, require};
use super::paths::BaseFolder;
use super::wrappers::ShortOr;
use super::{Program, check_name, document};
use crate::format::path::stored_name;
use crate::source::{SourceCommand, SourceFolder, Sources};

/// Each folder stays open during a run, and has a thread of its own in a watcher.
const MAX_SOURCES: usize = 100;

pub(super) fn validate(written: ShortOr<document::Sources>, base: &BaseFolder) -> Result<Sources, FieldError> {
    match written {
        ShortOr::Short(path) => Ok(Sources::single(base.path("source", &path)?)),
        ShortOr::Table(table) => validate_table(table, base).map_err(|error| error.under("source")),
    }
}

fn validate_table(document::Sources(table): document::Sources, base: &BaseFolder) -> Result<Sources, FieldError> {
    if table.is_empty() || table.len() > MAX_SOURCES {
        return Err(FieldError::new(format!("the table takes 1 to {MAX_SOURCES} sources")));
    }
    let mut folders = Vec::new();
    let mut commands = Vec::new();
    for (name, source) in table {
        check_key(&name)?;
        match source {
            ShortOr::Short(path) => {
                let path = base.path(&name, &path)?;
                folders.push(SourceFolder { top: name.into_bytes().into(), path });
            }
            ShortOr::Table(output) => {
                let program = Program::validate("command", output.command, base).map_err(|error| error.under(&name))?;
                commands.push(SourceCommand { name: name.into_bytes().into(), program });
            }
        }
    }
    Ok(Sources::table(folders, commands))
}

/// A key becomes a name at the top of the snapshot, and of each restore.
fn check_key(name: &str) -> Result<(), FieldError> {
    check_name(name).map_err(|error| error.under(name))?;
    let hint =
        "a source's name becomes that of a file or folder; choose a plain one, with no slash, as in etc = \"/etc\"";
    let is_stored_as_it_is = |is_folder| stored_name(name.as_bytes(), is_folder, true) == name;
    require(is_stored_as_it_is(true) && is_stored_as_it_is(false), name, hint)
}
