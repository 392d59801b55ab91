//! Conversion between names as a snapshot holds them and as Windows does, and the names that Windows refuses.
//!
//! A snapshot has UTF-8. A name on NTFS may hold half a surrogate pair, which is stored as WTF-8 encodes it.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const MAX_NAME_UNITS: usize = 255;
/// A `\` would start another name, and a `:` a stream of some other file.
const FORBIDDEN: &[u8] = br#"\/:*?"<>|"#;
const DEVICES: [&str; 6] = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"];

/// Bytes that no name on Windows stands for become U+FFFD.
pub(crate) fn os_name(name: &[u8]) -> Cow<'_, OsStr> {
    if let Ok(text) = str::from_utf8(name) {
        return Cow::Borrowed(OsStr::new(text));
    }
    match decode(name) {
        Some(units) => Cow::Owned(OsString::from_wide(&units)),
        None => Cow::Owned(String::from_utf8_lossy(name).into_owned().into()),
    }
}

/// `path` has `/` between its names, which Windows accepts too.
pub(crate) fn os_path(path: &[u8]) -> Cow<'_, Path> {
    match os_name(path) {
        Cow::Borrowed(path) => Cow::Borrowed(Path::new(path)),
        Cow::Owned(path) => Cow::Owned(PathBuf::from(path)),
    }
}

/// The reverse of [`os_path`].
pub(crate) fn path_bytes(path: &Path) -> Cow<'_, [u8]> {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect()
}

pub(super) fn encode(units: &[u16]) -> Vec<u8> {
    OsString::from_wide(units).into_encoded_bytes()
}

/// The reverse of [`encode`]. `None` for bytes that it never gives.
fn decode(name: &[u8]) -> Option<Vec<u16>> {
    let mut units = Vec::with_capacity(name.len());
    let mut rest = name;
    while let Some(chunk) = rest.utf8_chunks().next() {
        units.extend(chunk.valid().encode_utf16());
        rest = match &rest[chunk.valid().len()..] {
            [] => break,
            [0xed, high @ 0xa0..=0xbf, low @ 0x80..=0xbf, rest @ ..] => {
                units.push(0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f));
                rest
            }
            _ => return None,
        };
    }
    // Two halves in a row would be a second spelling of one character.
    let is_canonical = str::from_utf8(name).is_ok() || encode(&units) == name;
    is_canonical.then_some(units)
}

/// Text as most calls take it, with a NUL at its end.
pub(super) fn terminated(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// The text that a call has left in `buffer`, up to its NUL.
pub(super) fn until_nul(buffer: &[u16]) -> OsString {
    let length = buffer.iter().position(|&unit| unit == 0).unwrap_or(buffer.len());
    OsString::from_wide(&buffer[..length])
}

/// The name of a child to look up. It can mean nothing but that child, or with `.` the folder itself.
pub(super) fn existing_name(name: &[u8]) -> io::Result<Vec<u16>> {
    match name {
        b"." => return Ok(Vec::new()),
        b"" | b".." => return Err(refused("Windows does not accept its name")),
        _ => {}
    }
    if let Some(&byte) = name.iter().find(|byte| FORBIDDEN.contains(byte)) {
        return Err(refused(format!("Windows allows no `{}` in a name", char::from(byte))));
    }
    if name.iter().any(|&byte| byte < b' ') {
        return Err(refused("Windows allows no control character in a name"));
    }
    match decode(name) {
        Some(units) if units.len() <= MAX_NAME_UNITS => Ok(units),
        Some(_) => Err(refused("its name is too long for Windows")),
        None => Err(refused("its name is not Unicode, as Windows requires")),
    }
}

/// A name to give. The native API would take more, but other programs would then open something else by that name.
pub(super) fn new_name(name: &[u8]) -> io::Result<Vec<u16>> {
    if matches!(name.last(), Some(b'.' | b' ')) {
        return Err(refused("Windows drops a dot or a space from the end of a name"));
    }
    if is_device(name) {
        return Err(refused("Windows reserves its name for a device"));
    }
    existing_name(name)
}

/// An extension makes no difference: `aux.txt` is the device too.
fn is_device(name: &[u8]) -> bool {
    let stem = name.split(|&byte| byte == b'.').next().unwrap_or_default();
    let stem = String::from_utf8_lossy(stem.trim_ascii_end()).to_ascii_uppercase();
    match stem.strip_prefix("COM").or_else(|| stem.strip_prefix("LPT")) {
        Some(number) => number.chars().count() == 1 && "0123456789¹²³".contains(number),
        None => DEVICES.contains(&stem.as_str()),
    }
}

fn refused(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidFilename, why.into())
}
