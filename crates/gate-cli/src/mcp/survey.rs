//! Asks a running server for its tools, for `gate init`.

use axum::http::HeaderMap;
use gate_core::Value;
use serde_json::{Map, json};

use super::headers;
use super::message::{CAPABILITIES_KEY, Message, VERSION_KEY};
use super::upstream::{Reply, Server, Upstream};
use crate::{Failure, net};

const SESSION_VERSION: &str = "2025-11-25";
const STATELESS_VERSION: &str = "2026-07-28";

pub fn survey(server: &Server) -> Result<Vec<Value>, Failure> {
    net::runtime()?.block_on(async {
        let (upstream, mut headers) = (server.connect(false, drop).map_err(Failure::Input)?, HeaderMap::new());
        let tools = list(&upstream, &mut headers).await;
        upstream.close(headers).await;
        tools.map_err(|reply| {
            let error = reply.into_error(None);
            let cause = error.at(&["error", "message"]).and_then(Value::as_str).unwrap_or_default();
            Failure::Input(format!("the server did not list its tools: {}", gate_core::text::printable(cause)))
        })
    })
}

/// A server that refuses the handshake is taken to be stateless.
async fn list(upstream: &Upstream, headers: &mut HeaderMap) -> Result<Vec<Value>, Box<Reply>> {
    let client = json!({"name": "gate", "version": env!("CARGO_PKG_VERSION")});
    let hello = json!({"protocolVersion": SESSION_VERSION, "capabilities": {}, "clientInfo": client});
    let Ok(answer) = upstream.ask("initialize", hello, HeaderMap::new()).await else {
        let meta = json!({VERSION_KEY: STATELESS_VERSION, CAPABILITIES_KEY: {}});
        return upstream.list_tools(Map::from_iter([("_meta".into(), meta)]), headers).await;
    };
    let version = answer.get("protocolVersion").and_then(Value::as_str).map(str::to_owned);
    headers::set(headers, vec![(headers::VERSION.into(), version)]);
    upstream
        .post(Message::of(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"})), headers.clone())
        .await;
    upstream.list_tools(Map::new(), headers).await
}
