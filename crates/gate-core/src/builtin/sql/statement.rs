//! Walks a statement: what it does, and every table and function in it.

use std::ops::ControlFlow::{self, Break, Continue};

use foldhash::HashMap;
use sqlparser::ast::{
    AccessExpr, BinaryOperator, Delete, Expr, FromTable, Ident, Insert, MergeAction, ObjectName, ObjectType,
    OnConflict, OnConflictAction, OnInsert, OutputClause, PipeOperator, Query, Select, SetExpr, SetOperator,
    SqliteOnConflict, Statement, TableFactor, TableObject, Visit, Visitor,
};

use super::{Dialect, Kind, Report, Sql, functions, tables, tautology};
use crate::stages::scope::Scope;
use crate::text::{listed, quote};

/// T-SQL needs no `;` between statements, so `SELECT 1 DELETE FROM t` is two, where our parser sees an alias.
const STATEMENT_WORDS: &str = "delete update insert drop exec execute shutdown";
const MORE_STATEMENT_WORDS: &str = "alter backup begin checkpoint commit create dbcc declare deny grant kill merge \
    reconfigure restore revert revoke rollback setuser truncate use waitfor";

pub fn check(statement: &Statement, sql: &Sql, scope: &Scope, report: &mut Report) {
    let mut statement = statement;
    while let Statement::Explain { statement: explained, .. } = statement {
        statement = explained;
    }
    let main = match statement {
        Statement::Query(query) => match &*query.body {
            SetExpr::Insert(main) | SetExpr::Update(main) | SetExpr::Delete(main) | SetExpr::Merge(main) => main,
            _ => statement,
        },
        _ => statement,
    };
    let checks_tables = sql.settings.tables.is_some() || scope.limits_tables();
    let mut walk = Walk { sql, scope, report, checks_tables, top: [statement, main], frames: Vec::new(), skip: false };
    let _ = statement.visit(&mut walk);
}

struct Walk<'a> {
    sql: &'a Sql,
    scope: &'a Scope,
    report: &'a mut Report,
    checks_tables: bool,
    /// The statement, and the write that follows its `WITH`.
    top: [&'a Statement; 2],
    frames: Vec<Frame>,
    /// The next relation is a function's name, and has been checked.
    skip: bool,
}

/// The CTEs of one enclosing query.
#[derive(Default)]
struct Frame {
    positions: HashMap<String, usize>,
    /// Each CTE's query, and whether it can name itself.
    bodies: Vec<(*const Query, bool)>,
    finished: usize,
    visible: usize,
}

impl Visitor for Walk<'_> {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        if !self.top.iter().any(|top| std::ptr::eq(*top, statement)) {
            self.report.refuse("statements", "the query has a write inside it; send that as a statement of its own");
        }
        match statement {
            Statement::Query(_)
            | Statement::ExplainTable { .. }
            | Statement::ShowTables { .. }
            | Statement::ShowColumns { .. } => {}
            Statement::Insert(insert) => self.insert(insert),
            Statement::Update(update) => {
                self.write(Kind::Update, update.output.as_ref());
                self.target(&update.table.relation);
                self.filtered(update.selection.as_ref());
            }
            Statement::Delete(delete) => self.delete(delete),
            Statement::Merge(merge) => {
                self.write(Kind::Merge, merge.output.as_ref());
                self.target(&merge.table);
                self.filtered(Some(&merge.on));
                if merge.clauses.iter().any(|clause| matches!(clause.action, MergeAction::Delete { .. })) {
                    self.needs(Kind::Delete);
                }
            }
            Statement::Truncate(truncate) => {
                self.needs(Kind::Truncate);
                self.unlisted(truncate.cascade.is_some(), "CASCADE");
                truncate.table_names.iter().for_each(|target| self.table(&target.name));
            }
            Statement::Drop {
                object_type: ObjectType::Table | ObjectType::View | ObjectType::Index,
                names,
                cascade,
                ..
            } => {
                self.needs(Kind::Drop);
                self.unlisted(*cascade, "CASCADE");
                names.iter().for_each(|name| self.table(name));
            }
            Statement::CreateTable(_) | Statement::CreateView(_) | Statement::CreateIndex(_) => {
                self.needs(Kind::Create);
                self.unlisted(true, "CREATE");
            }
            Statement::AlterTable(_) => {
                self.needs(Kind::Alter);
                self.unlisted(true, "ALTER");
            }
            _ => {
                self.report.refuse("statements", "this kind of statement is never allowed; use SELECT");
                return Break(());
            }
        }
        Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if let Some(parent) = self.frames.last_mut()
            && let Some((body, sees_itself)) = parent.bodies.get(parent.finished)
            && std::ptr::eq(*body, query)
        {
            parent.visible = parent.finished + usize::from(*sees_itself);
        }
        let mut frame = Frame::default();
        for (position, (with, cte)) in
            query.with.iter().flat_map(|w| w.cte_tables.iter().map(move |cte| (w, cte))).enumerate()
        {
            let implied = matches!(self.sql.settings.dialect, Dialect::Sqlite | Dialect::Mssql | Dialect::Snowflake);
            let is_recursive = (with.recursive || implied) && matches!(*cte.query.body, SetExpr::SetOperation { .. });
            frame.bodies.push((&raw const *cte.query, is_recursive));
            frame.positions.entry(self.cte_name(&cte.alias.name)).or_insert(position);
        }
        self.frames.push(frame);

        if !query.locks.is_empty() && !self.grants(Kind::Update) {
            self.report.refuse("statements", "the query would lock rows; remove FOR UPDATE or FOR SHARE");
        }
        if query.settings.is_some() {
            self.report.refuse("functions", "the query would change server settings");
        }
        for operator in &query.pipe_operators {
            match operator {
                PipeOperator::Union { .. } => self.union(),
                PipeOperator::Call { function, .. } => self.table_function(&function.name),
                _ => {}
            }
        }
        self.body(&query.body);
        Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.frames.pop();
        if let Some(parent) = self.frames.last_mut()
            && parent.bodies.get(parent.finished).is_some_and(|(body, _)| std::ptr::eq(*body, query))
        {
            parent.finished += 1;
            parent.visible = parent.finished;
        }
        if self.report.is_full() { Break(()) } else { Continue(()) }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        if select.into.is_some() {
            self.report.refuse("statements", "SELECT INTO writes; remove the INTO");
        }
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        match factor {
            TableFactor::Table { name, args: Some(_), .. } => {
                self.table_function(name);
                self.skip = true;
            }
            TableFactor::Function { name, .. }
            | TableFactor::TableFunction { expr: Expr::Function(sqlparser::ast::Function { name, .. }), .. } => {
                self.table_function(name);
            }
            TableFactor::TableFunction { .. } => self.report.refuse("tables", "name the table itself, not TABLE(...)"),
            TableFactor::SemanticView { name, .. } => self.table(name),
            _ => {}
        }
        Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        if !std::mem::take(&mut self.skip) && !self.is_cte(name) {
            self.table(name);
        }
        if self.report.is_full() { Break(()) } else { Continue(()) }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Function(function) => self.function(&function.name),
            Expr::BinaryOp { left, op, right } if self.is_or(op) && tautology::has_true_branch(left, right) => {
                self.report.refuse("always_true", "a branch of an OR is always true; remove it");
            }
            Expr::CompoundIdentifier(parts) => parts.last().into_iter().for_each(|field| self.field(field)),
            Expr::CompoundFieldAccess { access_chain, .. } => access_chain.iter().for_each(|access| {
                if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                    self.field(field);
                }
            }),
            _ => {}
        }
        Continue(())
    }

    fn pre_visit_ident(&mut self, ident: &Ident) -> ControlFlow<()> {
        let dialect = self.sql.settings.dialect;
        if matches!(dialect, Dialect::Mssql | Dialect::Generic)
            && ident.quote_style.is_none()
            && ident.value.len() <= 11
        {
            let word = smol_str::StrExt::to_ascii_lowercase_smolstr(ident.value.as_str());
            if listed(STATEMENT_WORDS, &word) || (dialect == Dialect::Mssql && listed(MORE_STATEMENT_WORDS, &word)) {
                self.report.unreadable(
                    "statements",
                    format!("`{word}` could begin a second statement; quote it if it is a name"),
                );
            }
        }
        Continue(())
    }
}

impl Walk<'_> {
    fn body(&mut self, mut body: &SetExpr) {
        while let SetExpr::SetOperation { left, op, right, .. } = body {
            if *op == SetOperator::Union {
                self.union();
            }
            self.body(right);
            body = left;
        }
        if let SetExpr::Table(table) = body {
            let name = ObjectName::from(table.schema_name.iter().chain(&table.table_name).cloned().collect::<Vec<_>>());
            self.table(&name);
        }
    }

    fn is_or(&self, op: &BinaryOperator) -> bool {
        *op == BinaryOperator::Or
            || (*op == BinaryOperator::StringConcat && self.sql.settings.dialect == Dialect::Mysql)
    }

    fn union(&mut self) {
        if !self.checks_tables {
            self.report
                .refuse("union", "UNION is allowed only where the policy lists the tables; send separate queries");
        }
    }

    fn insert(&mut self, insert: &Insert) {
        self.write(Kind::Insert, insert.output.as_ref());
        match &insert.table {
            TableObject::TableName(name) if insert.multi_table_insert_type.is_none() => self.table(name),
            _ => self.report.refuse("tables", "insert into one table, by its name"),
        }
        let updates = matches!(
            insert.on,
            Some(
                OnInsert::DuplicateKeyUpdate(_)
                    | OnInsert::OnConflict(OnConflict { action: OnConflictAction::DoUpdate(_), .. })
            )
        );
        if updates || insert.replace_into || insert.or == Some(SqliteOnConflict::Replace) {
            self.needs(Kind::Update);
        }
        if insert.overwrite {
            self.needs(Kind::Truncate);
        }
    }

    fn delete(&mut self, delete: &Delete) {
        self.write(Kind::Delete, delete.output.as_ref());
        self.filtered(delete.selection.as_ref());
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
        from.iter().for_each(|source| self.target(&source.relation));
        // `DELETE o FROM orders o` names an alias; any other name there is a table.
        let sources =
            from.iter().flat_map(|source| source.joins.iter().map(|join| &join.relation).chain([&source.relation]));
        let aliases: Vec<_> = sources
            .filter_map(|source| match source {
                TableFactor::Table { alias, .. } => Some(ObjectName::from(vec![alias.as_ref()?.name.clone()])),
                _ => None,
            })
            .take(64)
            .collect();
        delete.tables.iter().filter(|name| !aliases.contains(name)).for_each(|name| self.table(name));
    }

    fn write(&mut self, kind: Kind, output: Option<&OutputClause>) {
        self.needs(kind);
        if let Some(OutputClause::Output { into_table: Some(_), .. }) = output {
            self.report.refuse("statements", "OUTPUT INTO writes to another table; remove the INTO");
        }
    }

    /// What a write changes is a real table, even where a CTE has its name.
    fn target(&mut self, factor: &TableFactor) {
        if let TableFactor::Table { name, .. } = factor {
            self.table(name);
        }
    }

    fn filtered(&mut self, condition: Option<&Expr>) {
        if condition.is_none_or(tautology::is_always_true) {
            self.report.refuse("where", "it would change every row; add a WHERE that picks some");
        }
    }

    fn grants(&self, kind: Kind) -> bool {
        self.sql.settings.statements.contains(&kind)
    }

    fn needs(&mut self, kind: Kind) {
        if !self.grants(kind) {
            let granted = self.sql.settings.statements.iter().filter(|kind| **kind != Kind::Select);
            let allowed: String = granted.map(|kind| format!(", {kind:?}")).collect();
            let [kind, allowed] = [format!("{kind:?}"), allowed].map(|text| text.to_uppercase());
            self.report.refuse("statements", format!("{kind} is not allowed; allowed: SELECT{allowed}"));
        }
    }

    fn unlisted(&mut self, applies: bool, what: &str) {
        if applies && self.checks_tables {
            self.report.refuse("tables", format!("{what} could reach tables that are not allowed"));
        }
    }

    fn table(&mut self, name: &ObjectName) {
        match last_part(name, 0) {
            Some(only) if only == "dual" && name.0.len() == 1 && self.sql.settings.dialect == Dialect::Mysql => {}
            // SQLite's table functions can be used without arguments.
            Some(last) if last.starts_with("pragma_") || listed("fsdir sqlite_dbpage sqlite_dbdata", &last) => {
                self.function(name)
            }
            _ => self.sql.tables.check(name, self.scope, self.report),
        }
    }

    fn table_function(&mut self, name: &ObjectName) {
        self.function(name);
        if name.0.len() > 1 || !last_part(name, 0).is_some_and(|name| functions::is_pure_table(&name)) {
            self.table(name);
        }
    }

    fn function(&mut self, name: &ObjectName) {
        let is_dangerous = last_part(name, 0).is_none_or(|last| {
            functions::is_dangerous(&last, last_part(name, 1).as_deref())
                && !(last == "nextval" && self.grants(Kind::Insert))
        });
        if is_dangerous {
            self.refuse_function(&name.to_string());
        }
    }

    fn field(&mut self, field: &Ident) {
        let calls_by_field = matches!(self.sql.settings.dialect, Dialect::Postgres | Dialect::Generic);
        if calls_by_field && functions::is_dangerous_field(&field.value) {
            self.refuse_function(&field.value);
        }
    }

    fn refuse_function(&mut self, name: &str) {
        self.report.refuse("functions", format!("the function {} reaches beyond the query's tables", quote(name)));
    }

    fn is_cte(&self, name: &ObjectName) -> bool {
        let mut frames = self.frames.iter().filter(|frame| frame.visible > 0).peekable();
        let ([part], Some(_)) = (name.0.as_slice(), frames.peek()) else { return false };
        let Some(name) = part.as_ident().map(|ident| self.cte_name(ident)) else { return false };
        frames.any(|frame| frame.positions.get(&name).is_some_and(|position| *position < frame.visible))
    }

    /// MySQL may tell `Secret` from `secret`, and then the CTE would not hide the table.
    fn cte_name(&self, ident: &Ident) -> String {
        match self.sql.settings.dialect {
            Dialect::Mysql | Dialect::Generic => ident.value.clone(),
            dialect => tables::fold(ident, dialect),
        }
    }
}

fn last_part(name: &ObjectName, back: usize) -> Option<smol_str::SmolStr> {
    let ident = name.0.iter().rev().nth(back)?.as_ident()?;
    Some(smol_str::StrExt::to_ascii_lowercase_smolstr(ident.value.as_str()))
}
