//! Programs that start other programs.

use super::commands::Arguments;
use super::walk::Walk;
use super::word::Word;
use super::writes::Folders;
use crate::text::{listed, quote};

const SHELLS: &str = "sh bash dash ash ksh zsh rbash";
/// `find`'s tests and options that take one argument.
const FIND_TESTS: &str = "-name -iname -path -ipath -wholename -iwholename -regex -iregex -lname -ilname -type -xtype \
    -user -group -uid -gid -perm -size -newer -anewer -cnewer -newermt -samefile -mtime -atime -ctime -mmin -amin -cmin \
    -maxdepth -mindepth -printf -inum -links -fstype -regextype";
const MAX_START_PATHS: usize = 64;

impl Walk<'_> {
    /// Handles those with a syntax of their own. Says whether `name` is one.
    pub fn launcher(&mut self, name: &str, args: &[Word]) -> bool {
        match name {
            "find" | "gfind" => self.find(args),
            "dd" => args.iter().for_each(|arg| match arg.text.strip_prefix("of=") {
                Some(_) => self.write(&arg.tail("of=".len())),
                None if arg.splits || arg.computed_from.is_some_and(|at| at < "of=".len()) => {
                    self.refuse_hidden(name, arg)
                }
                None => {}
            }),
            _ if listed(SHELLS, name) => self.shell(name, args),
            _ => return false,
        }
        true
    }

    /// `words` are the operands of a launcher such as `sudo`, `env` or `xargs`.
    pub fn launch(&mut self, name: &str, arguments: &Arguments, mut words: Vec<Word>) {
        if matches!(name, "env" | "sudo") {
            let settings = words.iter().take_while(|word| !word.splits && self.assign_argument(word)).count();
            words.drain(..settings);
        }
        if name == "xargs" {
            arguments.values("-a --arg-file").for_each(|file| self.name_file(file));
            if words.is_empty() {
                words.push(Word::literal("echo"));
            }
            for marker in arguments.values("-I -J") {
                words.iter_mut().for_each(|word| fill_in(word, &marker.text, arguments.has("-J")));
            }
            // GNU's `-L` and `-n` can cancel an earlier `-I`.
            if !arguments.has("-I") || arguments.has("-L -n --max-args") {
                words.push(Word::anything());
            }
        }
        if let Err(cause) = self.spend(words.len()) {
            return self.unreadable(&cause);
        }
        if matches!(name, "builtin" | "command") {
            self.nested(|walk| walk.run(&words))
        } else {
            self.subshell(|walk| walk.run(&words))
        }
    }

    pub fn joined_script<'w>(&mut self, name: &str, words: impl Iterator<Item = &'w Word>) {
        match words.map(Word::fixed).collect::<Option<Vec<_>>>() {
            Some(parts) if parts.is_empty() && name == "ssh" => self.refuse_stdin(name),
            Some(parts) => self.nested(|walk| walk.script(&parts.join(" "))),
            None => self
                .report
                .refuse("programs", format!("the command given to {} is computed; write it out", quote(name))),
        }
    }

    /// A script file counts as a program.
    pub fn script_file(&mut self, name: &str, args: &[Word]) {
        self.report.note_effect(crate::stages::flow::Effect::Write);
        match args.split_first().and_then(|(file, rest)| Some((file.fixed()?, rest))) {
            Some((file, rest)) if file.contains('/') => self.check_listed(file, rest),
            Some((file, rest)) => self.check_listed(&format!("./{file}"), rest),
            None => self.refuse_stdin(name),
        }
    }

    fn refuse_stdin(&mut self, name: &str) {
        self.report.refuse("programs", format!("{} would run commands that cannot be seen here", quote(name)));
    }

    fn shell(&mut self, name: &str, mut args: &[Word]) {
        let mut has_script = false;
        while let [option, rest @ ..] = args
            && option.text.starts_with(['-', '+'])
        {
            let letters = option.fixed().and_then(|text| text.strip_prefix('-')).unwrap_or("?");
            let is_known =
                listed("-norc -noprofile -login", letters) || letters.chars().all(|c| "celuvxno".contains(c));
            args = match rest {
                _ if !is_known || letters.is_empty() => return self.refuse_stdin(&format!("{name} {}", option.text)),
                _ if letters.starts_with('-') || !letters.contains('o') => rest,
                [setting, rest @ ..]
                    if letters.matches('o').count() == 1
                        && listed("pipefail errexit nounset xtrace", &setting.text) =>
                {
                    rest
                }
                _ => return self.refuse_stdin(&format!("{name} {}", option.text)),
            };
            has_script |= !letters.starts_with('-') && letters.contains('c');
        }
        if has_script {
            self.subshell(|walk| walk.joined_script(name, args.iter().take(1)))
        } else {
            self.script_file(name, args)
        }
    }

    fn find(&mut self, args: &[Word]) {
        let paths = args.iter().skip_while(|arg| listed("-H -L -P -E -X -x -d -s --", &arg.text));
        let mut starts: Vec<_> =
            paths.take_while(|arg| !arg.text.starts_with('-') && !listed("( !", &arg.text)).cloned().collect();
        if starts.is_empty() {
            starts.push(Word::literal("."));
        }
        // Following links, or reading its start from a file, it can be anywhere.
        let is_unclear = |arg: &Word| listed("-L -follow -files0-from -f -D", &arg.text) || arg.text.starts_with("-O");
        if starts.len() > MAX_START_PATHS || args.iter().any(is_unclear) {
            starts = vec![Word::anything()];
        }
        let mut words = args.iter();
        while let Some(word) = words.next() {
            match word.text.as_str() {
                _ if word.hides_option() => return self.refuse_hidden("find", word),
                "-delete" => starts.iter().for_each(|start| self.write(start)),
                "-fprint" | "-fprint0" | "-fls" | "-fprintf" => {
                    words.next().into_iter().for_each(|file| self.write(file));
                    if let Some(format) =
                        (word.text == "-fprintf").then(|| words.next()).flatten().filter(|format| format.splits)
                    {
                        return self.refuse_hidden("find", format);
                    }
                }
                "-exec" | "-ok" | "-execdir" | "-okdir" => {
                    self.find_exec(&mut words, &starts, word.text.ends_with("dir"))
                }
                test if listed(FIND_TESTS, test) => {
                    // An action is never skipped as a value, in case the word before it was itself one.
                    let value = words.clone().next().filter(|value| {
                        !value.splits
                            && !value.text.starts_with("-e")
                            && !value.text.starts_with("-f")
                            && !value.text.starts_with("-d")
                            && !value.text.starts_with("-o")
                    });
                    if value.is_some_and(|value| value.computed_from.is_none() || !value.text.contains('{')) {
                        words.next();
                    }
                }
                _ => {}
            }
        }
    }

    fn find_exec<'w>(&mut self, words: &mut impl Iterator<Item = &'w Word>, starts: &[Word], moves: bool) {
        starts.iter().for_each(|start| self.name_file(start));
        let mut command: Vec<Word> = Vec::new();
        for word in words {
            if word.text == ";" || (word.text == "+" && command.last().is_some_and(|last| last.text == "{}")) {
                break;
            }
            // It could be the `;`, and what follows would then be `find`'s again.
            if word.splits
                || word.computed_from == Some(0)
                || (word.computed_from.is_some() && word.text.starts_with([';', '+']))
            {
                return self.refuse_hidden("find", word);
            }
            let mut word = word.clone();
            if let Some(at) = word.text.find("{}") {
                // A found path begins with its start, so it is never an option.
                word.computed_from = Some(word.computed_from.unwrap_or(usize::MAX).min(at.max(1)));
                word.found_below = starts.to_vec();
            }
            command.push(word);
        }
        self.subshell(|walk| {
            if moves {
                walk.places.folders = Folders::UNKNOWN;
            }
            walk.run(&command);
        });
    }
}

fn fill_in(word: &mut Word, marker: &str, splits: bool) {
    if let Some(at) = word.text.find(marker) {
        word.computed_from = Some(word.computed_from.unwrap_or(usize::MAX).min(at));
        word.splits |= splits;
        word.is_number = false;
        word.found_below.clear();
    }
}
