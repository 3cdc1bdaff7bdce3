//! JSON with every digit kept. Serde would round a long number, so that two ids could pass for one.

use jiter::{Jiter, JiterError, Peek};
use serde::de::{self, Deserialize, Deserializer};
use serde::ser::{self, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{MAX_DEPTH, Map, Number, Repr, Value};

/// A float holds every decimal of this many significant digits.
const FLOAT_DIGITS: usize = 15;

/// A value as a part of what `serde_json` reads or writes.
#[derive(Default)]
pub struct Exact<T>(pub T);

#[derive(Debug, thiserror::Error)]
#[error("{cause} at {position}")]
pub struct BadJson {
    cause: String,
    position: jiter::LinePosition,
}

struct Cause(String);

impl Value {
    pub fn from_json(text: &str) -> Result<Self, BadJson> {
        let mut reader = Jiter::new(text.as_bytes());
        let mut whole = || {
            let first = reader.peek()?;
            let value = read(&mut reader, first, 0)?;
            Ok(reader.finish().map(|()| value)?)
        };
        whole().map_err(|Cause(cause)| BadJson { cause, position: reader.current_position() })
    }
}

fn read(reader: &mut Jiter, next: Peek, depth: usize) -> Result<Value, Cause> {
    Ok(match next {
        Peek::Null => reader.known_null().map(|()| Value::Null)?,
        Peek::True | Peek::False => Value::Bool(reader.known_bool(next)?),
        Peek::String => reader.known_str()?.into(),
        Peek::Array | Peek::Object if depth == MAX_DEPTH => {
            return Err(Cause(format!("it is nested over {MAX_DEPTH} levels deep")));
        }
        Peek::Array => {
            let (mut items, mut next) = (Vec::new(), reader.known_array()?);
            while let Some(item) = next {
                items.push(read(reader, item, depth + 1)?);
                next = reader.array_step()?;
            }
            Value::List(items.into())
        }
        Peek::Object => {
            let (mut entries, mut next) = (Vec::new(), reader.known_object()?.map(Into::into));
            while let Some(key) = next {
                let value = reader.peek()?;
                entries.push((key, read(reader, value, depth + 1)?));
                next = reader.next_key()?.map(Into::into);
            }
            Value::Map(Map::new(entries).map_err(|repeated| Cause(repeated.to_string()))?)
        }
        _ => {
            let number = str::from_utf8(reader.known_number_bytes(next)?).ok().and_then(number);
            Value::Number(number.ok_or_else(|| Cause("number out of range".into()))?)
        }
    })
}

/// A float as programs print it is that float: some print 19.99 with 17 digits, as 19.989999999999998.
fn number(text: &str) -> Option<Number> {
    if !text.contains(['.', 'e', 'E']) {
        return text.parse::<i64>().map(Number::from).or_else(|_| text.parse()).ok();
    }
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
    let is_float = (float.is_normal() && digits(text).count() <= FLOAT_DIGITS)
        || digits(text).eq(digits(&format!("{float:e}")))
        || digits(text).eq(digits(&format!("{float:.16e}")));
    if is_float { Number::from_f64(float) } else { text.parse().ok() }
}

/// The significant ones.
fn digits(number: &str) -> impl Iterator<Item = u8> {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit)
}

impl From<JiterError> for Cause {
    fn from(error: JiterError) -> Self {
        Self(error.error_type.to_string())
    }
}

impl<'de> Deserialize<'de> for Exact<Value> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = <&RawValue>::deserialize(deserializer)?;
        Value::from_json(written.get()).map(Self).map_err(|error| de::Error::custom(error.cause))
    }
}

impl<'de> Deserialize<'de> for Exact<Map> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Exact::<Value>::deserialize(deserializer).and_then(|Exact(value)| super::json::map(value)).map(Self)
    }
}

impl Serialize for Exact<&Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Number(number) => match number.repr() {
                Repr::Int(int) => serializer.serialize_i64(*int),
                Repr::Float(float) => serializer.serialize_f64(*float),
                Repr::Decimal(_) => {
                    RawValue::from_string(number.to_string()).map_err(ser::Error::custom)?.serialize(serializer)
                }
            },
            Value::List(items) => serializer.collect_seq(items.iter().map(Exact)),
            Value::Map(map) => Exact(map).serialize(serializer),
            other => other.serialize(serializer),
        }
    }
}

impl Serialize for Exact<&Map> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.in_written_order().map(|(key, value)| (key, Exact(value))))
    }
}
