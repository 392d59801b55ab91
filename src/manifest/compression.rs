//! The value of `compression`: a number, or the word `auto`.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Deserialize, Deserializer, Error, Visitor};

use crate::repository::blobs::Compression;

const EXPECTED: &str = "\"auto\", or a zstd level from 1 to 19";

#[derive(Clone, Copy)]
pub(super) struct CompressionValue(pub(super) Compression);

impl<'de> Deserialize<'de> for CompressionValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(CompressionVisitor).map(Self)
    }
}

struct CompressionVisitor;

impl Visitor<'_> for CompressionVisitor {
    type Value = Compression;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(EXPECTED)
    }

    fn visit_i64<E: Error>(self, level: i64) -> Result<Compression, E> {
        match level {
            1..=19 => Ok(Compression::Level(level as i32)),
            _ => Err(E::custom(format!("expected {EXPECTED}"))),
        }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Compression, E> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Compression::Auto);
        }
        self.visit_i64(text.trim().parse().unwrap_or(0))
    }
}

impl JsonSchema for CompressionValue {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "compression".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "const": "auto" }, { "type": "integer", "minimum": 1, "maximum": 19 }] })
    }
}
