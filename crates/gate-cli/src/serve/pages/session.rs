//! Signing in and out, and the checks on a form.

use std::sync::Arc;

use axum::extract::{Form, FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use gate_runtime::tokens::{Identity, Role, Token, TokenKind};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, Problem, layout};
use crate::net::digest;
use crate::serve::auth::{peer, require};
use crate::serve::{Refusal, Server, Shared};

/// Someone who has signed in. Anyone else gets the sign-in page, at whatever address they asked for.
pub struct Person {
    token: Token,
    form_secret: String,
}

#[derive(Deserialize)]
pub struct Signed {
    #[serde(default)]
    pub secret: String,
}

#[derive(Deserialize)]
pub struct Credentials {
    token: String,
    #[serde(default)]
    next: String,
}

impl FromRequestParts<Arc<Server>> for Person {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Response> {
        let is_read = matches!(parts.method, Method::GET | Method::HEAD);
        let found =
            if is_read { Ok(()) } else { server.check_origin(&parts.headers) }.and_then(|()| server.person(parts));
        match found.map_err(|refusal| Problem(refusal).into_response())? {
            Some(token) => Ok(Self { form_secret: server.database.form_secret(&token), token }),
            None => {
                let next = parts
                    .uri
                    .path_and_query()
                    .map(|it| it.as_str())
                    .filter(|it| is_read || it.starts_with("/requests/"));
                Err((StatusCode::UNAUTHORIZED, form(next.unwrap_or("/"), None)).into_response())
            }
        }
    }
}

impl Person {
    pub fn identity(&self) -> &Identity {
        &self.token.identity
    }

    pub fn with(&self, role: Role) -> Result<&Identity, Refusal> {
        require(self.identity(), role).map(|()| self.identity())
    }

    /// Goes inside each form.
    pub fn signature(&self) -> Markup {
        html! { input type="hidden" name="secret" value=(self.form_secret); }
    }

    pub fn check_signature(&self, secret: &str) -> Result<(), Refusal> {
        let stale =
            || Refusal::new(StatusCode::FORBIDDEN, "this form is not from your current session; open the page again");
        (digest(secret) == digest(&self.form_secret)).then_some(()).ok_or_else(stale)
    }

    pub fn account(&self) -> Markup {
        html! {
            form.account method="post" action="/signout" {
                span { (self.identity().name) }
                @if self.token.kind != TokenKind::Sso { (self.signature()) button.plain { "Sign out" } }
            }
        }
    }
}

pub async fn sign_in(State(server): Shared, parts: Parts, Form(given): Form<Credentials>) -> Page {
    server.check_origin(&parts.headers)?;
    // Anything else could lead to another site.
    let is_own = given.next.starts_with('/')
        && !given.next.starts_with("//")
        && given.next.bytes().all(|b| b.is_ascii_graphic() && b != b'\\');
    let (next, doorkeeper) = (if is_own { &given.next } else { "/" }, &server.doorkeeper);
    let session = doorkeeper
        .check_not_locked(peer(&parts))
        .and_then(|()| server.database.sign_in(given.token.trim())?.ok_or_else(|| doorkeeper.fail(peer(&parts))));
    Ok(match session {
        Ok(session) => {
            ([(header::SET_COOKIE, server.session_cookie(Some(&session)))], Redirect::to(next)).into_response()
        }
        Err(refusal) => (refusal.status, form(next, Some(&refusal.error))).into_response(),
    })
}

pub async fn sign_out(State(server): Shared, person: Person, Form(form): Form<Signed>) -> Page {
    person.check_signature(&form.secret)?;
    if person.token.kind != TokenKind::Sso {
        server.database.revoke_token(&person.token)?;
    }
    Ok(([(header::SET_COOKIE, server.session_cookie(None))], Redirect::to("/")).into_response())
}

fn form(next: &str, error: Option<&str>) -> Response {
    let content = html! {
        form.card.narrow method="post" action="/signin" {
            h1 { "Sign in" }
            @if let Some(error) = error { p.banner.block.sentence role="alert" { (error) "." } }
            label for="token" { "Your token" }
            input #token name="token" type="password" autocomplete="current-password" required autofocus;
            input type="hidden" name="next" value=(next);
            button.primary { "Sign in" }
            p.quiet { "Whoever runs this server can make you one, with " code { "gate tokens create" } "." }
        }
    };
    layout("Sign in", None, content)
}
