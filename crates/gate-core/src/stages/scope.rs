//! The data scope: which databases, tables and endpoints a call's arguments may name.

use std::collections::{BTreeMap, BTreeSet};

use crate::endpoint::{Endpoint, parse_url};
use crate::text::{list, listed, quote};
use crate::value::{Map, Value};

const TABLE_ARGS: [&str; 4] = ["table", "tables", "table_name", "table_names"];
const DATABASE_ARGS: [&str; 5] = ["database", "databases", "database_name", "db", "db_name"];
/// An argument with one of these words in its name holds dotted text of some other kind.
const OTHER_KINDS: &str = "address assignee author attribute body branch city class company contact customer \
    email location person recipient column columns domain event field fields file \
    filename files function handle host hostname key login message method metric model module owner package password \
    path paths property sort subject tag text title token user username users version";
/// Endings of file and host names.
const OTHER_ENDINGS: &str = "7z ai app avi bak bat bin bmp bz2 c ca cfg co com conf cpp cs css csv de dev doc docx edu \
    eml env eu exe fr gif go gov gz h heic htm html ics in ini io ipynb jar java jp jpeg jpg js json jsonl jsx kt lock log \
    md mov mp3 mp4 net odp ods odt org parquet pdf php png ppt pptx py rb rs rst rtf sh sql svg swift tar tex tgz tif \
    tiff toml ts tsv tsx txt uk us wav webp xls xlsx xml xz yaml yml zip";

/// Names are compared without regard to case. A part that is `None` is not limited.
#[derive(Debug, Default)]
pub struct Scope {
    /// Each database with its tables, or with `None` for all of them.
    databases: Option<BTreeMap<String, Option<BTreeSet<String>>>>,
    endpoints: Option<Vec<Endpoint>>,
}

impl Scope {
    pub fn new<'a>(
        databases: Option<&[String]>,
        tables: Option<impl Iterator<Item = (&'a String, &'a Vec<String>)>>,
        endpoints: Option<Vec<Endpoint>>,
    ) -> Self {
        let mut known = databases.map(|names| names.iter().map(|name| (name.to_lowercase(), None)).collect());
        if let Some(tables) = tables {
            let known: &mut BTreeMap<_, _> = known.get_or_insert_default();
            for (database, tables) in tables {
                let tables: BTreeSet<_> = tables.iter().map(|table| table.to_lowercase()).collect();
                known.insert(database.to_lowercase(), Some(tables).filter(|tables| !tables.contains("*")));
            }
        }
        Self { databases: known, endpoints }
    }

    pub fn limits_tables(&self) -> bool {
        self.databases.is_some()
    }

    pub fn endpoints(&self) -> Option<&[Endpoint]> {
        self.endpoints.as_deref()
    }

    /// `named` lists the arguments that hold table names. Without it they are recognised by their look.
    pub fn check_args(&self, args: &Map, named: Option<&[String]>) -> Result<(), String> {
        if self.databases.is_none() && self.endpoints.is_none() {
            return Ok(());
        }
        args.iter().try_for_each(|(key, value)| self.check_value(key, value, args, named))
    }

    fn check_value(&self, key: &str, value: &Value, siblings: &Map, named: Option<&[String]>) -> Result<(), String> {
        match value {
            Value::List(items) => items.iter().try_for_each(|item| self.check_value(key, item, siblings, named)),
            // As in `table: {name: orders}`.
            Value::Map(map) => {
                let name = map.get("name").filter(|_| declares(key, named));
                name.map_or(Ok(()), |name| self.check_value(key, name, map, named))?;
                self.check_args(map, named)
            }
            Value::Bytes(bytes) => {
                str::from_utf8(bytes).map_or(Ok(()), |text| self.check_value(key, &text.into(), siblings, named))
            }
            Value::Text(text) if is_url(text) || (key.ends_with("url") && text.contains("//")) => self.check_url(text),
            Value::Text(text) if self.databases.is_some() => self.check_name(key, text.trim(), siblings, named),
            _ => Ok(()),
        }
    }

    fn check_url(&self, text: &str) -> Result<(), String> {
        let Some(endpoints) = &self.endpoints else { return Ok(()) };
        // Prose may begin with a link; a client would still go to the first word's host.
        let text = text.trim().split([' ', '\n', '\r']).next().filter(|_| !hides_host(text)).unwrap_or(text);
        let url = parse_url(text).map_err(|cause| format!("{} cannot be checked: {cause}", quote(text)))?;
        if endpoints.iter().any(|endpoint| endpoint.matches(&url, text)) {
            return Ok(());
        }
        let allowed = list(endpoints.iter().map(Endpoint::to_string));
        Err(format!("{} is outside the data scope; allowed endpoints: {allowed}", quote(text)))
    }

    fn check_name(&self, key: &str, text: &str, siblings: &Map, named: Option<&[String]>) -> Result<(), String> {
        if !declares(key, named) && (named.is_some() || !self.looks_like_table(key, text)) {
            return Ok(());
        }
        let name = unquoted(text);
        let allowed = if DATABASE_ARGS.contains(&key) && !name.contains('.') {
            self.allows(Some(&name), None)
        } else if let Some((database, rest)) = name.split_once('.') {
            // `database.table`, `database.schema.table` where it is listed so, or `database.table.column`.
            self.allows(Some(database), Some(rest))
                || rest
                    .split_once('.')
                    .is_some_and(|(table, column)| is_identifier(column) && self.allows(Some(database), Some(table)))
        } else {
            let database = DATABASE_ARGS.iter().find_map(|key| siblings.get(key)?.as_str()).map(unquoted);
            self.allows(database.as_deref(), Some(&name))
        };
        if allowed { Ok(()) } else { Err(self.refusal(text)) }
    }

    /// Names must be in lower case. With no database, the table may be in any.
    pub fn allows(&self, database: Option<&str>, table: Option<&str>) -> bool {
        let Some(databases) = &self.databases else { return true };
        let holds =
            |tables: &Option<BTreeSet<String>>| tables.as_ref().zip(table).is_none_or(|(all, t)| all.contains(t));
        match database {
            Some(database) => databases.get(database).is_some_and(holds),
            None => databases.values().any(holds),
        }
    }

    pub fn refusal(&self, name: &str) -> String {
        let allowed = self.databases.iter().flatten().flat_map(|(database, tables)| match tables {
            Some(tables) => tables.iter().map(|table| format!("{database}.{table}")).collect(),
            None => vec![format!("{database}.*")],
        });
        format!("{} is outside the data scope; allowed: {}", quote(name), list(allowed))
    }

    fn looks_like_table(&self, key: &str, text: &str) -> bool {
        const LONGEST_NAME: usize = 400;
        if text.len() > LONGEST_NAME || !text.contains('.') {
            return false;
        }
        let name = unquoted(text);
        let (first, last) = (name.split('.').next(), name.rsplit('.').next().unwrap_or_default());
        let other_kind = key == "name" || key.to_lowercase().split('_').any(|word| listed(OTHER_KINDS, word));
        name.split('.').all(is_identifier) && !listed(OTHER_ENDINGS, last) && (!other_kind || self.allows(first, None))
    }
}

fn declares(key: &str, named: Option<&[String]>) -> bool {
    match named {
        Some(named) => named.iter().any(|name| name == key),
        None => TABLE_ARGS.contains(&key) || DATABASE_ARGS.contains(&key),
    }
}

fn is_identifier(part: &str) -> bool {
    part.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && part.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '$'))
}

fn unquoted(name: &str) -> String {
    name.replace(['"', '`', '[', ']'], "").to_lowercase()
}

/// Whether a URL parser would take the text for a web address. Parsers skip leading blanks and inner tabs.
fn is_url(text: &str) -> bool {
    const LONGEST_SCHEME: usize = "https:".len();
    let letters = text.trim_start_matches(|c: char| c <= ' ' || c.is_whitespace()).chars();
    let start: String = letters.filter(|c| !matches!(c, '\t' | '\n' | '\r')).take(LONGEST_SCHEME + 1).collect();
    let Some((scheme, rest)) = start.split_once(':') else { return false };
    ["http", "https", "ws", "wss", "ftp"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
        && !rest.starts_with(' ')
}

/// Whether the text after a blank could still change the host, as in `https://good.example @evil.example`.
fn hides_host(text: &str) -> bool {
    let authority = text.split_once("//").and_then(|(_, rest)| rest.split(['/', '?', '#']).next());
    authority.is_none_or(|authority| authority.contains(['@', '\n', '\r']))
}
