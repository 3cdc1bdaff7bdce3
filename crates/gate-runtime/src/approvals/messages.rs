//! What each service is sent.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gate_core::policy::{Recipient, Secret};
use gate_core::text::printable;
use serde_json::{Value, json};

use super::{Request, Status};
use crate::http::post;
use crate::system;

const PAGERDUTY_URL: &str = "https://events.pagerduty.com/v2/enqueue";
/// Slack takes 3,000 characters in a section, and PagerDuty 1,024 in a summary.
const SLACK_SECTION_CHARS: usize = 2_900;
const SUMMARY_CHARS: usize = 1_000;

pub enum Service {
    Slack { url: String, console: Option<String> },
    PagerDuty { url: String, routing_key: String },
    Webhook { url: String, key: hmac::Key },
}

type Message = Result<ureq::http::Request<Vec<u8>>, String>;

impl Service {
    pub fn new(recipient: &Recipient, console: Option<&str>) -> Result<Self, String> {
        let text = |setting: &Option<Secret>| setting.as_ref().map(|secret| secret.0.clone());
        if let Some(url) = text(&recipient.slack) {
            return Ok(Self::Slack { url, console: console.map(|console| console.trim_end_matches('/').to_owned()) });
        }
        if let Some(routing_key) = text(&recipient.pagerduty) {
            return Ok(Self::PagerDuty { url: text(&recipient.url).unwrap_or(PAGERDUTY_URL.into()), routing_key });
        }
        let (url, secret) =
            text(&recipient.webhook).zip(text(&recipient.secret)).ok_or("a webhook needs a URL and a secret")?;
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(|_| "a `whsec_` secret must go on in base64")?,
            None => secret.into_bytes(),
        };
        Ok(Self::Webhook { url, key: hmac::Key::new(hmac::HMAC_SHA256, &key) })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Slack { .. } => "slack",
            Self::PagerDuty { .. } => "pagerduty",
            Self::Webhook { .. } => "webhook",
        }
    }

    pub fn target(&self) -> &str {
        let (Self::Slack { url: target, .. }
        | Self::PagerDuty { routing_key: target, .. }
        | Self::Webhook { url: target, .. }) = self;
        target
    }

    /// `request` is masked. People are not called to a request that is already over.
    pub fn message(&self, request: &Request, status: Status) -> Option<Message> {
        let (is_new, is_waiting) = (status == Status::Pending, request.status == Status::Pending);
        let (head, body) = match self {
            Self::Slack { url, console } if is_new && is_waiting => (post(url), slack(request, console.as_deref())),
            Self::PagerDuty { url, routing_key } if !is_new || is_waiting => {
                (post(url), pagerduty(request, routing_key, is_new))
            }
            Self::Webhook { url, key } => return Some(webhook(url, key, &Request { status, ..request.clone() })),
            _ => return None,
        };
        Some(head.body(body.to_string().into_bytes()).map_err(|error| error.to_string()))
    }
}

/// Only `plain_text` holds what a model wrote, so nothing in it becomes a mention, a link or formatting.
fn slack(request: &Request, console: Option<&str>) -> Value {
    let section = |label: &str, text: &str| {
        let escaped = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let text = format!("{label}: {}", cut(&escaped, SLACK_SECTION_CHARS));
        json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}})
    };
    let (id, expires) = (&request.id, system::timestamp(request.expires));
    let link = |console| json!({"type": "section", "text": {"type": "mrkdwn", "text": format!("<{console}/requests/{id}|Review and decide> (expires {expires})")}});
    let blocks = [
        section("Approval needed", &summary(request)),
        section("Arguments", &json!(request.args).to_string()),
        section("The user asked", request.run.request.as_deref().unwrap_or("(not known)")),
        console.map_or_else(|| section("Decide", &format!("gate approvals show {id} (expires {expires})")), link),
    ];
    json!({"text": format!("GATE: request {id} needs approval"), "blocks": blocks, "unfurl_links": false, "unfurl_media": false})
}

fn pagerduty(request: &Request, routing_key: &str, is_new: bool) -> Value {
    let dedup_key = format!("gate-{}", request.id);
    if !is_new {
        return json!({"routing_key": routing_key, "dedup_key": dedup_key, "event_action": "resolve"});
    }
    let payload = json!({
        "summary": cut(&printable(&format!("Approval needed: {}", summary(request))), SUMMARY_CHARS),
        "source": request.agent,
        "severity": "warning",
        "custom_details": {"request_id": request.id, "arguments": cut(&json!(request.args).to_string(), SLACK_SECTION_CHARS)},
    });
    json!({"routing_key": routing_key, "dedup_key": dedup_key, "event_action": "trigger", "payload": payload})
}

/// Signed as the Standard Webhooks specification says. The id stays the same across retries.
fn webhook(url: &str, key: &hmac::Key, request: &Request) -> Message {
    let (status, now) = (request.status.name(), system::now());
    let (id, seconds) = (format!("{}-{status}", request.id), now / 1_000_000);
    let body =
        json!({"type": format!("approval.{status}"), "timestamp": system::timestamp(now), "data": request.to_json()})
            .to_string();
    let signature = BASE64_STANDARD.encode(hmac::sign(key, format!("{id}.{seconds}.{body}").as_bytes()));
    let head = post(url)
        .header("webhook-id", id)
        .header("webhook-timestamp", seconds)
        .header("webhook-signature", format!("v1,{signature}"));
    head.body(body.into_bytes()).map_err(|error| error.to_string())
}

fn summary(request: &Request) -> String {
    let tenant = gate_core::mask::text(&request.run.tenant);
    format!("{} wants to call {} for {tenant}, and {}", request.agent, request.tool, request.reason())
}

fn cut(text: &str, chars: usize) -> String {
    text.char_indices()
        .nth(chars)
        .map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", text.get(..end).unwrap_or(text)))
}
