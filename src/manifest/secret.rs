//! Where secrets come from. None is fetched until it is needed, and no error shows one.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use zeroize::Zeroizing;

use super::diagnostics::{Fault, require};
use super::document;
use super::paths::{Base, Program};
use super::values::ShortOr;
use crate::clock::Stop;
use crate::platform;
use crate::store::Secret;

const MAX_BYTES: u64 = 64 << 10;
const COMMAND_TIME: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub enum SecretSource {
    Literal(Secret),
    Env(String),
    File(PathBuf),
    Command(Program),
    Credential(String),
}

impl SecretSource {
    pub const CREDENTIAL_STORE: &str = "/etc/credstore";

    pub(super) fn validate(
        key: &str,
        written: Option<ShortOr<document::Secret>>,
        base: &Base,
    ) -> Result<Option<Self>, Fault> {
        let validate = |written: ShortOr<document::Secret>| match written {
            ShortOr::Short(text) => tidy(&Zeroizing::<String>::new(text)).map(Self::Literal).map_err(Fault::new),
            ShortOr::Table(table) => Self::from_table(table, base),
        };
        written.map(validate).transpose().map_err(|fault| fault.under(key))
    }

    fn from_table(table: document::Secret, base: &Base) -> Result<Self, Fault> {
        let made_of = |name: &str, marks: &str| {
            !name.is_empty() && name.chars().all(|each| each.is_ascii_alphanumeric() || marks.contains(each))
        };
        match (table.env, table.file, table.command, table.credential) {
            (Some(name), None, None, None) => {
                require(made_of(&name, "_"), "env", "expected the name of a variable, without `$`")?;
                Ok(Self::Env(name))
            }
            (None, Some(path), None, None) => base.path("file", &path).map(Self::File),
            (None, None, Some(argv), None) => base.program("command", argv).map(Self::Command),
            (None, None, None, Some(name)) => {
                let valid = made_of(&name, "_-.") && !name.starts_with('.');
                require(valid, "credential", "expected a name made of letters, digits, `_`, `-` and `.`")?;
                Ok(Self::Credential(name))
            }
            _ => Err(Fault::new("give exactly one of `env`, `file`, `command` and `credential`")),
        }
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            _ => None,
        }
    }

    pub fn fetch(&self, stop: &Stop) -> Result<Secret> {
        match self {
            Self::Literal(secret) => Ok(secret.clone()),
            Self::Env(name) => {
                let value = std::env::var_os(name).with_context(|| format!("the variable {name} is not set"))?;
                read(value.as_encoded_bytes()).with_context(|| format!("the variable {name}"))
            }
            Self::File(path) => read_file(path),
            Self::Command(program) => run(program, stop).with_context(|| format!("`{}`", program.path.display())),
            Self::Credential(name) => read_file(&credential_file(name)),
        }
    }
}

/// Outside a unit, the user's own store stands in for the system's.
fn credential_file(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("CREDENTIALS_DIRECTORY") {
        return Path::new(&folder).join(name);
    }
    let system = Path::new(SecretSource::CREDENTIAL_STORE).join(name);
    match platform::process::user_credential_store() {
        Some(store) if !system.exists() && store.join(name).exists() => store.join(name),
        _ => system,
    }
}

fn read_file(path: &Path) -> Result<Secret> {
    File::open(path).map_err(Into::into).and_then(read).with_context(|| path.display().to_string())
}

fn run(program: &Program, stop: &Stop) -> Result<Secret> {
    // A person may need to see its prompt. A log must not get whatever it lets slip.
    let stderr = if std::io::stderr().is_terminal() { Stdio::inherit() } else { Stdio::null() };
    let mut command = program.command();
    command.stdout(Stdio::piped()).stderr(stderr);
    platform::process::prepare_child(&mut command);
    let mut child = command.spawn().context("cannot start it")?;
    let stdout = child.stdout.take().context("it has no output")?;
    let (sender, printed) = mpsc::channel();
    std::thread::spawn(move || sender.send(read(stdout)));
    let limit = stop.with_timeout(Some(COMMAND_TIME));
    let status = platform::wait_for_child(child, || stop.check().and(limit.check()));
    stop.check()?;
    let status = status.map_err(|_| anyhow!("it did not finish in {}", humantime::format_duration(COMMAND_TIME)))?;
    ensure!(status.success(), "it failed ({status})");
    printed.recv_timeout(Duration::from_secs(5)).context("it left a process behind that holds its output open")?
}

fn read(from: impl Read) -> Result<Secret> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(1024));
    from.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "the secret is longer than 64 KiB");
    tidy(str::from_utf8(&bytes).map_err(|_| anyhow!("the secret is not UTF-8 text"))?)
}

/// Drops what an editor adds: a byte order mark, and one final line ending.
fn tidy(text: &str) -> Result<Secret> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    match text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text) {
        "" => bail!("the secret is empty"),
        text => Ok(Secret::new(text)),
    }
}
