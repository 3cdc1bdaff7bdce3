//! Follows names through imports, aliases and `getattr` to what they stand for.

use std::path::Path;

use foldhash::{HashMap, HashSet};
use ruff_python_ast::statement_visitor::{self, StatementVisitor};
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, ExprCall, InterpolatedStringElement, Operator, Stmt};
use ruff_text_size::Ranged;
use smallvec::{SmallVec, smallvec};

use super::dangers::{self, Danger};
use super::{MAX_NESTING, Report, position};
use crate::files::holds_credentials;
use crate::text::{list, listed, quote};

/// How far a chain of attributes or of joined strings is followed.
const MAX_STEPS: usize = 12;
const MAX_MEANINGS: usize = 16;
const MAX_TEXT_BYTES: usize = 1024;
/// Calls that take a file's name without touching the file.
const HARMLESS_CALLS: &str = "print len repr startswith endswith append add count find index replace split strip \
    removeprefix removesuffix get debug info warning error exists isfile fnmatch";
/// Calls that may be given a module without its contents getting out of sight.
const INSPECTING_CALLS: &str = "getattr hasattr dir help print type";

/// Everything that a name may stand for, as dotted names. Order and scope are ignored, which errs on the safe side.
type Meanings = SmallVec<[String; 2]>;

pub fn check(body: &[Stmt], source: &str, imports: Option<&[String]>, report: &mut Report) {
    let mut walk = Walk {
        source,
        imports,
        report,
        aliases: HashMap::default(),
        starred: Vec::new(),
        texts: HashMap::default(),
        shadowed: HashSet::default(),
        deleted: HashSet::default(),
        depth: 0,
    };
    Bindings(&mut walk).visit_body(body);
    for statement in body {
        walk.visit_stmt(statement);
        match statement {
            Stmt::FunctionDef(function) => walk.shadowed.extend([function.name.as_str()]),
            Stmt::ImportFrom(from) => {
                walk.shadowed.extend(from.names.iter().map(|a| a.asname.as_ref().unwrap_or(&a.name).as_str()))
            }
            _ => {}
        }
    }
}

struct Walk<'a> {
    source: &'a str,
    imports: Option<&'a [String]>,
    report: &'a mut Report,
    aliases: HashMap<&'a str, Meanings>,
    /// Modules imported with `*`.
    starred: Vec<String>,
    /// Variables that hold known text.
    texts: HashMap<&'a str, String>,
    /// Names that the module has surely bound by now, such as `compile` after `from re import compile`.
    shadowed: HashSet<&'a str>,
    deleted: HashSet<&'a str>,
    depth: usize,
}

/// The first pass: imports and plain aliases, wherever they stand.
struct Bindings<'w, 'a>(&'w mut Walk<'a>);

impl<'a> StatementVisitor<'a> for Bindings<'_, 'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        let walk = &mut *self.0;
        match statement {
            Stmt::Import(import) => import.names.iter().for_each(|alias| {
                let name = walk.import(&alias.name, statement);
                if let Some(short) = &alias.asname {
                    walk.bind(short, name, statement);
                } else if let Some(first) = alias.name.split('.').next() {
                    walk.bind(first, dangers::join(None, first), statement);
                }
            }),
            Stmt::ImportFrom(from) => from.names.iter().for_each(|alias| {
                let module = from.module.as_deref().unwrap_or_default();
                if &alias.name == "*" {
                    let module = walk.import(module, statement);
                    if walk.starred.len() >= MAX_MEANINGS {
                        walk.refuse(Danger::Dynamic, "import *", statement);
                    } else if !walk.starred.contains(&module) {
                        walk.starred.push(module);
                    }
                } else {
                    let name = walk.import(&format!("{module}.{}", alias.name), statement);
                    walk.bind(alias.asname.as_ref().unwrap_or(&alias.name), name, statement);
                }
            }),
            Stmt::Assign(assign) => {
                let meanings = walk
                    .meanings(&assign.value, 0)
                    .into_iter()
                    .filter(|name| !name.starts_with("builtins.") || name == "builtins.getattr");
                let targets = || assign.targets.iter().filter_map(Expr::as_name_expr);
                meanings.for_each(|name| targets().for_each(|target| walk.bind(&target.id, name.clone(), statement)));
            }
            Stmt::Delete(delete) => walk.deleted.extend(delete.targets.iter().flat_map(names_in)),
            _ => {}
        }
        statement_visitor::walk_stmt(self, statement);
    }
}

impl<'a> Visitor<'a> for Walk<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        if let Stmt::Assign(assign) = statement
            && let [Expr::Name(target)] = assign.targets.as_slice()
        {
            self.visit_base(&assign.value);
            self.texts.extend(self.text(&assign.value, 0).map(|text| (target.id.as_str(), text)));
        } else if !self.report.is_full() {
            let (target, values) = match statement {
                Stmt::AnnAssign(assign) => (Some(&assign.target), assign.value.as_deref().map(std::slice::from_ref)),
                Stmt::For(each) => (Some(&each.target), each.iter.as_list_expr().map(|list| &*list.elts)),
                _ => (None, None),
            };
            let mut texts = values.into_iter().flatten().filter_map(|value| self.text(value, 0));
            let worst = texts.find(|text| holds_credentials(Path::new(text)));
            self.texts.extend(target.and_then(|target| target.as_name_expr()).map(|name| name.id.as_str()).zip(worst));
            visitor::walk_stmt(self, statement);
        }
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        if let Some(module) = self.visit_base(expr).iter().find(|name| dangers::is_mixed_module(name)) {
            self.refuse(Danger::Dynamic, &format!("{module} as a value"), expr);
        }
    }
}

impl<'a> Walk<'a> {
    /// Visits an expression in a place where a module may stand.
    fn visit_base(&mut self, expr: &'a Expr) -> Meanings {
        let meanings = self.meanings(expr, 0);
        meanings.iter().for_each(|name| self.check_name(name, expr));
        if self.depth > MAX_NESTING && !expr.is_bin_op_expr() {
            self.report.unreadable("syntax", "the code is nested too deeply");
            return meanings;
        }
        let nests = usize::from(!expr.is_bin_op_expr());
        self.depth += nests;
        match expr {
            Expr::Attribute(attribute) => {
                let parents = self.visit_base(&attribute.value);
                self.check_attribute(&attribute.attr, &parents, expr);
            }
            Expr::Call(call) => self.visit_call(call, expr),
            Expr::BinOp(operation) => {
                if operation.op == Operator::Div {
                    self.check_path(expr, true);
                }
                // A long sum nests to the left, and each level of the library's walk takes a large frame.
                let mut left = expr;
                while let Expr::BinOp(operation) = left {
                    self.visit_expr(&operation.right);
                    left = &operation.left;
                }
                self.visit_expr(left);
            }
            Expr::Subscript(subscript) => {
                let key = self.text(&subscript.slice, 0);
                let scope = subscript.value.as_call_expr().map(|call| self.meanings(&call.func, 0)).unwrap_or_default();
                let is_scope = scope.iter().any(|name| listed("builtins.globals builtins.locals", name));
                if key
                    .as_deref()
                    .map_or(is_scope, |key| key == "__builtins__" || (is_scope && dangers::is_mixed_module(key)))
                {
                    self.refuse(Danger::Dynamic, "looking a name up by text", expr);
                }
                visitor::walk_expr(self, expr);
            }
            _ => visitor::walk_expr(self, expr),
        }
        self.depth -= nests;
        meanings
    }

    fn visit_call(&mut self, call: &'a ExprCall, expr: &'a Expr) {
        let called = self.visit_base(&call.func);
        let builtin = |names: &str| {
            called.iter().any(|name| name.strip_prefix("builtins.").is_some_and(|name| listed(names, name)))
        };
        let (inspects, gets) = (builtin(INSPECTING_CALLS), builtin("getattr"));
        let last_name = match &*call.func {
            Expr::Attribute(attribute) => attribute.attr.as_str(),
            other => other.as_name_expr().map_or("", |name| name.id.as_str()),
        };
        let on_path =
            call.func.as_attribute_expr().and_then(|method| method.value.as_call_expr()).is_some_and(is_path_builder);
        if on_path && (last_name == "rename" || (last_name == "replace" && call.arguments.len() == 1)) {
            self.refuse(Danger::Destructive, last_name, expr);
        }
        let keywords = call.arguments.keywords.iter().map(|keyword| &keyword.value);
        for (position, argument) in call.arguments.args.iter().chain(keywords).enumerate() {
            if !listed(HARMLESS_CALLS, last_name) {
                self.check_path(
                    argument,
                    ["open", "Path", "read", "load", "copy"].iter().any(|verb| last_name.starts_with(verb)),
                );
            }
            if position > 0 || !inspects {
                self.visit_expr(argument);
                continue;
            }
            let parents = self.visit_base(argument);
            match call.arguments.args.get(1).and_then(|name| self.literal(name)) {
                Some(attribute) if gets => self.check_attribute(&attribute, &parents, expr),
                None if gets && parents.iter().any(|name| dangers::is_mixed_module(name)) => {
                    self.refuse(Danger::Dynamic, "getattr with a computed name", expr);
                }
                _ => {}
            }
        }
    }

    fn check_name(&mut self, name: &str, place: &impl Ranged) {
        let is_granted = || self.imports.into_iter().flatten().any(|module| dangers::is_within(name, module));
        if let Some(danger) = dangers::of_name(name).filter(|danger| *danger != Danger::Client || !is_granted()) {
            self.refuse(danger, name.trim_start_matches("builtins."), place);
        }
    }

    fn check_attribute(&mut self, attribute: &str, parents: &Meanings, place: &Expr) {
        let opens_module = attribute == "__dict__" && parents.iter().any(|name| dangers::is_mixed_module(name));
        let opens_builtins = attribute == "__self__" && parents.iter().any(|name| name.starts_with("builtins."));
        if let Some(danger) =
            dangers::of_attribute(attribute).or((opens_module || opens_builtins).then_some(Danger::Dynamic))
        {
            self.refuse(danger, attribute, place);
        }
    }

    /// Text with a space in it is taken for words. So is a bare name such as `meta.key`, unless the call opens files.
    fn check_path(&mut self, expr: &Expr, opens: bool) {
        let is_path = |text: &String| {
            (opens || text.contains('/') || text.starts_with('.')) && !text.contains(char::is_whitespace)
        };
        if let Some(path) = self.text(expr, 0).filter(|text| is_path(text) && holds_credentials(Path::new(text))) {
            self.refuse(Danger::Credentials, &path, expr);
        }
    }

    fn import(&mut self, dotted: &str, place: &Stmt) -> String {
        if let Some(allowed) = self.imports
            && !dangers::is_within(dotted, "__future__")
            && !allowed.iter().any(|module| dangers::is_within(dotted, module))
        {
            self.report.refuse("imports", format!("{} may not be imported; allowed: {}", quote(dotted), list(allowed)));
        }
        let name = dotted
            .split('.')
            .take(MAX_STEPS)
            .fold(None, |parent: Option<String>, part| Some(dangers::join(parent.as_deref(), part)));
        let name = name.unwrap_or_default();
        self.check_name(&name, place);
        name
    }

    fn bind(&mut self, name: &'a str, meaning: String, place: &Stmt) {
        let meanings = self.aliases.entry(name).or_default();
        if meanings.contains(&meaning) {
        } else if meanings.len() < MAX_MEANINGS {
            meanings.push(meaning);
        } else if dangers::is_mixed_module(&meaning) {
            self.refuse(Danger::Dynamic, &format!("{meaning} as a value"), place);
        }
    }

    fn meanings(&self, expr: &Expr, steps: usize) -> Meanings {
        let below = |parent: &Expr, attribute: &str| {
            let parents = if steps < MAX_STEPS { self.meanings(parent, steps + 1) } else { Meanings::new() };
            let known = parents.iter().filter(|parent| parent.len() < MAX_TEXT_BYTES);
            known.map(|parent| dangers::join(Some(parent), attribute)).collect()
        };
        match expr {
            Expr::Name(name) if name.ctx.is_load() => self.meanings_of(&name.id),
            Expr::Attribute(attribute) => below(&attribute.value, &attribute.attr),
            Expr::Call(call) => match (&*call.arguments.args, &*call.func) {
                ([parent, name, ..], Expr::Name(_) | Expr::Attribute(_)) if steps < MAX_STEPS => {
                    let name = self
                        .literal(name)
                        .filter(|_| self.meanings(&call.func, MAX_STEPS - 1).iter().any(|f| f == "builtins.getattr"));
                    name.map(|name| below(parent, &name)).unwrap_or_default()
                }
                _ => Meanings::new(),
            },
            _ => Meanings::new(),
        }
    }

    fn meanings_of(&self, name: &str) -> Meanings {
        let mut meanings = match self.aliases.get(name) {
            Some(known) => known.clone(),
            // A notebook keeps the imports of earlier cells.
            None if listed("os sys shutil subprocess __builtins__", name) => smallvec![dangers::join(None, name)],
            None => Meanings::new(),
        };
        meanings.extend(self.starred.iter().map(|module| dangers::join(Some(module), name)));
        if !self.shadowed.contains(name) || self.deleted.contains(name) {
            meanings.push(format!("builtins.{name}"));
        }
        meanings
    }

    /// Text that no variable can change.
    fn literal(&self, expr: &Expr) -> Option<String> {
        expr.as_string_literal_expr().map(|text| text.value.to_str().to_owned())
    }

    /// The text of an expression as far as it is known, with `_` for the parts that are not.
    fn text(&self, expr: &Expr, steps: usize) -> Option<String> {
        let part = |expr: &Expr| (steps < MAX_STEPS).then(|| self.text(expr, steps + 1)).flatten();
        let joined = |parts: &mut dyn Iterator<Item = Option<String>>, separator| {
            let parts: Vec<_> = parts.take(MAX_STEPS).collect();
            parts
                .iter()
                .any(Option::is_some)
                .then(|| parts.iter().map(|part| part.as_deref().unwrap_or("_")).collect::<Vec<_>>().join(separator))
        };
        let text = match expr {
            Expr::StringLiteral(text) if text.value.len() <= MAX_TEXT_BYTES => self.literal(expr),
            Expr::BytesLiteral(bytes) => String::from_utf8(bytes.value.bytes().take(MAX_TEXT_BYTES + 1).collect()).ok(),
            Expr::Name(name) => self.texts.get(name.id.as_str()).cloned(),
            Expr::BinOp(sum) if matches!(sum.op, Operator::Add | Operator::Div) => joined(
                &mut [part(&sum.left), part(&sum.right)].into_iter(),
                if sum.op == Operator::Div { "/" } else { "" },
            ),
            Expr::BinOp(format) if format.op == Operator::Mod => part(&format.left),
            Expr::Call(call) if call.func.as_attribute_expr().is_some_and(|method| &method.attr == "format") => {
                part(&call.func.as_attribute_expr()?.value)
            }
            Expr::FString(string) => {
                let mut parts = string.value.elements().map(|element| match element {
                    InterpolatedStringElement::Literal(literal) => Some(literal.value.to_string()),
                    InterpolatedStringElement::Interpolation(value) => part(&value.expression),
                });
                joined(&mut parts, "")
            }
            Expr::Call(call) if is_path_builder(call) => joined(&mut call.arguments.args.iter().map(part), "/"),
            _ => None,
        };
        text.filter(|text| text.len() <= MAX_TEXT_BYTES)
    }

    fn refuse(&mut self, danger: Danger, what: &str, place: &impl Ranged) {
        if !self.report.is_full() {
            let ((check, effect), (line, _)) = (danger.describe(), position(self.source, place.start().to_usize()));
            self.report.refuse(check, format!("line {line}: {} {effect}", quote(what)));
        }
    }
}

fn is_path_builder(call: &ExprCall) -> bool {
    match &*call.func {
        Expr::Attribute(function) => listed("join joinpath Path", &function.attr),
        other => other.as_name_expr().is_some_and(|function| listed("join Path", &function.id)),
    }
}

fn names_in(target: &Expr) -> Vec<&str> {
    match target {
        Expr::Name(name) => vec![name.id.as_str()],
        Expr::Tuple(tuple) => tuple.elts.iter().flat_map(names_in).collect(),
        Expr::List(list) => list.elts.iter().flat_map(names_in).collect(),
        _ => Vec::new(),
    }
}
