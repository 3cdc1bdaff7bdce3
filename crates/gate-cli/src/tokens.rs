//! `gate tokens`.

use std::io::Write;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use gate_core::policy::Span;
use gate_core::text::{list, printable, quote};
use gate_runtime::timestamp;
use gate_runtime::tokens::{Identity, Role, TokenKind};

use crate::output::{GOOD, count};
use crate::store::StoreArgs;
use crate::{Checked, Failure};

pub const LINK_LASTS: Duration = Duration::from_secs(3_600);
const ROLES: [Role; 3] = [Role::Agent, Role::Approver, Role::Auditor];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new token. It cannot be shown again
    Create {
        /// The person or the agent. It is what the audit log records
        name: String,
        /// A person may have both `approver` and `auditor`
        #[arg(long, required = true, value_delimiter = ',', value_parser = role())]
        role: Vec<Role>,
        /// Only these tenants [default: all]
        #[arg(long, value_delimiter = ',')]
        tenant: Option<Vec<String>>,
        /// Such as 90d [default: never, or an hour for a link]
        #[arg(long)]
        expires: Option<Span>,
        /// Print a one-time sign-in link to the console at this URL, in place of a token
        #[arg(long, value_name = "URL")]
        link: Option<url::Url>,
        /// Print no token: the single-sign-on proxy vouches for this name
        #[arg(long, conflicts_with = "link")]
        sso: bool,
        #[command(flatten)]
        store: StoreArgs,
    },
    /// List the tokens and the browsers' sessions
    List {
        #[command(flatten)]
        store: StoreArgs,
    },
    /// End one token by its id, or all of a name's
    Revoke {
        id_or_name: String,
        #[command(flatten)]
        store: StoreArgs,
    },
}

pub fn run(command: Command, out: &mut impl Write) -> Checked {
    match command {
        Command::Create { name, role, tenant, expires, link, sso, store } => {
            let (identity, lasts) =
                (Identity { name: name.trim().to_owned(), roles: role, tenants: tenant }, expires.map(|span| span.0));
            let database = store.open_or_create()?;
            match link {
                Some(url) => writeln!(
                    out,
                    "{}",
                    sign_in_link(
                        url.as_str(),
                        &database.issue_token(TokenKind::Link, identity, lasts.or(Some(LINK_LASTS)))?
                    )
                )?,
                None if sso => database
                    .issue_token(TokenKind::Sso, identity, lasts)
                    .map(|_| writeln!(out, "{GOOD}added{GOOD:#}"))??,
                None => writeln!(out, "{}", database.issue_token(TokenKind::Personal, identity, lasts)?)?,
            }
        }
        Command::List { store } => {
            for token in store.open()?.tokens()? {
                let Identity { name, roles, tenants } = &token.identity;
                let kind = match token.kind {
                    TokenKind::Personal => "token",
                    TokenKind::Link => "link",
                    TokenKind::Sso => "sso",
                    TokenKind::Session(_) => "session",
                };
                let (roles, tenants) =
                    (list(roles.iter().map(|role| role.name())), tenants.as_ref().map_or("all".into(), list));
                let expires = token.expires.map_or("never".into(), timestamp);
                writeln!(
                    out,
                    "{}",
                    printable(&format!(
                        "{}  {kind:<7}  {name}  ({roles}; tenants: {tenants}; expires: {expires})",
                        token.id
                    ))
                )?;
            }
        }
        Command::Revoke { id_or_name, store } => {
            let database = store.open()?;
            let mut tokens = database.tokens()?;
            tokens.retain(|token| token.id == id_or_name || token.identity.name.eq_ignore_ascii_case(&id_or_name));
            if tokens.is_empty() {
                return Err(Failure::Input(format!("no token has the id or the name {}", quote(&id_or_name))));
            }
            tokens.iter().try_for_each(|token| database.revoke_token(token).map(drop))?;
            writeln!(out, "{GOOD}revoked{GOOD:#} {}", count(tokens.len(), "token"))?;
        }
    }
    Ok(true)
}

/// A browser keeps the part after `#` out of requests, and so out of every log.
pub fn sign_in_link(url: &str, token: &str) -> String {
    format!("{}/#{token}", url.trim_end_matches('/'))
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(ROLES.map(Role::name))
        .try_map(|name| ROLES.into_iter().find(|role| role.name() == name).ok_or("no such role"))
}
