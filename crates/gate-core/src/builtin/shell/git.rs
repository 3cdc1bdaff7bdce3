//! Git, whose subcommand comes after options of its own, and several of whose subcommands start other programs.

use super::walk::Walk;
use super::word::Word;
use crate::stages::flow::Effect;
use crate::text::{listed, quote};

const HARMLESS_SETTINGS: [&str; 5] = ["color.", "user.name", "user.email", "core.quotepath", "advice."];

impl Walk<'_> {
    pub fn git(&mut self, path: &str, args: &[Word]) {
        self.subshell(|walk| {
            let args = walk.after_git_options(args);
            walk.run_named(path, "git", args);
            if walk.shell.local_work {
                walk.git_writes(args);
            }
            if starts_programs(args) {
                walk.report.refuse("options", "this git command can start other programs");
            }
        });
    }

    /// A branch's name passes for a harmless path.
    fn git_writes(&mut self, args: &[Word]) {
        let Some((subcommand, rest)) = args.split_first().filter(|_| super::effect::of("git", args) == Effect::Write)
        else {
            return;
        };
        self.write_at(&Word::literal("."), false);
        let only_unstages = subcommand.text == "restore"
            && rest.iter().filter(|arg| arg.text.starts_with('-')).all(|arg| listed("--staged --", &arg.text));
        if listed("rm mv checkout restore", &subcommand.text)
            && !(only_unstages && rest.iter().any(|arg| arg.text == "--staged"))
        {
            let operands: Vec<_> = rest.iter().filter(|arg| !arg.text.starts_with('-')).collect();
            operands.iter().for_each(|operand| self.write_operand(&subcommand.text, operand, &operands));
        }
    }

    /// The subcommand and what follows it.
    fn after_git_options<'w>(&mut self, mut args: &'w [Word]) -> &'w [Word] {
        loop {
            args = match args {
                [option, rest @ ..] if listed("--no-pager -P --no-optional-locks", &option.text) => rest,
                [option, folder, rest @ ..] if option.text == "-C" && folder.fixed().is_some() => {
                    self.change_folder(folder);
                    rest
                }
                [option, setting, rest @ ..] if option.text == "-c" && is_harmless(setting) => rest,
                [option, ..] if option.text.starts_with('-') && !listed("--version --help", &option.text) => {
                    let shown = quote(&format!("git {}", option.text));
                    self.report.refuse("options", format!("what {shown} does cannot be checked"));
                    return args;
                }
                _ => return args,
            };
        }
    }
}

/// Spells out the short options whose meaning depends on the subcommand.
pub fn respell(args: &[Word]) -> Option<Vec<Word>> {
    let subcommand = &args.first()?.text;
    let spelled = |word: &Word| match word.text.as_str() {
        "-m" | "-am" | "-sm" | "-qm" if listed("commit tag merge stash notes", subcommand) => {
            vec![Word::literal("--message")]
        }
        text if text.starts_with("-o") && listed("archive format-patch", subcommand) => {
            std::iter::once(Word::literal("--output")).chain((text.len() > 2).then(|| word.tail(2))).collect()
        }
        _ => vec![word.clone()],
    };
    Some(args.iter().flat_map(spelled).collect())
}

fn starts_programs(args: &[Word]) -> bool {
    let Some((subcommand, args)) = args.split_first() else { return false };
    let has_flag = |letters: &[char]| {
        args.iter().any(|arg| {
            arg.text.strip_prefix('-').is_some_and(|flags| !flags.starts_with('-') && flags.contains(letters))
        })
    };
    let operands: Vec<_> = args.iter().filter(|arg| !arg.text.starts_with('-')).collect();
    let has_operand = |name: &str| operands.iter().any(|operand| operand.text == name);
    args.iter().any(|arg| arg.text.starts_with("ext::"))
        || match subcommand.text.as_str() {
            "rebase" | "difftool" => has_flag(&['x']),
            "clone" => has_flag(&['c', 'u']),
            "bisect" => has_operand("run"),
            "submodule" => has_operand("foreach"),
            "config" => matches!(operands.as_slice(), [key, _, ..] if key.text != "get" && !is_harmless(key)),
            _ => false,
        }
}

fn is_harmless(setting: &Word) -> bool {
    setting
        .fixed()
        .is_some_and(|text| text == "core.pager=cat" || HARMLESS_SETTINGS.iter().any(|start| text.starts_with(start)))
}
