//! A client on standard input and output. The usual call is judged on the thread that read it.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, Method};
use futures_util::StreamExt;
use futures_util::future::Abortable;
use gate_core::Value;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::child::Heard;
use super::message::{INTERNAL_ERROR, Message, read_line};
use super::relay::{Link, Relay, Step};
use super::remote::Remote;
use super::upstream::{Body, Reply, Upstream};
use super::{Proxy, headers, log};
use crate::{Checked, Failure, net};

/// How long requests that were sent just before the end of the input may take.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

struct Client {
    relay: Arc<Relay>,
    /// For a remote server: the version that the handshake agreed on.
    headers: Mutex<HeaderMap>,
    work: Mutex<JoinSet<()>>,
}

pub async fn serve(proxy: Arc<Proxy>) -> Checked {
    let stopped = net::stop_signal()?;
    let (slot, (end, mut ended)) = (Arc::new(OnceLock::<Arc<Client>>::new()), mpsc::unbounded_channel());
    let run = proxy.open(proxy.args.conversation.as_deref()).map_err(Failure::Input)?;
    let (hearer, server_ended) = (slot.clone(), end.clone());
    let upstream = proxy.args.server.connect(false, move |heard| match heard {
        Heard::Message(message) => hearer.wait().deliver(message),
        Heard::Lost(cause) => hearer.wait().relay.fail_open_requests(cause).into_iter().for_each(write),
        Heard::Ended => drop(server_ended.send(false)),
    });
    let relay = Relay::new(Link::new(proxy.clone(), upstream.map_err(Failure::Input)?), run);
    let client = slot.get_or_init(|| Arc::new(Client { relay, headers: Mutex::default(), work: Mutex::default() }));

    let (reader, runtime) = (client.clone(), tokio::runtime::Handle::current());
    std::thread::Builder::new().spawn(move || {
        let (_inside, mut input) = (runtime.enter(), io::BufReader::with_capacity(64 << 10, io::stdin()));
        while let Ok(Some(line)) = read_line(&mut input) {
            Message::parse(line).map_or_else(|malformed| write(malformed.refusal()), |message| reader.take(message));
        }
        let start = std::time::Instant::now();
        while !reader.relay.open.lock().is_empty() && start.elapsed() < LAST_ANSWERS {
            std::thread::sleep(Duration::from_millis(5));
        }
        let _ = end.send(true);
    })?;
    let is_orderly = tokio::select! { ended = ended.recv() => ended == Some(true), () = stopped => true };

    let mut work = std::mem::take(&mut *client.work.lock());
    work.shutdown().await;
    if !is_orderly {
        log("the server has exited");
        client.relay.fail_open_requests("the server has exited").into_iter().for_each(write);
    }
    let headers = client.headers.lock().clone();
    client.relay.link.upstream.close(headers).await;
    client.relay.run.end(gate_core::state::Phase::Answering)?;
    Ok(is_orderly)
}

impl Client {
    fn take(self: &Arc<Self>, message: Message) {
        let registration = match self.relay.begin(&message) {
            Ok(registration) => registration,
            Err(refusal) => return write(*refusal),
        };
        let (id, is_request) = (message.id.clone(), message.request_id().is_some());
        let judged = if self.relay.is_quick(&message) { Ok(self.relay.judge(message, None)) } else { Err(message) };
        let judged = match (judged, &self.relay.link.upstream) {
            (Ok(Step::Forward(message)), Upstream::Child(child)) => return child.send(message.text),
            (judged, _) => judged,
        };
        let client = self.clone();
        let rest = async move {
            let (relay, headers) = (&client.relay, client.headers.lock().clone());
            let step = match judged {
                Ok(step) => step,
                Err(message) => relay.prepare(message, &headers, None).await,
            };
            match (relay.wait(step, write).await, &relay.link.upstream) {
                (Step::Forward(message), Upstream::Child(child)) => child.send(message.text),
                (Step::Forward(message), Upstream::Remote(_)) => client.post(message, headers).await,
                (Step::Answer(reply), _) => match *reply {
                    Reply { body: Body::One(response), .. } => write(response),
                    other => write(other.into_error(id.as_deref())),
                },
                _ => {}
            }
        };
        if is_request {
            self.spawn(async { _ = Abortable::new(rest, registration).await });
        } else {
            // Later requests must not overtake `notifications/initialized`.
            let _ = tokio::runtime::Handle::current().block_on(tokio::time::timeout(Duration::from_secs(15), rest));
        }
    }

    async fn post(self: &Arc<Self>, message: Message, mut headers: HeaderMap) {
        let (link, id) = (&self.relay.link, message.request_id().map(str::to_owned));
        let starts_session = message.method() == Some("notifications/initialized");
        headers::set(&mut headers, link.mirrored(&message));
        let reply = link.upstream.post(message, headers).await;
        let lost = match (reply.status.is_success(), &link.upstream) {
            (true, Upstream::Remote(remote)) => {
                self.follow(remote, reply.body, id.as_deref()).await;
                Message::error(id.as_deref(), INTERNAL_ERROR, "the server's answer was cut off")
            }
            _ => reply.into_error(id.as_deref()),
        };
        if self.relay.close(id.as_deref()).is_some() {
            write(lost);
        }
        if starts_session {
            self.listen();
        }
    }

    /// Opens the stream on which a session's server speaks unasked.
    fn listen(self: &Arc<Self>) {
        let client = self.clone();
        self.spawn(async move {
            if let Upstream::Remote(remote) = &client.relay.link.upstream {
                while let Some(body) = client.get(remote, None).await {
                    client.follow(remote, body, None).await;
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        });
    }

    /// Delivers a stream, and takes it up again if the server broke it off before the response to `id`.
    async fn follow(&self, remote: &Remote, mut body: Body, id: Option<&str>) {
        let (mut last_event, mut pause) = (None, Duration::from_secs(1));
        loop {
            let mut events = body.events();
            while let Some(event) = events.next().await {
                (last_event, pause) = (event.id.or(last_event), event.retry.unwrap_or(pause));
                event.message.into_iter().for_each(|message| self.deliver(message));
                if id.is_some_and(|id| !self.relay.open.lock().contains_key(id)) {
                    return;
                }
            }
            let Some(last_event) = last_event.as_deref().filter(|_| id.is_some()) else { return };
            tokio::time::sleep(pause).await;
            let Some(rest) = self.get(remote, Some(last_event)).await else { return };
            body = rest;
        }
    }

    async fn get(&self, remote: &Remote, last_event: Option<&str>) -> Option<Body> {
        let mut headers = self.headers.lock().clone();
        last_event.and_then(|id| HeaderValue::try_from(id).ok()).and_then(|id| headers.insert("last-event-id", id));
        let reply = remote.send(Method::GET, headers, None).await.ok()?;
        Some(reply.body).filter(|body| reply.status.is_success() && matches!(body, Body::Events(_)))
    }

    fn deliver(&self, message: Message) {
        if let Some(version) = message.at(&["result", "protocolVersion"]).and_then(Value::as_str) {
            headers::set(&mut self.headers.lock(), vec![(headers::VERSION.into(), Some(version.to_owned()))]);
        }
        self.relay.pass_back(message).into_iter().for_each(write);
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut work = self.work.lock();
        while work.try_join_next().is_some() {}
        work.spawn(task);
    }
}

/// A client that has gone also closes our input, which ends the proxy.
fn write(Message { mut text, .. }: Message) {
    text.push('\n');
    let _ = io::stdout().lock().write_all(text.as_bytes());
}
