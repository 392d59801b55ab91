//! Where secrets come from. None is fetched until it is needed, and no error shows one.

use std::fmt::Display;
use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use zeroize::Zeroizing;

use super::error::{FieldError, require};
use super::paths::BaseFolder;
use super::wrappers::ShortOr;
use super::{Program, document, without_byte_order_mark};
use crate::clock::Stop;
use crate::platform;
use crate::platform::process;
use crate::store::Secret;

const MAX_BYTES: u64 = 64 << 10;
const COMMAND_TIMEOUT: Duration = Duration::from_mins(5);
/// How long the output may stay open after the command has ended.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(crate) enum SecretSource {
    Literal(Secret),
    Env(String),
    File(PathBuf),
    Command(Program),
    Credential(String),
    /// The manifest leaves it out, and nobody has been asked for it.
    Omitted,
}

/// Why a secret could not be fetched.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretError {
    /// The work was stopped while a command was getting the secret.
    #[error("{0}")]
    Stopped(String),
    #[error("{0}")]
    Failed(String),
}

impl SecretError {
    /// Puts `subject` before the message.
    pub(super) fn about(self, subject: impl Display) -> Self {
        match self {
            Self::Stopped(message) => Self::Stopped(format!("{subject}: {message}")),
            Self::Failed(message) => Self::Failed(format!("{subject}: {message}")),
        }
    }
}

impl From<anyhow::Error> for SecretError {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(format!("{error:#}"))
    }
}

impl SecretSource {
    pub(crate) const CREDENTIAL_STORE: &str = "/etc/credstore";

    pub(super) fn validate(
        key: &str,
        written: Option<ShortOr<document::Secret>>,
        base: &BaseFolder,
    ) -> Result<Option<Self>, FieldError> {
        let source = match written {
            None => return Ok(None),
            Some(ShortOr::Short(text)) => Self::from_literal(&Zeroizing::new(text)),
            Some(ShortOr::Table(table)) => Self::from_table(table, base),
        };
        source.map(Some).map_err(|error| error.under(key))
    }

    fn from_literal(text: &Zeroizing<String>) -> Result<Self, FieldError> {
        let secret = secret_from_text(text).map_err(FieldError::new)?;
        Ok(Self::Literal(secret))
    }

    fn from_table(table: document::Secret, base: &BaseFolder) -> Result<Self, FieldError> {
        match (table.env, table.file, table.command, table.credential) {
            (Some(name), None, None, None) => {
                require(is_name(&name, "_"), "env", "expected the name of a variable, without `$`")?;
                Ok(Self::Env(name))
            }
            (None, Some(path), None, None) => base.path("file", &path).map(Self::File),
            (None, None, Some(words), None) => Program::validate("command", words, base).map(Self::Command),
            (None, None, None, Some(name)) => {
                let lacks_systemd = format!("{} has no systemd to give credentials; use `file`", platform::NAME);
                require(platform::HAS_SYSTEMD, "credential", &lacks_systemd)?;
                let is_valid = is_name(&name, "_-.") && !name.starts_with('.');
                require(is_valid, "credential", "expected a name made of letters, digits, `_`, `-` and `.`")?;
                Ok(Self::Credential(name))
            }
            _ => Err(FieldError::new("give exactly one of `env`, `file`, `command` and `credential`")),
        }
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            _ => None,
        }
    }

    pub(crate) fn fetch(&self, stop: &Stop) -> Result<Secret, SecretError> {
        match self {
            Self::Literal(secret) => Ok(secret.clone()),
            Self::Env(name) => Ok(read_variable(name)?),
            Self::File(path) => Ok(read_file(path)?),
            Self::Command(program) => {
                run_command(program, stop).map_err(|error| error.about(format!("`{}`", program.path.display())))
            }
            Self::Credential(name) => Ok(read_file(&credential_file(name))?),
            Self::Omitted => Err(SecretError::Failed("the manifest leaves it out".to_owned())),
        }
    }
}

/// Whether `name` is made of ASCII letters, digits and the given punctuation.
fn is_name(name: &str, punctuation: &str) -> bool {
    !name.is_empty()
        && name.chars().all(|character| character.is_ascii_alphanumeric() || punctuation.contains(character))
}

/// Outside a systemd unit, the user's own store is used for a credential that the system's store lacks.
fn credential_file(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("CREDENTIALS_DIRECTORY") {
        return Path::new(&folder).join(name);
    }
    let system = Path::new(SecretSource::CREDENTIAL_STORE).join(name);
    match process::user_credential_store() {
        Some(store) if !system.exists() && store.join(name).exists() => store.join(name),
        _ => system,
    }
}

fn read_variable(name: &str) -> Result<Secret> {
    let value = std::env::var_os(name).with_context(|| format!("the variable {name} is not set"))?;
    read(value.as_encoded_bytes()).with_context(|| format!("the variable {name}"))
}

fn read_file(path: &Path) -> Result<Secret> {
    let name = || path.display().to_string();
    let file = File::open(path).with_context(name)?;
    read(file).with_context(name)
}

fn run_command(program: &Program, stop: &Stop) -> Result<Secret, SecretError> {
    // A person may need to see the command's prompt, but a log must not get a secret that it prints on stderr.
    let stderr = if std::io::stderr().is_terminal() { Stdio::inherit() } else { Stdio::null() };
    let mut command = program.command();
    command.stdout(Stdio::piped()).stderr(stderr);
    process::prepare_child(&mut command);
    let mut child = command.spawn().context("cannot start it")?;
    let stdout = child.stdout.take().context("it has no output")?;
    let (sender, printed) = mpsc::channel();
    std::thread::spawn(move || sender.send(read(stdout)));
    let limit = stop.with_timeout(Some(COMMAND_TIMEOUT));
    let status = process::wait_or_end(child, || limit.check().and(stop.check()));
    if let Err(stopped) = stop.check() {
        return Err(SecretError::Stopped(stopped.to_string()));
    }
    let status = status.map_err(|_| anyhow!("it did not finish in {}", humantime::format_duration(COMMAND_TIMEOUT)))?;
    if !status.success() {
        return Err(SecretError::Failed(format!("it failed ({status})")));
    }
    let secret = printed.recv_timeout(OUTPUT_TIMEOUT).context("it left a process behind that holds its output open")?;
    Ok(secret?)
}

fn read(from: impl Read) -> Result<Secret> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(1024));
    from.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "the secret is longer than 64 KiB");
    let text = str::from_utf8(&bytes).map_err(|_| anyhow!("the secret is not UTF-8 text"))?;
    secret_from_text(text)
}

/// Drops what an editor adds: a byte order mark, and one final line ending.
fn secret_from_text(text: &str) -> Result<Secret> {
    let text = without_byte_order_mark(text);
    let text = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text);
    ensure!(!text.is_empty(), "the secret is empty");
    Ok(Secret::new(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_an_editor_adds_is_dropped() {
        assert_eq!(read("\u{feff} two words \r\n".as_bytes()).unwrap().expose(), " two words ");
        assert_eq!(read("word\n\n".as_bytes()).unwrap().expose(), "word\n");
        assert!(read("\u{feff}\n".as_bytes()).is_err());
    }
}
