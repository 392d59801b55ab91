//! Values that a manifest writes as text: durations, sizes, rates, shares and choices.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::civil::Time;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, Error, IntoDeserializer, MapAccess, Visitor};
use strum::VariantNames;
use url::Url;

use super::{Step, suggestion};
use crate::cost::Tier;
use crate::schedule::Schedule;
use crate::store::Login;

const LONGEST_DURATION: Duration = Duration::from_secs(100 * 366 * 86_400);

pub trait FromText: Sized {
    const EXPECTED: &'static str;
    const CHOICES: &'static [&'static str] = &[];

    fn from_text(text: &str) -> Result<Self, String>;
}

/// A value that is read from a TOML string.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<T>(pub T);

impl<'de, T: FromText> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Parse<T>(PhantomData<T>);
        impl<T: FromText> Visitor<'_> for Parse<T> {
            type Value = T;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(T::EXPECTED)
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
                T::from_text(text.trim()).map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Parse(PhantomData)).map(Self)
    }
}

impl<T: FromText> JsonSchema for Text<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::EXPECTED.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        match T::CHOICES {
            [] => json_schema!({ "type": "string" }),
            choices => json_schema!({ "type": "string", "enum": choices }),
        }
    }
}

/// A table that has a short form: a string or a boolean.
pub trait Shorthand {
    type Short;
    const EXPECTED: &'static str;
}

/// Unlike an untagged enum, it keeps the error of the form that was written.
pub enum ShortOr<T: Shorthand> {
    Short(T::Short),
    Table(T),
}

impl<'de, T: Shorthand<Short: Deserialize<'de>> + Deserialize<'de>> Deserialize<'de> for ShortOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);
        impl<'de, T: Shorthand<Short: Deserialize<'de>> + Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = ShortOr<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(T::EXPECTED)
            }

            fn visit_bool<E: Error>(self, value: bool) -> Result<Self::Value, E> {
                T::Short::deserialize(value.into_deserializer()).map(ShortOr::Short)
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
                T::Short::deserialize(text.into_deserializer()).map(ShortOr::Short)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(ShortOr::Table)
            }
        }
        deserializer.deserialize_any(Either(PhantomData))
    }
}

impl<T: Shorthand<Short: JsonSchema> + JsonSchema> JsonSchema for ShortOr<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::EXPECTED.into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<T::Short>(), generator.subschema_for::<T>()] })
    }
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
        if duration > LONGEST_DURATION { Err("a duration is at most 100 years".into()) } else { Ok(duration) }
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
pub struct Rate(pub Option<NonZeroU64>);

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
        let (amount, per_byte) = amount.strip_suffix("bit").map_or((amount, 1), |bits| (bits, 8));
        let bytes = amount.parse::<ByteSize>().map_err(|_| expected::<Self>())?.as_u64() / per_byte;
        if bytes < 1000 {
            return Err("a limit is at least 1kB/s; \"off\" means no limit".into());
        }
        Ok(Self(NonZeroU64::new(bytes)))
    }
}

/// From 0 to 1.
#[derive(Clone, Copy)]
pub struct Share(pub f64);

impl FromText for Share {
    const EXPECTED: &'static str = "a share from \"0%\" to \"100%\"";

    fn from_text(text: &str) -> Result<Self, String> {
        let percent = text.strip_suffix('%').and_then(|number| number.trim_end().parse::<f64>().ok());
        let percent = percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or_else(expected::<Self>)?;
        Ok(Self(percent / 100.0))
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
        Self::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(expected::<Self>)
    }
}

impl FromText for Schedule {
    const EXPECTED: &'static str = "a schedule such as \"daily\" or \"30 2 * * *\"";

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

/// One of a few words, in any letter case.
pub trait Choice: FromStr + VariantNames {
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
