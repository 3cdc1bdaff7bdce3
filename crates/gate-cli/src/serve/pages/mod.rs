//! The console. Pages are made here, whole; the script only keeps them fresh. No GET changes anything.

mod inbox;
mod log;
mod overview;
mod session;
mod visible;

use std::sync::{Arc, LazyLock};

use aws_lc_rs::digest::{SHA256, digest};
use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use gate_runtime::tokens::Role;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::session::Person;
use super::{Refusal, Server};

const STYLE: &str = include_str!("console.css");
const SCRIPT: &str = include_str!("console.js");
const TABS: [(&str, &str, Role); 3] =
    [("Inbox", "/", Role::Approver), ("Activity", "/activity", Role::Auditor), ("Log", "/log", Role::Auditor)];

type Page = Result<Response, Problem>;

/// A refusal, as a page.
struct Problem(Refusal);

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/", get(inbox::list))
        .route("/requests/{id}", get(inbox::show).post(inbox::answer))
        .route("/activity", get(overview::show))
        .route("/verify", post(overview::verify))
        .route("/log", get(log::search))
        .route("/conversation", get(log::timeline))
        .route("/signin", post(session::sign_in))
        .route("/signout", post(session::sign_out))
        .layer(axum::middleware::map_response(async |response| protect(response)))
}

/// The style and the script are part of each page, and nothing else may load or run.
fn protect(mut response: Response) -> Response {
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes())));
        format!(
            "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
             img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
        )
    });
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY.as_str()),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn layout(title: &str, person: Option<(&Person, &str)>, content: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) " · GATE" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    strong.brand { "GATE" }
                    @if let Some((person, tab)) = person {
                        nav aria-label="Console" {
                            @for (name, path, _) in TABS.iter().filter(|(.., role)| person.identity().has(*role)) {
                                a href=(path) aria-current=[(*name == tab).then_some("page")] { (name) }
                            }
                        }
                        (person.account())
                    }
                }
                main { (content) }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    };
    Html(page.into_string()).into_response()
}

/// In UTC. The script shows it in the reader's own time.
fn time(micros: i64) -> Markup {
    let stamp = jiff::Timestamp::from_microsecond(micros).unwrap_or_default();
    html! { time datetime=(format!("{stamp:.0}")) { (stamp.strftime("%b %-d, %H:%M:%S UTC")) } }
}

/// As in 1,234,567.
fn number(count: u64) -> String {
    match count {
        ..1_000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1_000), count % 1_000),
    }
}

impl<T: Into<Refusal>> From<T> for Problem {
    fn from(refusal: T) -> Self {
        Self(refusal.into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Refusal { status, error } = self.0;
        let title = if status == StatusCode::CONFLICT {
            "Nothing changed"
        } else {
            status.canonical_reason().unwrap_or_default()
        };
        let content = html! { section.card.narrow { h1 { (title) } p.sentence { (error) "." } a href="/" { "Back to the console" } } };
        (status, layout(title, None, content)).into_response()
    }
}
