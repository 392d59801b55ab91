//! When a job runs: five-field cron in local time, and the same times as systemd spells them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use croner::{Cron, CronComponent};
use jiff::tz::TimeZone;
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};

/// A week starts on Monday, as it does for systemd.
const NAMED: [(&str, &str); 4] =
    [("hourly", "0 * * * *"), ("daily", "0 0 * * *"), ("weekly", "0 0 * * 1"), ("monthly", "0 0 1 * *")];
const WEEKDAYS: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];

/// A fixed time of day comes once a day, even if daylight saving skips or repeats it.
#[derive(Clone, Debug)]
pub struct Schedule {
    text: String,
    cron: Cron,
}

impl Schedule {
    pub(crate) fn next_after(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let to_whole_second = TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Floor);
        let start = time.round(to_whole_second).ok()?.to_zoned_datetime(zone.clone());
        let next = self.cron.find_next_occurrence(&start, false).ok()?;
        Some(next.timestamp())
    }

    /// When a job falls due, given the start of its last finished run. A time up to `now` means that it is due.
    pub(crate) fn due_at(&self, last_run: Option<Timestamp>, now: Timestamp, zone: &TimeZone) -> Timestamp {
        match last_run {
            // A run dated in the future was made by a wrong clock, and counts for nothing.
            Some(last_run) if last_run <= now => self.next_after(last_run, zone).unwrap_or(Timestamp::MAX),
            _ => now,
        }
    }

    /// Values for `OnCalendar=`. Cron fires when the day of the month *or* of the week matches, which takes two.
    pub fn on_calendar(&self) -> Vec<String> {
        let pattern = &self.cron.pattern;
        let weekdays = weekday_prefix(&pattern.days_of_week);
        let months = calendar_field(&pattern.months);
        let days = calendar_field(&pattern.days);
        let time = format!("{}:{}:00", calendar_field(&pattern.hours), calendar_field(&pattern.minutes));
        if pattern.is_dom_wildcard() || pattern.is_dow_wildcard() {
            vec![format!("{weekdays}*-{months}-{days} {time}")]
        } else {
            vec![format!("*-{months}-{days} {time}"), format!("{weekdays}*-{months}-* {time}")]
        }
    }
}

/// The days' names and a space, such as `"Mon,Fri "`. It is empty for the whole week.
fn weekday_prefix(field: &CronComponent) -> String {
    // In cron, both 0 and 7 are Sunday.
    let days: BTreeSet<usize> = field.values().iter().map(|day| usize::from(day % 7)).collect();
    if days.len() == WEEKDAYS.len() {
        return String::new();
    }
    let names: Vec<_> = days.into_iter().map(|day| WEEKDAYS[day]).collect();
    format!("{} ", names.join(","))
}

fn calendar_field(field: &CronComponent) -> String {
    let values = field.values();
    let possible_values = usize::from(field.max - field.min) + 1;
    if values.len() >= possible_values {
        return "*".into();
    }
    let numbers: Vec<_> = values.iter().map(|value| format!("{value:02}")).collect();
    numbers.join(",")
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let cron = parse_cron(expand_name(&text))?;
        let schedule = Self { text, cron };
        if schedule.next_after(Timestamp::UNIX_EPOCH, &TimeZone::UTC).is_none() {
            return Err("this schedule names a date that never comes".into());
        }
        Ok(schedule)
    }
}

/// The cron fields for a name such as `daily` or `@daily`. Any other text is returned as it is.
pub(crate) fn expand_name(text: &str) -> &str {
    for (name, fields) in NAMED {
        if name.eq_ignore_ascii_case(text.trim_start_matches('@')) {
            return fields;
        }
    }
    text
}

fn parse_cron(fields: &str) -> Result<Cron, String> {
    if fields.split(' ').count() != 5 {
        return Err("expected hourly, daily, weekly, monthly, or five cron fields such as \"30 2 * * *\"".into());
    }
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    let cron = parser.parse(fields).map_err(|error| format!("not a cron schedule: {error}"))?;
    let pattern = &cron.pattern;
    if pattern.days.has_modifiers() || pattern.days_of_week.has_modifiers() || fields.contains('+') {
        return Err("the cron extensions L, W, # and + are not supported".into());
    }
    Ok(cron)
}

impl fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
