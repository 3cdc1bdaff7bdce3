//! Checks one program with its arguments.

use super::embedded;
use super::usage::{self, Operands, Role, Usage};
use super::walk::Walk;
use super::word::Word;
use crate::text::{listed, quote};

/// Their arguments are names or text, and no file's contents are read.
const OPEN_NO_FILE: &str = "echo printf find ls test [ stat basename dirname which type du touch export";
/// Their first operand is a pattern or a script.
const SEARCHERS: &str = "grep egrep fgrep rg ag jq yq sed awk";
/// They start programs in ways that cannot be followed.
const OPAQUE: &str = "parallel su runuser chroot script flock screen tmux at batch nsenter unshare systemd-run \
    alias hash enable bind complete compgen fc let mapfile readarray getopts coproc select";

/// A program's arguments, sorted out.
#[derive(Default)]
pub struct Arguments<'w> {
    /// Each option, with its value if it takes one.
    pub options: Vec<(String, Option<Word>)>,
    pub operands: Vec<&'w Word>,
}

impl Arguments<'_> {
    pub fn has(&self, names: &str) -> bool {
        self.options.iter().any(|(option, _)| listed(names, option))
    }

    pub fn values<'s>(&'s self, names: &'s str) -> impl Iterator<Item = &'s Word> {
        self.options.iter().filter(|(option, _)| listed(names, option)).filter_map(|(_, value)| value.as_ref())
    }
}

impl Walk<'_> {
    pub fn run(&mut self, words: &[Word]) {
        let Some((program, args)) = words.split_first() else { return };
        let Some(path) = program.fixed() else {
            return self
                .report
                .refuse("programs", format!("the program's name {} is computed; write it out", program.quoted()));
        };
        let name = path.rsplit('/').next().unwrap_or(path);
        if name == "git" { self.git(path, args) } else { self.run_named(path, name, args) }
    }

    pub fn run_named(&mut self, path: &str, name: &str, args: &[Word]) {
        self.check_listed(path, args);
        self.check_excepted(name, args);
        self.report.note_effect(super::effect::of(name, args));
        if !listed(OPEN_NO_FILE, name) && !usage::of(name).is_some_and(Usage::launches) {
            let pattern = args.iter().position(|arg| !arg.text.starts_with('-') && !arg.is_number);
            let pattern = pattern.filter(|_| {
                listed(SEARCHERS, name)
                    && !args.iter().any(|arg| arg.text.starts_with("-e") || arg.text.starts_with("-f"))
            });
            let files =
                args.iter().enumerate().filter(|(at, arg)| Some(*at) != pattern && !arg.text.starts_with("--exclude"));
            files.for_each(|(_, arg)| self.name_file(arg));
        }
        if listed(OPAQUE, name) {
            self.report.refuse("programs", format!("what {} starts cannot be checked", quote(name)));
        } else if !self.builtin(name, args)
            && !self.launcher(name, args)
            && let Some(usage) = usage::of(name)
        {
            self.program(name, usage, args);
        }
    }

    fn program(&mut self, name: &str, usage: &Usage, args: &[Word]) {
        // The suffix of a backup can name another folder.
        if name.ends_with("sed")
            && args.iter().any(|arg| {
                arg.text.starts_with('-')
                    && arg.text.contains('i')
                    && arg.text.contains('/')
                    && !arg.text.starts_with("-e")
                    && !arg.text.starts_with("--e")
            })
        {
            self.write(&Word::anything());
        }
        let bounded = !self.shell.area.roots.is_empty();
        if !bounded && listed("mv ln cp chmod chown chgrp", name) {
            return;
        }
        let respelled = respell(name, args);
        let Some(arguments) = self.arguments(name, usage, respelled.as_deref().unwrap_or(args)) else { return };
        let operands = arguments.operands.as_slice();
        let from = |position: usize| operands.iter().skip(position).copied();
        match usage.operands {
            Operands::Written(position) => {
                // One word that expands to several can fill the written position too.
                let spills = operands.iter().take(position).filter(|word| {
                    word.is_glob || word.splits || word.text.contains('{') && word.computed_from.is_some()
                });
                spills.copied().chain(from(position)).filter(|word| word.text != "-").for_each(|word| self.write(word));
            }
            Operands::Changed(position) if bounded => {
                // A mode such as `-x` looks like an option, and then the first operand is a file.
                let has_mode = arguments.options.iter().any(|(option, _)| listed("-r -w -x", option));
                from(if has_mode { 0 } else { position }).for_each(|word| self.write_operand(name, word, operands));
            }
            Operands::LastChanged if bounded => {
                // After a late option, the last operand may be that option's value.
                let is_late = args
                    .iter()
                    .skip_while(|arg| arg.text.starts_with('-'))
                    .any(|arg| arg.text.starts_with('-') && !arg.text.contains('='));
                let first = if arguments.has("-d") {
                    0
                } else if is_late {
                    1
                } else {
                    operands.len().saturating_sub(1)
                };
                for word in from(first) {
                    let is_remote = word.text.split('/').next().is_some_and(|start| start.contains(':'));
                    match is_remote {
                        true => self.write(&Word { computed_from: Some(0), ..word.clone() }),
                        false => self.write_operand(name, word, operands),
                    }
                }
            }
            Operands::Program(position) => self.launch(name, &arguments, from(position).cloned().collect()),
            Operands::Script(position) => self.joined_script(name, from(position)),
            _ => {}
        }
        match name {
            "split" if operands.len() < 2 => self.write(&Word::literal("x")),
            "wget" if !arguments.has("-O -P --output-document --directory-prefix --spider") => {
                self.write(&Word::literal("."))
            }
            "tar" => self.tar(&arguments),
            "unzip" if !arguments.has("-d -l -p -t -v -Z") => self.write(&Word::literal(".")),
            "curl" if args.iter().any(|arg| arg.text.contains("%output{")) => self.write(&Word::anything()),
            "ln" => self.places.makes_link = true,
            "sed" | "gsed" => self.with_script(name, &arguments, embedded::sed_is_pure),
            "awk" | "gawk" | "mawk" | "nawk" => self.with_script(name, &arguments, embedded::awk_is_pure),
            _ => {}
        }
    }

    /// Reads options as `getopt_long` does. `None` if they cannot be made out.
    fn arguments<'w>(&mut self, name: &str, usage: &Usage, args: &'w [Word]) -> Option<Arguments<'w>> {
        let (mut arguments, mut words) = (Arguments::default(), args.iter());
        let mut after_unknown = false;
        while let Some(word) = words.next() {
            let has_program = matches!(usage.operands, Operands::Program(skipped) | Operands::Script(skipped) if arguments.operands.len() > skipped || (skipped > 0 && !arguments.operands.is_empty() && name != "ssh"));
            if has_program || (word.text == "--" && !after_unknown) {
                arguments.operands.extend(has_program.then_some(word).into_iter().chain(words));
                break;
            }
            if word.hides_option()
                && usage.has_dangerous_options()
                && !(name == "env" && word.text.contains('=') && !word.splits)
            {
                self.refuse_hidden(name, word);
                return None;
            }
            if !word.text.starts_with('-') || (word.text == "-" && name != "env") {
                arguments.operands.push(word);
                after_unknown = false;
                continue;
            }
            for (option, attached) in spellings(word) {
                let role = usage.role(&option);
                after_unknown = role == Role::Unknown;
                let takes_value = matches!(role, Role::Valued | Role::Writes);
                let value =
                    takes_value.then(|| attached.map(|at| word.tail(at)).or_else(|| words.next().cloned())).flatten();
                if role == Role::Refused || (role == Role::Unknown && usage.launches()) {
                    self.report.refuse(
                        "options",
                        format!("what {} does cannot be checked", quote(&format!("{name} {option}"))),
                    );
                    return None;
                } else if let Some(value) = value.as_ref().filter(|value| {
                    usage.has_dangerous_options() && (value.splits || (usage.launches() && value.fixed().is_none()))
                }) {
                    self.refuse_hidden(name, value);
                    return None;
                } else if let (Role::Writes, Some(file)) = (role, value.as_ref().filter(|file| file.text != "-")) {
                    self.write(file);
                }
                arguments.options.push((option, value));
                if takes_value
                    || (name.ends_with("sed") && arguments.options.last().is_some_and(|(option, _)| option == "-i"))
                {
                    break;
                }
            }
        }
        Some(arguments)
    }

    pub fn refuse_hidden(&mut self, name: &str, word: &Word) {
        let reason = format!(
            "{} could turn into any option of {}; write it out, or quote it after `./` or `--`",
            word.quoted(),
            quote(name)
        );
        self.report.refuse("options", reason);
    }

    /// `sed` and `awk`, whose first operand is a script unless an option gave one.
    fn with_script(&mut self, name: &str, arguments: &Arguments, is_pure: fn(&str) -> bool) {
        // BSD's `sed -i` takes an empty suffix as a word of its own.
        let mut operands =
            arguments.operands.iter().copied().skip_while(|word| word.text.is_empty() && arguments.has("-i"));
        let mut scripts: Vec<_> = arguments.values("-e --expression --source").collect();
        if scripts.is_empty() {
            scripts.extend(operands.next());
        }
        let is_abbreviated = |option: &str| {
            option.len() > 2
                && ["--expression", "--source"].iter().any(|long| *long != option && long.starts_with(option))
        };
        if !scripts.iter().all(|script| script.fixed().is_some_and(is_pure))
            || arguments.options.iter().any(|(option, _)| is_abbreviated(option))
        {
            self.report.refuse("options", format!("the {name} script could start a program or write a file"));
        }
        if name.ends_with("sed")
            && arguments.options.iter().any(|(option, _)| option == "-i" || option == "-I" || option.starts_with("--i"))
        {
            operands.for_each(|file| self.write(file));
        }
    }

    fn tar(&mut self, arguments: &Arguments) {
        let is = |short: &str, longs: &str| {
            arguments.has(short)
                || arguments
                    .options
                    .iter()
                    .any(|(option, _)| option.len() > 3 && longs.split(' ').any(|long| long.starts_with(option)))
        };
        if is("-x", "--extract --get") {
            let here = Word::literal(".");
            let folders: Vec<_> = arguments.values("-C --directory").collect();
            if folders.is_empty() { vec![&here] } else { folders }.into_iter().for_each(|folder| self.write(folder));
        } else if is("-c -r -u -A", "--create --append --update --concatenate --delete") {
            arguments.values("-f --file").filter(|file| file.text != "-").for_each(|file| self.write(file));
        }
    }
}

/// Each option in a word, with where its value would begin: `-ab1` gives `-a` and `-b`, and `--key=1` gives `--key`.
fn spellings(word: &Word) -> Box<dyn Iterator<Item = (String, Option<usize>)> + '_> {
    let text = &word.text;
    if text.starts_with("--") || text == "-" {
        let name = text.split('=').next().unwrap_or(text);
        return Box::new(std::iter::once((name.to_owned(), (name.len() < text.len()).then_some(name.len() + 1))));
    }
    Box::new(
        text.char_indices()
            .skip(1)
            .map(|(at, c)| (format!("-{c}"), Some(at + c.len_utf8()).filter(|end| *end < text.len()))),
    )
}

/// Rewrites the irregular spellings of a few programs as ordinary options.
fn respell(name: &str, args: &[Word]) -> Option<Vec<Word>> {
    match (name, args) {
        ("tar", [letters, rest @ ..]) if letters.fixed().is_some_and(|text| !text.starts_with('-')) => {
            let (mut rest, mut words) = (rest.iter().cloned(), Vec::new());
            for letter in letters.text.chars() {
                words.push(Word::literal(&format!("-{letter}")));
                words.extend("fCTXbg".contains(letter).then(|| rest.next()).flatten());
            }
            Some(words.into_iter().chain(rest).collect())
        }
        ("git", _) => super::git::respell(args),
        ("xargs", _) => {
            let mut in_options = true;
            let modern = |(position, word): (usize, &Word)| {
                let is_value = position
                    .checked_sub(1)
                    .and_then(|before| args.get(before))
                    .is_some_and(|before| listed("-a -d -E -I -J -L -n -P -s", &before.text));
                in_options &= word.text.starts_with('-') || is_value;
                match word.fixed().filter(|_| in_options && !is_value) {
                    Some("-i" | "--replace") => Word::literal("-I{}"),
                    Some("-l") => Word::literal("-L1"),
                    Some(text) if text.starts_with("-i") || text.starts_with("-l") => {
                        Word::literal(&text.replacen("-i", "-I", 1).replacen("-l", "-L", 1))
                    }
                    _ => word.clone(),
                }
            };
            Some(args.iter().enumerate().map(modern).collect())
        }
        _ => None,
    }
}
