//! Which programs a policy lists, and which uses of them it leaves out.

use super::walk::Walk;
use super::word::Word;
use crate::policy::Pattern;
use crate::text::{list, listed, quote};

const STANDARD_FOLDERS: [&str; 2] = ["/usr/bin/", "/bin/"];
/// With these of its own commands, an agent could approve its calls or forge its history.
const OWN_COMMANDS: &str = "approvals pins keys tokens hook serve";

/// A program, and the words that follow it.
#[derive(Debug)]
pub struct Entry {
    program: Pattern,
    words: Vec<String>,
}

impl Entry {
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        Some(Self { program: Pattern::new(words.next()?), words: words.map(Into::into).collect() })
    }

    fn names(&self, path: &str) -> bool {
        let short = STANDARD_FOLDERS.iter().find_map(|folder| path.strip_prefix(folder)).unwrap_or(path);
        if self.program.is_glob() {
            return !path.contains("..")
                && [short, path.trim_start_matches("./")].iter().any(|path| self.program.matches(path));
        }
        [path, short, if path == "[" { "test" } else { path }].iter().any(|path| self.program.matches(path))
    }

    fn text(&self) -> String {
        [self.program.text.as_str()]
            .into_iter()
            .chain(self.words.iter().map(String::as_str))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl Walk<'_> {
    pub fn check_listed(&mut self, path: &str, args: &[Word]) {
        let fits = |entry: &Entry| {
            entry.words.len() <= args.len() && entry.words.iter().zip(args).all(|(a, b)| Some(a.as_str()) == b.fixed())
        };
        let programs = &self.shell.programs;
        if !programs.iter().any(|entry| entry.names(path) && fits(entry)) && !self.report.is_full() {
            let subcommand = args.first().filter(|_| programs.iter().any(|entry| entry.names(path)));
            let shown = subcommand.map_or_else(|| path.to_owned(), |word| format!("{path} {}", word.text));
            let allowed = list(programs.iter().map(Entry::text));
            self.report.refuse("programs", format!("{} is not an allowed program; allowed: {allowed}", quote(&shown)));
        }
    }

    pub fn check_excepted(&mut self, name: &str, args: &[Word]) {
        let is_given = |word: &String| args.iter().any(|arg| spells(&arg.text, word));
        if let Some(entry) =
            self.shell.except.iter().find(|entry| entry.program.matches(name) && entry.words.iter().all(is_given))
        {
            self.report
                .refuse("except", format!("the policy does not allow {}", quote(&entry.text().replacen('*', name, 1))));
        }
        // Also behind a launcher that is not followed, as in `uv run gate` and `python -m gate`.
        let words: Vec<_> = [name].into_iter().chain(args.iter().map(|arg| arg.text.as_str())).collect();
        let runs_gate = |[program, command]: &[&str; 2]| {
            matches!(program.rsplit('/').next(), Some("gate" | "-mgate")) && listed(OWN_COMMANDS, command)
        };
        if !self.places.world.protected.is_empty() && words.array_windows().any(runs_gate) {
            self.report.protect("this command");
        }
    }
}

/// `-f` is also in `-qf`, and `--force` in `--force=1`.
fn spells(arg: &str, word: &str) -> bool {
    let letters = |text: &str| text.strip_prefix('-').filter(|rest| !rest.starts_with('-')).map(str::to_owned);
    arg.split('=').next() == Some(word)
        || letters(word).zip(letters(arg)).is_some_and(|(one, all)| one.len() == 1 && all.contains(&one))
}
