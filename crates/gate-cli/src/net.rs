//! What the program's servers share: their runtime, their address, and the checks on a browser's requests.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use axum::http::{HeaderMap, header};
use gate_core::value::Digest;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use url::{Host, Url};

use crate::Failure;

const SECRET_HEADER: &str = "gate-proxy-secret";
const SHORTEST_SECRET: usize = 16;

/// What a request must send as `Gate-Proxy-Secret`.
#[derive(Clone, Copy)]
pub struct Secret(Digest);

impl Secret {
    /// `user` says what needs it.
    pub fn read(variable: &str, user: &str) -> Result<Self, Failure> {
        let text = std::env::var(variable).ok().filter(|text| text.trim().len() >= SHORTEST_SECRET);
        let missing = || Failure::Input(format!("{user} needs {variable}, of at least {SHORTEST_SECRET} characters"));
        text.map(|text| Self(digest(text.trim()))).ok_or_else(missing)
    }

    pub fn is_sent(self, headers: &HeaderMap) -> bool {
        let sent = headers.get(SECRET_HEADER).and_then(|value| str::from_utf8(value.as_bytes()).ok());
        sent.map(digest) == Some(self.0)
    }
}

/// Secrets are compared by their digests, so that timing tells nothing of them.
pub fn digest(secret: &str) -> Digest {
    Digest::of(&secret.into())
}

/// It has worker threads, since the stores block.
pub fn runtime() -> Result<Runtime, Failure> {
    Ok(Builder::new_multi_thread().enable_all().build()?)
}

/// A port alone means loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    match text.trim_start_matches(':').parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => {
            text.to_socket_addrs().ok().and_then(|mut found| found.next()).ok_or("expected PORT or HOST:PORT".into())
        }
    }
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener, Failure> {
    TcpListener::bind(address).await.map_err(|error| Failure::Input(format!("cannot listen on {address}: {error}")))
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn is_loopback(origin: &str) -> bool {
    Url::parse(origin).is_ok_and(|url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    })
}

/// A page whose name was rebound to this machine still sends its own name.
pub fn names_loopback(headers: &HeaderMap) -> bool {
    header(headers, header::HOST.as_str()).is_some_and(|host| is_loopback(&format!("http://{host}")))
}

/// Resolves on Ctrl-C, or when the process is told to end. The handlers are in place once this returns.
pub fn stop_signal() -> Result<impl Future<Output = ()> + Send + use<>, Failure> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c()?];
    let waits = signals.map(|mut signal| Box::pin(async move { signal.recv().await }));
    Ok(async move { drop(futures_util::future::select_all(waits).await) })
}
