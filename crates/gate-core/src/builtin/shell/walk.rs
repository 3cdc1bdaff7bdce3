//! Walks a script's syntax tree to every simple command in it.

use brush_parser::ast::{
    AndOr, AndOrList, Assignment, AssignmentName, AssignmentValue, BinaryPredicate as Test, Command,
    CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList, ExtendedTestExpr, IoFileRedirectKind as Kind,
    IoFileRedirectTarget as Target, IoHereDocument, IoRedirect, Pipeline, RedirectList, SimpleCommand, UnaryPredicate,
};

use super::parse::with_parsed;
use super::variables::Variables;
use super::word::{Quoting, Word};
use super::writes::Places;
use super::{Report, Shell, World};

use crate::text::printable;

const MAX_DEPTH: usize = 64;
/// Nested scripts are parsed again at each level; this bounds the total, as a multiple of the line's length.
const WORK_PER_BYTE: usize = 32;

pub struct Walk<'a> {
    pub shell: &'a Shell,
    pub report: &'a mut Report,
    pub places: Places<'a>,
    pub variables: Variables,
    depth: usize,
    work_left: usize,
    trusts_arithmetic: bool,
}

impl<'a> Walk<'a> {
    pub fn new(shell: &'a Shell, world: &'a World<'a>, size: usize, report: &'a mut Report) -> Self {
        let (places, work_left) = (Places::new(world), (size + 8192) * WORK_PER_BYTE);
        Self { shell, report, places, variables: Variables::default(), depth: 0, work_left, trusts_arithmetic: true }
    }

    pub fn script(&mut self, text: &str) {
        let walked = self.spend(text.len()).and_then(|()| {
            with_parsed(text, |parsed| {
                let outer = std::mem::replace(&mut self.trusts_arithmetic, !parsed.has_spaced_parentheses);
                parsed.program.complete_commands.iter().for_each(|list| self.list(list));
                self.trusts_arithmetic = outer;
            })
        });
        if let Err(cause) = walked {
            self.unreadable(&cause);
        }
    }

    pub fn argument_vector(&mut self, words: &[&str]) {
        // A tool may as well join the list and hand it to a shell.
        if words.first().is_none_or(|program| program.contains(char::is_whitespace)) {
            return self.unreadable("a list must begin with a program's name");
        }
        self.run(&words.iter().map(|word| Word::literal(word)).collect::<Vec<_>>());
    }

    pub fn finish(mut self) {
        self.check_arithmetic();
        self.check_loops();
    }

    pub fn unreadable(&mut self, cause: &str) {
        let cause: String = printable(cause).chars().take(200).collect();
        self.report.unreadable("syntax", format!("the command cannot be checked: {cause}"));
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        let left = self.work_left.checked_sub(bytes + 1);
        self.work_left = left.unwrap_or(0);
        left.map(drop).ok_or_else(|| "its substitutions are too intricate".to_owned())
    }

    pub fn nested(&mut self, walk: impl FnOnce(&mut Self)) {
        if self.depth >= MAX_DEPTH {
            return self.unreadable("it is nested too deeply");
        }
        self.depth += 1;
        if !self.report.is_full() {
            walk(self);
        }
        self.depth -= 1;
    }

    /// A `cd` in there does not outlast it.
    pub fn subshell(&mut self, walk: impl FnOnce(&mut Self)) {
        let folders = self.places.folders.clone();
        self.nested(walk);
        self.places.folders = folders;
    }

    fn list(&mut self, list: &CompoundList) {
        list.0.iter().for_each(|item| self.and_or(&item.0));
    }

    /// After `cd x &&`, the folder is surely `x`. Anywhere else, the `cd` may have failed or been skipped.
    fn and_or(&mut self, list: &AndOrList) {
        let mut possible = self.places.folders.clone();
        self.pipeline(&list.first);
        for next in &list.additional {
            possible = possible.union(&self.places.folders);
            match next {
                AndOr::And(pipeline) => self.pipeline(pipeline),
                AndOr::Or(pipeline) => {
                    self.places.folders = possible.clone();
                    self.pipeline(pipeline);
                    self.places.folders = possible.union(&self.places.folders);
                }
            }
        }
        self.places.folders = possible.union(&self.places.folders);
    }

    fn pipeline(&mut self, pipeline: &Pipeline) {
        let mut possible = self.places.folders.clone();
        for command in &pipeline.seq {
            self.nested(|walk| walk.command(command));
            if pipeline.bang || pipeline.seq.len() > 1 {
                possible = possible.union(&self.places.folders);
                self.places.folders = possible.clone();
            }
        }
    }

    fn command(&mut self, command: &Command) {
        let redirects = |walk: &mut Self, list: &Option<RedirectList>| {
            list.iter().flat_map(|list| &list.0).for_each(|r| walk.redirect(r))
        };
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, list) => {
                redirects(self, list);
                self.compound(compound);
            }
            Command::ExtendedTest(test, list) => {
                redirects(self, list);
                self.test(&test.expr);
            }
            Command::Function(_) => {
                self.report.refuse("programs", "the command defines a function; run its body directly")
            }
        }
    }

    fn compound(&mut self, compound: &CompoundCommand) {
        match compound {
            CompoundCommand::Arithmetic(_) if !self.trusts_arithmetic => {
                self.unreadable("remove the doubled parentheses")
            }
            CompoundCommand::Arithmetic(command) => self.arithmetic(&command.expr.value),
            CompoundCommand::ArithmeticForClause(clause) => {
                self.declare_counter(clause.initializer.as_ref().map_or("", |start| &start.value));
                let parts = [&clause.initializer, &clause.condition, &clause.updater];
                parts.into_iter().flatten().for_each(|part| self.arithmetic(&part.value));
                self.repeat(&[&clause.body.list]);
            }
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(subshell) => self.subshell(|walk| walk.list(&subshell.list)),
            CompoundCommand::ForClause(clause) => {
                let values =
                    clause.values.as_ref().map(|words| words.iter().map(|word| self.word(&word.value)).collect());
                values
                    .unwrap_or_else(|| vec![Word::anything()])
                    .iter()
                    .for_each(|value| self.assign(&clause.variable_name, value));
                self.repeat(&[&clause.body.list]);
            }
            CompoundCommand::CaseClause(clause) => {
                self.word(&clause.value.value);
                for case in &clause.cases {
                    case.patterns.iter().for_each(|pattern| drop(self.word(&pattern.value)));
                    case.cmd.iter().for_each(|list| self.list(list));
                }
            }
            CompoundCommand::IfClause(clause) => {
                let elses = clause.elses.iter().flatten().flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then].into_iter().chain(elses).for_each(|list| self.list(list));
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.repeat(&[&clause.0, &clause.1.list])
            }
            CompoundCommand::Coprocess(_) => self.unreadable("it starts a coprocess"),
        }
    }

    fn repeat(&mut self, lists: &[&CompoundList]) {
        self.places.loops += 1;
        lists.iter().for_each(|list| self.list(list));
        self.places.loops -= 1;
    }

    fn test(&mut self, test: &ExtendedTestExpr) {
        match test {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                self.nested(|walk| [left, right].into_iter().for_each(|side| walk.test(side)));
            }
            ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => {
                self.nested(|walk| walk.test(inner))
            }
            ExtendedTestExpr::UnaryTest(predicate, operand) => {
                let operand = self.word(&operand.value);
                if matches!(
                    predicate,
                    UnaryPredicate::ShellVariableIsSetAndAssigned | UnaryPredicate::ShellVariableIsSetAndNameRef
                ) {
                    self.variable_name(&operand);
                }
            }
            ExtendedTestExpr::BinaryTest(predicate, left, right) => {
                use Test::{
                    ArithmeticEqualTo as Eq, ArithmeticGreaterThan as Gt, ArithmeticGreaterThanOrEqualTo as Ge,
                    ArithmeticLessThan as Lt, ArithmeticLessThanOrEqualTo as Le, ArithmeticNotEqualTo as Ne,
                };
                for side in [left, right] {
                    match predicate {
                        Eq | Ne | Lt | Le | Gt | Ge => self.arithmetic(side.value.trim_matches('"')),
                        // A pattern may hold `(` and `|`, but nothing that runs.
                        Test::StringMatchesRegex
                            if !side.value.contains(['`', '<', '>'])
                                && !side.value.trim_end_matches('$').contains('$') => {}
                        _ => drop(self.word(&side.value)),
                    }
                }
            }
        }
    }

    fn simple(&mut self, command: &SimpleCommand) {
        let mut words = Vec::new();
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            match item {
                Item::AssignmentWord(assignment, _) => self.assignment(assignment),
                other => self.item(other, &mut words),
            }
        }
        words.extend(command.word_or_name.as_ref().map(|name| self.word(&name.value)));
        command.suffix.iter().flat_map(|suffix| &suffix.0).for_each(|item| self.item(item, &mut words));
        self.run(&words);
    }

    fn item(&mut self, item: &Item, words: &mut Vec<Word>) {
        match item {
            Item::IoRedirect(redirect) => self.redirect(redirect),
            Item::Word(word) | Item::AssignmentWord(_, word) => words.push(self.word(&word.value)),
            Item::ProcessSubstitution(_, subshell) => {
                self.subshell(|walk| walk.list(&subshell.list));
                words.push(Word::literal("/dev/fd/63"));
            }
        }
    }

    fn assignment(&mut self, assignment: &Assignment) {
        let name = match &assignment.name {
            AssignmentName::VariableName(name) => name,
            AssignmentName::ArrayElementName(name, index) => {
                self.arithmetic(index);
                name
            }
        };
        let values = match &assignment.value {
            AssignmentValue::Scalar(value) => vec![value],
            AssignmentValue::Array(items) => {
                items.iter().filter_map(|(index, _)| index.as_ref()).for_each(|index| self.arithmetic(&index.value));
                self.assign(name, &Word::literal(""));
                items.iter().map(|(_, value)| value).collect()
            }
        };
        for value in values {
            let value = self.word(&value.value);
            self.assign(name, &value);
        }
    }

    fn redirect(&mut self, redirect: &IoRedirect) {
        match redirect {
            IoRedirect::File(_, _, Target::Fd(_)) => {}
            IoRedirect::File(_, _, Target::ProcessSubstitution(_, subshell)) => {
                self.subshell(|walk| walk.list(&subshell.list))
            }
            IoRedirect::File(_, kind, Target::Filename(file) | Target::Duplicate(file)) => {
                let file = self.word(&file.value);
                let is_descriptor =
                    file.fixed().is_some_and(|text| text.trim_end_matches('-').bytes().all(|b| b.is_ascii_digit()));
                match kind {
                    Kind::DuplicateInput | Kind::DuplicateOutput if is_descriptor => {}
                    Kind::Read | Kind::DuplicateInput => self.redirect_input(&file),
                    // Bash expands the target of `>&` a second time.
                    Kind::DuplicateOutput if file.text.contains(['$', '`', '(']) => {
                        self.unreadable("write `&>` for `>&`")
                    }
                    _ => self.write(&file),
                }
            }
            IoRedirect::OutputAndError(file, _) => {
                let file = self.word(&file.value);
                self.write(&file);
            }
            IoRedirect::HereString(_, text) => drop(self.word(&text.value)),
            IoRedirect::HereDocument(_, document) => self.here_document(document),
        }
    }

    fn here_document(&mut self, document: &IoHereDocument) {
        let (tag, body) = (&document.here_end.value, &document.doc.value);
        let end = tag.replace(['\'', '"', '\\'], "");
        // Unlike the parser, bash joins continued lines first, and inside `$(...)` also ends at a line such as `EOF)`.
        let body = if document.requires_expansion { body.replace("\\\n", "") } else { body.clone() };
        let could_end = |line: &str| {
            line.trim_start_matches('\t').strip_prefix(&end).is_some_and(|rest| rest.is_empty() || rest.contains(')'))
        };
        if tag.contains(['$', '`']) || body.split('\n').any(could_end) || !(body.is_empty() || body.ends_with('\n')) {
            self.unreadable("shells could disagree on where its here-document ends");
        } else if document.requires_expansion {
            self.read_word(&body, Quoting::HereDocument);
        }
    }
}
