//! A bandwidth limit that follows the time of day.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use jiff::civil::Time;

/// Bytes a second from each local time on, where `None` is no limit. The last entry carries on past midnight.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timetable(pub BTreeMap<Time, Option<NonZeroU64>>);

impl Timetable {
    pub(crate) fn limit_at(&self, time: Time) -> Option<NonZeroU64> {
        let earlier_today = self.0.range(..=time).next_back();
        let (_, limit) = earlier_today.or(self.0.last_key_value())?;
        *limit
    }
}
