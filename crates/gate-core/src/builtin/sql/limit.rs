//! Adds a row limit by editing the query's text. Printing the syntax tree back could change other things.

use std::ops::Range;

use sqlparser::ast::{Expr, LimitClause, Query, SetExpr, Statement, TopQuantity};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::Dialect;
use crate::value::Value;

/// `None` where the query cannot return more rows as it is. The error says what the model can do.
pub fn apply(
    text: &str,
    statement: &Statement,
    tokens: &[TokenWithSpan],
    dialect: Dialect,
    rows: u64,
) -> Result<Option<String>, &'static str> {
    let Statement::Query(query) = statement else { return Ok(None) };
    if matches!(*query.body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_)) {
        return Ok(None);
    }
    let editor = Editor { text, tokens, rows };
    match (own_limit(query), dialect) {
        (Limit::Rows(count, _), _) if count <= rows => Ok(None),
        (Limit::Rows(_, Some(place)), _) => Ok(Some(editor.replace(editor.range(place), &rows.to_string()))),
        (limit @ Limit::Rows(..), _) | (limit, Dialect::Mssql) => editor.for_sql_server(query, &limit).map(Some),
        (Limit::None, _) if takes_a_limit(query) && editor.keyword(Keyword::LIMIT).is_none() => {
            let clause = editor.keyword(Keyword::OFFSET).filter(|_| query.limit_clause.is_some());
            Ok(Some(match clause {
                Some(offset) => editor.insert(offset.span.start, &format!("LIMIT {rows} ")),
                None => editor.insert(editor.end(), &format!(" LIMIT {rows}")),
            }))
        }
        // Only these two keep a subquery's order and repeated column names.
        (_, Dialect::Postgres | Dialect::Sqlite) => Ok(Some(editor.wrap())),
        _ => Err("end it with LIMIT and a plain number"),
    }
}

/// What to tell the model about a result of a limited query.
pub fn cut_notice(rows: u64, result: &Value) -> Option<String> {
    let notice = || format!("[GATE limited this query to {rows} rows, so the result may be cut short.]");
    may_hold(rows, result).then(notice)
}

fn may_hold(rows: u64, result: &Value) -> bool {
    match result {
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
        Value::List(items) => {
            items.len() as u64 >= rows
                || matches!(&**items, [only @ (Value::Text(_) | Value::Map(_))] if may_hold(rows, only))
        }
        Value::Map(map) => map.iter().any(|(_, value)| may_hold(rows, value)),
        Value::Text(text) => match Value::from_json(text) {
            Ok(parsed @ (Value::List(_) | Value::Map(_))) => may_hold(rows, &parsed),
            _ => text.len() as u64 >= rows,
        },
        Value::Bytes(_) | Value::Opaque(_) => true,
    }
}

enum Limit {
    None,
    /// With where the number stands, if that is known.
    Rows(u64, Option<Range<Location>>),
    /// A parameter, an expression, a percentage or one with ties.
    Other,
}

fn own_limit(query: &Query) -> Limit {
    let literal = |expr: &Expr| match expr {
        Expr::Value(value) => match &value.value {
            sqlparser::ast::Value::Number(digits, _) => {
                digits.parse().map_or(Limit::Other, |count| Limit::Rows(count, Some(value.span.start..value.span.end)))
            }
            _ => Limit::Other,
        },
        _ => Limit::Other,
    };
    let top = if let SetExpr::Select(select) = &*query.body { select.top.as_ref() } else { None };
    match (&query.limit_clause, &query.fetch, top) {
        _ if !query.pipe_operators.is_empty() => Limit::Other,
        (Some(LimitClause::LimitOffset { limit_by, .. }), ..) if !limit_by.is_empty() => Limit::Other,
        (
            Some(LimitClause::LimitOffset { limit: Some(limit), .. } | LimitClause::OffsetCommaLimit { limit, .. }),
            ..,
        ) => literal(limit),
        (_, Some(fetch), _) if fetch.with_ties || fetch.percent => Limit::Other,
        (_, Some(fetch), _) => fetch.quantity.as_ref().map_or(Limit::Rows(1, None), literal),
        (.., Some(top)) if top.with_ties || top.percent => Limit::Other,
        (.., Some(top)) => match &top.quantity {
            Some(TopQuantity::Constant(count)) => Limit::Rows(*count, None),
            Some(TopQuantity::Expr(expr)) => literal(expr),
            None => Limit::Other,
        },
        _ => Limit::None,
    }
}

fn takes_a_limit(query: &Query) -> bool {
    let ends_in_select = match &*query.body {
        SetExpr::SetOperation { right, .. } => !matches!(**right, SetExpr::Values(_)),
        body => matches!(body, SetExpr::Select(_)),
    };
    ends_in_select && query.locks.is_empty() && query.for_clause.is_none() && query.format_clause.is_none()
}

struct Editor<'a> {
    text: &'a str,
    tokens: &'a [TokenWithSpan],
    rows: u64,
}

impl Editor<'_> {
    fn wrap(&self) -> String {
        let start = self.tokens.iter().find(|token| !matches!(token.token, Token::Whitespace(_) | Token::SemiColon));
        let range = self.range(start.map_or(self.end(), |token| token.span.start)..self.end());
        let inner = self.text.get(range).unwrap_or(self.text);
        format!("SELECT * FROM ({inner}) AS limited LIMIT {}", self.rows)
    }

    /// SQL Server has no LIMIT, and takes neither `WITH` nor `ORDER BY` in a subquery.
    fn for_sql_server(&self, query: &Query, limit: &Limit) -> Result<String, &'static str> {
        const HELP: &str = "use TOP or FETCH with a plain number";
        let rows = self.rows;
        let fetch = format!(" FETCH NEXT {rows} ROWS ONLY");
        let after = |keyword| self.outer().skip_while(move |token| !is_keyword(token, keyword));
        match (limit, &*query.body) {
            (Limit::Rows(..), _) => {
                let number = after(Keyword::TOP).nth(1).ok_or(HELP)?;
                Ok(self.replace(self.range(number.span.start..number.span.end), &rows.to_string()))
            }
            (Limit::None, SetExpr::Select(_)) if query.limit_clause.is_none() => {
                let mut tokens = after(Keyword::SELECT);
                let (select, next) = (tokens.next().ok_or(HELP)?, tokens.next());
                let last = next.filter(|next| is_keyword(next, Keyword::DISTINCT) || is_keyword(next, Keyword::ALL));
                Ok(self.insert(last.unwrap_or(select).span.end, &format!(" TOP {rows} ")))
            }
            (Limit::Other, _) => Err(HELP),
            _ if query.for_clause.is_some() => Err(HELP),
            _ if query.limit_clause.is_some() => Ok(self.insert(self.end(), &fetch)),
            _ if query.order_by.is_some() => Ok(self.insert(self.end(), &format!(" OFFSET 0 ROWS{fetch}"))),
            _ => Ok(self.insert(self.end(), &format!(" ORDER BY 1 OFFSET 0 ROWS{fetch}"))),
        }
    }

    /// The tokens outside all parentheses, with the closing ones.
    fn outer(&self) -> impl Iterator<Item = &TokenWithSpan> {
        let mut depth = 0;
        self.tokens.iter().filter(move |token| {
            depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            depth == 0 && !matches!(token.token, Token::Whitespace(_) | Token::SemiColon | Token::EOF)
        })
    }

    fn keyword(&self, keyword: Keyword) -> Option<&TokenWithSpan> {
        self.outer().filter(|token| is_keyword(token, keyword)).last()
    }

    /// Before any closing `;` or comment.
    fn end(&self) -> Location {
        self.outer().last().map_or(Location::new(1, 1), |token| token.span.end)
    }

    fn insert(&self, at: Location, new: &str) -> String {
        self.replace(self.range(at..at), new)
    }

    fn replace(&self, range: Range<usize>, new: &str) -> String {
        let mut text = self.text.to_owned();
        text.replace_range(range, new);
        text
    }

    fn range(&self, range: Range<Location>) -> Range<usize> {
        self.offset(range.start)..self.offset(range.end)
    }

    /// Lines and columns count from 1, in characters.
    fn offset(&self, at: Location) -> usize {
        let line: usize = self.text.split_inclusive('\n').take(at.line.saturating_sub(1) as usize).map(str::len).sum();
        let rest = self.text.get(line..).unwrap_or_default();
        line + rest.chars().take(at.column.saturating_sub(1) as usize).map(char::len_utf8).sum::<usize>()
    }
}

fn is_keyword(token: &TokenWithSpan, keyword: Keyword) -> bool {
    matches!(&token.token, Token::Word(word) if word.keyword == keyword)
}
