//! What the program's servers share: their runtime, their address, and the checks on a browser's requests.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use axum::http::{HeaderMap, header};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use url::{Host, Url};

use crate::Failure;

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
