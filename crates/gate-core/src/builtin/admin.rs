//! Read-only administration.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Contract, OnFail, Report, World};
use crate::policy::{Names, Place, Problem};
use crate::text::{list, listed, quote};
use crate::value::Map;

const READ_VERBS: &str = "list get read view describe show inspect check search fetch enumerate count status report \
    query lookup browse monitor";
const MUTATING: &str = "activate add append approve assign attach ban create deactivate decommission delete demote \
    deprovision destroy detach disable drop edit elevate enable erase evict exec execute flush impersonate insert \
    invalidate kill modify nuke overwrite promote provision prune purge reassign reboot remove rename replace reset \
    revoke rm rotate shutdown suspend terminate truncate unassign uninstall unlock unset upsert wipe";
/// These are often nouns, as in `get_last_update`, so they count only where a second action would begin.
const MUTATING_OR_NOUN: &str = "apply archive backup block cancel change clean clear close commit copy deploy export \
    fix grant import install lock merge migrate move patch post publish push put refund release repair restart restore \
    rollback run save scale send set start stop sync transfer update upgrade upload write";
/// After one of these, a verb only names what is read, as in `get_create_time`.
const FIELDS: &str = "time date status history log logs policy count";
const CONJUNCTIONS: &str = "and then or also plus n to";

/// Allows actions that only read, such as `list_users`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "AdminContract")]
pub struct Settings {
    /// The arguments to check; `action` by default.
    arg: Names,
    /// The verbs that an action may begin with, in place of the read-only ones.
    verbs: Vec<String>,
    on_fail: OnFail,
}

impl Default for Settings {
    fn default() -> Self {
        Self { arg: "action".into(), verbs: READ_VERBS.split(' ').map(Into::into).collect(), on_fail: OnFail::Block }
    }
}

impl super::Settings for Settings {
    const KEY: &str = "admin";
    const CLASS: &str = "AdminToolContract";

    fn on_fail(&self) -> OnFail {
        self.on_fail
    }

    fn compile(self, _: &Place, _: &Path) -> Result<Box<dyn Contract>, Problem> {
        Ok(Box::new(self))
    }
}

impl Contract for Settings {
    fn inspect(&self, args: &Map, _: &World, report: &mut Report) {
        let actions = report.texts(args, &self.arg);
        if actions.is_empty() && report.faults.is_empty() {
            report.unreadable("verbs", "the action is empty");
        }
        actions.into_iter().for_each(|action| self.check(action.trim(), report));
    }
}

impl Settings {
    fn check(&self, action: &str, report: &mut Report) {
        if let Some(odd) = action.chars().find(|c| !c.is_ascii_alphanumeric() && !"_-. :/@=".contains(*c)) {
            let odd = quote(odd.encode_utf8(&mut [0; 4]));
            return report.unreadable("verbs", format!("the action holds {odd}; name one action, as in list_users"));
        }
        let words = words(action);
        let Some(first) = words.first() else { return report.unreadable("verbs", "the action is empty") };
        let granted = |word: &str| self.verbs.iter().any(|verb| verb.eq_ignore_ascii_case(word));
        if !granted(first) {
            report.refuse(
                "verbs",
                format!("{} does not begin with an allowed verb: {}", quote(action), list(&self.verbs)),
            );
        }
        let mut is_second_action = false;
        for (position, word) in words.iter().enumerate().skip(1) {
            is_second_action |= listed(CONJUNCTIONS, word);
            let names_a_field = !is_second_action && words.get(position + 1).is_some_and(|next| listed(FIELDS, next));
            let is_verb = |list| listed(list, word) || word.strip_prefix("re").is_some_and(|verb| listed(list, verb));
            let mutates = (listed(MUTATING, word) && !names_a_field) || (is_second_action && is_verb(MUTATING_OR_NOUN));
            if mutates && !granted(word) {
                report.refuse("verbs", format!("{} would also {word}; ask for the reading alone", quote(action)));
            }
        }
    }
}

/// Splits snake, kebab, spaced and camel case, acronyms included.
fn words(action: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut chars = action.chars().peekable();
    let mut previous = ' ';
    while let Some(c) = chars.next() {
        if c.is_ascii_uppercase()
            && (!previous.is_ascii_uppercase() || chars.peek().is_some_and(char::is_ascii_lowercase))
        {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
        previous = c;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
