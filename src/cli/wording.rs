//! Sizes, times, durations and shell words as a person reads them.

use std::ffi::OsStr;
use std::path::{Path, is_separator};
use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::platform;
pub(super) use crate::steps::counted;

/// A number of bytes in binary units, such as "1.5 MiB".
pub(super) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// A time in this machine's zone, to the minute.
pub(super) fn local_time(time: Timestamp) -> String {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    ZONE.to_datetime(time).strftime("%F %H:%M").to_string()
}

/// A local time, with how far it is from `now`.
pub(super) fn relative_time(time: Timestamp, now: Timestamp) -> String {
    let seconds = time.duration_since(now).as_secs();
    let distance = duration(seconds.unsigned_abs() as f64);
    let local = local_time(time);
    match seconds {
        1.. => format!("{local} (in {distance})"),
        0 => format!("{local} (now)"),
        ..0 => format!("{local} ({distance} ago)"),
    }
}

/// A duration in its two largest units.
pub(super) fn duration(seconds: f64) -> String {
    match seconds as u64 {
        0..10 if seconds.fract() != 0.0 => format!("{seconds:.1}s"),
        whole @ 0..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m {}s", whole / 60, whole % 60),
        whole @ 3600..86_400 => format!("{}h {}m", whole / 3600, whole % 3600 / 60),
        whole => format!("{}d {}h", whole / 86_400, whole % 86_400 / 3600),
    }
}

/// One word of a command that the user is to paste into a shell.
pub(super) fn shell_word(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    let is_plain = |each: char| each.is_alphanumeric() || is_separator(each) || "._-@:=+,".contains(each);
    if !word.is_empty() && word.chars().all(is_plain) { word.into() } else { platform::quoted(&word) }
}

/// The advice to export a repository's recovery key.
pub(super) fn export_key_advice(plan: &Path, repository: &str) -> String {
    format!(
        "Save the recovery key of repository `{repository}` away from this machine.\n\
         It works in place of the passphrase:\n  arius-run key export {} --repository={}",
        shell_word(plan),
        shell_word(repository)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_its_two_largest_units() {
        let durations = [0.0, 0.26, 10.5, 60.0, 3599.0, 3660.0, 90_000.0].map(duration);
        assert_eq!(durations, ["0s", "0.3s", "10s", "1m 0s", "59m 59s", "1h 1m", "1d 1h"]);
    }

    #[test]
    fn a_shell_word_is_quoted_only_where_it_must_be() {
        let words = ["plan.toml", "", "my plan", "it's", "$HOME"].map(shell_word);
        assert_eq!(words, ["plan.toml", "''", "'my plan'", r"'it'\''s'", "'$HOME'"]);
    }
}
