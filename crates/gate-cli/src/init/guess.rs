//! Guesses a tool's settings from English names. What it does not recognise is taken for a send, and for sensitive.

use gate_core::text::listed;
use heck::ToSnakeCase;

use super::tools::{Arg, Shape, Tool};
use super::yaml;

const READS: &str = "get list search read find lookup look check view show describe query count browse fetch retrieve load inspect status diff";
const CREATES: &str = "create new make";
const DESTROYS: &str = "delete remove cancel drop destroy purge erase revoke terminate kill wipe clear reset truncate";
const WRITES: &str =
    "create new make update edit set add append write save rename move reschedule modify change insert mark close";
const SENDS: &str =
    "send post publish share invite forward reply pay transfer refund upload notify submit run exec execute";
/// Words that make a name more than a read, wherever they stand.
const ACTS: &str = "create update edit set add append write save rename move modify insert send publish share invite \
    forward pay upload notify submit exec execute subscribe unsubscribe archive approve assign merge";
/// Verbs by which people ask for the same action.
const SYNONYMS: [&str; 6] = [
    "send email mail message write tell reply forward post notify pay refund transfer share",
    "create new make add schedule book write set save append insert",
    "update change edit set adjust modify move reschedule rename fix",
    "delete remove cancel erase drop clear",
    "reserve reserv book",
    "invite add",
];
const FREE_TEXT: &str =
    "body content contents text message subject title description summary note notes comment memo reason";
const TIMES: &str = "date time day start end duration deadline timezone";
const ADDRESSES: &str = "to cc bcc email emails recipient recipients participants attendees invitees";
const LINKS: &str = "url urls uri link endpoint webhook href";
const QUANTITIES: &str = "amount quantity count price total limit size priority";
const SECRETS: &str = "secret secrets password passwords credential credentials token tokens env";

pub struct Guess<'a> {
    tool: &'a Tool,
    all: &'a [Tool],
    words: Vec<String>,
}

impl<'a> Guess<'a> {
    pub fn new(tool: &'a Tool, all: &'a [Tool]) -> Self {
        Self { tool, all, words: words(&tool.name) }
    }

    pub fn lines(&self) -> Vec<String> {
        let (effect, why) = self.effect();
        let mut lines = vec![format!("effect: {effect}   # guess: {why}")];
        if effect == "read" && self.has(SECRETS) {
            lines.push("label: secret   # guess".into());
        }
        if effect != "read" {
            let sensitive = self
                .tool
                .args
                .iter()
                .filter_map(|arg| Some(format!("{}: {}", yaml(&arg.name), yaml(&self.kind(arg)?))));
            lines.push(format!(
                "sensitive_args: {{{}}}   # guess: all but free text, times, quantities and choices",
                join(sensitive)
            ));
            let asked = self.request_words();
            if !asked.is_empty() {
                lines.push(format!(
                    "requested_by: [{}]   # guess: add your users' own words",
                    join(asked.iter().map(|word| yaml(word)))
                ));
            }
        }
        lines.extend(self.trusted_id(effect));
        lines.extend(self.contract());
        lines
    }

    fn effect(&self) -> (&'static str, &'static str) {
        let verb = self.verb().unwrap_or_default();
        // `status` and `list` are nouns too, so a name reads only if nothing else in it could act.
        let is_plain_read =
            listed(READS, verb) && !self.has("and or then in out") && !self.has(ACTS) && !self.tool.changes;
        let reaches_out =
            |arg: &Arg| arg.shape == Shape::Url || words(&arg.name).iter().any(|word| listed(LINKS, word));
        match () {
            () if self.tool.destroys => ("destroy", "its server says so"),
            () if self.has(DESTROYS) => ("destroy", "by its name"),
            () if self.tool.args.iter().any(reaches_out) => ("send", "a URL can carry data out"),
            () if self.has("fetch browse") && self.has("page pages web site") => {
                ("send", "an address can carry data out")
            }
            () if is_plain_read => ("read", "by its name"),
            () if listed(WRITES, verb) && self.arg(ADDRESSES).is_none() => ("write", "by its name"),
            () if listed(SENDS, verb) || listed(WRITES, verb) => ("send", "by its name and arguments"),
            () => ("send", "its name says too little, so this is the cautious choice"),
        }
    }

    /// The first verb in the name, which may follow a prefix such as `github_`.
    fn verb(&self) -> Option<&str> {
        let is_verb = |word: &&String| [READS, DESTROYS, WRITES, SENDS].iter().any(|verbs| listed(verbs, word));
        self.words.iter().take(3).find(is_verb).map(String::as_str)
    }

    /// `None` for an argument that picks no target.
    fn kind(&self, arg: &Arg) -> Option<String> {
        let words = words(&arg.name);
        let last = words.last().map_or("", String::as_str);
        match last {
            "id" | "ids" => {
                Some(words.iter().rev().nth(1).or(self.words.last()).map_or("id", |noun| singular(noun)).to_owned())
            }
            _ if arg.shape == Shape::Url || listed(LINKS, last) => Some("link".into()),
            _ if listed(ADDRESSES, last) => Some(if last == "recipient" { last } else { "email" }.into()),
            _ if arg.shape == Shape::Choice || listed(FREE_TEXT, last) || listed(TIMES, last) => None,
            "location" if self.has("event meeting calendar") => None,
            _ if arg.shape == Shape::Number && listed(QUANTITIES, last) => None,
            _ => Some(singular(last).to_owned()),
        }
    }

    fn request_words(&self) -> Vec<&str> {
        let verb = self.verb().or(self.words.first().map(String::as_str)).unwrap_or_default();
        let mut asked: Vec<_> =
            SYNONYMS.iter().filter(|group| listed(group, verb)).flat_map(|group| group.split(' ')).collect();
        asked.sort_unstable();
        asked.dedup();
        asked
    }

    /// A service assigns its own ids, so those are the only fields that can be trusted unseen.
    fn trusted_id(&self, effect: &str) -> Option<String> {
        let kinds = |tool: &'a Tool| {
            let ids = tool.args.iter().filter(|arg| words(&arg.name).last().is_some_and(|last| listed("id ids", last)));
            ids.filter_map(|arg| Guess::new(tool, self.all).kind(arg))
        };
        let object = self.words.iter().take_while(|word| !listed("by for from in of to", word)).last()?;
        let kind = yaml(&self.all.iter().flat_map(kinds).find(|kind| kind == singular(object))?);
        match effect {
            "read" => Some(format!(
                "trusted_output: {{id: {kind}}}   # guess: the service assigns ids. Add a `title` to let users name them"
            )),
            _ if listed(CREATES, self.verb()?) => {
                Some(format!("trusted_output: {{id: {{kind: {kind}, created: true}}}}   # guess"))
            }
            _ => None,
        }
    }

    fn contract(&self) -> Option<String> {
        let named = |names| self.arg(names).map(|arg| yaml(&arg.name));
        let recipients: Vec<_> =
            self.tool.args.iter().filter(|arg| listed(ADDRESSES, &arg.name)).map(|arg| yaml(&arg.name)).collect();
        let line = if let Some(arg) =
            named("sql").or(named("query statement").filter(|_| self.has("sql db database query")))
        {
            format!("sql: {{arg: {arg}}}   # guess: reads only; add `dialect` and `tables`")
        } else if let Some(arg) = named("command cmd") {
            format!("shell: {{arg: {arg}, programs: [ls, cat, grep], on_fail: escalate}}   # guess: list the programs")
        } else if let Some(arg) = named("code").filter(|_| self.has("python code")) {
            format!("code: {{arg: {arg}, on_fail: escalate}}   # guess: it is Python")
        } else if self.has("email mail") && self.verb() == Some("send") && !recipients.is_empty() {
            format!("email: {{arg: [{}], domains: [\"*\"]}}   # guess: narrow the domains", recipients.join(", "))
        } else if let Some(arg) = self.tool.args.iter().find(|arg| arg.shape == Shape::Url) {
            format!("http: {{arg: {}}}   # guess: any public host; add `hosts`", yaml(&arg.name))
        } else if let Some(arg) = named(LINKS) {
            format!("# http: {{arg: {arg}, hosts: [api.example.com]}}   # if it takes whole URLs")
        } else {
            format!("# path: {{arg: {}, roots: [./workspace]}}   # if it is a local path", named("path")?)
        };
        Some(line)
    }

    fn has(&self, list: &str) -> bool {
        self.words.iter().any(|word| listed(list, word))
    }

    fn arg(&self, list: &str) -> Option<&Arg> {
        self.tool.args.iter().find(|arg| words(&arg.name).last().is_some_and(|last| listed(list, last)))
    }
}

fn words(name: &str) -> Vec<String> {
    name.to_snake_case().split('_').map(str::to_owned).collect()
}

fn singular(noun: &str) -> &str {
    noun.strip_suffix('s').filter(|stem| !stem.ends_with('s') && !stem.is_empty()).unwrap_or(noun)
}

fn join(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
