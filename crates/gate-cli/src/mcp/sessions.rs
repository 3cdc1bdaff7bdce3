//! Keeps HTTP clients apart. Each session, and each identity among stateless clients, has its own run and its own
//! connection to the server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use futures_util::{Stream, future, stream};
use gate_core::Value;
use gate_core::value::Digest;
use gate_runtime::Run;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::child::Heard;
use super::headers::{self, CONVERSATION, SESSION};
use super::message::Message;
use super::relay::{Link, Relay};
use super::upstream::Upstream;
use super::{Proxy, random_id};
use crate::net;

const IDLE_LIMIT: Duration = Duration::from_secs(3_600);
const MAX_CHILDREN: usize = 100;
const MAX_SESSIONS: usize = 10_000;

pub type Refusal = (StatusCode, String);

pub struct Sessions {
    proxy: Arc<Proxy>,
    /// A stateless client's key has a space in it, which no session's id has.
    open: Mutex<HashMap<String, Arc<Session>>>,
}

pub struct Session {
    pub id: String,
    relay: Arc<Relay>,
    last_used: Mutex<Instant>,
    unasked: Arc<tokio::sync::Mutex<mpsc::Receiver<Message>>>,
}

impl Sessions {
    pub fn new(proxy: Arc<Proxy>) -> Arc<Self> {
        Arc::new(Self { proxy, open: Mutex::default() })
    }

    pub fn find(
        &self,
        headers: &HeaderMap,
        is_handshake: bool,
        is_stateless: bool,
    ) -> Result<(Arc<Session>, Arc<Relay>), Refusal> {
        let text = |name| {
            Value::from(&*headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes())).unwrap_or_default())
        };
        let identity = ["authorization", CONVERSATION].iter().any(|name| headers.contains_key(*name));
        let identity =
            identity.then(|| Digest::of(&Value::List([text("authorization"), text(CONVERSATION)].into())).to_string());
        let shared = match (&self.proxy.args.conversation, &identity) {
            (Some(name), Some(identity)) => Some(format!("{name}/{identity}")),
            (name, _) => {
                name.clone().or(identity.clone().filter(|_| is_stateless || headers.contains_key(CONVERSATION)))
            }
        };
        if !is_stateless {
            let session = if is_handshake {
                self.get_or_open(random_id(), shared.as_deref(), true)?
            } else {
                self.named(headers)?
            };
            return Ok((session.clone(), session.relay.clone()));
        }
        let session =
            self.get_or_open(format!("stateless {}", identity.unwrap_or_default()), shared.as_deref(), false)?;
        let run = if shared.is_some() { session.relay.run.clone() } else { self.stranger().map_err(unavailable)? };
        Ok((session.clone(), Relay::new(session.relay.link.clone(), run)))
    }

    pub async fn end(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        self.remove(&self.named(headers)?.id, headers).await;
        Ok(())
    }

    pub async fn remove(&self, id: &str, received: &HeaderMap) {
        let session = self.open.lock().remove(id);
        if let Some(session) = session {
            session.relay.link.upstream.close(headers::passed_on(received)).await;
        }
    }

    /// Runs for ever.
    pub async fn expire(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(60)).await;
            self.close(|session| Arc::strong_count(session) == 1 && session.last_used.lock().elapsed() > IDLE_LIMIT)
                .await;
        }
    }

    pub async fn close_all(&self) {
        self.close(|_| true).await;
    }

    async fn close(&self, is_over: impl Fn(&Arc<Session>) -> bool) {
        let over: Vec<_> = self.open.lock().extract_if(|_, session| is_over(session)).collect();
        future::join_all(over.iter().map(|(_, session)| session.relay.link.upstream.close(HeaderMap::new()))).await;
    }

    /// Nothing says what such a client has read before, so its request stands alone and counts as exposed.
    fn stranger(&self) -> Result<Arc<Run>, String> {
        let run = self.proxy.open(None)?;
        run.hear(&[], true).map_err(|error| error.0)?;
        Ok(run)
    }

    fn named(&self, headers: &HeaderMap) -> Result<Arc<Session>, Refusal> {
        let id = net::header(headers, SESSION)
            .ok_or((StatusCode::BAD_REQUEST, "the Mcp-Session-Id header is missing".into()))?;
        let session = self.open.lock().get(id).filter(|session| !id.contains(' ') && session.is_alive()).cloned();
        session.inspect(|session| session.touch()).ok_or((StatusCode::NOT_FOUND, "there is no such session".into()))
    }

    fn get_or_open(&self, id: String, conversation: Option<&str>, is_private: bool) -> Result<Arc<Session>, Refusal> {
        let (server, mut open) = (&self.proxy.args.server, self.open.lock());
        if let Some(session) = open.get(&id).filter(|session| session.is_alive()) {
            session.touch();
            return Ok(session.clone());
        }
        open.retain(|_, session| session.is_alive());
        if open.len() >= if server.is_command() { MAX_CHILDREN } else { MAX_SESSIONS } {
            return Err(unavailable("too many clients are connected".into()));
        }
        // With no stream open, the protocol lets these be lost.
        let (sender, receiver) = mpsc::channel(1_000);
        let upstream = server.connect(is_private, move |heard| {
            if let (Heard::Message(message), true) = (heard, is_private) {
                let _ = sender.try_send(message);
            }
        });
        let link = Link::new(self.proxy.clone(), upstream.map_err(unavailable)?);
        let relay = Relay::new(link, self.proxy.open(conversation).map_err(unavailable)?);
        let session = Arc::new(Session {
            id: id.clone(),
            relay,
            last_used: Instant::now().into(),
            unasked: Arc::new(receiver.into()),
        });
        open.insert(id, session.clone());
        Ok(session)
    }
}

impl Session {
    pub fn touch(&self) {
        *self.last_used.lock() = Instant::now();
    }

    /// What a child says outside any request. Each message goes to one stream.
    pub fn unasked(&self) -> impl Stream<Item = Message> + Send + use<> {
        stream::unfold(self.unasked.clone(), async |receiver| {
            let message = receiver.lock().await.recv().await;
            Some((message?, receiver))
        })
    }

    fn is_alive(&self) -> bool {
        !matches!(&self.relay.link.upstream, Upstream::Child(child) if child.has_ended())
    }
}

fn unavailable(cause: String) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, cause)
}
