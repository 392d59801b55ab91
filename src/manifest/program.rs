//! A program that a manifest names: a hook, or a command that prints a secret or a source.

use super::error::{FieldError, require};
use super::paths::BaseFolder;
pub(crate) use crate::platform::process::Program;

impl Program {
    /// It will run in the manifest's folder.
    pub(super) fn validate(key: &str, mut words: Vec<String>, base: &BaseFolder) -> Result<Self, FieldError> {
        require(words.first().is_some_and(|name| !name.is_empty()), key, "expected a program and its arguments")?;
        require(!words.iter().any(|word| word.contains('\0')), key, "an argument holds a NUL character")?;
        let name = words.remove(0);
        // A bare name is looked up in PATH, as a shell would.
        let path = if name.contains(std::path::is_separator) { base.path(key, &name)? } else { name.into() };
        Ok(Self::new(path, words, base.as_path().into()))
    }
}
