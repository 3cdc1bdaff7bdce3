//! Conditions that hold for every row.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator as Op, Expr, Query, SetExpr, UnaryOperator, Value, Visit, Visitor};

use crate::text::listed;

const VARYING: &str = "count random rand now getdate current_date current_timestamp";

/// Whether a branch of this `OR` makes the others pointless. Branches that are themselves `OR`s get their own turn.
pub fn has_true_branch(left: &Expr, right: &Expr) -> bool {
    let is_true = |branch: &Expr| !matches!(bare(branch), Expr::BinaryOp { op: Op::Or, .. }) && is_always_true(branch);
    let neighbour = match bare(left) {
        Expr::BinaryOp { op: Op::Or, right, .. } => bare(right),
        other => other,
    };
    is_true(left) || is_true(right) || are_opposites(neighbour, bare(right)) || are_opposites(bare(right), neighbour)
}

/// A condition that reads no row counts as true unless it is plainly false, as `1 = 0` is.
pub fn is_always_true(condition: &Expr) -> bool {
    match bare(condition) {
        Expr::BinaryOp { left, op: Op::And, right } => is_always_true(right) && is_always_true(left),
        Expr::BinaryOp { left, op: Op::Eq | Op::GtEq | Op::LtEq | Op::Spaceship, right }
        | Expr::IsNotDistinctFrom(left, right)
        | Expr::Like { negated: false, expr: left, pattern: right, .. }
            if is_same(bare(left), bare(right)) && !matches!(literal(left), Some(Value::Placeholder(_))) =>
        {
            true
        }
        other => other.visit(&mut ReadsRows).is_continue() && truth(other) != Some(false),
    }
}

/// `orders.id` and `ID` are one column; `a.id` and `b.id` are not.
fn is_same(a: &Expr, b: &Expr) -> bool {
    let column = |expr: &Expr| match expr {
        Expr::Identifier(name) => Some(name.value.to_lowercase()),
        Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.to_lowercase()),
        _ => None,
    };
    let is_plain = |expr: &Expr| matches!(expr, Expr::Identifier(_));
    a == b || ((is_plain(a) || is_plain(b)) && column(a) == column(b))
}

fn are_opposites(a: &Expr, b: &Expr) -> bool {
    match (a, b) {
        (Expr::IsNull(a), Expr::IsNotNull(b)) => a == b,
        (a, Expr::UnaryOp { op: UnaryOperator::Not, expr }) => a == bare(expr),
        (Expr::BinaryOp { left, op, right }, Expr::BinaryOp { left: left2, op: op2, right: right2 }) => {
            let opposite = matches!((op, op2), (Op::Eq, Op::NotEq) | (Op::Lt, Op::GtEq) | (Op::Gt, Op::LtEq));
            opposite && left == left2 && right == right2 && !matches!(literal(right), Some(Value::Placeholder(_)))
        }
        _ => false,
    }
}

/// The value of a condition on literals, where every database agrees on it.
fn truth(condition: &Expr) -> Option<bool> {
    match bare(condition) {
        Expr::Value(value) => match &value.value {
            Value::Boolean(value) => Some(*value),
            Value::Null => Some(false),
            Value::Number(number, _) => Some(number != "0"),
            _ => None,
        },
        Expr::IsNull(operand) => literal(operand).map(|value| *value == Value::Null),
        Expr::BinaryOp { left, op, right } => {
            let order = match (literal(left)?, literal(right)?) {
                (Value::Number(a, _), Value::Number(b, _)) => a.parse::<f64>().ok()?.partial_cmp(&b.parse().ok()?)?,
                (Value::SingleQuotedString(a), Value::SingleQuotedString(b))
                    if *op == Op::Eq && a.is_ascii() && b.is_ascii() =>
                {
                    a.trim_end().to_lowercase().cmp(&b.trim_end().to_lowercase())
                }
                _ => return None,
            };
            let holds = match op {
                Op::Eq => Ordering::is_eq,
                Op::NotEq => Ordering::is_ne,
                Op::Lt => Ordering::is_lt,
                Op::LtEq => Ordering::is_le,
                Op::Gt => Ordering::is_gt,
                Op::GtEq => Ordering::is_ge,
                _ => return None,
            };
            Some(holds(order))
        }
        _ => None,
    }
}

fn literal(expr: &Expr) -> Option<&Value> {
    match bare(expr) {
        Expr::Value(value) => Some(&value.value),
        _ => None,
    }
}

fn bare(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// Breaks at a column, a table or a bound parameter.
struct ReadsRows;

impl Visitor for ReadsRows {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::MatchAgainst { .. } => ControlFlow::Break(()),
            Expr::Value(value) if matches!(value.value, Value::Placeholder(_)) => ControlFlow::Break(()),
            // These name no column, and yet vary.
            Expr::Function(function) if listed(VARYING, &function.name.to_string().to_lowercase()) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let has_no_table = matches!(&*query.body, SetExpr::Select(select) if select.from.is_empty());
        if has_no_table { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}
