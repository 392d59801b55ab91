//! Values that a manifest writes as text: durations, sizes, rates, shares and choices.

use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::civil::Time;
use strum::VariantNames;
use url::Url;

use super::Step;
use super::error::{FieldError, require};
use super::hints::suggestion;
use crate::cost::Tier;
use crate::schedule::Schedule;
use crate::store::Login;

const MAX_DURATION: Duration = Duration::from_hours(100 * 366 * 24);
const LOWEST_BYTES_A_SECOND: u64 = 1000;

pub(crate) trait FromText: Sized {
    /// What an error says was expected.
    const EXPECTED: &'static str;
    /// Every valid value, for the schema, where they can be listed.
    const CHOICES: &'static [&'static str] = &[];

    fn from_text(text: &str) -> Result<Self, String>;
}

fn expected<T: FromText>() -> String {
    format!("expected {}", T::EXPECTED)
}

impl FromText for Duration {
    const EXPECTED: &'static str = "a duration with its unit, such as \"10s\", \"5m\", \"6h\" or \"14d\"";

    fn from_text(text: &str) -> Result<Self, String> {
        if text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M") {
            return Err("`M` could mean minutes or months; write `min` or `months`".into());
        }
        let duration = humantime::parse_duration(&text.to_lowercase()).map_err(|_| expected::<Self>())?;
        if duration > MAX_DURATION {
            return Err("a duration is at most 100 years".into());
        }
        Ok(duration)
    }
}

impl FromText for ByteSize {
    const EXPECTED: &'static str = "a size such as \"16MiB\" or \"1.5 MB\"";

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| expected::<Self>())
    }
}

/// Bytes a second, or no limit.
#[derive(Clone, Copy)]
pub(super) struct Rate(pub(super) Option<NonZeroU64>);

impl FromText for Rate {
    const EXPECTED: &'static str = "a rate such as \"1.5MB/s\" or \"20Mbit/s\", or \"off\"";

    fn from_text(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        if lower == "off" {
            return Ok(Self(None));
        }
        let amount = lower.strip_suffix("/s").ok_or_else(expected::<Self>)?.trim_end();
        if ["Kb", "Mb", "Gb"].iter().any(|unit| text[..amount.len()].ends_with(unit)) {
            return Err("a small `b` could mean bits or bytes; write `MB/s` or `Mbit/s`".into());
        }
        let bytes = match amount.strip_suffix("bit") {
            Some(bits) => bits.parse().map(|ByteSize(bits)| bits / 8),
            None => amount.parse().map(|ByteSize(bytes)| bytes),
        };
        let bytes = bytes.map_err(|_| expected::<Self>())?;
        if bytes < LOWEST_BYTES_A_SECOND {
            return Err("a limit is at least 1kB/s; \"off\" means no limit".into());
        }
        Ok(Self(NonZeroU64::new(bytes)))
    }
}

/// A fraction from 0 to 1, which is written as a percentage.
#[derive(Clone, Copy)]
pub(crate) struct Share(pub(crate) f64);

impl FromText for Share {
    const EXPECTED: &'static str = "a share from \"0%\" to \"100%\"";

    fn from_text(text: &str) -> Result<Self, String> {
        let number = text.strip_suffix('%').ok_or_else(expected::<Self>)?;
        match number.trim_end().parse::<f64>() {
            Ok(percent) if (0.0..=100.0).contains(&percent) => Ok(Self(percent / 100.0)),
            _ => Err(expected::<Self>()),
        }
    }
}

impl FromText for Time {
    const EXPECTED: &'static str = "a time of day from \"00:00\" to \"23:59\"";

    fn from_text(text: &str) -> Result<Self, String> {
        Self::strptime("%H:%M", text).map_err(|_| expected::<Self>())
    }
}

impl FromText for Url {
    const EXPECTED: &'static str = "a URL that starts with https:// or http://";

    fn from_text(text: &str) -> Result<Self, String> {
        match Self::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
            _ => Err(expected::<Self>()),
        }
    }
}

impl FromText for Schedule {
    const EXPECTED: &'static str = "a schedule such as \"daily\" or \"30 2 * * *\"";

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

/// A server's URL. `advice` says where a secret belongs.
pub(super) fn endpoint(text: &str, advice: &str) -> Result<Url, FieldError> {
    let url = Url::from_text(text).map_err(|message| FieldError::at("endpoint", message))?;
    let is_bare = url.query().is_none() && url.fragment().is_none() && !url.authority().contains('@');
    require(is_bare, "endpoint", format!("the URL must hold no query or password; {advice}"))?;
    Ok(url)
}

/// One of a few words, in any letter case.
trait Choice: FromStr + VariantNames {
    const KIND: &'static str;
}

impl Choice for Tier {
    const KIND: &'static str = "the name of a tier";
}

impl Choice for Login {
    const KIND: &'static str = "a kind of login";
}

impl Choice for Step {
    const KIND: &'static str = "the name of a step";
}

impl<T: Choice> FromText for T {
    const EXPECTED: &'static str = T::KIND;
    const CHOICES: &'static [&'static str] = T::VARIANTS;

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| format!("not {}{}", T::KIND, suggestion(text, T::VARIANTS.iter().copied())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_a_second(text: &str) -> Result<Option<u64>, String> {
        Rate::from_text(text).map(|Rate(rate)| rate.map(NonZeroU64::get))
    }

    #[test]
    fn a_rate_tells_bits_from_bytes() {
        assert_eq!(bytes_a_second("20Mbit/s"), Ok(Some(2_500_000)));
        assert_eq!(bytes_a_second("1.5 MB/s"), Ok(Some(1_500_000)));
        assert_eq!(bytes_a_second("OFF"), Ok(None));
        for refused in ["20Mb/s", "999B/s", "7kbit/s", "1MB", "/s", "é/s"] {
            assert!(bytes_a_second(refused).is_err(), "{refused}");
        }
    }

    #[test]
    fn a_share_is_a_percentage_in_range() {
        assert_eq!(Share::from_text("50 %").map(|Share(share)| share), Ok(0.5));
        for refused in ["0.5", "101%", "-1%", "NaN%"] {
            assert!(Share::from_text(refused).is_err(), "{refused}");
        }
    }
}
