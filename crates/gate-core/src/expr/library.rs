//! Functions. Those that must keep numbers exact, or that most rules use, are here; the rest are the `cel` crate's.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, Expr};
use cel::{Context, Env, IdedExpr};
use smol_str::SmolStr;

use super::operators::Operand;
use crate::value::{Number, Value};

/// Every function that a rule may call, beside the forms that the compiler handles.
pub const FUNCTIONS: &str = "size contains startsWith endsWith sum json type string int double bool bytes \
    charAt indexOf lastIndexOf lowerAscii upperAscii replace split join substring trim \
    timestamp duration getFullYear getMonth getDate getDayOfMonth getDayOfWeek getDayOfYear \
    getHours getMinutes getSeconds getMilliseconds";

/// What `type(x)` can be compared with.
pub const TYPE_NAMES: [&str; 8] = ["null_type", "bool", "int", "double", "string", "bytes", "list", "map"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // This fails only where a name is declared twice, and a missing function stops the policy from loading.
    let _ = cel::extensions::strings(&mut env);
    Arc::new(env)
});

type Native = fn(&Value, Option<&Value>) -> Option<Value>;

#[derive(Debug)]
pub struct Function {
    pub name: SmolStr,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Native(Native),
    /// A call on the variables `a0`, `a1` and so on.
    Library(IdedExpr),
}

impl Function {
    pub fn find(name: &str, is_method: bool, args: usize) -> Option<Self> {
        let operands = args + usize::from(is_method);
        let body = match native(name, operands) {
            Some(native) => Body::Native(native),
            None => {
                FUNCTIONS.split_whitespace().find(|known| *known == name)?;
                let mut overloads = ENV.function(name)?.overloads();
                overloads.find(|o| o.is_member_function() == is_method && o.arg_types().len() == operands)?;
                let mut variables = (0..operands).map(|n| IdedExpr { id: 0, expr: Expr::Ident(variable(n)) });
                let target = is_method.then(|| variables.next().map(Box::new)).flatten();
                let call = CallExpr { func_name: name.to_owned(), target, args: variables.collect() };
                Body::Library(IdedExpr { id: 0, expr: Expr::Call(call) })
            }
        };
        Some(Self { name: name.into(), body })
    }

    /// The library's errors quote their operands, so only the failure is passed on.
    pub fn call(&self, operands: &[Operand]) -> Option<Operand> {
        match (&self.body, operands) {
            (Body::Native(native), [Operand::Data(only)]) => native(only, None).map(Operand::Data),
            (Body::Native(native), [Operand::Data(a), Operand::Data(b)]) => native(a, Some(b)).map(Operand::Data),
            (Body::Native(_), _) => None,
            (Body::Library(_), [Operand::Data(Value::Number(number))]) if self.name == "string" => {
                Some(Operand::Data(number.to_string().as_str().into()))
            }
            (Body::Library(call), _) => {
                let mut context = Context::with_env(ENV.clone());
                for (n, operand) in operands.iter().enumerate() {
                    let value = match operand {
                        Operand::Data(value) => to_cel(value)?,
                        Operand::Time(time) => time.clone(),
                    };
                    context.add_variable_from_value(variable(n), value);
                }
                match context.resolve(call).ok()? {
                    time @ (cel::Value::Timestamp(_) | cel::Value::Duration(_)) => Some(Operand::Time(time)),
                    value => from_cel(&value).map(Operand::Data),
                }
            }
        }
    }
}

fn native(name: &str, operands: usize) -> Option<Native> {
    Some(match (name, operands) {
        ("contains", 2) => |text, part| Some(Value::Bool(text.as_str()?.contains(part?.as_str()?))),
        ("startsWith", 2) => |text, part| Some(Value::Bool(text.as_str()?.starts_with(part?.as_str()?))),
        ("endsWith", 2) => |text, part| Some(Value::Bool(text.as_str()?.ends_with(part?.as_str()?))),
        ("size", 1) => |value, _| size(value).map(Value::from),
        ("sum", 1) => |value, _| sum(value).map(Value::Number),
        ("type", 1) => |value, _| type_name(value).map(Value::from),
        ("json", 1) => |text, _| Value::from_json(text.as_str()?).ok(),
        ("double", 1) => |value, _| value.to_number().map(Value::Number),
        _ => return None,
    })
}

fn size(value: &Value) -> Option<usize> {
    match value {
        Value::Text(text) => Some(text.chars().count()),
        Value::Bytes(bytes) => Some(bytes.len()),
        Value::List(items) => Some(items.len()),
        Value::Map(map) => Some(map.len()),
        _ => None,
    }
}

fn sum(value: &Value) -> Option<Number> {
    let Value::List(items) = value else { return None };
    items.iter().try_fold(Number::ZERO, |total, item| match item {
        Value::Number(number) => total.checked_add(number),
        _ => None,
    })
}

fn type_name(value: &Value) -> Option<&'static str> {
    Some(match value {
        Value::Null => "null_type",
        Value::Bool(_) => "bool",
        Value::Number(number) if number.as_i64().is_some() => "int",
        Value::Number(_) => "double",
        Value::Text(_) => "string",
        Value::Bytes(_) => "bytes",
        Value::List(_) => "list",
        Value::Map(_) => "map",
        Value::Opaque(_) => return None,
    })
}

fn variable(position: usize) -> String {
    format!("a{position}")
}

fn to_cel(value: &Value) -> Option<cel::Value> {
    Some(match value {
        Value::Null => cel::Value::Null,
        Value::Bool(value) => cel::Value::Bool(*value),
        Value::Number(number) => number.as_i64().map_or_else(|| cel::Value::Float(number.to_f64()), cel::Value::Int),
        Value::Text(text) => text.as_str().into(),
        Value::Bytes(bytes) => bytes.to_vec().into(),
        Value::List(items) => cel::Value::List(Arc::new(items.iter().map(to_cel).collect::<Option<_>>()?)),
        Value::Map(_) | Value::Opaque(_) => return None,
    })
}

fn from_cel(value: &cel::Value) -> Option<Value> {
    Some(match value {
        cel::Value::Bool(value) => Value::Bool(*value),
        cel::Value::Int(int) => (*int).into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Bytes(bytes) => Value::Bytes(bytes.as_slice().into()),
        cel::Value::List(items) => Value::List(items.iter().map(from_cel).collect::<Option<_>>()?),
        _ => return None,
    })
}
