//! Calls the bash parser, within limits that keep its time and stack in proportion to the input.

use std::panic::catch_unwind;
use std::sync::Once;

use brush_parser::ast::Program;
use brush_parser::{ParserOptions, Token, parse_tokens, uncached_tokenize_str};

use crate::builtin::with_stack;
use crate::text::listed;

/// Substitutions that could hold others. The tokenizer recurses on each.
const MAX_COMPLEX_SUBSTITUTIONS: usize = 500;
const MAX_BLOCKS: usize = 50_000;
const MAX_PARENTHESES: usize = 16;
/// The grammar parses the last branch of a `case` twice.
const MAX_NESTED_CASES: usize = 5;
const STACK_BYTES_PER_LEVEL: usize = 8 << 10;
const STACK_BYTES_PER_TOKEN: usize = 64;

pub struct Parsed {
    pub program: Program,
    /// The parser takes `( (x) )` for the arithmetic `((x))`, where bash runs `x`.
    pub has_spaced_parentheses: bool,
}

/// The tree is dropped on the same large stack that it was built on.
pub fn with_parsed<T>(text: &str, use_tree: impl FnOnce(&Parsed) -> T) -> Result<T, String> {
    if text.contains('\0') {
        return Err("it holds a NUL character".into());
    }
    let complex = complex_substitutions(text);
    if complex > MAX_COMPLEX_SUBSTITUTIONS {
        return Err(format!("it has over {MAX_COMPLEX_SUBSTITUTIONS} nested or quoted substitutions"));
    }
    let options = ParserOptions::default();
    let tokens = with_stack(complex * STACK_BYTES_PER_LEVEL, || tokenize(text, &options))?;
    let (blocks, has_spaced_parentheses) = measure(&tokens)?;
    with_stack(blocks * STACK_BYTES_PER_LEVEL + tokens.len() * STACK_BYTES_PER_TOKEN, || {
        let program = parse_tokens(&tokens, &options).map_err(|error| error.to_string())?;
        Ok(use_tree(&Parsed { program, has_spaced_parentheses }))
    })
}

fn tokenize(text: &str, options: &ParserOptions) -> Result<Vec<Token>, String> {
    // The tokenizer never returns if the input ends on the line of a here-document with an empty tag.
    let ends_in_escape = text.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
    let text = format!("{text}{}\n\n", if ends_in_escape { "\\" } else { "" });
    hush_tokenizer_panics();
    let tokens = catch_unwind(|| uncached_tokenize_str(&text, &options.tokenizer_options()));
    let mut tokens = tokens.map_err(|_| "it is malformed")?.map_err(|error| error.to_string())?;
    if text.contains("$(") {
        restore_substitutions(&text, &mut tokens);
    }
    Ok(tokens)
}

/// It panics on some malformed here-documents. They are refused, and need no backtrace on the host's standard error.
fn hush_tokenizer_panics() {
    static HUSHED: Once = Once::new();
    HUSHED.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !panic
                .location()
                .is_some_and(|at| at.file().contains("brush-parser") && at.file().ends_with("tokenizer.rs"))
            {
                report(panic);
            }
        }));
    });
}

/// The tokenizer rebuilds what is inside `$(...)`, and can lose a line of it after a comment.
fn restore_substitutions(text: &str, tokens: &mut [Token]) {
    let offsets: Vec<_> = text.char_indices().map(|(offset, _)| offset).collect();
    let mut since_here_document = usize::MAX;
    for token in tokens {
        since_here_document = since_here_document.saturating_add(1);
        match token {
            Token::Operator(op, _) if op == "<<" || op == "<<-" => since_here_document = 0,
            // Its tag, body and closing tag follow the operator.
            Token::Word(word, place) if since_here_document > 3 && word.contains("$(") => {
                let range = offsets.get(place.start.index).zip(offsets.get(place.end.index));
                let written = range.and_then(|(start, end)| text.get(*start..*end));
                *word = written.map_or("$(", without_lead).to_owned();
            }
            _ => {}
        }
    }
}

fn without_lead(mut word: &str) -> &str {
    while let Some(rest) = word.strip_prefix([' ', '\t']).or_else(|| word.strip_prefix("\\\n")) {
        word = rest;
    }
    word
}

/// An upper bound on how deep substitutions nest, which quoting cannot lower.
fn complex_substitutions(text: &str) -> usize {
    let is_complex = |rest: &&str| {
        let closer = match rest.as_bytes().first() {
            Some(b'(') => ')',
            Some(b'{') => '}',
            Some(b'[') => ']',
            _ => return false,
        };
        let inside = rest.get(1..).and_then(|rest| rest.split_once(closer));
        inside.is_none_or(|(inside, _)| inside.contains(['\'', '"', '`', '\\', '#', '(', '{', '[', '<']))
    };
    text.split('$').skip(1).filter(is_complex).count()
}

/// The number of blocks, and whether a parenthesis stands apart from its twin.
fn measure(tokens: &[Token]) -> Result<(usize, bool), String> {
    let (mut blocks, mut parentheses, mut cases, mut spaced) = (0, 0usize, 0usize, false);
    let mut previous: Option<&Token> = None;
    for token in tokens {
        let after_separator = matches!(previous, Some(Token::Operator(op, _)) if op.starts_with([';', '\n']));
        match token {
            Token::Operator(op, place) if op == "(" || op == ")" => {
                parentheses = if op == "(" { parentheses + 1 } else { parentheses.saturating_sub(1) };
                blocks += 1;
                spaced |= matches!(previous, Some(Token::Operator(before, at)) if before == op && at.end.index != place.start.index);
            }
            Token::Operator(op, place)
                if op.starts_with(['<', '>']) && is_huge_descriptor(previous, place.start.index) =>
            {
                return Err("a file descriptor is too large".into());
            }
            Token::Word(word, _) if word == "esac" && after_separator => cases = cases.saturating_sub(1),
            Token::Word(word, _) if word.len() <= 8 && listed("{ ! if while until for case coproc function", word) => {
                blocks += 1;
                cases += usize::from(
                    word == "case"
                        && !matches!(previous, Some(Token::Word(before, _)) if !listed("{ ! do then else if elif while until time coproc -p", before)),
                );
            }
            _ => {}
        }
        if parentheses > MAX_PARENTHESES || cases > MAX_NESTED_CASES || blocks > MAX_BLOCKS {
            return Err("it is nested too deeply, or has too many blocks".into());
        }
        previous = Some(token);
    }
    if parentheses > 0 { Err("a `(` is never closed".into()) } else { Ok((blocks, spaced)) }
}

/// The parser would panic on it.
fn is_huge_descriptor(token: Option<&Token>, redirect_at: usize) -> bool {
    let is_huge = |word: &str| word.len() > 9 && word.bytes().all(|byte| byte.is_ascii_digit());
    matches!(token, Some(Token::Word(word, place)) if place.end.index == redirect_at && is_huge(word))
}
