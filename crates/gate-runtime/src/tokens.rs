//! Who may use the server. Only a hash of each secret is stored.

use std::time::Duration;

use gate_core::StateError;
use serde::{Deserialize, Serialize};

use crate::store::Database;
use crate::store::backend::Result;
use crate::system::{self, random_id};

const PREFIX: &str = "token/";
const SESSION_LASTS: Duration = Duration::from_secs(12 * 3_600);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Agent,
    Approver,
    Auditor,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub roles: Vec<Role>,
    /// `None` is every tenant.
    pub tenants: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenKind {
    Personal,
    /// It starts one session, and does nothing else.
    Link,
    /// It has no secret: the single-sign-on proxy vouches for the name.
    Sso,
    /// A browser's. It ends with the personal token that it came from.
    Session(Option<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub id: String,
    pub kind: TokenKind,
    pub identity: Identity,
    pub created: i64,
    pub expires: Option<i64>,
    #[serde(with = "serde_bytes")]
    hash: [u8; 32],
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Approver => "approver",
            Self::Auditor => "auditor",
        }
    }
}

impl Identity {
    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    pub fn sees(&self, tenant: &str) -> bool {
        self.tenants.as_ref().is_none_or(|tenants| tenants.iter().any(|own| own == tenant))
    }
}

impl Database {
    /// Gives the token's text, which cannot be had again.
    pub fn issue_token(&self, kind: TokenKind, identity: Identity, lasts: Option<Duration>) -> Result<String> {
        if identity.has(Role::Agent) && (identity.roles.len() > 1 || kind != TokenKind::Personal) {
            return Err(StateError("an agent's token has no other role, and cannot sign in".into()));
        } else if identity.name.trim().is_empty() {
            return Err(StateError("a token needs a name".into()));
        }
        let id = if kind == TokenKind::Sso { self.sso_id(&identity.name) } else { random_id()?.split_off(20) };
        let (text, created) = (format!("gate_{id}_{}", random_id()?), system::now());
        let (hash, expires) =
            (blake3::hash(text.as_bytes()).into(), lasts.map(|lasts| created + system::micros(lasts)));
        let token = Token { id, kind, identity, created, expires, hash };
        let mut batch = self.batch();
        batch.put(None, format!("{PREFIX}{}", token.id), &token)?;
        token.record(
            &mut batch,
            if matches!(token.kind, TokenKind::Session(_)) { "signed in" } else { "token issued" },
        )?;
        batch.commit().map(|_| text)
    }

    /// The token, if the text is that of one that still holds.
    pub fn authenticate(&self, text: &str) -> Result<Option<Token>> {
        let Some((id, _)) = text.strip_prefix("gate_").and_then(|rest| rest.split_once('_')) else { return Ok(None) };
        // Hashes compare in constant time.
        let token = self.token(id)?.filter(|token| blake3::hash(text.as_bytes()) == token.hash);
        match token.as_ref().map(|token| &token.kind) {
            Some(TokenKind::Session(Some(parent))) if self.token(parent)?.is_none() => Ok(None),
            _ => Ok(token),
        }
    }

    pub fn sso_token(&self, name: &str) -> Result<Option<Token>> {
        self.token(&self.sso_id(name))
    }

    /// Trades a person's token or link for a session's.
    pub fn sign_in(&self, text: &str) -> Result<Option<String>> {
        let Some(token) = self.authenticate(text)?.filter(|token| !token.identity.has(Role::Agent)) else {
            return Ok(None);
        };
        let parent = match token.kind {
            TokenKind::Personal => Some(token.id),
            TokenKind::Link if self.revoke_token(&token)? => None,
            _ => return Ok(None),
        };
        self.issue_token(TokenKind::Session(parent), token.identity, Some(SESSION_LASTS)).map(Some)
    }

    /// Oldest first. Those that have expired are deleted.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        let mut tokens: Vec<Token> =
            self.backend.scan(PREFIX, usize::MAX)?.iter().map(|row| self.unseal(row)).collect::<Result<_>>()?;
        let mut batch = self.batch();
        tokens
            .extract_if(.., |token| token.has_expired())
            .for_each(|token| batch.write(format!("{PREFIX}{}", token.id), None));
        tokens.sort_by_key(|token| token.created);
        batch.commit().map(|_| tokens)
    }

    /// False if someone else was first.
    pub fn revoke_token(&self, token: &Token) -> Result<bool> {
        let (row, mut batch) = (format!("{PREFIX}{}", token.id), self.batch());
        batch.expect(&row, self.version(&row)?.max(1));
        batch.write(row, None);
        token.record(&mut batch, "token ended")?;
        batch.commit()
    }

    /// What a form must send back to show that it came from a page that this token was shown.
    pub fn form_secret(&self, token: &Token) -> String {
        self.keys.hide(&["form", &token.id, &token.created.to_string()])
    }

    fn token(&self, id: &str) -> Result<Option<Token>> {
        let is_id = id.len() <= 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let found = is_id.then(|| self.get::<Token>(&format!("{PREFIX}{id}"))).transpose()?.flatten();
        Ok(found.map(|(token, _)| token).filter(|token| !token.has_expired()))
    }

    fn sso_id(&self, name: &str) -> String {
        self.keys.hide(&["sso", &name.trim().to_ascii_lowercase()])
    }
}

impl Token {
    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= system::now())
    }

    fn record(&self, batch: &mut crate::store::Batch, decision: &str) -> Result<()> {
        let roles = gate_core::text::list(self.identity.roles.iter().map(|role| role.name()));
        let reason = Some(format!("{} ({roles}), token {}", self.identity.name, self.id));
        batch.record(None, &crate::audit::Event { kind: "store", decision, reason, ..Default::default() })
    }
}
