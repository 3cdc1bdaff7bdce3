//! The policy's settings for the store and for approvals. The runtime acts on them.

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};

use super::problem::{Place, Problem};
use crate::value::Value;

/// Where approvals, the audit log and conversations are kept.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StoreSettings {
    /// A folder, for SQLite, or a postgres:// URL.
    pub location: Secret,
    /// What wraps the data keys: a key file, vault://MOUNT/NAME or awskms://KEY_ID.
    pub key: Option<String>,
    /// Sync each commit to the disk, so that a power cut loses nothing.
    #[serde(default)]
    pub sync: bool,
    /// How long audit records are kept; for ever by default.
    pub retention: Option<Span>,
    /// How long a conversation is kept after its last use; for ever by default.
    pub forget_after: Option<Span>,
    /// Where relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
    #[serde(skip)]
    pub pace: Pace,
}

/// How a process uses its store.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Pace {
    /// It makes a commit or two, and exits.
    Brief,
    #[default]
    Steady,
    /// It serves many runs at once, and can spend memory on them.
    Busy,
}

impl StoreSettings {
    pub fn at(location: &str, folder: &Path) -> Self {
        Self { location: Secret(location.to_owned()), folder: folder.to_owned(), ..Self::default() }
    }
}

/// How people are asked.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalSettings {
    /// How long a request waits, unless its rule says otherwise; 300 seconds by default.
    pub expires: Span,
    /// How many of one tenant's requests may wait at once.
    pub max_pending: u64,
    pub notify: Vec<Recipient>,
    /// Under `gate mcp`, also ask at the client's own prompt. Whoever controls the client can then approve.
    pub ask_client: bool,
    /// Where people reach `gate serve`. Notices then link to each request.
    pub console_url: Option<String>,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self {
            expires: Span(Duration::from_secs(300)),
            max_pending: 1_000,
            notify: Vec::new(),
            ask_client: false,
            console_url: None,
        }
    }
}

/// One of `slack`, `pagerduty` and `webhook`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recipient {
    /// The URL of a Slack incoming webhook.
    pub slack: Option<Secret>,
    /// A PagerDuty Events API v2 routing key.
    pub pagerduty: Option<Secret>,
    /// With `pagerduty`: another region's endpoint.
    pub url: Option<Secret>,
    /// A URL that gets every event, signed with `secret`.
    pub webhook: Option<Secret>,
    pub secret: Option<Secret>,
    /// Only these tenants' requests; all by default.
    pub tenants: Option<Vec<String>>,
}

impl Recipient {
    pub(super) fn check(&self, place: &Place) -> Result<(), Problem> {
        const SHORTEST_SECRET: usize = 16;
        if [&self.slack, &self.pagerduty, &self.webhook].into_iter().flatten().count() != 1 {
            return Err(place.problem("give exactly one of `slack`, `pagerduty` and `webhook`"));
        }
        if self.webhook.is_some() != self.secret.as_ref().is_some_and(|secret| secret.0.len() >= SHORTEST_SECRET) {
            return Err(
                place.problem(format!("`webhook` goes with a `secret` of at least {SHORTEST_SECRET} characters"))
            );
        }
        if self.url.is_some() && self.pagerduty.is_none() {
            return Err(place.join("url").problem("`url` goes with `pagerduty`"));
        }
        let is_web = |url: &Secret| url::Url::parse(&url.0).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        let mut urls = [&self.slack, &self.url, &self.webhook].into_iter().flatten();
        if urls.all(is_web) { Ok(()) } else { Err(place.problem("expected an http or https URL")) }
    }
}

/// Text that stays out of debug output.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// A length of time: seconds, or text such as `90s`, `15m`, `4h` or `30d`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);

impl std::str::FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const CENTURY: Duration = Duration::from_secs(36_525 * 86_400);
        let units = [('s', 1.0), ('m', 60.0), ('h', 3_600.0), ('d', 86_400.0)];
        let (number, unit) =
            units.iter().find_map(|(letter, unit)| Some((text.strip_suffix(*letter)?, *unit))).unwrap_or((text, 1.0));
        let duration =
            number.trim().parse().ok().and_then(|number: f64| Duration::try_from_secs_f64(number * unit).ok());
        duration
            .filter(|duration| !duration.is_zero() && *duration <= CENTURY)
            .map(Self)
            .ok_or("expected a time such as 90s, 15m, 4h or 30d")
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::Number(seconds) => seconds.to_string(),
            other => other.as_str().unwrap_or_default().to_owned(),
        };
        text.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["number", "string"], "description": "Seconds, or text such as 90s, 15m, 4h or 30d."})
    }
}
