//! The shell's own commands, where they change what later ones do or evaluate their arguments.

use super::walk::Walk;
use super::word::Word;
use super::writes::Folders;
use crate::text::{listed, quote};

impl Walk<'_> {
    /// Says whether `name` is one of them.
    pub fn builtin(&mut self, name: &str, args: &[Word]) -> bool {
        let operands =
            || args.iter().filter(|arg| !arg.fixed().is_some_and(|text| text.starts_with('-') && text.len() > 1));
        let options = || args.iter().filter(|arg| arg.text.starts_with(['-', '+']));
        match name {
            "cd" => self.change_folder(operands().next().unwrap_or(&Word::literal("~"))),
            "pushd" | "popd" => {
                self.change_folder(&Word::anything());
                self.places.folders = Folders::UNKNOWN;
            }
            "source" | "." => self.script_file(name, args),
            "trap" => {
                // It runs later, from whichever folder the shell is in by then.
                self.subshell(|walk| {
                    walk.places.folders = Folders::UNKNOWN;
                    walk.joined_script(name, operands().take(1).filter(|script| script.text != "-"));
                });
            }
            "command" if args.first().is_some_and(|option| listed("-v -V", &option.text)) => {}
            "export" | "declare" | "typeset" | "local" | "readonly" | "unset" => {
                options()
                    .filter(|option| !listed("-x -r -p -v -g", &option.text))
                    .for_each(|option| self.refuse_option(name, option));
                for operand in operands() {
                    if operand.text.contains("=(") {
                        self.refuse_option(name, operand);
                    } else if !self.assign_argument(operand)
                        && let Some(variable) = self.variable_name(operand).filter(|_| name == "unset")
                    {
                        self.assign(&variable, &Word::anything());
                    }
                }
            }
            "read" => self.read_builtin(args),
            "printf" | "wait" => {
                let sets_variable = |first: &&Word| {
                    first.hides_option()
                        || first.text.starts_with("-v")
                        || (name == "wait" && first.text.starts_with('-'))
                };
                args.first().filter(sets_variable).into_iter().for_each(|option| self.refuse_option(name, option));
            }
            "test" | "[" => self.test_builtin(name, args),
            "set" | "shopt" => {
                let is_known = |arg: &&Word| {
                    arg.fixed().is_some_and(|text| {
                        listed("pipefail errexit nounset xtrace nullglob -s -- -", text)
                            || (text.starts_with(['-', '+']) && text.chars().skip(1).all(|c| "euxvo".contains(c)))
                    })
                };
                args.iter().filter(|arg| !is_known(arg)).take(1).for_each(|option| self.refuse_option(name, option));
            }
            _ => return false,
        }
        true
    }

    fn read_builtin(&mut self, args: &[Word]) {
        self.assign("REPLY", &Word::anything());
        let mut words = args.iter();
        while let Some(word) = words.next() {
            match word
                .fixed()
                .and_then(|text| text.strip_prefix('-'))
                .map(|letters| letters.trim_start_matches(['r', 's']))
            {
                Some("" | "a") => {}
                Some("d" | "n" | "N" | "p" | "t" | "u") => words
                    .next()
                    .filter(|value| value.splits)
                    .into_iter()
                    .for_each(|value| self.refuse_hidden("read", value)),
                Some(_) => self.refuse_option("read", word),
                None => self.variable_name(word).into_iter().for_each(|name| self.assign(&name, &Word::anything())),
            }
        }
    }

    /// `test -v` evaluates a subscript in its operand.
    fn test_builtin(&mut self, name: &str, args: &[Word]) {
        if let Some(word) = args.iter().find(|word| word.splits && !word.is_number) {
            return self.refuse_hidden(name, word);
        }
        for [option, operand] in args.array_windows() {
            if (listed("-v -R", &option.text) || option.hides_option())
                && (operand.computed_from.is_some() || operand.text.contains('['))
            {
                self.variable_name(operand);
            }
        }
    }

    fn refuse_option(&mut self, name: &str, option: &Word) {
        self.report
            .refuse("options", format!("what {} does cannot be checked", quote(&format!("{name} {}", option.text))));
    }
}
