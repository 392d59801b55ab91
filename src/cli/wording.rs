//! Times, durations and shell words as a person reads them.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub(crate) use crate::steps::counted;

/// A number of bytes in binary units, such as "1.5 MiB".
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// A time in this machine's zone, to the minute.
pub fn local_time(time: Timestamp) -> String {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    ZONE.to_datetime(time).strftime("%F %H:%M").to_string()
}

/// A local time, with how far it is from `now`.
pub fn when(time: Timestamp, now: Timestamp) -> String {
    let seconds = time.duration_since(now).as_secs_f64().trunc();
    match seconds {
        1.0.. => format!("{} (in {})", local_time(time), span(seconds)),
        ..=-1.0 => format!("{} ({} ago)", local_time(time), span(-seconds)),
        _ => format!("{} (now)", local_time(time)),
    }
}

/// A duration in its two largest units.
pub fn span(seconds: f64) -> String {
    match seconds as u64 {
        0..10 if seconds.fract() != 0.0 => format!("{seconds:.1}s"),
        whole @ 0..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m {}s", whole / 60, whole % 60),
        whole @ 3600..86_400 => format!("{}h {}m", whole / 3600, whole % 3600 / 60),
        whole => format!("{}d {}h", whole / 86_400, whole % 86_400 / 3600),
    }
}

/// One word of a command that the user is to paste into a shell.
pub fn shell_word(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    let is_bare = !word.is_empty() && word.chars().all(|each| each.is_alphanumeric() || "/._-@:=+,".contains(each));
    if is_bare { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// The advice to export a repository's recovery key.
pub fn export_key_advice(plan: &std::path::Path, repository: &str) -> String {
    format!(
        "Save the recovery key of repository `{repository}` away from this machine.\n\
         It works in place of the passphrase:\n  arius-run key export {} --repository={}",
        shell_word(plan),
        shell_word(repository)
    )
}
