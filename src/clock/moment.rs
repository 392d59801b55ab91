//! A moment in the past, as a person types it.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

#[derive(Debug, thiserror::Error)]
#[error(
    "\"{0}\" is not a time; write one such as 2026-12-29, \"2026-12-29 18:30\", yesterday, \"yesterday 18:30\" \
     or \"3 days ago\""
)]
pub(crate) struct InvalidMoment(String);

/// The last instant that `text` covers: a date means the end of that day, and `18:30` the end of that minute.
/// Unless the text has an offset, it is in the zone of `now`.
pub(crate) fn parse_moment(text: &str, now: &ZonedDateTime) -> Result<Timestamp, InvalidMoment> {
    let tidy = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    parse(&tidy, now).ok_or_else(|| InvalidMoment(text.to_owned()))
}

fn parse(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    if text == "now" {
        return Some(now.timestamp());
    }
    if let Some(distance) = text.strip_suffix(" ago") {
        let span: Span = distance.parse().ok()?;
        return Some(now.checked_sub(span.abs()).ok()?.timestamp());
    }
    if let Ok(instant) = text.parse() {
        return Some(instant);
    }
    let (day, time) = match text.split_once(' ') {
        Some((day, time)) => (parse_day(day, now.date())?, parse_time(time)?),
        None if !text.contains(':') => (parse_day(text, now.date())?, Time::MAX),
        None => match text.split_once('t') {
            Some((day, time)) => (parse_day(day, now.date())?, parse_time(time)?),
            None => (now.date(), parse_time(text)?),
        },
    };
    last_instant_at(day.to_datetime(time), now.time_zone())
}

fn parse_day(text: &str, today: Date) -> Option<Date> {
    match text {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        // With fewer digits, the year could not be told from the day.
        _ if text.find('-') == Some(4) => Date::strptime("%Y-%m-%d", text).ok(),
        _ => None,
    }
}

fn parse_time(text: &str) -> Option<Time> {
    let time = match Time::strptime("%H:%M:%S", text) {
        Ok(time) => time,
        Err(_) => Time::strptime("%H:%M", text).ok()?.with().second(59).build().ok()?,
    };
    time.with().subsec_nanosecond(Time::MAX.subsec_nanosecond()).build().ok()
}

/// Where the clocks go back, a local time comes twice.
fn last_instant_at(local: DateTime, zone: &TimeZone) -> Option<Timestamp> {
    zone.to_ambiguous_timestamp(local).later().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_los_angeles(text: &str) -> Result<String, InvalidMoment> {
        let zone = TimeZone::posix("PST8PDT,M3.2.0,M11.1.0").unwrap();
        let now = "2027-01-04T03:00:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(zone);
        Ok(format!("{:.0}", parse_moment(text, &now)?))
    }

    #[test]
    fn a_moment_is_the_last_instant_that_its_text_covers() {
        for (text, instant) in [
            ("2026-12-29", "2026-12-30T07:59:59Z"),
            ("2026-12-29 8:30", "2026-12-29T16:30:59Z"),
            ("2026-12-29T08:30:10", "2026-12-29T16:30:10Z"),
            ("2026-12-29T08:30:10+01:00", "2026-12-29T07:30:10Z"),
            ("2026-12-29T08:30:10Z", "2026-12-29T08:30:10Z"),
            ("2026-11-01 01:30", "2026-11-01T09:30:59Z"),
            (" Yesterday ", "2027-01-03T07:59:59Z"),
            ("yesterday  18:00", "2027-01-03T02:00:59Z"),
            ("today", "2027-01-04T07:59:59Z"),
            ("09:15", "2027-01-03T17:15:59Z"),
            ("3 Days ago", "2027-01-01T03:00:00Z"),
            ("1 week 2 hours ago", "2026-12-28T01:00:00Z"),
            ("now", "2027-01-04T03:00:00Z"),
        ] {
            assert_eq!(in_los_angeles(text).unwrap(), instant, "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for text in ["", "3 days", "03-04-05", "01/02/2026", "2026-02-30", "2026-12-29 6pm", "99999 years ago"] {
            assert!(in_los_angeles(text).is_err(), "{text}");
        }
    }
}
