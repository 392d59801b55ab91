//! Escapes text for a unit file, so that systemd reads it back as it was.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// A piece of a unit's name.
pub(super) fn name_part(text: &str) -> String {
    let mut part = String::new();
    for byte in text.bytes() {
        match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-' => part.push(char::from(byte)),
            _ => part.push_str(&format!("\\x{byte:02x}")),
        }
    }
    part
}

/// The unit that would stand for a mount at `path`, as `systemd-escape --path` names it.
pub(super) fn mount_unit(path: &Path) -> String {
    let mut name = String::new();
    for (index, &byte) in path.as_os_str().as_encoded_bytes().iter().skip(1).enumerate() {
        match byte {
            b'/' => name.push('-'),
            b'.' if index > 0 => name.push('.'),
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b':' => name.push(char::from(byte)),
            _ => name.push_str(&format!("\\x{byte:02x}")),
        }
    }
    name + ".mount"
}

/// A value that takes no quotes. A final backslash would join the next line to it.
pub(super) fn plain(text: &str) -> String {
    text.replace('%', "%%").trim_end_matches(['\\', ' ']).into()
}

/// One word of a list.
pub(super) fn quoted(word: impl AsRef<OsStr>) -> Result<String> {
    let text = text_of(word.as_ref())?.replace('%', "%%");
    let is_bare = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-=".contains(&byte));
    if is_bare {
        return Ok(text);
    }
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"");
    Ok(format!("\"{escaped}\""))
}

pub(super) fn command_line(executable: &Path, arguments: &[OsString]) -> Result<String> {
    let is_accepted = !text_of(executable.as_os_str())?.contains(['"', '\'', '\\', '$']);
    ensure!(is_accepted, "systemd cannot run a program at {}; install arius-run elsewhere", executable.display());
    let mut words = vec![quoted(executable)?];
    for argument in arguments {
        words.push(quoted(argument)?.replace('$', "$$"));
    }
    Ok(words.join(" "))
}

/// The value of `EnvironmentFile=`, which takes no quotes and is a glob.
pub(super) fn file_pattern(path: &Path) -> Result<String> {
    let text = text_of(path.as_os_str())?;
    let is_literal = !text.contains(['*', '?', '[', '\\']) && !text.ends_with(' ');
    ensure!(is_literal, "systemd would take {text} for a pattern; rename the file");
    Ok(plain(text))
}

pub(super) fn text_of(word: &OsStr) -> Result<&str> {
    let text = word.to_str().filter(|text| !text.contains(char::is_control));
    text.with_context(|| format!("a unit cannot hold {}: it is not plain UTF-8 text", word.display()))
}
