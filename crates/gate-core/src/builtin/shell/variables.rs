//! Variables that would make a listed program run something else.

use foldhash::HashMap;

use super::walk::Walk;
use super::word::Word;
use crate::text::{listed, quote};

const STEERING: &str = "PATH CDPATH HOME PWD OLDPWD TMPDIR USER LOGNAME IFS ENV SHELL SHELLOPTS PS0 PS1 PS2 PS3 PS4 \
    PROMPT_COMMAND EXECIGNORE GLOBIGNORE HISTFILE HISTCMD RANDOM SRANDOM OPTIND SECONDS MAILPATH POSIXLY_CORRECT ZDOTDIR \
    VISUAL BROWSER CC CXX AR LD MAKE MAKEFLAGS MAKEFILES RUSTC RUSTDOC GOFLAGS GCONV_PATH NODE_OPTIONS PERL5OPT PERL5LIB \
    RUBYOPT PYTHONSTARTUP PYTHONHOME PYTHONWARNINGS JAVA_TOOL_OPTIONS TAR_OPTIONS GREP_OPTIONS RSYNC_RSH WGETRC CURL_HOME \
    RIPGREP_CONFIG_PATH XDG_CONFIG_HOME MANOPT";
const STEERING_STARTS: &str = "LD_ DYLD_ BASH GIT_ LESS SUDO_ SSH_ npm_config_ NPM_CONFIG_";
const STEERING_ENDS: &str = "PAGER EDITOR ASKPASS _COMMAND _WRAPPER _RUNNER _LINKER _SHELL";
const HARMLESS_STARTS: &str = "GIT_AUTHOR_ GIT_COMMITTER_ GIT_TERMINAL_PROMPT";

/// Bash evaluates a variable in arithmetic as an expression, and `a[$(...)]` in its value runs a command. So
/// arithmetic may use only variables that this line sets, and sets only to numbers.
#[derive(Default)]
pub struct Variables {
    is_numeric: HashMap<String, bool>,
    in_arithmetic: Vec<String>,
}

impl Walk<'_> {
    pub fn assign(&mut self, name: &str, value: &Word) {
        let steers = listed(STEERING, name)
            || STEERING_STARTS.split(' ').any(|start| name.starts_with(start))
            || STEERING_ENDS.split(' ').any(|end| name.ends_with(end));
        let is_harmless = HARMLESS_STARTS.split(' ').any(|start| name.starts_with(start))
            || (name.ends_with("PAGER") && matches!(value.fixed(), Some("" | "cat")))
            || (name.ends_with("EDITOR") && matches!(value.fixed(), Some("true" | ":")))
            || (name == "IFS"
                && value.fixed().is_some_and(|text| !text.contains(|c: char| c.is_alphanumeric() || c == '/')));
        if steers && !is_harmless {
            self.report.refuse("variables", format!("setting {} could change what a program runs", quote(name)));
        }
        self.name_file(value);
        *self.variables.is_numeric.entry(name.to_owned()).or_insert(true) &= value.is_number;
    }

    /// An argument such as `NAME=value` of `env` or `export`. Says whether it was one.
    pub fn assign_argument(&mut self, word: &Word) -> bool {
        let name = word
            .text
            .split_once('=')
            .map(|(name, _)| name)
            .filter(|name| word.computed_from.is_none_or(|at| at > name.len()));
        let Some(name) = name.filter(|name| !name.starts_with('-')) else { return false };
        let mut value = word.tail(name.len() + 1);
        value.is_number = value.fixed().is_some_and(|text| text.parse::<u64>().is_ok());
        if let Some(name) = self.variable_name(&Word::literal(name.trim_end_matches('+'))) {
            self.assign(&name, &value);
        }
        true
    }

    /// A subscript in a name is evaluated, so only plain names pass.
    pub fn variable_name(&mut self, word: &Word) -> Option<String> {
        let name = word.fixed().filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
        if name.is_none() {
            self.unreadable(&format!("{} is not a plain variable name", quote(&word.text)));
        }
        name.map(str::to_owned)
    }

    /// The `i = 0` of a counting loop.
    pub fn declare_counter(&mut self, start: &str) {
        if let Some((name, _)) = start.split_once('=').filter(|(_, value)| value.trim().parse::<i64>().is_ok()) {
            self.assign(name.trim(), &Word { is_number: true, ..Word::default() });
        }
    }

    pub fn arithmetic(&mut self, expression: &str) {
        let text = expression.replace("$?", "0").replace("$#", "0");
        let is_plain = |c: char| c.is_ascii_alphanumeric() || " \t\n_$+-*/%<>=!&|^~?:,()#".contains(c);
        if !text.chars().all(is_plain)
            || text.split('$').skip(1).any(|name| !name.starts_with(|c: char| c.is_ascii_alphabetic()))
        {
            return self.unreadable(&format!("the arithmetic {} is not plain numbers and names", quote(expression)));
        }
        // In `a$i` the name itself is computed, and it then matches no variable.
        for name in text
            .split(|c: char| !c.is_ascii_alphanumeric() && !"_$".contains(c))
            .map(|name| name.strip_prefix('$').unwrap_or(name))
        {
            if !name.is_empty()
                && (name.contains('$') || !name.starts_with(|c: char| c.is_ascii_digit()))
                && name != "RANDOM"
            {
                if !self.variables.is_numeric.contains_key(name) {
                    self.variables.is_numeric.insert(name.to_owned(), false);
                }
                self.variables.in_arithmetic.push(name.to_owned());
            }
        }
    }

    pub fn check_arithmetic(&mut self) {
        let Variables { is_numeric, in_arithmetic } = &self.variables;
        if let Some(name) =
            in_arithmetic.iter().find(|name| is_numeric.get(*name) != Some(&true) || name.as_str() == "_")
        {
            let reason = format!(
                "arithmetic on {} could run a command, since it may not be a number; use [ ] or expr",
                quote(name)
            );
            self.report.refuse("variables", reason);
        }
    }
}
