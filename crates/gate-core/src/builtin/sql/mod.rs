//! SQL queries.

mod functions;
mod lexical;
mod limit;
mod statement;
mod tables;
mod tautology;

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use sqlparser::dialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

pub use self::limit::cut_notice;
use self::tables::Tables;
use super::{Contract, OnFail, Report, World, with_stack};
use crate::policy::{Place, Problem};
use crate::text::printable;
use crate::value::Map;

const MAX_QUERY_BYTES: usize = 1 << 20;
/// A chain such as `1+1+...` nests one level for each token.
const STACK_BYTES_PER_TOKEN: usize = 256;

/// Allows one statement, which only reads unless `statements` grants more.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "SqlContract")]
pub struct Settings {
    /// The argument to check.
    arg: String,
    dialect: Dialect,
    /// What is allowed beside reading.
    statements: Vec<Kind>,
    /// The tables that may be used: `orders`, `shop.orders` or `shop.*`.
    tables: Option<Vec<String>>,
    /// The schema of a table that names none, in queries and in `tables`.
    default_schema: Option<String>,
    /// Adds this limit to the query that the tool receives.
    #[schemars(range(min = 1))]
    max_rows: Option<u64>,
    on_fail: OnFail,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            arg: "query".into(),
            dialect: Dialect::Generic,
            statements: Vec::new(),
            tables: None,
            default_schema: None,
            max_rows: None,
            on_fail: OnFail::Block,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Dialect {
    Generic,
    Postgres,
    Mysql,
    Sqlite,
    Mssql,
    Bigquery,
    Snowflake,
}

impl Dialect {
    fn grammar(self) -> &'static dyn dialect::Dialect {
        match self {
            Self::Generic => &dialect::GenericDialect,
            Self::Postgres => &dialect::PostgreSqlDialect {},
            Self::Mysql => &dialect::MySqlDialect {},
            Self::Sqlite => &dialect::SQLiteDialect {},
            Self::Mssql => &dialect::MsSqlDialect {},
            Self::Bigquery => &dialect::BigQueryDialect,
            Self::Snowflake => &dialect::SnowflakeDialect,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "SqlStatement")]
enum Kind {
    Select,
    Insert,
    Update,
    Delete,
    Merge,
    Truncate,
    Drop,
    Create,
    Alter,
}

impl super::Settings for Settings {
    const KEY: &str = "sql";
    const CLASS: &str = "SQLQueryContract";

    fn only_reads(&self) -> bool {
        self.statements.iter().all(|kind| matches!(kind, Kind::Select))
    }

    fn on_fail(&self) -> OnFail {
        self.on_fail
    }

    fn compile(self, place: &Place, _: &Path) -> Result<Box<dyn Contract>, Problem> {
        if self.max_rows == Some(0) {
            return Err(place.join("max_rows").problem("it must be at least 1"));
        }
        if self.max_rows.is_some() && self.arg.contains('.') {
            return Err(place.join("max_rows").problem("a query inside another argument cannot be rewritten"));
        }
        if self.tables.is_some() && self.statements.iter().any(|kind| matches!(kind, Kind::Create | Kind::Alter)) {
            return Err(place.join("statements").problem("`create` and `alter` cannot be held to a list of tables"));
        }
        Ok(Box::new(Sql { tables: Tables::new(&self), settings: self }))
    }
}

#[derive(Debug)]
struct Sql {
    settings: Settings,
    tables: Tables,
}

impl Contract for Sql {
    fn inspect(&self, args: &Map, world: &World, report: &mut Report) {
        let Some(query) = report.text(args, &self.settings.arg) else { return };
        if query.len() > MAX_QUERY_BYTES {
            return report.unreadable("syntax", format!("the query is over {} MiB", MAX_QUERY_BYTES >> 20));
        }
        let checks_tables = self.settings.tables.is_some() || world.scope.limits_tables();
        let parsed = lexical::tokenize(query, self.settings.dialect, checks_tables, report).and_then(|tokens| {
            with_stack(tokens.len() * STACK_BYTES_PER_TOKEN, || self.check(query, tokens, world, report))
        });
        if let Err(error) = parsed {
            let cause = match error {
                ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => shorten(&cause),
                ParserError::RecursionLimitExceeded => "it is nested too deeply".to_owned(),
            };
            let dialect = format!("{:?}", self.settings.dialect).to_lowercase();
            report.unreadable("syntax", format!("the query cannot be parsed as {dialect} SQL: {cause}"));
        }
    }
}

impl Sql {
    fn check(
        &self,
        query: &str,
        tokens: Vec<TokenWithSpan>,
        world: &World,
        report: &mut Report,
    ) -> Result<(), ParserError> {
        let mut parser = Parser::new(self.settings.dialect.grammar()).with_tokens_with_locations(tokens);
        // T-SQL is often written `;WITH ...`.
        while parser.consume_token(&Token::SemiColon) {}
        let statement = parser.parse_statement()?;
        let mut ended = false;
        while parser.consume_token(&Token::SemiColon) {
            ended = true;
        }
        match parser.peek_token_ref() {
            next if next.token == Token::EOF => {}
            _ if ended => report.unreadable("statements", "send one statement at a time"),
            next => return parser.expected_ref("the end of the statement", next),
        }
        statement::check(&statement, self, world.scope, report);

        if let Some(rows) = self.settings.max_rows {
            match limit::apply(query, &statement, &parser.into_tokens(), self.settings.dialect, rows) {
                Ok(limited) => report.limited = limited.map(|query| (self.settings.arg.clone(), query, rows)),
                Err(help) => {
                    report.unreadable("max_rows", format!("the query cannot be limited to {rows} rows; {help}"))
                }
            }
        }
        Ok(())
    }
}

/// The parser quotes the token that it stopped at, which can be a whole document. The position comes last.
fn shorten(cause: &str) -> String {
    let (start, end) = (cause.floor_char_boundary(160), cause.ceil_char_boundary(cause.len().saturating_sub(40)));
    match cause.get(..start).zip(cause.get(end..)) {
        Some((head, tail)) if start < end => printable(&format!("{head}...{tail}")),
        _ => printable(cause),
    }
}
