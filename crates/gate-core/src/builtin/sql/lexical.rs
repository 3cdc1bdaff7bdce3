//! Checks on the tokens: comments, and text that a database could split differently than our parser does.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use super::{Dialect, Report};

/// The parser backtracks on some nested forms, at a cost that grows fast with their depth.
const MAX_NESTING: usize = 40;
const NAME_THE_DIALECT: &str = "databases read this differently, so the policy must name its `dialect`";

pub fn tokenize(
    query: &str,
    dialect: Dialect,
    checks_tables: bool,
    report: &mut Report,
) -> Result<Vec<TokenWithSpan>, ParserError> {
    if query.contains('\0') {
        return Err(ParserError::TokenizerError("it holds a NUL character".into()));
    }
    if query.contains("/*!") {
        // The tokenizer would expand MySQL's form; MariaDB's stays a comment that can be seen.
        let disguised = read(&query.replace("/*!", "/*M!"), dialect)?;
        let comments = disguised.iter().filter(|token| matches!(token.token, Token::Whitespace(_)));
        comments.for_each(|token| check_comment(&token.token, dialect, true, report));
    }
    let tokens = read(query, dialect)?;
    let escapes_a_quote = dialect == Dialect::Generic && query.contains("\\'");
    let (mut depth, mut brackets, mut has_begun) = (0usize, 0usize, false);
    for TokenWithSpan { token, span } in &tokens {
        match token {
            Token::Whitespace(_) => {
                check_comment(token, dialect, checks_tables || !has_begun, report);
                continue;
            }
            Token::LParen => depth += 1,
            Token::RParen => depth = depth.saturating_sub(1),
            Token::LBracket => brackets += 1,
            Token::RBracket => brackets = brackets.saturating_sub(1),
            _ if dialect == Dialect::Generic && is_ambiguous(token, escapes_a_quote, brackets > 0) => {
                report.unreadable("syntax", format!("the quoting{}: {NAME_THE_DIALECT}", span.start));
            }
            _ => {}
        }
        has_begun = true;
        if depth + brackets > MAX_NESTING {
            return Err(ParserError::RecursionLimitExceeded);
        }
    }
    Ok(tokens)
}

fn read(query: &str, dialect: Dialect) -> Result<Vec<TokenWithSpan>, ParserError> {
    let mut tokens = Vec::with_capacity(query.len().min(4096) / 2);
    Tokenizer::new(dialect.grammar(), query).tokenize_with_location_into_buf(&mut tokens)?;
    Ok(tokens)
}

fn check_comment(token: &Token, dialect: Dialect, allowed: bool, report: &mut Report) {
    let is_unclear = match token {
        Token::Whitespace(Whitespace::MultiLineComment(text)) => {
            if text.starts_with("M!") || (text.starts_with('+') && text.to_uppercase().contains("SET_VAR")) {
                report.unreadable("comments", "the query has a comment that the database would execute");
            }
            text.contains("/*")
        }
        Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) => {
            // To MySQL, `--x` is two minus signs.
            let is_arithmetic = dialect == Dialect::Generic && comment.starts_with(|c: char| !c.is_whitespace());
            is_arithmetic || comment.trim_end().contains(['\r', '\u{85}', '\u{2028}', '\u{2029}'])
        }
        _ => return,
    };
    if is_unclear {
        report.unreadable("comments", "databases could disagree on where a comment in the query ends; remove it");
    } else if !allowed {
        report.refuse("comments", "the query has a comment in it; remove it");
    }
}

/// Whether some database would end a string elsewhere, and so run what we take for text.
fn is_ambiguous(token: &Token, escapes_a_quote: bool, in_brackets: bool) -> bool {
    let is_unclear = |text: &str, quote: char| {
        let escaped = text.ends_with('\\') || text.split('\\').skip(1).any(|rest| rest.starts_with(quote));
        escaped || (in_brackets && text.contains(']'))
    };
    match token {
        Token::SingleQuotedString(text) => is_unclear(text, '\''),
        // The tokenizer has already taken the backslashes out of these.
        Token::NationalStringLiteral(text) | Token::HexStringLiteral(text) => escapes_a_quote || is_unclear(text, '\''),
        Token::Word(word) => match word.quote_style {
            Some(quote) => is_unclear(&word.value, quote),
            None => word.value.contains('#'),
        },
        Token::DollarQuotedString(_)
        | Token::EscapedStringLiteral(_)
        | Token::UnicodeStringLiteral(_)
        | Token::QuoteDelimitedStringLiteral(_)
        | Token::NationalQuoteDelimitedStringLiteral(_)
        | Token::SingleQuotedByteStringLiteral(_)
        | Token::DoubleQuotedByteStringLiteral(_)
        | Token::SingleQuotedRawStringLiteral(_)
        | Token::DoubleQuotedRawStringLiteral(_)
        | Token::TripleSingleQuotedRawStringLiteral(_)
        | Token::TripleDoubleQuotedRawStringLiteral(_)
        | Token::Sharp
        | Token::DoubleSharp
        | Token::HashArrow
        | Token::HashLongArrow
        | Token::HashMinus => true,
        _ => false,
    }
}
