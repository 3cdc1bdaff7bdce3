//! Values in a store. Unlike JSON, this form loses nothing: bytes, decimals and opaque values come back as they were.

use std::borrow::Cow;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

use super::{Map, Number, Opaque, Repr, Value};

#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    #[serde(rename = "n")]
    Null,
    #[serde(rename = "t")]
    Bool(bool),
    #[serde(rename = "i")]
    Int(i64),
    #[serde(rename = "r")]
    Float(f64),
    #[serde(rename = "d")]
    Decimal(String),
    #[serde(rename = "s")]
    Text(SmolStr),
    #[serde(rename = "b")]
    Bytes(serde_bytes::ByteBuf),
    #[serde(rename = "l")]
    List(Cow<'a, [Value]>),
    #[serde(rename = "m")]
    Map(Vec<(SmolStr, Value)>),
    #[serde(rename = "o")]
    Opaque(String, u64),
}

pub fn serialize<S: Serializer>(value: &Value, serializer: S) -> Result<S::Ok, S::Error> {
    let stored = match value {
        Value::Null => Stored::Null,
        Value::Bool(value) => Stored::Bool(*value),
        Value::Number(number) => match number.repr() {
            Repr::Int(int) => Stored::Int(*int),
            Repr::Float(float) => Stored::Float(*float),
            Repr::Decimal(decimal) => Stored::Decimal(decimal.to_string()),
        },
        Value::Text(text) => Stored::Text(text.clone()),
        Value::Bytes(bytes) => Stored::Bytes(bytes.to_vec().into()),
        Value::List(items) => Stored::List(Cow::Borrowed(items)),
        Value::Map(map) => {
            Stored::Map(map.in_written_order().map(|(key, value)| (key.clone(), value.clone())).collect())
        }
        Value::Opaque(opaque) => Stored::Opaque(opaque.what.clone(), opaque.identity),
    };
    stored.serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Ok(match Stored::deserialize(deserializer)? {
        Stored::Null => Value::Null,
        Stored::Bool(value) => Value::Bool(value),
        Stored::Int(int) => int.into(),
        Stored::Float(float) => float.into(),
        Stored::Decimal(digits) => Value::Number(digits.parse::<Number>().map_err(Error::custom)?),
        Stored::Text(text) => Value::Text(text),
        Stored::Bytes(bytes) => Value::Bytes(bytes.into_vec().into()),
        Stored::List(items) => Value::List(items.into()),
        Stored::Map(entries) => Value::Map(Map::new(entries).map_err(Error::custom)?),
        Stored::Opaque(what, identity) => Value::Opaque(Opaque { what, identity }.into()),
    })
}
