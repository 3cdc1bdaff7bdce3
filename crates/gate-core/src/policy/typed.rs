//! Reads the schema's types out of a [`Value`], with errors that a policy's author can act on.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use serde_path_to_error::Segment;

use super::problem::{Place, Problem};
use crate::text::{quote, suggest};
use crate::value::{Map, Number, Repr, Value};

pub fn read<T: DeserializeOwned>(document: &Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(Typed(document)).map_err(|error| {
        let place = error.path().iter().fold(Place::default(), |place, segment| match segment {
            Segment::Seq { index } => place.join(index),
            Segment::Map { key } => place.join(key),
            Segment::Enum { .. } | Segment::Unknown => place,
        });
        Problem { place, ..error.into_inner() }
    })
}

/// A number that is not negative.
#[derive(Clone, Debug)]
pub struct Amount(pub Number);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = Value::deserialize(deserializer)?.to_number();
        let amount = number.filter(|number| *number >= Number::ZERO).map(Self);
        amount.ok_or_else(|| de::Error::custom("expected a number that is not negative"))
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["number", "string"], "minimum": 0})
    }
}

/// One name, or a list of them.
#[derive(Debug)]
pub struct Names(pub Vec<String>);

impl From<&str> for Names {
    fn from(name: &str) -> Self {
        Self(vec![name.to_owned()])
    }
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names: Option<Vec<_>> = match Value::deserialize(deserializer)? {
            Value::List(items) => items.iter().map(|item| item.as_str().map(str::to_owned)).collect(),
            other => other.as_str().map(|name| vec![name.to_owned()]),
        };
        names
            .filter(|names| !names.is_empty())
            .map(Self)
            .ok_or_else(|| de::Error::custom("expected a name or a list of names"))
    }
}

impl JsonSchema for Names {
    fn schema_name() -> Cow<'static, str> {
        "Names".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1})
    }
}

/// `false`, `true` for the default settings, or the settings.
#[derive(Debug, JsonSchema)]
#[schemars(untagged, inline)]
pub enum Switch<T> {
    Plain(bool),
    Set(T),
}

impl<T: Default> Switch<T> {
    pub fn settings(self) -> Option<T> {
        match self {
            Self::Plain(on) => on.then(T::default),
            Self::Set(settings) => Some(settings),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Switch<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match TextOr::deserialize(deserializer)? {
            TextOr::Text(text) => {
                text.parse().map(Self::Plain).map_err(|_| de::Error::custom("expected true, false or a map"))
            }
            TextOr::Full(settings) => Ok(Self::Set(settings)),
        }
    }
}

/// A short form as text, or the full form as a map. Serde's untagged enums would hide the map's own errors.
#[derive(Debug, JsonSchema)]
#[schemars(untagged, inline)]
pub enum TextOr<T> {
    Text(String),
    Full(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = TextOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text or a map")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            /// YAML reads the expressions `true` and `false` as booleans.
            fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
                Ok(TextOr::Text(value.to_string()))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(TextOr::Full)
            }
        }

        deserializer.deserialize_any(Either(PhantomData))
    }
}

struct Typed<'a>(&'a Value);

impl Typed<'_> {
    fn mismatch(&self, wanted: &str) -> Problem {
        Problem::new(format!("expected {wanted}, found {}", self.0.kind()))
    }
}

/// `${NAME}` always gives text, so text is accepted where a number or a boolean is wanted.
impl<'de> Deserializer<'de> for Typed<'de> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match number.canonical() {
                Repr::Int(int) => visitor.visit_i64(int),
                Repr::Float(float) => visitor.visit_f64(float),
                Repr::Decimal(_) => visitor.visit_string(number.to_string()),
            },
            Value::Text(text) => visitor.visit_borrowed_str(text),
            Value::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(Typed))),
            Value::Map(map) => visit_map(map, visitor),
            Value::Bytes(_) | Value::Opaque(_) => Err(self.mismatch("plain data")),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let value = match self.0 {
            Value::Bool(value) => Some(*value),
            other => other.as_str().and_then(|text| text.parse().ok()),
        };
        visitor.visit_bool(value.ok_or_else(|| self.mismatch("true or false"))?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let value = match self.0 {
            Value::Number(number) => number.as_i64().and_then(|int| int.try_into().ok()),
            other => other.as_str().and_then(|text| text.parse().ok()),
        };
        visitor.visit_u64(value.ok_or_else(|| Problem::new("expected a whole number that is not negative"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let text = self.0.as_str().ok_or_else(|| match self.0 {
            Value::Number(_) | Value::Bool(_) => self.mismatch("text").with_help("put it in quotes"),
            _ => self.mismatch("text"),
        });
        visitor.visit_borrowed_str(text?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0 {
            // A key with nothing after it is a slip, and "no limit" is the unsafe way to read it.
            Value::Null => Err(Problem::new("the key has no value").with_help("give it one, or remove the key")),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0 {
            Value::List(_) => self.deserialize_any(visitor),
            _ => Err(self.mismatch("a list").with_help("write it as [first, second]")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0 {
            Value::Map(map) => visit_map(map, visitor),
            Value::Null => visitor.visit_map(MapDeserializer::new(std::iter::empty::<(&str, Typed)>())),
            _ => Err(self.mismatch("a map").with_help("write it as `name: value` lines")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, names: &[&str], visitor: V) -> Result<V::Value, Problem> {
        let name = self.0.as_str().ok_or_else(|| self.mismatch(&format!("one of {}", names.join(", "))))?;
        visitor.visit_enum(name.into_deserializer())
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u32 u128 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct identifier ignored_any
    }
}

fn visit_map<'de, V: Visitor<'de>>(map: &'de Map, visitor: V) -> Result<V::Value, Problem> {
    visitor.visit_map(MapDeserializer::new(map.in_written_order().map(|(key, value)| (key.as_str(), Typed(value)))))
}

impl<'de> IntoDeserializer<'de, Problem> for Typed<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    /// The value is left out, since it may have come from the environment.
    fn invalid_type(_: Unexpected, expected: &dyn de::Expected) -> Self {
        Self::new(format!("expected {expected}"))
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        let known = expected.iter().copied().filter(|key| !key.starts_with('$'));
        Self::new(format!("unknown key {}", quote(field))).with_help(suggest(field, known))
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::new(format!("unknown value {}", quote(variant))).with_help(suggest(variant, expected.iter().copied()))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("the key `{field}` is required"))
    }
}
