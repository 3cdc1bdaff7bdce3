//! Scripts for `sed` and `awk`, which can start programs and write files. What is not understood is not pure.

const MAX_AWK_BYTES: usize = 8 << 10;

type Chars<'a> = std::iter::Peekable<std::str::Chars<'a>>;

pub fn sed_is_pure(script: &str) -> bool {
    let mut chars = script.chars().peekable();
    while let Some(command) = chars.next() {
        let is_pure = match command {
            '/' => skip_pattern(&mut chars, '/', true),
            '\\' => chars.next().is_some_and(|delimiter| skip_pattern(&mut chars, delimiter, true)),
            's' | 'y' => chars.next().is_some_and(|delimiter| {
                let is_closed =
                    skip_pattern(&mut chars, delimiter, command == 's') && skip_pattern(&mut chars, delimiter, false);
                while chars.next_if(|flag| flag.is_ascii_digit() || "gpiImM ".contains(*flag)).is_some() {}
                is_closed
            }),
            'a' | 'i' | 'c' | '#' => {
                while let Some(c) = chars.next_if(|c| *c != '\n') {
                    chars.next_if(|_| c == '\\' && command != '#');
                }
                true
            }
            ':' | 'b' | 't' | 'T' => {
                while chars.next_if_eq(&' ').is_some() {}
                while chars.next_if(|c| c.is_ascii_alphanumeric() || *c == '_').is_some() {}
                true
            }
            other => other.is_ascii_digit() || " \t\n;,$!~+{}=dDgGhHlnNpPqQxzFIM".contains(other),
        };
        if !is_pure {
            return false;
        }
    }
    true
}

/// Inside brackets the delimiter is an ordinary character. Old versions differ, so only `[/]` and `[^/]` may hold it.
fn skip_pattern(chars: &mut Chars, delimiter: char, has_brackets: bool) -> bool {
    let mut in_brackets = 0usize;
    while let Some(c) = chars.next() {
        match c {
            _ if c == delimiter => return in_brackets == 0 && !matches!(c, '\\' | '\n' | '['),
            '\\' if in_brackets == 0 => drop(chars.next()),
            '[' if has_brackets && (in_brackets == 0 || chars.peek().is_some_and(|next| ":.=".contains(*next))) => {
                in_brackets += 1;
                chars.next_if_eq(&'^');
                chars.next_if_eq(&']');
                if chars.next_if_eq(&delimiter).is_some() && chars.peek() != Some(&']') {
                    return false;
                }
            }
            ']' => in_brackets = in_brackets.saturating_sub(1),
            _ => {}
        }
    }
    false
}

pub fn awk_is_pure(script: &str) -> bool {
    if script.contains("\\\n") || script.len() > MAX_AWK_BYTES {
        return false;
    }
    let (mut chars, mut code) = (script.chars().peekable(), String::new());
    while let Some(c) = chars.next() {
        let after_operand = || code.trim_end_matches([' ', '\t']).ends_with(|c: char| !"(,~!{};&|=\n".contains(c));
        let is_understood = match c {
            '"' => skip_pattern(&mut chars, '"', false),
            '/' if !after_operand() => skip_pattern(&mut chars, '/', true),
            '/' if code.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with('$') => true,
            // It divides or begins a pattern; a quote after it could be text to one reading and code to the other.
            '/' => !chars.clone().take(MAX_AWK_BYTES).skip_while(|c| *c != '"').any(|c| c == '/'),
            '#' => false,
            _ => true,
        };
        if !is_understood {
            return false;
        }
        code.push(if c == '/' { '"' } else { c });
    }
    let redirects =
        |statement: &str| statement.split_once("print").is_some_and(|(_, output)| has_bare_redirect(output));
    !["system", "getline", "ARGV", "@"].iter().any(|word| code.contains(word))
        && !code.replace("||", "").contains('|')
        && !code.split([';', '}']).any(redirects)
}

/// Inside parentheses, `>` compares.
fn has_bare_redirect(output: &str) -> bool {
    let mut depth = 0;
    output.chars().any(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == '>' && depth <= 0
    })
}
