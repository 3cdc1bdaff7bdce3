//! Clients on Streamable HTTP.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures_util::future::{self, AbortRegistration, Abortable};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use gate_core::Value;

use super::headers::{self, SESSION};
use super::message::{
    CAPABILITIES_KEY, HEADER_MISMATCH, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, MAX_MESSAGE_BYTES,
    METHOD_NOT_FOUND, Message, PARSE_ERROR,
};
use super::relay::{Relay, Step};
use super::sessions::{Refusal, Session, Sessions};
use super::upstream::{Body, Event, Reply, Upstream};
use super::{Proxy, SECRET_VARIABLE, log};
use crate::net::Secret;
use crate::{Checked, net};

struct Listener {
    sessions: Arc<Sessions>,
    proxy: Arc<Proxy>,
    is_local: bool,
    secret: Option<Secret>,
}

pub async fn serve(proxy: Arc<Proxy>, address: SocketAddr) -> Checked {
    let is_local = address.ip().is_loopback();
    let needs_secret = !is_local || std::env::var_os(SECRET_VARIABLE).is_some();
    let user = if is_local { "--listen with a secret" } else { "--listen beyond loopback" };
    let secret = needs_secret.then(|| Secret::read(SECRET_VARIABLE, user)).transpose()?;
    let (stopped, socket, sessions) = (net::stop_signal()?, net::listen(address).await?, Sessions::new(proxy.clone()));
    log(format_args!("listening on http://{}/mcp", socket.local_addr()?));
    let listener = Arc::new(Listener { sessions: sessions.clone(), proxy, is_local, secret });
    let routes = Router::new()
        .route("/mcp", axum::routing::any(handle))
        .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES))
        .route_layer(middleware::from_fn_with_state(listener.clone(), admit));
    let server = axum::serve(socket.tap_io(|stream| _ = stream.set_nodelay(true)), routes.with_state(listener));
    tokio::select! {
        served = server => served?,
        () = stopped => {}
        () = sessions.expire() => {}
    }
    sessions.close_all().await;
    Ok(true)
}

/// It runs before the body is read, so that a stranger cannot fill the memory.
async fn admit(State(listener): State<Arc<Listener>>, request: Request, next: Next) -> Response {
    // Not 401, which would send the client looking for an OAuth server.
    let cause = match request.headers() {
        headers if !listener.admits(headers) => "this origin or host may not use the proxy",
        headers if listener.secret.is_some_and(|secret| !secret.is_sent(headers)) => {
            "the Gate-Proxy-Secret header is missing or wrong"
        }
        _ => return next.run(request).await,
    };
    refused((StatusCode::FORBIDDEN, cause.into()))
}

async fn handle(State(listener): State<Arc<Listener>>, method: Method, headers: HeaderMap, body: Bytes) -> Response {
    let handled = match method {
        Method::POST => listener.post(headers, body).await,
        Method::GET if headers.contains_key(SESSION) => listener.get(&headers).await,
        Method::DELETE if headers.contains_key(SESSION) => {
            listener.sessions.end(&headers).await.map(|()| ().into_response())
        }
        _ => return (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response(),
    };
    handled.unwrap_or_else(refused)
}

fn refused((status, cause): Refusal) -> Response {
    respond(Reply::new(status, Body::One(Message::error(None, INVALID_REQUEST, &cause))))
}

impl Listener {
    fn admits(&self, headers: &HeaderMap) -> bool {
        let allowed = &self.proxy.args.allow_origin;
        let is_allowed =
            |origin: &str| net::is_loopback(origin) || allowed.iter().any(|it| it.trim_end_matches('/') == origin);
        let is_allowed_host = |host| {
            allowed.iter().any(|it| it.trim_end_matches('/').split_once("://").is_some_and(|(_, it)| it == host))
        };
        headers.get_all(header::ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_allowed))
            && (!self.is_local
                || net::names_loopback(headers)
                || net::header(headers, "host").is_some_and(is_allowed_host))
    }

    async fn post(&self, received: HeaderMap, body: Bytes) -> Result<Response, Refusal> {
        if !net::header(&received, "content-type").is_some_and(|kind| kind.starts_with("application/json")) {
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "a message is sent as application/json".into()));
        }
        let refuse = |refusal| Ok(respond(Reply::new(StatusCode::BAD_REQUEST, Body::One(refusal))));
        let message = match Message::parse(body.into()) {
            Ok(message) => message,
            Err(malformed) => return refuse(malformed.refusal()),
        };
        let is_stateless =
            message.is_stateless() || net::header(&received, headers::VERSION).is_some_and(|version| version >= "2026");
        if let Some(error) = out_of_era(&message).filter(|_| is_stateless && self.proxy.args.server.is_command()) {
            return Ok(respond(Reply::new(status_of(&error), Body::One(error))));
        }
        let is_handshake = message.method() == Some("initialize") && !is_stateless;
        let (session, relay) = self.sessions.find(&received, is_handshake, is_stateless)?;
        let registration = match relay.begin(&message) {
            Ok(registration) => registration,
            Err(refusal) => return refuse(*refusal),
        };
        let (id, passed) = (message.request_id().map(str::to_owned), headers::passed_on(&received));
        let mut reply = match relay.prepare(message, &passed, Some(&received)).await {
            Step::Done => Reply::new(StatusCode::ACCEPTED, Body::Other(Vec::new())),
            Step::Answer(reply) => *reply,
            Step::Forward(message) => forward(&relay, message, passed).await,
            held @ Step::Wait(_) => {
                Reply::new(StatusCode::OK, Body::Events(wait(relay.clone(), held, id.clone(), passed)))
            }
        };
        if let (Upstream::Child(_), true) = (&relay.link.upstream, is_stateless) {
            reply = reply.settled().await;
        }
        if let (Body::One(response), true, StatusCode::OK) = (&reply.body, is_stateless, reply.status) {
            reply.status = status_of(response);
        }
        if is_handshake && reply.status.is_success() {
            HeaderValue::try_from(&session.id).ok().and_then(|id| reply.headers.insert(SESSION, id));
        } else if is_handshake || (reply.status == StatusCode::NOT_FOUND && !is_stateless) {
            self.sessions.remove(&session.id, &received).await;
        }
        Ok(respond(reply.while_open(session, registration)))
    }

    async fn get(&self, received: &HeaderMap) -> Result<Response, Refusal> {
        let (session, relay) = self.sessions.find(received, false, false)?;
        let reply = match &relay.link.upstream {
            Upstream::Child(_) => Reply::new(StatusCode::OK, Body::Events(session.unasked().map(Event::from).boxed())),
            Upstream::Remote(remote) => remote
                .send(Method::GET, headers::passed_on(received), None)
                .await
                .map_err(|cause| (StatusCode::BAD_GATEWAY, cause))?,
        };
        Ok(respond(reply.judged(relay).while_open(session, future::AbortHandle::new_pair().1)))
    }
}

async fn forward(relay: &Arc<Relay>, message: Message, mut passed: HeaderMap) -> Reply {
    // An argument may have been rewritten.
    headers::set(&mut passed, relay.link.mirrored(&message));
    let id = message.request_id().map(str::to_owned);
    let reply = relay.link.upstream.post(message, passed).await.judged(relay.clone());
    // The response to a stream that breaks off may still come on another.
    if !matches!(reply.body, Body::Events(_)) {
        relay.close(id.as_deref());
    }
    reply
}

/// The stream of a held call: signs of life, and then the server's answer or a refusal.
fn wait(relay: Arc<Relay>, held: Step, id: Option<String>, passed: HeaderMap) -> BoxStream<'static, Event> {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let answer = async move {
        let reply = match relay.wait(held, move |message| drop(sender.send(message.into()))).await {
            Step::Forward(message) => forward(&relay, message, passed).await,
            Step::Answer(reply) => *reply,
            _ => Reply::new(StatusCode::OK, Body::Other(Vec::new())),
        };
        if reply.status.is_success() { reply.body } else { Body::One(reply.into_error(id.as_deref())) }.events()
    };
    let signs = stream::poll_fn(move |context| receiver.poll_recv(context));
    stream::select_with_strategy(signs, answer.flatten_stream(), |_: &mut ()| stream::PollNext::Left).boxed()
}

impl Reply {
    fn judged(self, relay: Arc<Relay>) -> Self {
        let body = match self.body {
            // An error about the transport may carry any id, and holds no result.
            Body::One(error)
                if !self.status.is_success() && error.at(&["result"]).is_none() && error.method().is_none() =>
            {
                Body::One(relay.pass_back(error.clone()).unwrap_or(error))
            }
            Body::One(message) => relay.pass_back(message).map_or(Body::Other(Vec::new()), Body::One),
            Body::Events(events) => {
                let judge =
                    move |event: Event| Event { message: event.message.and_then(|it| relay.pass_back(it)), ..event };
                Body::Events(
                    events
                        .map(judge)
                        .filter(|event| future::ready(event.message.is_some() || event.id.is_some()))
                        .boxed(),
                )
            }
            other => other,
        };
        Self { body, ..self }
    }

    /// If the first thing that a child says is its response, the status can tell of an error.
    async fn settled(self) -> Self {
        let Body::Events(events) = self.body else { return self };
        let mut events = events.peekable();
        // A slow call gets a stream, which keeps the connection alive.
        let first = std::pin::Pin::new(&mut events)
            .next_if(|event| event.message.as_ref().is_some_and(|it| it.method().is_none()));
        let body = match tokio::time::timeout(std::time::Duration::from_secs(10), first).await {
            Ok(Some(Event { message: Some(response), .. })) => Body::One(response),
            _ => Body::Events(events.boxed()),
        };
        Self { body, ..self }
    }

    /// A stream ends when its request is cancelled, and keeps its session from expiring until then.
    fn while_open(self, session: Arc<Session>, registration: AbortRegistration) -> Self {
        let Body::Events(events) = self.body else { return self };
        let events = Abortable::new(events, registration).inspect(move |_| session.touch());
        Self { body: Body::Events(events.boxed()), ..self }
    }
}

/// A child settles on an era by its first request, and stateless clients share it.
fn out_of_era(message: &Message) -> Option<Message> {
    let (code, cause) = match message.method()? {
        "initialize" => (METHOD_NOT_FOUND, "this revision has no handshake"),
        _ if message.is_stateless() && message.meta(CAPABILITIES_KEY).is_some() => return None,
        _ => (INVALID_PARAMS, "params._meta must give the protocol version and the client's capabilities"),
    };
    Some(Message::error(Some(message.request_id()?), code, cause))
}

/// The stateless revisions tie some errors to a status.
fn status_of(response: &Message) -> StatusCode {
    let Some(Value::Number(code)) = response.at(&["error", "code"]) else { return StatusCode::OK };
    match code.as_i64().unwrap_or(INTERNAL_ERROR) {
        METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        PARSE_ERROR | INVALID_REQUEST | INVALID_PARAMS | -32022..=HEADER_MISMATCH => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

fn respond(Reply { status, mut headers, body }: Reply) -> Response {
    match body {
        Body::Other(bytes) => (status, headers, axum::body::Body::from(bytes)).into_response(),
        Body::One(message) => {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            (status, headers, message.text).into_response()
        }
        Body::Events(events) => {
            let events = events.map(|Event { id, retry, message }| {
                let mut event = sse::Event::default();
                event = id.filter(|id| !id.contains(['\r', '\n', '\0'])).into_iter().fold(event, sse::Event::id);
                event = retry.into_iter().fold(event, sse::Event::retry);
                Ok::<_, Infallible>(match message {
                    Some(message) => event.event("message").data(message.text),
                    None => event.data(" "),
                })
            });
            (status, headers, Sse::new(events).keep_alive(KeepAlive::default())).into_response()
        }
    }
}
