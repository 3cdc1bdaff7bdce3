//! Walks a compiled expression. Errors name places and kinds, never values: the value may be a withheld result.

use smallvec::SmallVec;

use super::operators::{Operand, Operator};
use super::{Each, EachKind, Inputs, Lookup, Node};
use crate::value::{Map, Value};

/// List elements that one evaluation may visit, so that nested loops over a model's list end quickly.
const MAX_VISITS: usize = 20_000_000;

pub struct Evaluator<'a> {
    inputs: &'a Inputs<'a>,
    locals: Vec<Value>,
    visits: usize,
}

impl<'a> Evaluator<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Self {
        Self { inputs, locals: Vec::new(), visits: 0 }
    }

    pub fn test(&mut self, node: &Node) -> Result<bool, String> {
        match node {
            Node::Not(operand) => Ok(!self.test(operand)?),
            Node::And(operands) => Ok(self.test(&operands.0)? && self.test(&operands.1)?),
            Node::Or(operands) => Ok(self.test(&operands.0)? || self.test(&operands.1)?),
            _ => match self.value(node)? {
                Value::Bool(value) => Ok(value),
                other => Err(expected("a boolean", node, &other)),
            },
        }
    }

    pub fn value(&mut self, node: &Node) -> Result<Value, String> {
        match self.operand(node)? {
            Operand::Data(value) => Ok(value),
            Operand::Time(_) => Err(format!("{} is a time, which can only be compared or added", node.describe())),
        }
    }

    fn operand(&mut self, node: &Node) -> Result<Operand, String> {
        let view = self.inputs.view;
        Ok(Operand::Data(match node {
            Node::Constant(value) => value.clone(),
            Node::Args => Value::Map(self.inputs.args.clone()),
            Node::Context => Value::Map(self.inputs.context.clone()),
            Node::Result => self.inputs.result.clone(),
            Node::Local(depth, _) => self.locals.get(*depth).cloned().unwrap_or_default(),
            Node::Field(parent, field) => {
                self.field(parent, field)?.ok_or_else(|| format!("{} is missing", node.describe()))?
            }
            Node::Has(parent, field) => Value::Bool(self.field(parent, field)?.is_some()),
            Node::Element(operands) => {
                self.element(operands)?.ok_or_else(|| format!("{} is missing", node.describe()))?
            }
            Node::List(items) => Value::List(items.iter().map(|item| self.value(item)).collect::<Result<_, _>>()?),
            Node::Map(entries) => self.map(entries)?,
            Node::Not(_) | Node::And(_) | Node::Or(_) => Value::Bool(self.test(node)?),
            Node::Choice(operands) => {
                let [test, yes, no] = &**operands;
                let chosen = if self.test(test)? { yes } else { no };
                return self.operand(chosen);
            }
            Node::Binary(operator, operands) => return self.binary(*operator, operands),
            Node::Matches(text, regex) => match self.value(text)? {
                Value::Text(text) => Value::Bool(regex.is_match(&text)),
                other => return Err(expected("text", text, &other)),
            },
            Node::Call(function, args) => {
                let values = args.iter().map(|arg| self.operand(arg)).collect::<Result<SmallVec<[_; 2]>, _>>()?;
                return function.call(&values).ok_or_else(|| cannot(&function.name, args.iter().zip(&values)));
            }
            Node::Each(each) => self.each(each)?,
            Node::Called(lookup) => Value::Bool(lookup.index.called(view, &self.keys(lookup)?).map_err(|e| e.0)?),
            Node::LastResult(lookup) => {
                lookup.index.last_result(view, &self.keys(lookup)?).map_err(|e| e.0)?.ok_or_else(|| lookup.advice())?
            }
            Node::Count(tool) => Value::Number(view.count(tool).map_err(|e| e.0)?.into()),
        }))
    }

    fn field(&mut self, parent: &Node, field: &str) -> Result<Option<Value>, String> {
        if let Node::Args = parent {
            return Ok(self.inputs.args.get(field).cloned());
        }
        match self.value(parent)? {
            Value::Map(map) => Ok(map.get(field).cloned()),
            other => Err(expected("a map", parent, &other)),
        }
    }

    fn element(&mut self, (parent, key): &(Node, Node)) -> Result<Option<Value>, String> {
        match (self.value(parent)?, self.value(key)?) {
            (Value::Map(map), Value::Text(key)) => Ok(map.get(&key).cloned()),
            (Value::List(items), Value::Number(index)) => {
                Ok(index.as_i64().and_then(|index| items.get(usize::try_from(index).ok()?)).cloned())
            }
            (Value::Map(_), other) => Err(expected("text", key, &other)),
            (Value::List(_), other) => Err(expected("a number", key, &other)),
            (other, _) => Err(expected("a list or a map", parent, &other)),
        }
    }

    fn map(&mut self, entries: &[[Node; 2]]) -> Result<Value, String> {
        let entries = entries.iter().map(|[key, value]| match self.value(key)? {
            Value::Text(key) => Ok((key, self.value(value)?)),
            other => Err(expected("text", key, &other)),
        });
        let entries = entries.collect::<Result<Vec<_>, _>>()?;
        Map::new(entries).map(Value::Map).map_err(|_| "a map has the same key twice".to_owned())
    }

    fn binary(&mut self, operator: Operator, nodes: &(Node, Node)) -> Result<Operand, String> {
        let (left, right) = (self.operand(&nodes.0)?, self.operand(&nodes.1)?);
        if let Operand::Data(Value::List(items)) = &right {
            self.visit(items.len())?;
        }
        operator
            .apply(&left, &right)
            .ok_or_else(|| cannot(operator.symbol(), [(&nodes.0, &left), (&nodes.1, &right)].into_iter()))
    }

    fn each(&mut self, each: &Each) -> Result<Value, String> {
        let items = match self.value(&each.range)? {
            Value::List(items) => items,
            Value::Map(map) => map.iter().map(|(key, _)| Value::Text(key.clone())).collect(),
            other => return Err(expected("a list or a map", &each.range, &other)),
        };
        let mut hits = Vec::new();
        for item in items.iter() {
            self.visit(1)?;
            self.locals.push(item.clone());
            let hit = self.test(&each.condition)?;
            if hit && matches!(each.kind, EachKind::ExistsOne | EachKind::Collect) {
                hits.push(each.output.as_ref().map_or_else(|| Ok(item.clone()), |output| self.value(output))?);
            }
            self.locals.pop();
            if let (EachKind::All, false) | (EachKind::Exists, true) = (each.kind, hit) {
                return Ok(Value::Bool(hit));
            }
        }
        Ok(match each.kind {
            EachKind::All => Value::Bool(true),
            EachKind::Exists => Value::Bool(false),
            EachKind::ExistsOne => Value::Bool(hits.len() == 1),
            EachKind::Collect => Value::List(hits.into()),
        })
    }

    fn keys(&mut self, lookup: &Lookup) -> Result<SmallVec<[Value; 2]>, String> {
        let readable = |node| match self.value(node)? {
            opaque @ Value::Opaque(_) => Err(expected("a value that GATE can read", node, &opaque)),
            value => Ok(value),
        };
        lookup.values.iter().map(readable).collect()
    }

    fn visit(&mut self, elements: usize) -> Result<(), String> {
        self.visits += elements;
        if self.visits > MAX_VISITS { Err(format!("it visits more than {MAX_VISITS} list elements")) } else { Ok(()) }
    }
}

fn expected(wanted: &str, node: &Node, found: &Value) -> String {
    format!("{} is {}, not {wanted}", node.describe(), found.kind())
}

fn cannot<'a>(operation: &str, operands: impl Iterator<Item = (&'a Node, &'a Operand)>) -> String {
    let described = operands.map(|(node, operand)| match node {
        Node::Constant(_) => operand.kind().to_owned(),
        _ => format!("{} ({})", node.describe(), operand.kind()),
    });
    format!("`{operation}` does not work on {}", described.collect::<Vec<_>>().join(" and "))
}
