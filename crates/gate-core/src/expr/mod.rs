//! CEL expressions.
//!
//! The `cel` crate parses them and supplies the function library. The operators are evaluated here, because a guard
//! needs what CEL does not give: exact decimals, an error where `"900" == 900` would quietly be false, and messages
//! that never quote a value.

mod compile;
mod eval;
mod library;
mod operators;

use regex::Regex;
use smol_str::SmolStr;

pub use self::compile::SyntaxError;
use self::library::Function;
use self::operators::Operator;
use crate::stages::history::Index;
use crate::state::View;
use crate::text::list;
use crate::value::{Map, Value};

#[derive(Debug)]
pub struct Expr {
    root: Node,
    /// The history look-ups that the expression makes.
    pub indexes: Vec<Index>,
    /// Every tool that it names.
    pub tools: Vec<SmolStr>,
}

pub struct Inputs<'a> {
    pub args: &'a Map,
    pub context: &'a Map,
    pub result: &'a Value,
    pub view: &'a dyn View,
}

impl Expr {
    /// `sees_result` says whether the expression may name `result`.
    pub fn compile(source: &str, sees_result: bool) -> Result<Self, SyntaxError> {
        compile::compile(source, sees_result)
    }

    pub fn value(&self, inputs: &Inputs) -> Result<Value, String> {
        eval::Evaluator::new(inputs).value(&self.root)
    }

    pub fn test(&self, inputs: &Inputs) -> Result<bool, String> {
        eval::Evaluator::new(inputs).test(&self.root)
    }

    /// What would make the expression true, where that can be put in words.
    pub fn advice(&self) -> Option<String> {
        match &self.root {
            Node::Called(lookup) => Some(lookup.advice()),
            _ => None,
        }
    }
}

#[derive(Debug)]
enum Node {
    Constant(Value),
    Args,
    Context,
    Result,
    /// A comprehension's variable, by its depth.
    Local(usize, SmolStr),
    Field(Box<Node>, SmolStr),
    Has(Box<Node>, SmolStr),
    Element(Box<(Node, Node)>),
    List(Vec<Node>),
    Map(Vec<[Node; 2]>),
    Not(Box<Node>),
    And(Box<(Node, Node)>),
    Or(Box<(Node, Node)>),
    Choice(Box<[Node; 3]>),
    Binary(Operator, Box<(Node, Node)>),
    Matches(Box<Node>, Regex),
    Call(Function, Vec<Node>),
    Each(Box<Each>),
    Called(Lookup),
    LastResult(Lookup),
    Count(SmolStr),
}

#[derive(Debug)]
struct Each {
    kind: EachKind,
    range: Node,
    condition: Node,
    /// What `map` collects; `filter` collects the element.
    output: Option<Node>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum EachKind {
    All,
    Exists,
    ExistsOne,
    Collect,
}

#[derive(Debug)]
struct Lookup {
    index: Index,
    /// One for each of the index's keys.
    values: Vec<Node>,
}

impl Lookup {
    fn advice(&self) -> String {
        match self.index.keys.as_slice() {
            [] => format!("call {} first", self.index.tool),
            keys => format!("call {} for this {} first", self.index.tool, list(keys)),
        }
    }
}

impl Node {
    /// Names the node in a message, from the policy's own words alone.
    fn describe(&self) -> String {
        match self {
            Self::Args => "args".into(),
            Self::Context => "context".into(),
            Self::Result => "result".into(),
            Self::Local(_, name) => name.to_string(),
            Self::Field(parent, field) => format!("{}.{field}", parent.describe()),
            Self::Element(operands) => format!("{}[...]", operands.0.describe()),
            Self::Call(function, _) => format!("{}(...)", function.name),
            Self::LastResult(lookup) => format!("last_result({})", lookup.index.tool),
            _ => "the value".into(),
        }
    }
}
