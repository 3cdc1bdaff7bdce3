//! Who is asking: a program with a bearer token, or a person with a session or a single-sign-on proxy's word.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use gate_core::value::Digest;
use gate_runtime::tokens::{Identity, Role, Token, TokenKind};
use ipnet::IpNet;
use quick_cache::sync::Cache;
use serde_json::json;

use super::{Refusal, Server, log};
use crate::net::{Secret, digest};
use crate::{Failure, net};

const SECRET_VARIABLE: &str = "GATE_SSO_SECRET";
/// How long an agent's token works after it is revoked. A person's is checked each time.
const AGENT_CACHE: Duration = Duration::from_secs(1);
const MAX_FAILURES: u32 = 10;
const FAILURES_COUNT_FOR: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Sso {
    /// The header in which a single-sign-on proxy names the person, such as X-Forwarded-Email
    #[arg(long, value_name = "NAME", requires = "sso_proxy")]
    sso_header: Option<HeaderName>,
    /// That proxy's address or network. It must also send $GATE_SSO_SECRET as Gate-Proxy-Secret
    #[arg(long, value_name = "ADDR", requires = "sso_header", value_parser = network)]
    sso_proxy: Vec<IpNet>,
}

pub struct Doorkeeper {
    sso: Sso,
    sso_secret: Option<Secret>,
    agents: Cache<Digest, (Arc<Identity>, Instant)>,
    failures: Cache<IpAddr, (u32, Instant)>,
}

/// The holder of a bearer token. The API takes nothing else, so no other site can make a browser use it.
pub struct Caller(pub Arc<Identity>);

impl Doorkeeper {
    pub fn new(sso: Sso) -> Result<Self, Failure> {
        let secret = sso.sso_header.as_ref().map(|_| Secret::read(SECRET_VARIABLE, "--sso-header")).transpose()?;
        Ok(Self { sso, sso_secret: secret, agents: Cache::new(10_000), failures: Cache::new(100_000) })
    }

    pub fn check_not_locked(&self, peer: IpAddr) -> Result<(), Refusal> {
        let is_locked = self.recent_failures(peer).0 >= MAX_FAILURES;
        if is_locked {
            Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many failed attempts; wait a minute"))
        } else {
            Ok(())
        }
    }

    pub fn fail(&self, peer: IpAddr) -> Refusal {
        if let Err(locked) = self.check_not_locked(peer) {
            return locked;
        }
        let (count, since) = self.recent_failures(peer);
        self.failures.insert(peer, (count + 1, since));
        log("warn", "bad token", json!({"peer": peer}));
        Refusal::new(StatusCode::UNAUTHORIZED, "that token is not valid: it may have expired, or been used or revoked")
    }

    fn recent_failures(&self, peer: IpAddr) -> (u32, Instant) {
        self.failures
            .get(&peer)
            .filter(|(_, since)| since.elapsed() < FAILURES_COUNT_FOR)
            .unwrap_or((0, Instant::now()))
    }

    /// The address alone would let any process on the proxy's machine name anyone.
    fn vouched_name<'a>(&self, parts: &'a Parts) -> Option<&'a str> {
        let is_proxy = self.sso.sso_proxy.iter().any(|network| network.contains(&peer(parts)))
            && self.sso_secret?.is_sent(&parts.headers);
        let mut names = parts.headers.get_all(self.sso.sso_header.as_ref()?).iter();
        names.next().filter(|_| is_proxy && names.next().is_none())?.to_str().ok()
    }
}

impl Caller {
    pub fn with(self, role: Role) -> Result<Arc<Identity>, Refusal> {
        require(&self.0, role).map(|()| self.0)
    }
}

impl FromRequestParts<Arc<Server>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Refusal> {
        let given = net::header(&parts.headers, "authorization").and_then(|value| value.split_once(' '));
        let Some((_, text)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "send a token, as `Authorization: Bearer TOKEN`"));
        };
        let (doorkeeper, key) = (&server.doorkeeper, digest(text));
        if let Some((identity, _)) = doorkeeper.agents.get(&key).filter(|(_, since)| since.elapsed() < AGENT_CACHE) {
            return Ok(Self(identity));
        }
        let token = server.database.authenticate(text.trim())?.filter(|token| token.kind == TokenKind::Personal);
        let identity = Arc::new(token.ok_or_else(|| doorkeeper.fail(peer(parts)))?.identity);
        if identity.has(Role::Agent) {
            doorkeeper.agents.insert(key, (identity.clone(), Instant::now()));
        }
        Ok(Self(identity))
    }
}

impl Server {
    /// The person at a browser, if they have signed in.
    pub fn person(&self, parts: &Parts) -> Result<Option<Token>, Refusal> {
        if let Some(name) = self.doorkeeper.vouched_name(parts) {
            let unknown = || {
                Refusal::new(StatusCode::FORBIDDEN, format!("{name} has no role here; see `gate tokens create --sso`"))
            };
            return self.database.sso_token(name)?.ok_or_else(unknown).map(Some);
        }
        let cookies = parts
            .headers
            .get_all("cookie")
            .iter()
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(';'));
        let text =
            cookies.filter_map(|cookie| cookie.trim().split_once('=')).find(|(name, _)| *name == self.cookie_name());
        let token = text.map(|(_, text)| self.database.authenticate(text)).transpose()?.flatten();
        Ok(token.filter(|token| matches!(token.kind, TokenKind::Session(_))))
    }

    /// `None` ends the session. `Lax` lets a link from a chat open a page, and keeps the cookie off other sites' forms.
    pub fn session_cookie(&self, token: Option<&str>) -> String {
        let secure = if self.cookie_name().starts_with("__Host-") { "; Secure" } else { "" };
        let age = if token.is_some() { 12 * 3_600 } else { 0 };
        format!(
            "{}={}; Path=/; HttpOnly; SameSite=Lax; Max-Age={age}{secure}",
            self.cookie_name(),
            token.unwrap_or_default()
        )
    }

    /// Whether a form was sent by one of our own pages.
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let is_own = |origin: &str| {
            origin.split_once("://").map(|(_, host)| host) == net::header(headers, "host")
                || self.engine().console_url().is_some_and(|url| url.trim_end_matches('/') == origin)
        };
        let site = net::header(headers, "sec-fetch-site");
        let is_own =
            site.map_or_else(|| net::header(headers, "origin").is_none_or(is_own), |site| site == "same-origin");
        is_own.then_some(()).ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, "this form came from another site"))
    }

    fn cookie_name(&self) -> &'static str {
        if self.engine().console_url().is_some_and(|url| url.starts_with("https:")) { "__Host-gate" } else { "gate" }
    }
}

pub fn require(identity: &Identity, role: Role) -> Result<(), Refusal> {
    let lacking = || Refusal::new(StatusCode::FORBIDDEN, format!("this needs the role `{}`", role.name()));
    identity.has(role).then_some(()).ok_or_else(lacking)
}

pub fn peer(parts: &Parts) -> IpAddr {
    parts.extensions.get::<ConnectInfo<SocketAddr>>().map_or([0; 4].into(), |address| address.ip().to_canonical())
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "expected an address, or a network such as 10.0.0.0/24")
}
