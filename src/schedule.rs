//! When a job runs: five-field cron in local time, and the same times as systemd spells them.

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
    pub fn next_after(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let second = time.round(TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Floor)).ok()?;
        Some(self.cron.find_next_occurrence(&second.to_zoned_datetime(zone.clone()), false).ok()?.timestamp())
    }

    /// When a job whose last finished run began at `served` falls due. A time up to `now` means that it is due.
    /// A run dated in the future was made by a wrong clock, and counts for nothing.
    pub fn due_at(&self, served: Option<Timestamp>, now: Timestamp, zone: &TimeZone) -> Timestamp {
        match served.filter(|served| *served <= now) {
            Some(served) => self.next_after(served, zone).unwrap_or(Timestamp::MAX),
            None => now,
        }
    }

    /// Values for `OnCalendar=`. Cron fires when the day of the month *or* of the week matches, which takes two.
    pub fn on_calendar(&self) -> Vec<String> {
        let pattern = &self.cron.pattern;
        let (months, days) = (calendar_field(&pattern.months), calendar_field(&pattern.days));
        let time = format!("{}:{}:00", calendar_field(&pattern.hours), calendar_field(&pattern.minutes));
        let mut weekdays: Vec<_> = pattern.days_of_week.values().iter().map(|day| usize::from(day % 7)).collect();
        weekdays.sort_unstable();
        weekdays.dedup();
        let weekdays = match weekdays.len() {
            7 => String::new(),
            _ => weekdays.iter().map(|day| WEEKDAYS[*day]).collect::<Vec<_>>().join(",") + " ",
        };
        if pattern.is_dom_wildcard() || pattern.is_dow_wildcard() {
            vec![format!("{weekdays}*-{months}-{days} {time}")]
        } else {
            vec![format!("*-{months}-{days} {time}"), format!("{weekdays}*-{months}-* {time}")]
        }
    }
}

fn calendar_field(field: &CronComponent) -> String {
    let values = field.values();
    if values.len() > usize::from(field.max - field.min) {
        return "*".into();
    }
    values.iter().map(|value| format!("{value:02}")).collect::<Vec<_>>().join(",")
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let named = NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim_start_matches('@')));
        let fields = named.map_or(text.as_str(), |(_, fields)| fields);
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
        let schedule = Self { text, cron };
        match schedule.next_after(Timestamp::UNIX_EPOCH, &TimeZone::UTC) {
            Some(_) => Ok(schedule),
            None => Err("this schedule names a date that never comes".into()),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
