//! Sizes, times and durations, for readers who do not use a terminal.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub(super) use crate::steps::counted;

/// In the units of a file manager and of a bill, such as "1.5 MB".
pub(super) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// Such as "3 files (1.5 MB)".
pub(super) fn files(count: u64, bytes: u64) -> String {
    format!("{} ({})", counted(count, "file"), size(bytes))
}

pub(super) fn date(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%-d %b %Y").to_string()
}

/// Such as "today at 14:05" or "3 Jan 2027 at 14:05", in this machine's zone.
pub(super) fn moment(time: Timestamp, now: Timestamp) -> String {
    let zone = TimeZone::system();
    let local = zone.to_datetime(time);
    let day = match local.date().duration_since(zone.to_datetime(now).date()).as_hours() {
        -24 => "yesterday".to_owned(),
        0 => "today".to_owned(),
        24 => "tomorrow".to_owned(),
        _ => date(time),
    };
    format!("{day} at {}", local.strftime("%H:%M"))
}

pub(super) fn ago(time: Timestamp, now: Timestamp) -> String {
    match Duration::try_from(now.duration_since(time)) {
        Ok(age) if age >= Duration::from_mins(1) => format!("{} ago", duration(age)),
        Ok(_) => "just now".to_owned(),
        Err(_) => moment(time, now),
    }
}

/// Rounded to one unit.
pub(super) fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ 0..60 => counted(seconds.max(1), "second"),
        seconds @ 60..5400 => counted((seconds + 30) / 60, "minute"),
        seconds @ 5400..172_800 => counted((seconds + 1800) / 3600, "hour"),
        seconds => counted(seconds / 86_400, "day"),
    }
}

pub(super) fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().map(|first| first.to_uppercase().chain(characters).collect()).unwrap_or_default()
}

/// A message of the lower layers, with a capital and a full stop.
pub(super) fn sentence(message: &str) -> String {
    let ending = if message.ends_with(['.', '?']) { "" } else { "." };
    capitalized(message) + ending
}
