//! A path as a report shows it.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::monitor::printable;

/// It is exact in JSON where it is UTF-8, and safe on a terminal. The root is shown as `.`.
#[derive(Clone, Debug)]
pub(crate) struct ShownPath(pub Vec<u8>);

impl fmt::Display for ShownPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { out.write_str(".") } else { out.write_str(&printable(&self.0)) }
    }
}

impl Serialize for ShownPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) if !text.is_empty() => serializer.serialize_str(text),
            _ => serializer.collect_str(self),
        }
    }
}
