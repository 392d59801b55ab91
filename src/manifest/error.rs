//! What is wrong with a manifest. No error quotes a line of it, since the line might hold a secret.

use std::fmt::Display;
use std::path::Path;

use crate::monitor::printable;

/// The manifest cannot be used, or lacks what the command line names.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidManifest(String);

impl InvalidManifest {
    pub(super) fn in_file(path: &Path, message: impl Display) -> Self {
        Self::at(path, None, &[], message)
    }

    /// Names the file, and also the line and the key where they are known.
    pub(super) fn at(path: &Path, line: Option<usize>, keys: &[String], message: impl Display) -> Self {
        let mut place = path.display().to_string();
        if let Some(line) = line {
            place += &format!(":{line}");
        }
        if !keys.is_empty() {
            place += &format!(": {}", keys.join("."));
        }
        Self(printable(format!("{place}: {message}")))
    }
}

/// Something wrong at a key. Each enclosing table adds its own name as the error is passed up.
#[derive(Debug)]
pub(super) struct FieldError {
    /// From the outermost table inwards.
    pub(super) keys: Vec<String>,
    pub(super) message: String,
}

impl FieldError {
    pub(super) fn new(message: impl Display) -> Self {
        Self { keys: Vec::new(), message: message.to_string() }
    }

    pub(super) fn at(key: &str, message: impl Display) -> Self {
        Self::new(message).under(key)
    }

    pub(super) fn under(mut self, key: &str) -> Self {
        self.keys.insert(0, key.into());
        self
    }
}

/// Fails at `key` unless the condition holds.
pub(super) fn require(condition: bool, key: &str, message: impl Display) -> Result<(), FieldError> {
    if condition { Ok(()) } else { Err(FieldError::at(key, message)) }
}

/// Fails at the first of the keys that is present.
pub(super) fn forbid(keys: &[(&str, bool)], message: &str) -> Result<(), FieldError> {
    keys.iter().try_for_each(|(key, is_present)| require(!is_present, key, message))
}
