//! The two shapes of manifest value that serde cannot derive: parsed text, and a table with a short form.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, Error, IntoDeserializer, MapAccess, Visitor};

use super::values::FromText;

/// A value that is read from a TOML string.
#[derive(Clone, Copy)]
pub(super) struct Quoted<T>(pub(super) T);

impl<'de, T: FromText> Deserialize<'de> for Quoted<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(QuotedVisitor(PhantomData)).map(Self)
    }
}

struct QuotedVisitor<T>(PhantomData<T>);

impl<T: FromText> Visitor<'_> for QuotedVisitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(T::EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        T::from_text(text.trim()).map_err(E::custom)
    }
}

impl<T: FromText> JsonSchema for Quoted<T> {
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
pub(super) trait Shorthand {
    type Short;
    const EXPECTED: &'static str;
}

/// A table or its short form. Unlike an untagged enum, this keeps the error of the form that was written.
pub(super) enum ShortOr<T: Shorthand> {
    Short(T::Short),
    Table(T),
}

impl<'de, T: Shorthand<Short: Deserialize<'de>> + Deserialize<'de>> Deserialize<'de> for ShortOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShortOrVisitor(PhantomData))
    }
}

struct ShortOrVisitor<T>(PhantomData<T>);

impl<'de, T: Shorthand<Short: Deserialize<'de>> + Deserialize<'de>> Visitor<'de> for ShortOrVisitor<T> {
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
