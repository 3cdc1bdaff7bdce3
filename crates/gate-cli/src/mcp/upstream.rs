//! The server, over either transport.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, future};
use gate_core::Value;
use serde_json::json;
use url::Url;

use super::child::{Child, Heard};
use super::headers;
use super::message::{INTERNAL_ERROR, Message};
use super::remote::Remote;

const MAX_PAGES: usize = 1_000;
const ANSWER_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Server {
    /// A Streamable HTTP server, in place of a command
    #[arg(long, value_name = "URL", conflicts_with = "command")]
    upstream: Option<Url>,
    /// A header for --upstream, as `NAME: VALUE`; ${VARIABLE} reads the environment
    #[arg(long, requires = "upstream")]
    header: Vec<String>,
    /// The command that starts a stdio server
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub enum Upstream {
    Child(Arc<Child>),
    Remote(Remote),
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
}

pub enum Body {
    One(Message),
    Events(BoxStream<'static, Event>),
    /// Nothing, or something that is not JSON-RPC.
    Other(Vec<u8>),
}

#[derive(Default)]
pub struct Event {
    pub id: Option<String>,
    pub retry: Option<Duration>,
    pub message: Option<Message>,
}

impl Server {
    pub fn is_given(&self) -> bool {
        self.upstream.is_some() || !self.command.is_empty()
    }

    pub(super) fn is_command(&self) -> bool {
        self.upstream.is_none()
    }

    pub(super) fn describe(&self) -> String {
        let command = || self.command.join(" ".as_ref()).to_string_lossy().into_owned();
        self.upstream
            .as_ref()
            .map_or_else(command, |url| format!("{}{}", url.origin().ascii_serialization(), url.path()))
    }

    pub(super) fn connect(
        &self,
        is_private: bool,
        hear: impl FnMut(Heard) + Send + 'static,
    ) -> Result<Upstream, String> {
        let Some(url) = &self.upstream else {
            return Child::start(&self.command, is_private, hear)
                .map(Upstream::Child)
                .map_err(|error| error.to_string());
        };
        let parse = |header: &String| {
            let header = gate_core::policy::expand_variables(header, &|name| std::env::var(name).ok())?;
            let parts = header.split_once(':').and_then(|(name, value)| {
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok())
            });
            parts.ok_or_else(|| "--header takes `NAME: VALUE`".to_owned())
        };
        Ok(Upstream::Remote(Remote::new(url.clone(), self.header.iter().map(parse).collect::<Result<_, _>>()?)))
    }
}

impl Upstream {
    pub async fn post(&self, message: Message, headers: HeaderMap) -> Reply {
        let id = message.request_id().map(str::to_owned);
        match self {
            Self::Remote(remote) => remote.send(Method::POST, headers, Some(message)).await.unwrap_or_else(|cause| {
                Reply::new(StatusCode::BAD_GATEWAY, Body::One(Message::error(id.as_deref(), INTERNAL_ERROR, &cause)))
            }),
            Self::Child(child) if id.is_some() => {
                Reply::new(StatusCode::OK, Body::Events(child.exchange(message).map(Event::from).boxed()))
            }
            Self::Child(child) => {
                child.send(message.text);
                Reply::new(StatusCode::ACCEPTED, Body::Other(Vec::new()))
            }
        }
    }

    /// A request of our own. Whatever is not a result comes back as the reply to pass on.
    pub async fn ask(
        &self,
        method: &str,
        params: serde_json::Value,
        mut headers: HeaderMap,
    ) -> Result<Value, Box<Reply>> {
        let request =
            Message::of(&json!({"jsonrpc": "2.0", "id": super::random_id(), "method": method, "params": params}));
        headers::set(&mut headers, headers::mirrored(&request, None));
        let answer = async {
            let Reply { status, headers, body } = self.post(request, headers).await;
            let response = match body {
                Body::Other(_) => return Err(Reply { status, headers, body }),
                body => {
                    body.events()
                        .filter_map(|event| future::ready(event.message.filter(|it| it.method().is_none())))
                        .next()
                        .await
                }
            };
            let result = response
                .as_ref()
                .and_then(|response| response.at(&["result"]))
                .filter(|result| **result != Value::Null);
            result.cloned().ok_or_else(|| Reply {
                status,
                headers,
                body: response.map_or(Body::Other(Vec::new()), Body::One),
            })
        };
        let late = || Reply::failure(&format!("the server did not answer {method} in time"));
        tokio::time::timeout(ANSWER_TIME, answer).await.map_err(|_| Box::new(late()))?.map_err(Box::new)
    }

    /// Every page of the server's tools. `params` is what each request carries beside its cursor.
    pub async fn list_tools(
        &self,
        mut params: serde_json::Map<String, serde_json::Value>,
        headers: &HeaderMap,
    ) -> Result<Vec<Value>, Box<Reply>> {
        let mut tools = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = self.ask("tools/list", params.clone().into(), headers.clone()).await?;
            tools.extend_from_slice(page.get("tools").map(Value::items).unwrap_or_default());
            match page.get("nextCursor").and_then(Value::as_str) {
                Some(cursor) => params.insert("cursor".into(), cursor.into()),
                None => return Ok(tools),
            };
        }
        Err(Reply::failure(&format!("the server's tools take over {MAX_PAGES} pages")).into())
    }

    pub async fn close(&self, headers: HeaderMap) {
        match self {
            Self::Remote(remote) => remote.end_session(headers).await,
            Self::Child(child) => drop(
                tokio::task::spawn_blocking({
                    let child = child.clone();
                    move || child.stop()
                })
                .await,
            ),
        }
    }
}

impl Reply {
    pub fn new(status: StatusCode, body: Body) -> Self {
        Self { status, headers: HeaderMap::new(), body }
    }

    pub fn failure(cause: &str) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, Body::One(Message::error(None, INTERNAL_ERROR, cause)))
    }

    /// As the answer to the request `id`, for a client that sees no HTTP status.
    pub fn into_error(self, id: Option<&str>) -> Message {
        match self.body {
            Body::One(error) if error.at(&["error"]).is_some() => error.with(&["id"], id),
            _ => Message::error(id, INTERNAL_ERROR, &format!("the server gave no answer (HTTP {})", self.status)),
        }
    }
}

impl Body {
    pub fn events(self) -> BoxStream<'static, Event> {
        match self {
            Self::One(message) => stream::iter([message.into()]).boxed(),
            Self::Events(events) => events,
            Self::Other(_) => stream::empty().boxed(),
        }
    }
}

impl From<Message> for Event {
    fn from(message: Message) -> Self {
        Self { message: Some(message), ..Self::default() }
    }
}
