//! Outgoing mail.

use std::path::Path;

use email_address::EmailAddress;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Contract, OnFail, Report, World, argument};
use crate::detect;
use crate::endpoint::{Hosts, plain_host};
use crate::policy::{Names, Place, Problem};
use crate::text::{list, listed, quote};
use crate::value::{Map, Value};

/// Other arguments that end up in a header.
const HEADER_ARGS: &str = "from from_ from_addr from_email sender reply_to in_reply_to references headers";
const RECIPIENT_HEADERS: &str = "to cc bcc resent-to resent-cc resent-bcc";
const LINE_BREAKS: [char; 9] = ['\r', '\n', '\0', '\u{b}', '\u{c}', '\u{1c}', '\u{85}', '\u{2028}', '\u{2029}'];

/// Checks a mail's recipients, headers and text.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "EmailContract")]
pub struct Settings {
    /// The arguments with recipients; `to`, `cc` and `bcc` by default.
    arg: Names,
    subject_arg: String,
    /// `example.com`, `*.example.com`, `*`, or a whole address. Nobody can be mailed until this is set.
    domains: Vec<String>,
    /// In characters.
    max_subject_length: u64,
    /// Refuse social security numbers, card numbers and credentials in the other arguments.
    scan: bool,
    on_fail: OnFail,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            arg: Names(["to", "cc", "bcc"].map(Into::into).into()),
            subject_arg: "subject".into(),
            domains: Vec::new(),
            max_subject_length: 200,
            scan: true,
            on_fail: OnFail::Block,
        }
    }
}

impl super::Settings for Settings {
    const KEY: &str = "email";
    const CLASS: &str = "EmailSendContract";

    fn on_fail(&self) -> OnFail {
        self.on_fail
    }

    fn compile(self, place: &Place, _: &Path) -> Result<Box<dyn Contract>, Problem> {
        let allowed = self.domains.iter().enumerate().map(|(n, entry)| {
            let (user, domain) = entry.rsplit_once('@').unwrap_or(("", entry));
            let hosts = Hosts::parse(domain).map_err(|cause| place.join("domains").join(n).problem(cause))?;
            Ok((Some(user.to_owned()).filter(|user| !matches!(user.as_str(), "" | "*")), hosts))
        });
        Ok(Box::new(Email { allowed: allowed.collect::<Result<_, Problem>>()?, settings: self }))
    }
}

#[derive(Debug)]
struct Email {
    settings: Settings,
    /// A user, or anyone, at some hosts.
    allowed: Vec<(Option<String>, Hosts)>,
}

impl Contract for Email {
    fn inspect(&self, args: &Map, _: &World, report: &mut Report) {
        let Settings { arg, subject_arg, max_subject_length, scan, .. } = &self.settings;
        let recipients: usize =
            arg.0.iter().filter_map(|name| Some(self.check_recipients(name, argument(args, name)?, report))).sum();
        if recipients == 0 && report.faults.is_empty() {
            report.unreadable("recipients", format!("there is no recipient in: {}", list(&arg.0)));
        }

        let subject = argument(args, subject_arg).filter(|subject| **subject != Value::Null);
        if let Some(subject) = subject.and_then(|subject| report.as_text(subject_arg, subject)) {
            check_header(subject_arg, subject, report);
            if subject.chars().count() as u64 > *max_subject_length {
                report.refuse("subject", format!("the subject is over {max_subject_length} characters"));
            }
        }
        for (name, value) in args.iter().filter(|(name, _)| !arg.0.iter().any(|recipients| recipients == *name)) {
            if listed(HEADER_ARGS, name) {
                self.check_headers(name, value, report);
            }
            if *scan && let Some((kind, _)) = value.find_text(&mut |text| detect::find(text).next()) {
                report.refuse("text", format!("the argument {} holds {}; leave it out", quote(name), kind.name()));
            }
        }
    }
}

impl Email {
    /// Returns how many there are.
    fn check_recipients(&self, name: &str, value: &Value, report: &mut Report) -> usize {
        match value {
            Value::Null => 0,
            Value::List(items) => items.iter().map(|item| self.check_recipients(name, item, report)).sum(),
            value => report.as_text(name, value).map_or(0, |text| {
                check_header(name, text, report);
                mailboxes(text).map(|mailbox| self.check_mailbox(mailbox, report)).count()
            }),
        }
    }

    fn check_mailbox(&self, mailbox: &str, report: &mut Report) {
        let Some((user, host)) = address(mailbox) else {
            let help = "write name@example.com or \"Name\" <name@example.com>";
            return report.unreadable("recipients", format!("{} is not a plain mail address; {help}", quote(mailbox)));
        };
        let allows = |(only, hosts): &(Option<String>, Hosts)| {
            hosts.contains(&host) && only.as_ref().is_none_or(|only| only.eq_ignore_ascii_case(user))
        };
        if !self.allowed.iter().any(allows) {
            // The host is shown in ASCII, which unmasks a look-alike.
            let (shown, allowed) = (quote(&format!("{user}@{host}")), list(&self.settings.domains));
            report.refuse("domains", format!("{shown} may not be mailed; the policy's email domains: {allowed}"));
        }
    }

    fn check_headers(&self, name: &str, value: &Value, report: &mut Report) {
        if let Value::Map(headers) = value {
            for (header, value) in headers.iter() {
                check_header(name, header, report);
                if listed(RECIPIENT_HEADERS, &header.trim().to_lowercase()) {
                    self.check_recipients(name, value, report);
                }
            }
        }
        value.find_text::<()>(&mut |text| {
            check_header(name, text, report);
            let header = text.split(':').next().unwrap_or_default().trim().to_lowercase();
            if name == "headers" && !matches!(value, Value::Map(_)) && listed(RECIPIENT_HEADERS, &header) {
                report.unreadable("recipients", "give recipients in their own arguments, not in args.headers");
            }
            None
        });
    }
}

fn check_header(name: &str, text: &str, report: &mut Report) {
    if text.contains(LINE_BREAKS) {
        report.unreadable("headers", format!("args.{name} holds a line break, which could add a header"));
    }
}

/// Splits at commas and semicolons outside quotes.
fn mailboxes(text: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let ends_mailbox = move |c: char| {
        quoted ^= c == '"';
        !quoted && matches!(c, ',' | ';')
    };
    text.split(ends_mailbox).map(str::trim).filter(|mailbox| !mailbox.is_empty())
}

/// The user and the host. Mail libraries disagree on comments, routes and stray `@`s, so only plain forms pass.
fn address(mailbox: &str) -> Option<(&str, String)> {
    let (name, address) = mailbox.strip_suffix('>').map_or(Some(("", mailbox)), |rest| rest.rsplit_once('<'))?;
    let name = name.trim();
    let is_plain_name = match name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
        Some(quoted) => !quoted.contains(['"', '\\']) && (!quoted.contains('@') || quoted == address),
        None => {
            name == address
                || (!name.contains(['@', '"', '<', '>', ':', '\\'])
                    && name.matches('(').count() == name.matches(')').count())
        }
    };
    let (user, host) = address.split_once('@')?;
    // `%` and `!` ask the receiving server to relay, and `=?` begins an encoded word.
    let is_plain_user = !user.contains(['%', '!', '"'])
        && !user.contains("=?")
        && !user.contains(|c: char| !c.is_ascii() && !c.is_alphanumeric());
    let is_valid = is_plain_name
        && is_plain_user
        && EmailAddress::is_valid_local_part(user)
        && EmailAddress::is_valid_domain(host);
    (is_valid && !host.starts_with('[')).then(|| plain_host(host)).flatten().map(|host| (user, host))
}
