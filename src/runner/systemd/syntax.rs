//! Writing any text into a unit so that it stays text.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// A piece of a unit's name.
pub(super) fn name_part(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    text.bytes().map(escape).collect()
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
    Ok(if is_bare { text } else { format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")) })
}

pub(super) fn command_line(executable: &Path, arguments: &[PathBuf]) -> Result<String> {
    let is_accepted = !text_of(executable.as_os_str())?.contains(['"', '\'', '\\', '$']);
    ensure!(is_accepted, "systemd cannot run a program at {}; install arius-run elsewhere", executable.display());
    let arguments = arguments.iter().map(|argument| Ok(quoted(argument)?.replace('$', "$$")));
    Ok(std::iter::once(quoted(executable)).chain(arguments).collect::<Result<Vec<_>>>()?.join(" "))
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
