//! What common programs do with their options and operands.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::text::listed;

/// Options are written as one string, with spaces between.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Options whose value is plain data.
    pub valued: &'static str,
    /// Options whose value is a file that gets written.
    pub writes: &'static str,
    /// Options whose effects cannot be followed.
    pub refused: &'static str,
    /// Options without a value. Only a launcher needs them: one unknown option could hide the program that it starts.
    pub flags: &'static str,
    pub operands: Operands,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operands {
    Read,
    /// Those from this position on are written.
    Written(usize),
    /// Changing these files is the program's whole job, so listing it allows that, within `roots` if there are any.
    Changed(usize),
    LastChanged,
    /// After this many, a program and its arguments.
    Program(usize),
    /// After this many, they are joined into a script.
    Script(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Flag,
    Valued,
    Writes,
    Refused,
    Unknown,
}

impl Usage {
    /// A long option may be cut short, as GNU programs allow.
    pub fn role(&self, option: &str) -> Role {
        let roles = [
            (self.refused, Role::Refused),
            (self.writes, Role::Writes),
            (self.valued, Role::Valued),
            (self.flags, Role::Flag),
        ];
        let abbreviates = |list: &str| {
            option.len() > 2 && option.starts_with("--") && list.split(' ').any(|long| long.starts_with(option))
        };
        let exact = roles.iter().find(|(list, _)| listed(list, option));
        exact
            .or_else(|| roles.iter().take(2).find(|(list, _)| abbreviates(list)))
            .map_or(Role::Unknown, |(_, role)| *role)
    }

    pub fn launches(&self) -> bool {
        matches!(self.operands, Operands::Program(_) | Operands::Script(_))
    }

    pub fn has_dangerous_options(&self) -> bool {
        self.launches() || [self.writes, self.refused].iter().any(|list| !list.is_empty())
    }
}

pub const PLAIN: Usage = Usage { valued: "", writes: "", refused: "", flags: "", operands: Operands::Read };

const fn launcher(skipped: usize, flags: &'static str, valued: &'static str) -> Usage {
    Usage { flags, valued, operands: Operands::Program(skipped), ..PLAIN }
}

#[rustfmt::skip]
const USAGES: &[(&str, Usage)] = &[
    ("sudo doas", launcher(0, "-n -E -H -S -k -b -- --non-interactive", "-u -g -p --user --group")),
    ("nohup builtin busybox setsid unbuffer chronic caffeinate", launcher(0, "", "")),
    ("command", launcher(0, "-p", "")),
    ("exec", launcher(0, "-c -l", "")),
    ("nice", launcher(0, "-0 -1 -2 -3 -4 -5 -6 -7 -8 -9", "-n --adjustment")),
    ("ionice", launcher(0, "-t", "-c -n --class --classdata")),
    ("stdbuf", launcher(0, "", "-i -o -e --input --output --error")),
    ("timeout gtimeout", launcher(1, "-v --foreground --preserve-status --verbose", "-s -k --signal --kill-after")),
    ("taskset chrt", launcher(1, "-c -a -f -r -b -i -o", "")),
    ("time", Usage { writes: "-o --output", ..launcher(0, "-p -v -a --verbose --portability", "-f --format") }),
    ("strace ltrace", Usage { refused: "-o", ..launcher(0, "-f -c -t -T -y", "-e -s -p") }),
    ("env", launcher(0, "- -i -0 -v --ignore-environment --null", "-u --unset")),
    ("xargs", launcher(0, "-0 -r -t -p -x -o --null --no-run-if-empty --verbose --interactive --exit",
        "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars")),
    ("watch", Usage { operands: Operands::Script(0), ..launcher(0, "-d -t -b -e -g -c --color --differences", "-n --interval") }),
    ("ssh", Usage { operands: Operands::Script(1), ..launcher(0, "-t -T -q -v -n -4 -6 -C", "-p -l") }),
    ("eval", Usage { operands: Operands::Script(0), ..PLAIN }),
    ("sort gsort", Usage { valued: "-k -t -S --key --field-separator", writes: "-o --output -T --temporary-directory",
        refused: "--compress-program", ..PLAIN }),
    ("shuf iconv base64", Usage { valued: "-n -f -t -w", writes: "-o --output", ..PLAIN }),
    ("tree", Usage { valued: "-L -I -P", writes: "-o", refused: "-R", ..PLAIN }),
    ("uniq", Usage { valued: "-f -s -w --skip-fields --skip-chars --check-chars", operands: Operands::Written(1), ..PLAIN }),
    ("xxd", Usage { valued: "-c -g -l -s -o -n", operands: Operands::Written(1), ..PLAIN }),
    ("tee sponge", Usage { operands: Operands::Written(0), ..PLAIN }),
    ("split", Usage { valued: "-a -b -C -l -n -t", refused: "--filter", operands: Operands::Written(1), ..PLAIN }),
    ("rg", Usage { valued: "-e -g -t -T -A -B -C -m --regexp --glob --type", refused: "--pre --hostname-bin", ..PLAIN }),
    ("fd fdfind", Usage { valued: "-e -t -E -d", refused: "-x -X --exec --exec-batch", ..PLAIN }),
    ("man", Usage { refused: "-P -H -C --pager --html --config-file", ..PLAIN }),
    ("less", Usage { writes: "-o -O --log-file --LOG-FILE", refused: "-k --lesskey-file --lesskey-src --lesskey-content", ..PLAIN }),
    ("file", Usage { refused: "-C --compile", ..PLAIN }),
    ("date", Usage { valued: "-d -f -r -I --date", refused: "-s --set", ..PLAIN }),
    ("curl", Usage { valued: "-X -H -d -u -A -e -F -m -b -T -x -r --request --header --data --cookie --url",
        writes: "-o -D -c --output --output-dir --dump-header --cookie-jar --trace --trace-ascii --stderr --libcurl \
            --etag-save --hsts --alt-svc",
        refused: "-K -O -J --config --remote-name --remote-name-all", ..PLAIN }),
    ("wget", Usage { valued: "-t -T -U", writes: "-O -o -a -P --output-document --output-file --append-output \
        --directory-prefix --save-cookies", refused: "-e --execute --config --use-askpass", ..PLAIN }),
    ("tar", Usage { valued: "-f -C -T -X -b --file --directory --exclude --files-from", writes: "-g --listed-incremental --index-file",
        refused: "-I -F -P --to-command --use-compress-program --checkpoint-action --rsh-command --rmt-command \
            --info-script --new-volume-script --remove-files --absolute-names --transform --xform", ..PLAIN }),
    ("unzip", Usage { valued: "-P -x", writes: "-d", refused: "-:", ..PLAIN }),
    ("zip", Usage { refused: "-T -m --unzip-command --move", ..PLAIN }),
    ("rm rmdir shred unlink gzip gunzip bzip2 xz", Usage { operands: Operands::Changed(0), ..PLAIN }),
    ("mkdir touch truncate", Usage { valued: "-m -d -t -r -s --mode --date --size", operands: Operands::Changed(0), ..PLAIN }),
    ("mv ln", Usage { writes: "-t --target-directory", operands: Operands::Changed(0), ..PLAIN }),
    ("chmod chown chgrp", Usage { refused: "--reference", operands: Operands::Changed(1), ..PLAIN }),
    ("cp install", Usage { valued: "-m -o -g", writes: "-t --target-directory", refused: "-s -l --symbolic-link --link --strip-program",
        operands: Operands::LastChanged, ..PLAIN }),
    ("rsync scp", Usage { refused: "-e -o -S -F --rsh --rsync-path --remove-source-files", operands: Operands::LastChanged, ..PLAIN }),
    ("sed gsed", Usage { valued: "-e -l --expression", refused: "-f --file", ..PLAIN }),
    ("awk gawk mawk nawk", Usage { valued: "-F -v -e --source --assign --field-separator",
        refused: "-f -i -l -E -d -o -p -D -W --file --include --load --exec --dump-variables --pretty-print --profile", ..PLAIN }),
    ("git", Usage { valued: "--message --grep --author --format", writes: "--output --output-directory",
        flags: "--text --exclude --recursive",
        refused: "-O --open-files-in-pager --upload-pack --receive-pack --exec --extcmd --ext-diff --config --template \
            --tree-filter --index-filter --msg-filter --env-filter --commit-filter", ..PLAIN }),
];

pub fn of(program: &str) -> Option<&'static Usage> {
    static BY_NAME: LazyLock<HashMap<&str, &Usage>> = LazyLock::new(|| {
        USAGES.iter().flat_map(|(names, usage)| names.split(' ').map(move |name| (name, usage))).collect()
    });
    BY_NAME.get(program).copied()
}
