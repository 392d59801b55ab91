//! A schedule as a form offers it: how often, and at what time of day.

use jiff::civil::Time;

use crate::web::error::{PageError, Result};
use crate::web::request::Request;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Frequency {
    Never,
    Hourly,
    Daily,
    Weekly,
    Monthly,
    Custom,
}

/// The last three cron fields of each frequency that has a time of day.
const DAY_FIELDS: [(Frequency, &str); 3] =
    [(Frequency::Daily, "* * *"), (Frequency::Weekly, "* * 1"), (Frequency::Monthly, "1 * *")];
const SUGGESTED_TIME: Time = Time::constant(2, 0, 0, 0);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ScheduleChoice {
    pub(super) frequency: Frequency,
    pub(super) time: Time,
    pub(super) custom: String,
}

impl ScheduleChoice {
    pub(super) const FREQUENCIES: [(Frequency, &str); 6] = [
        (Frequency::Never, "No schedule"),
        (Frequency::Hourly, "Every hour"),
        (Frequency::Daily, "Every day"),
        (Frequency::Weekly, "Every Monday"),
        (Frequency::Monthly, "On the first of each month"),
        (Frequency::Custom, "Custom"),
    ];

    pub(super) fn of(schedule: Option<&str>) -> Self {
        let custom = schedule.unwrap_or_default().to_owned();
        let fields = schedule.map(crate::schedule::expand_name);
        let (frequency, time) = match fields {
            None => (Frequency::Never, SUGGESTED_TIME),
            Some("0 * * * *") => (Frequency::Hourly, SUGGESTED_TIME),
            Some(fields) => once_a_day_at_most(fields).unwrap_or((Frequency::Custom, SUGGESTED_TIME)),
        };
        Self { frequency, time, custom }
    }

    pub(super) fn from_form(request: &Request) -> Result<Self> {
        let frequency = request.parsed("frequency")?;
        let time = match request.parsed("time") {
            Ok(time) => time,
            Err(_) if day_fields(frequency).is_none() => SUGGESTED_TIME,
            Err(_) => return Err(PageError::bad_request("the schedule needs a time of day, such as 02:00")),
        };
        Ok(Self { frequency, time, custom: request.optional("custom").unwrap_or_default().trim().to_owned() })
    }

    /// The value of the `schedule` key.
    pub(super) fn text(&self) -> Option<String> {
        if let Some(days) = day_fields(self.frequency) {
            return Some(format!("{} {} {days}", self.time.minute(), self.time.hour()));
        }
        match self.frequency {
            Frequency::Never => None,
            Frequency::Hourly => Some("hourly".to_owned()),
            _ => Some(self.custom.clone()),
        }
    }
}

fn day_fields(frequency: Frequency) -> Option<&'static str> {
    DAY_FIELDS.iter().find(|(known, _)| *known == frequency).map(|(_, days)| *days)
}

fn once_a_day_at_most(fields: &str) -> Option<(Frequency, Time)> {
    let (minute, rest) = fields.split_once(' ')?;
    let (hour, days) = rest.split_once(' ')?;
    let (frequency, _) = DAY_FIELDS.into_iter().find(|(_, known)| *known == days)?;
    let time = Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()?;
    Some((frequency, time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_comes_back_from_the_form_with_the_same_meaning() {
        for (written, frequency, saved) in [
            ("Daily", Frequency::Daily, "0 0 * * *"),
            ("30 2 * * 1", Frequency::Weekly, "30 2 * * 1"),
            ("@hourly", Frequency::Hourly, "hourly"),
            ("*/5 2 * * *", Frequency::Custom, "*/5 2 * * *"),
        ] {
            let choice = ScheduleChoice::of(Some(written));
            assert_eq!(choice.frequency, frequency);
            assert_eq!(choice.text().unwrap(), saved);
        }
    }
}
