//! Binary operators. Operands of different kinds are an error, never "not equal".

use std::cmp::Ordering;
use std::mem::discriminant;

use cel::common::ast::operators as op;

use crate::value::Value;

/// What a part of an expression gives.
#[derive(Debug)]
pub enum Operand {
    Data(Value),
    /// A timestamp or a duration from the function library.
    Time(cel::Value),
}

impl Operand {
    pub fn kind(&self) -> &str {
        match self {
            Self::Data(value) => value.kind(),
            Self::Time(_) => "a time",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

const SPELLINGS: [(Operator, &str); 12] = [
    (Operator::Equal, op::EQUALS),
    (Operator::NotEqual, op::NOT_EQUALS),
    (Operator::Less, op::LESS),
    (Operator::LessOrEqual, op::LESS_EQUALS),
    (Operator::Greater, op::GREATER),
    (Operator::GreaterOrEqual, op::GREATER_EQUALS),
    (Operator::In, op::IN),
    (Operator::Add, op::ADD),
    (Operator::Subtract, op::SUBSTRACT),
    (Operator::Multiply, op::MULTIPLY),
    (Operator::Divide, op::DIVIDE),
    (Operator::Remainder, op::MODULO),
];

impl Operator {
    pub fn from_cel(name: &str) -> Option<Self> {
        SPELLINGS.iter().find(|(_, spelling)| *spelling == name).map(|(operator, _)| *operator)
    }

    pub fn symbol(self) -> &'static str {
        SPELLINGS.iter().find(|(operator, _)| *operator == self).map_or("", |(_, name)| name.trim_matches(['_', '@']))
    }

    pub fn apply(self, left: &Operand, right: &Operand) -> Option<Operand> {
        match (left, right) {
            (Operand::Data(left), Operand::Data(right)) => self.on_data(left, right).map(Operand::Data),
            (Operand::Time(left), Operand::Time(right)) => match self {
                Self::Add => (left.clone() + right.clone()).ok().map(Operand::Time),
                Self::Subtract => (left.clone() - right.clone()).ok().map(Operand::Time),
                _ => self.on_order(left.partial_cmp(right)?).map(Operand::Data),
            },
            _ => None,
        }
    }

    fn on_data(self, left: &Value, right: &Value) -> Option<Value> {
        use Value::{Bool, Bytes, List, Map, Number, Text};
        match (self, left, right) {
            (Self::Equal, ..) => equal(left, right).map(Bool),
            (Self::NotEqual, ..) => equal(left, right).map(|same| Bool(!same)),
            (Self::In, _, List(items)) => contains(items, left).map(Bool),
            (Self::In, Text(key), Map(map)) => Some(Bool(map.get(key).is_some())),
            (Self::Add, Text(a), Text(b)) => Some(Text([a.as_str(), b].concat().into())),
            (Self::Add, Bytes(a), Bytes(b)) => Some(Bytes([&**a, b].concat().into())),
            (Self::Add, List(a), List(b)) => Some(List([&**a, b].concat().into())),
            (Self::Add, Number(a), Number(b)) => a.checked_add(b).map(Number),
            (Self::Subtract, Number(a), Number(b)) => a.checked_sub(b).map(Number),
            (Self::Multiply, Number(a), Number(b)) => a.checked_mul(b).map(Number),
            (Self::Divide, Number(a), Number(b)) => a.checked_div(b).map(Number),
            (Self::Remainder, Number(a), Number(b)) => a.checked_rem(b).map(Number),
            (_, Number(a), Number(b)) => self.on_order(a.cmp(b)),
            (_, Text(a), Text(b)) => self.on_order(a.cmp(b)),
            (_, Bytes(a), Bytes(b)) => self.on_order(a.cmp(b)),
            _ => None,
        }
    }

    fn on_order(self, order: Ordering) -> Option<Value> {
        Some(Value::Bool(match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
            _ => return None,
        }))
    }
}

/// `None` where the two cannot be compared. Anything can be compared with null.
fn equal(left: &Value, right: &Value) -> Option<bool> {
    match (left, right) {
        (Value::Null, other) | (other, Value::Null) => Some(*other == Value::Null),
        (Value::Opaque(_), _) => None,
        _ => (discriminant(left) == discriminant(right)).then(|| left == right),
    }
}

/// A mixed list is fine, as long as the value can be compared with something in it.
fn contains(items: &[Value], value: &Value) -> Option<bool> {
    if items.iter().any(|item| equal(value, item) == Some(true)) {
        return Some(true);
    }
    let mut others = items.iter().filter(|item| **item != Value::Null).peekable();
    (others.peek().is_none() || others.any(|item| equal(value, item).is_some())).then_some(false)
}
