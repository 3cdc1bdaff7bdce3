//! Reads one word: what is known of its value, and the commands inside it.

use smol_str::SmolStr;

use super::parse::with_parsed;
use super::walk::Walk;

/// Variables that the line may not set, and that hold an absolute path or a name.
const STEADY_VARIABLES: [&str; 5] = ["HOME", "PWD", "TMPDIR", "USER", "LOGNAME"];

#[derive(Clone, Debug, Default)]
pub struct Word {
    /// Without quotes. Each part that is computed when the line runs is a `$`.
    pub text: String,
    /// As the model wrote it, where that differs.
    pub written: Option<SmolStr>,
    /// Where the first such part begins.
    pub computed_from: Option<usize>,
    /// A computed part may become several words, of which only the first has the known start.
    pub splits: bool,
    pub is_glob: bool,
    pub is_number: bool,
    /// The word is `find`'s `{}`: something below these paths.
    pub found_below: Vec<Word>,
}

impl Word {
    pub fn literal(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    /// Any number of words, such as those that `xargs` reads.
    pub fn anything() -> Self {
        Self { text: "$".into(), computed_from: Some(0), splits: true, ..Self::default() }
    }

    /// The value, if nothing can change it.
    pub fn fixed(&self) -> Option<&str> {
        (self.computed_from.is_none() && !self.is_glob).then_some(&self.text)
    }

    /// Whether it could turn out to be an option that cannot be seen here.
    pub fn hides_option(&self) -> bool {
        let start = self.text.get(..self.computed_from.unwrap_or(self.text.len())).unwrap_or_default();
        let is_open = self.computed_from.is_some()
            && !self.is_number
            && (start.is_empty() || (start.starts_with('-') && !start.contains('=')));
        // A file may be named like an option. A bare `*` or `*.txt` is everyday work, and is let through.
        let names_a_file = self.is_glob
            && self.text.trim_start_matches(['*', '?', '[']).starts_with('-')
            && !self.text.contains(['.', '/', '=']);
        (self.splits && !self.is_number) || is_open || names_a_file
    }

    pub fn quoted(&self) -> String {
        crate::text::quote(self.written.as_deref().unwrap_or(&self.text))
    }

    pub fn tail(&self, from: usize) -> Self {
        let text = self.text.get(from..).unwrap_or_default().to_owned();
        Self { text, computed_from: self.computed_from.map(|at| at.saturating_sub(from)), ..self.clone() }
    }

    fn computed(&mut self, splits: bool) {
        self.computed_from.get_or_insert(self.text.len());
        self.splits |= splits;
        self.is_number = false;
        self.text.push('$');
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    None,
    Double,
    HereDocument,
}

impl Walk<'_> {
    pub fn word(&mut self, raw: &str) -> Word {
        self.read_word(raw, Quoting::None)
    }

    pub fn read_word(&mut self, raw: &str, quoting: Quoting) -> Word {
        let mut word = Word::default();
        if let Err(cause) = self.read(raw, quoting, &mut word) {
            self.unreadable(&cause);
            word.computed(true);
        }
        word.written = word.computed_from.map(|_| raw.into());
        word.is_number |=
            word.computed_from.is_none() && !word.text.is_empty() && word.text.bytes().all(|b| b.is_ascii_digit());
        word
    }

    fn read(&mut self, raw: &str, mut quoting: Quoting, word: &mut Word) -> Result<(), String> {
        let mut rest = raw;
        let mut brace = None;
        while let Some(c) = rest.chars().next() {
            rest = rest.get(c.len_utf8()..).unwrap_or_default();
            match (c, quoting) {
                ('\\', _) => {
                    let escapes = |next: &char| {
                        quoting == Quoting::None
                            || matches!(next, '$' | '`' | '\\' | '\n')
                            || (*next == '"' && quoting == Quoting::Double)
                    };
                    let next = rest.chars().next().filter(escapes);
                    word.text.extend(next.or(Some('\\')).filter(|c| *c != '\n'));
                    rest = rest.get(next.map_or(0, char::len_utf8)..).unwrap_or_default();
                }
                ('\'', Quoting::None) => {
                    let (quoted, after) = rest.split_once('\'').ok_or("a quote is never closed")?;
                    word.text.push_str(quoted);
                    rest = after;
                }
                ('"', Quoting::None) => quoting = Quoting::Double,
                ('"', Quoting::Double) => quoting = Quoting::None,
                ('`', _) => rest = self.backquoted(rest, quoting, word)?,
                ('$', _) => rest = self.dollar(rest, quoting, word)?,
                (_, Quoting::Double | Quoting::HereDocument) => word.text.push(c),
                (' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')', _) => {
                    return Err(format!("unexpected `{}`", c.escape_default()));
                }
                _ => {
                    word.is_glob |= matches!(c, '*' | '?') || (c == ']' && word.text.contains('['));
                    if c == '{' {
                        brace.get_or_insert(word.text.len());
                    }
                    word.text.push(c);
                }
            }
        }
        if let Some(start) = brace {
            expand_braces(word, start);
        }
        if quoting == Quoting::Double { Err("a quote is never closed".into()) } else { Ok(()) }
    }

    /// Reads what follows a `$`, and returns the rest.
    fn dollar<'t>(&mut self, rest: &'t str, quoting: Quoting, word: &mut Word) -> Result<&'t str, String> {
        let unquoted = quoting == Quoting::None;
        let after = |length: usize| rest.get(length..).unwrap_or_default();
        let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
        match rest.chars().next() {
            Some('(') if rest.starts_with("((") => {
                let end = closing(rest)
                    .filter(|end| closing(after(1)) == end.checked_sub(2))
                    .ok_or("write `$( (` for a subshell")?;
                self.arithmetic(rest.get(2..end - 1).unwrap_or_default());
                let is_whole = word.text.is_empty() && after(end + 1).trim_matches('"').is_empty();
                word.computed(false);
                word.is_number = is_whole;
                Ok(after(end + 1))
            }
            Some('(') => {
                let end = self.substitution_end(rest)?;
                self.substitute(rest.get(1..end).unwrap_or_default(), unquoted, word);
                Ok(after(end + 1))
            }
            Some('{') => {
                let (inside, after) = after(1).split_once('}').ok_or("a `${` is never closed")?;
                self.parameter(inside, unquoted, word)?;
                Ok(after)
            }
            Some('[') => Err("write `$((...))` for `$[...]`".into()),
            Some('\\') if rest.starts_with("\\\n") => Err("a line is continued inside an expansion".into()),
            Some('\'') if unquoted => ansi_quoted(after(1), word),
            Some('"') if unquoted => Ok(rest),
            Some('@' | '*' | '#' | '?' | '-' | '$' | '!' | '0'..='9') => {
                word.computed(unquoted || rest.starts_with('@'));
                Ok(after(1))
            }
            _ if name.is_empty() => {
                word.text.push('$');
                Ok(rest)
            }
            _ => self.parameter(name, unquoted, word).map(|()| after(name.len())),
        }
    }

    /// As bash does, takes the first `)` that ends a whole command.
    fn substitution_end(&mut self, text: &str) -> Result<usize, String> {
        for (end, _) in text.match_indices(')') {
            let inside = text.get(1..end).unwrap_or_default();
            self.spend(inside.len())?;
            let is_plain = !inside.contains(['\'', '"', '`', '\\', '#', '(', '{', '<']) && !inside.contains("case");
            if is_plain || with_parsed(&format!("( {inside})"), |_| ()).is_ok() {
                return Ok(end);
            }
        }
        Err("a `$(` holds no valid command, or is never closed".into())
    }

    fn backquoted<'t>(&mut self, rest: &'t str, quoting: Quoting, word: &mut Word) -> Result<&'t str, String> {
        let (mut script, mut chars) = (String::new(), rest.chars());
        loop {
            match chars.next().ok_or("a backquote is never closed")? {
                '`' => break,
                '\\' => match chars.next() {
                    Some(c @ ('$' | '`' | '\\')) => script.push(c),
                    Some('"') if quoting == Quoting::Double => script.push('"'),
                    other => script.extend(std::iter::once('\\').chain(other)),
                },
                '"' if quoting == Quoting::Double => {
                    return Err("write `$(...)` for backquotes that hold quotes".into());
                }
                c => script.push(c),
            }
        }
        self.substitute(&script, quoting == Quoting::None, word);
        Ok(chars.as_str())
    }

    fn substitute(&mut self, script: &str, splits: bool, word: &mut Word) {
        self.subshell(|walk| walk.script(script));
        let prints_commit = script.starts_with("git merge-base ")
            && script.chars().all(|c| c.is_ascii_alphanumeric() || " -_/.~^".contains(c));
        match script.trim() {
            "pwd" => steady("PWD", word),
            _ if prints_commit || script == "git rev-parse HEAD" => steady("", word),
            _ => word.computed(splits),
        }
    }

    /// The inside of `${...}`. Forms that make bash evaluate a variable's value are refused.
    fn parameter(&mut self, inside: &str, splits: bool, word: &mut Word) -> Result<(), String> {
        if STEADY_VARIABLES.contains(&inside) {
            steady(inside, word);
            return Ok(());
        }
        let unclear = || format!("the expansion {} cannot be checked", crate::text::quote(&format!("${{{inside}}}")));
        let body = inside.strip_prefix('#').filter(|body| !body.is_empty()).unwrap_or(inside);
        let length = match body.find(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
            Some(0) if body.starts_with(['@', '*', '#', '?', '$']) => 1,
            Some(0) => return Err(unclear()),
            other => other.unwrap_or(body.len()),
        };
        let (name, mut operation) = body.split_at(length);
        if let Some((index, after)) = operation.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            if !matches!(index, "@" | "*") {
                self.arithmetic(index);
            }
            operation = after;
        }
        let default = operation.strip_prefix(':').unwrap_or(operation);
        // With quotes or braces inside, the first `}` may not be the one that ends it.
        if operation.contains(['\'', '"', '`', '{', '('])
            || operation.ends_with('\\')
            || operation.contains("$[")
            || operation.starts_with(['@', '['])
        {
            return Err(unclear());
        } else if default.starts_with('=') {
            self.assign(name, &Word::anything());
        } else if operation.starts_with(':') && !default.starts_with(['-', '+', '?']) {
            self.arithmetic(default);
        }
        word.computed(splits || inside.contains('@'));
        Ok(())
    }
}

fn steady(name: &str, word: &mut Word) {
    match name {
        "HOME" if word.text.is_empty() => word.text.push('~'),
        "PWD" if word.text.is_empty() => word.text.push('.'),
        // It cannot be an option, but where it leads is not known.
        _ => {
            word.text.push('_');
            word.computed(false);
        }
    }
}

/// `{a,b}` and `{1..3}` give several words with the same start.
fn expand_braces(word: &mut Word, start: usize) {
    let tail = word.text.get(start..).unwrap_or_default();
    let Some((inside, _)) = tail.rsplit_once('}').filter(|(inside, _)| inside.contains(',') || inside.contains(".."))
    else {
        return;
    };
    let is_range = word.computed_from.is_none()
        && start == 0
        && inside.len() + 1 == tail.len()
        && inside.bytes().skip(1).all(|b| b.is_ascii_digit() || b == b'.');
    let is_harmless = word.computed_from.is_none() && start == 0 && !tail.contains('-');
    word.is_number = is_range;
    word.computed_from = Some(word.computed_from.map_or(start + usize::from(is_harmless), |at| at.min(start)));
}

fn ansi_quoted<'t>(rest: &'t str, word: &mut Word) -> Result<&'t str, String> {
    let mut chars = rest.chars();
    loop {
        match chars.next().ok_or("a quote is never closed")? {
            '\'' => return Ok(chars.as_str()),
            '\\' => match chars.next() {
                Some('n') => word.text.push('\n'),
                Some('t') => word.text.push('\t'),
                Some('r') => word.text.push('\r'),
                Some(c @ ('\\' | '"')) => word.text.push(c),
                // To other shells, this quote would be the last.
                Some('\'') => return Err("write the quote outside `$'...'`".into()),
                _ => word.computed(false),
            },
            c => word.text.push(c),
        }
    }
}

/// The position of the `)` that matches the `(` at the start.
fn closing(text: &str) -> Option<usize> {
    let mut depth = 0;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 0
    })
}
