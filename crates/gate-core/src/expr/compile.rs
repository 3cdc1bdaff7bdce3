//! From CEL's syntax tree to ours. Every name is resolved here, so a typo stops the policy from loading.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr as Ast, LiteralValue, MapExpr, operators as op};
use regex::Regex;
use smol_str::SmolStr;

use super::library::{self, Function};
use super::operators::Operator;
use super::{Each, EachKind, Expr, Lookup, Node};
use crate::stages::history::Index;
use crate::text::{closest, quote, suggest};
use crate::value::Value;

const MAX_SOURCE_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 128;
const OWN_FUNCTIONS: [&str; 10] =
    ["called", "count", "last_result", "has", "matches", "all", "exists", "exists_one", "filter", "map"];

#[derive(Debug)]
pub struct SyntaxError {
    pub message: String,
    pub help: Option<String>,
}

type Compiled = Result<Node, SyntaxError>;

pub fn compile(source: &str, sees_result: bool) -> Result<Expr, SyntaxError> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(error(format!("the expression is over {} KiB", MAX_SOURCE_BYTES >> 10), None));
    }
    // An empty environment expands no macros, so `all` and `has` arrive as plain calls.
    let parser = cel::Env::default().parser().enable_optional_syntax(false);
    let ast = parser.parse(source).map_err(|errors| {
        let at = errors.errors.first().map_or(String::new(), |e| format!(" at character {}", e.pos.1));
        error(format!("the expression is not valid CEL{at}"), spelling_help(source))
    })?;
    let mut compiler = Compiler { sees_result, ..Compiler::default() };
    let root = compiler.node(&ast)?;
    Ok(Expr { root, indexes: compiler.indexes, tools: compiler.tools })
}

#[derive(Default)]
struct Compiler {
    sees_result: bool,
    depth: usize,
    locals: Vec<SmolStr>,
    indexes: Vec<Index>,
    tools: Vec<SmolStr>,
}

impl Compiler {
    fn node(&mut self, ast: &IdedExpr) -> Compiled {
        if self.depth >= MAX_DEPTH {
            return Err(error(format!("the expression nests more than {MAX_DEPTH} deep"), None));
        }
        self.depth += 1;
        let node = match &ast.expr {
            Ast::Literal(literal) => Ok(Node::Constant(constant(literal))),
            Ast::Ident(name) => self.variable(name),
            Ast::Select(select) => Ok(Node::Field(self.node(&select.operand)?.into(), select.field.as_str().into())),
            Ast::List(list) => Ok(list_of(self.nodes(&list.elements)?)),
            Ast::Map(map) => {
                let entries = entries(map).map(|(key, value)| Ok([self.node(key)?, self.node(value)?]));
                entries.collect::<Result<_, _>>().map(Node::Map)
            }
            Ast::Call(call) => self.call(call),
            _ => Err(error("messages cannot be built in a rule", Some("use a map, as in {\"key\": 1}".into()))),
        };
        self.depth -= 1;
        node
    }

    fn nodes<'a>(&mut self, asts: impl IntoIterator<Item = &'a IdedExpr>) -> Result<Vec<Node>, SyntaxError> {
        asts.into_iter().map(|ast| self.node(ast)).collect()
    }

    fn pair(&mut self, left: &IdedExpr, right: &IdedExpr) -> Result<Box<(Node, Node)>, SyntaxError> {
        Ok(Box::new((self.node(left)?, self.node(right)?)))
    }

    fn variable(&self, name: &str) -> Compiled {
        if let Some(depth) = self.locals.iter().rposition(|local| local == name) {
            return Ok(Node::Local(depth, name.into()));
        }
        match name {
            "args" => Ok(Node::Args),
            "context" => Ok(Node::Context),
            "result" if self.sees_result => Ok(Node::Result),
            "result" => Err(error("there is no `result` before the call", Some("move the rule to `ensure`".into()))),
            _ if library::TYPE_NAMES.contains(&name) => Ok(Node::Constant(name.into())),
            _ => {
                let known = ["args", "context", "result", "true", "false", "null"];
                let help = match closest(name, known.into_iter().chain(self.locals.iter().map(SmolStr::as_str))) {
                    Some(known) => format!("did you mean `{known}`?"),
                    None => format!("write `args.{name}` for an argument, or quote it for text"),
                };
                Err(error(format!("unknown name {}", quote(name)), Some(help)))
            }
        }
    }

    fn call(&mut self, call: &CallExpr) -> Compiled {
        let name = call.func_name.as_str();
        if let (Some(operator), [left, right]) = (Operator::from_cel(name), call.args.as_slice()) {
            return Ok(Node::Binary(operator, self.pair(left, right)?));
        }
        match (name, call.target.as_deref(), call.args.as_slice()) {
            (op::LOGICAL_AND, _, [left, right]) => Ok(Node::And(self.pair(left, right)?)),
            (op::LOGICAL_OR, _, [left, right]) => Ok(Node::Or(self.pair(left, right)?)),
            (op::INDEX, _, [left, right]) => Ok(Node::Element(self.pair(left, right)?)),
            (op::LOGICAL_NOT, _, [operand]) => Ok(Node::Not(self.node(operand)?.into())),
            (op::NEGATE, _, [operand]) => {
                Ok(Node::Binary(Operator::Subtract, Box::new((Node::Constant(0i64.into()), self.node(operand)?))))
            }
            (op::CONDITIONAL, _, [test, yes, no]) => {
                Ok(Node::Choice(Box::new([self.node(test)?, self.node(yes)?, self.node(no)?])))
            }
            ("has", None, [IdedExpr { expr: Ast::Select(select), .. }]) => {
                Ok(Node::Has(self.node(&select.operand)?.into(), select.field.as_str().into()))
            }
            ("matches", Some(text), [pattern]) | ("matches", None, [text, pattern]) => self.matches(text, pattern),
            ("count", None, [tool]) => Ok(Node::Count(self.tool(tool)?)),
            ("called", None, [tool, args @ ..]) => self.lookup(tool, args, false).map(Node::Called),
            ("last_result", None, [tool, args @ ..]) => self.lookup(tool, args, true).map(Node::LastResult),
            ("all", Some(range), [var, test]) => self.each(EachKind::All, range, var, Some(test), None),
            ("exists", Some(range), [var, test]) => self.each(EachKind::Exists, range, var, Some(test), None),
            ("exists_one", Some(range), [var, test]) => self.each(EachKind::ExistsOne, range, var, Some(test), None),
            ("filter", Some(range), [var, test]) => self.each(EachKind::Collect, range, var, Some(test), None),
            ("map", Some(range), [var, out]) => self.each(EachKind::Collect, range, var, None, Some(out)),
            ("map", Some(range), [var, test, out]) => self.each(EachKind::Collect, range, var, Some(test), Some(out)),
            (_, target, args) => match Function::find(name, target.is_some(), args.len()) {
                Some(function) => Ok(Node::Call(function, self.nodes(target.into_iter().chain(args))?)),
                None => Err(unknown_function(name)),
            },
        }
    }

    fn matches(&mut self, text: &IdedExpr, pattern: &IdedExpr) -> Compiled {
        let pattern = literal_text(pattern).ok_or_else(|| error("`matches` takes its pattern in quotes", None))?;
        let regex = Regex::new(pattern).map_err(|cause| {
            error("invalid pattern in `matches`", cause.to_string().lines().last().map(str::to_owned))
        })?;
        Ok(Node::Matches(self.node(text)?.into(), regex))
    }

    fn each(
        &mut self,
        kind: EachKind,
        range: &IdedExpr,
        variable: &IdedExpr,
        condition: Option<&IdedExpr>,
        output: Option<&IdedExpr>,
    ) -> Compiled {
        let Ast::Ident(variable) = &variable.expr else {
            return Err(error(
                "the first argument must name a variable",
                Some("as in args.items.all(x, x > 0)".into()),
            ));
        };
        let range = self.node(range)?;
        self.locals.push(variable.into());
        let condition = condition.map_or(Ok(Node::Constant(Value::Bool(true))), |ast| self.node(ast))?;
        let output = output.map(|ast| self.node(ast)).transpose()?;
        self.locals.pop();
        Ok(Node::Each(Box::new(Each { kind, range, condition, output })))
    }

    fn lookup(&mut self, tool: &IdedExpr, args: &[IdedExpr], keeps_result: bool) -> Result<Lookup, SyntaxError> {
        let misuse = || {
            let help = "as in called(\"lookup_order\", {\"order_id\": args.order_id})";
            error("the arguments to match must be one map, with each key once and in quotes", Some(help.into()))
        };
        let mut keyed = match args {
            [] => Vec::new(),
            [IdedExpr { expr: Ast::Map(map), .. }] => entries(map)
                .map(|(key, value)| Ok((SmolStr::from(literal_text(key).ok_or_else(misuse)?), self.node(value)?)))
                .collect::<Result<_, _>>()?,
            _ => return Err(misuse()),
        };
        keyed.sort_by(|a, b| a.0.cmp(&b.0));
        if keyed.array_windows().any(|[a, b]| a.0 == b.0) {
            return Err(misuse());
        }
        let (keys, values) = keyed.into_iter().unzip();
        let index = Index::new(self.tool(tool)?, keys, keeps_result);
        self.indexes.push(index.clone());
        Ok(Lookup { index, values })
    }

    fn tool(&mut self, ast: &IdedExpr) -> Result<SmolStr, SyntaxError> {
        let name = literal_text(ast).filter(|name| !name.contains(['*', '?']));
        let help = || Some("history is indexed when the policy loads, so the name cannot be computed or a glob".into());
        let name = SmolStr::from(name.ok_or_else(|| error("name one tool, in quotes", help()))?);
        self.tools.push(name.clone());
        Ok(name)
    }
}

fn entries(map: &MapExpr) -> impl Iterator<Item = (&IdedExpr, &IdedExpr)> {
    map.entries.iter().filter_map(|entry| match &entry.expr {
        EntryExpr::MapEntry(entry) => Some((&entry.key, &entry.value)),
        EntryExpr::StructField(_) => None,
    })
}

fn list_of(items: Vec<Node>) -> Node {
    let constants = items.iter().map(|item| match item {
        Node::Constant(value) => Some(value.clone()),
        _ => None,
    });
    constants.collect::<Option<_>>().map_or(Node::List(items), |values| Node::Constant(Value::List(values)))
}

fn literal_text(ast: &IdedExpr) -> Option<&str> {
    match &ast.expr {
        Ast::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn constant(literal: &LiteralValue) -> Value {
    match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(value) => Value::Bool(*value.inner()),
        LiteralValue::Int(value) => (*value.inner()).into(),
        LiteralValue::UInt(value) => Value::Number((*value.inner()).into()),
        LiteralValue::Double(value) => (*value.inner()).into(),
        LiteralValue::String(value) => value.inner().into(),
        LiteralValue::Bytes(value) => Value::Bytes(value.inner().into()),
    }
}

fn unknown_function(name: &str) -> SyntaxError {
    let known = OWN_FUNCTIONS.into_iter().chain(library::FUNCTIONS.split_whitespace());
    if known.clone().any(|known| known == name) {
        return error(format!("`{name}` does not take these arguments"), None);
    }
    let help = if name == "len" { "did you mean `size`?".to_owned() } else { suggest(name, known) };
    error(format!("unknown function {}", quote(name)), Some(help))
}

/// People bring Python's and SQL's operators with them.
fn spelling_help(source: &str) -> Option<String> {
    let habits = [("and", "&&"), ("or", "||"), ("not", "!"), ("=", "=="), ("===", "=="), ("<>", "!="), ("is", "==")];
    source.split_whitespace().find_map(|word| {
        let (_, cel) = habits.iter().find(|(habit, _)| word.eq_ignore_ascii_case(habit))?;
        Some(format!("write `{cel}` for `{word}`"))
    })
}

fn error(message: impl Into<String>, help: Option<String>) -> SyntaxError {
    SyntaxError { message: message.into(), help }
}
