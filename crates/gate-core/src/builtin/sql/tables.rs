//! Which tables a query may name.

use foldhash::HashSet;
use sqlparser::ast::{Ident, ObjectName};

use super::{Dialect, Report, Settings};
use crate::stages::scope::Scope;
use crate::text::{list, quote};

/// Names are kept as their parts, in the case that the database would look them up in.
#[derive(Debug)]
pub struct Tables {
    dialect: Dialect,
    default_schema: Vec<String>,
    allowed: Option<HashSet<Vec<String>>>,
    written: String,
}

impl Tables {
    pub fn new(settings: &Settings) -> Self {
        let dialect = settings.dialect;
        let parts = |name: &str| -> Vec<String> {
            let ident = |part: &str| match part.trim_matches(['"', '`', '[', ']']) {
                bare if bare == part => Ident::new(part),
                bare => Ident::with_quote('"', bare),
            };
            name.split('.').map(|part| fold(&ident(part), dialect)).collect()
        };
        let default_schema = settings.default_schema.as_deref().map(parts).unwrap_or_default();
        let qualified = |entry: &String| qualify(parts(entry), &default_schema);
        let allowed = settings.tables.as_ref().map(|tables| tables.iter().map(qualified).collect());
        Self { dialect, allowed, written: list(settings.tables.iter().flatten()), default_schema }
    }

    pub fn check(&self, name: &ObjectName, scope: &Scope, report: &mut Report) {
        let shown = || quote(&name.to_string());
        let idents: Option<Vec<_>> = name.0.iter().map(|part| part.as_ident()).collect();
        let is_file = |ident: &&Ident| {
            ident.value.starts_with('@') || (ident.quote_style.is_some() && is_file_name(&ident.value))
        };
        let Some(idents) = idents.filter(|idents| !idents.iter().any(is_file)) else {
            return report.refuse("tables", format!("{} is a file or a computed name, not a table", shown()));
        };
        if self.allowed.is_none() && !scope.limits_tables() {
            return;
        }
        let mut parts =
            qualify(idents.into_iter().map(|ident| fold(ident, self.dialect)).collect(), &self.default_schema);
        let in_scope = !scope.limits_tables()
            || parts.split_first().filter(|(_, table)| !table.is_empty()).is_some_and(|(database, table)| {
                scope.allows(Some(&database.to_lowercase()), Some(&table.join(".").to_lowercase()))
            });
        if !in_scope {
            report.refuse("data_scope", scope.refusal(&name.to_string()));
        }
        let Some(allowed) = self.allowed.as_ref().filter(|allowed| !allowed.contains(&parts)) else { return };
        parts.pop();
        parts.push("*".into());
        if !allowed.contains(&parts) {
            report.refuse("tables", format!("the table {} is not allowed; allowed: {}", shown(), self.written));
        }
    }
}

fn qualify(parts: Vec<String>, default_schema: &[String]) -> Vec<String> {
    if parts.len() == 1 && !default_schema.is_empty() { [default_schema, &parts].concat() } else { parts }
}

/// Only ASCII is folded, since databases differ on the rest. Where quotes make case count, it is kept.
pub fn fold(ident: &Ident, dialect: Dialect) -> String {
    match (dialect, ident.quote_style) {
        (Dialect::Postgres | Dialect::Snowflake, Some(_)) => ident.value.clone(),
        (Dialect::Snowflake, None) => ident.value.to_ascii_uppercase(),
        _ => ident.value.to_ascii_lowercase(),
    }
}

/// DuckDB reads `FROM 'data.csv'` from disk.
fn is_file_name(name: &str) -> bool {
    let ending = name.rsplit_once('.').map(|(_, ending)| ending.to_ascii_lowercase());
    name.contains("://")
        || ending.is_some_and(|ending| crate::text::listed("csv tsv json jsonl ndjson parquet gz zst xlsx db", &ending))
}
