//! A server that is reached by Streamable HTTP.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, Method, header};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use sse_stream::SseByteStream;
use url::Url;

use super::headers::{self, SESSION};
use super::message::{MAX_MESSAGE_BYTES, Message};
use super::upstream::{Body, Event, Reply};
use crate::net;

pub struct Remote {
    url: Url,
    /// From the command line. They replace a client's.
    own_headers: HeaderMap,
    session: Mutex<Option<HeaderValue>>,
}

impl Remote {
    pub fn new(url: Url, own_headers: HeaderMap) -> Self {
        Self { url, own_headers, session: Mutex::default() }
    }

    /// No error quotes the URL, which may be a secret.
    pub async fn send(
        &self,
        method: Method,
        mut headers: HeaderMap,
        message: Option<Message>,
    ) -> Result<Reply, String> {
        let starts_session = message.as_ref().is_some_and(|message| message.method() == Some("initialize"));
        headers.extend(self.own_headers.clone());
        if let Some(session) = self.session.lock().clone().filter(|_| !starts_session) {
            headers.insert(SESSION, session);
        }
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("application/json, text/event-stream"));
        let mut request = client()?.request(method, self.url.clone());
        if let Some(message) = message {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            request = request.body(message.text);
        }
        let response = request.headers(headers).send().await.map_err(unreachable)?;
        if starts_session {
            *self.session.lock() = response.headers().get(SESSION).cloned();
        }
        let (status, headers) = (response.status(), headers::passed_on(response.headers()));
        let unread = Arc::new(AtomicUsize::new(0));
        let counted = unread.clone();
        let bytes = response.bytes_stream().map(move |chunk| match chunk {
            Ok(chunk) if counted.fetch_add(chunk.len(), Relaxed) <= MAX_MESSAGE_BYTES => Ok(chunk),
            Ok(_) => Err(std::io::Error::other("the server sent a message over 64 MiB")),
            Err(error) => Err(std::io::Error::other(unreachable(error))),
        });
        if net::header(&headers, "content-type").is_some_and(|kind| kind.starts_with("text/event-stream")) {
            let events = SseByteStream::new(bytes).scan((), |(), event| future::ready(event.ok())).map(move |event| {
                unread.store(0, Relaxed);
                let data = event.data.filter(|data| !data.trim().is_empty());
                let message =
                    data.and_then(|data| Message::parse(data.into_bytes()).map_or_else(|bad| bad.stand_in(), Some));
                Event { id: event.id, retry: event.retry.map(Duration::from_millis), message }
            });
            return Ok(Reply { status, headers, body: Body::Events(events.boxed()) });
        }
        let whole = bytes.try_fold(Vec::new(), |mut all, chunk| {
            all.extend_from_slice(&chunk);
            future::ready(Ok(all))
        });
        let whole = whole.await.map_err(|error| error.to_string())?;
        // A page that goes with an error, such as a sign-in's, is no result and is passed on.
        let page = (!status.is_success() && whole.len() < 1 << 20).then(|| whole.clone());
        let body = match Message::parse(whole) {
            Ok(message) => Body::One(message),
            Err(bad) if bad.id.is_some() => bad.stand_in().map_or(Body::Events(stream::empty().boxed()), Body::One),
            Err(_) => Body::Other(page.unwrap_or_default()),
        };
        Ok(Reply { status, headers, body })
    }

    pub async fn end_session(&self, headers: HeaderMap) {
        if self.session.lock().is_some() {
            let _ = tokio::time::timeout(Duration::from_secs(2), self.send(Method::DELETE, headers, None)).await;
        }
    }
}

/// It follows no redirect, which could carry credentials to another host.
fn client() -> Result<reqwest::Client, String> {
    static CLIENT: std::sync::LazyLock<Result<reqwest::Client, String>> = std::sync::LazyLock::new(|| {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        builder.connect_timeout(Duration::from_secs(15)).build().map_err(unreachable)
    });
    CLIENT.clone()
}

fn unreachable(error: reqwest::Error) -> String {
    let error = error.without_url();
    let cause = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last();
    format!("the server cannot be reached: {}", cause.unwrap_or(&error))
}
