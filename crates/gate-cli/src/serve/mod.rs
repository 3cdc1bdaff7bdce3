//! `gate serve`: the console and the HTTP API.

mod activity;
mod api;
mod approving;
mod auth;
mod engine;
mod metrics;
mod openapi;
mod pages;
mod refusal;

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::ListenerExt;
use gate_runtime::store::Database;
use gate_runtime::tokens::{Identity, Role, TokenKind};
use parking_lot::RwLock;
use serde_json::json;
use tokio::sync::watch;

use self::activity::Activity;
use self::auth::{Doorkeeper, Sso};
use self::engine::Engine;
use self::metrics::Metrics;
use self::refusal::Refusal;
use crate::tokens::{LINK_LASTS, sign_in_link};
use crate::{Checked, Failure, net};

const LAST_REQUESTS: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// A YAML or JSON policy file, with a `store`. SIGHUP reads it again
    #[arg(long)]
    policy: PathBuf,
    /// PORT of loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR", default_value = "8470", value_parser = net::address)]
    listen: SocketAddr,
    #[command(flatten)]
    sso: Sso,
}

struct Server {
    /// A reload puts a new one here; requests finish with the one that they began with.
    engine: RwLock<Arc<Engine>>,
    /// A connection of the console's own, so that reading the log never holds up a decision.
    database: Arc<Database>,
    activity: Arc<Activity>,
    doorkeeper: Doorkeeper,
    metrics: Metrics,
    is_stopping: watch::Sender<bool>,
}

type Shared = State<Arc<Server>>;

pub fn run(args: Args) -> Checked {
    let engine = Engine::load(&args.policy)?;
    let database = Arc::new(engine.connect_again()?);
    let server = Arc::new(Server {
        engine: engine.into(),
        activity: Activity::follow(database.clone())?,
        doorkeeper: Doorkeeper::new(args.sso)?,
        metrics: Metrics::new(),
        is_stopping: watch::Sender::new(false),
        database,
    });
    let runtime = net::runtime()?;
    let served = runtime.block_on(serve(server.clone(), args.listen, args.policy));
    runtime.shutdown_timeout(Duration::from_secs(1));
    log("info", "stopped", json!({}));
    served
}

async fn serve(server: Arc<Server>, address: SocketAddr, policy: PathBuf) -> Checked {
    let (stopped, socket) = (net::stop_signal()?, net::listen(address).await?);
    #[cfg(unix)]
    {
        let (mut hangups, server) =
            (tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?, server.clone());
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                tokio::task::block_in_place(|| server.reload(&policy));
            }
        });
    }
    let own_url = format!("http://{}", socket.local_addr()?);
    log("info", "listening", json!({"url": own_url}));
    server.welcome(&own_url)?;

    let routes = Router::new().merge(api::routes()).merge(pages::routes()).route("/metrics", get(metrics::page));
    let routes = routes
        .layer(axum::middleware::from_fn_with_state(server.clone(), metrics::observe))
        .route("/healthz", get(health));
    let service = routes.with_state(server.clone()).into_make_service_with_connect_info::<SocketAddr>();
    let stopping = server.clone();
    let serving =
        axum::serve(socket.tap_io(|stream| _ = stream.set_nodelay(true)), service).with_graceful_shutdown(async move {
            stopped.await;
            stopping.is_stopping.send_replace(true);
        });
    tokio::select! {
        served = serving => served?,
        () = async { server.stopping().await; tokio::time::sleep(LAST_REQUESTS).await } => {}
    }
    Ok(true)
}

async fn health(State(server): Shared) -> (StatusCode, &'static str) {
    if server.activity.is_store_up() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the store is down\n")
    }
}

impl Server {
    fn engine(&self) -> Arc<Engine> {
        self.engine.read().clone()
    }

    async fn stopping(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    #[cfg(unix)]
    fn reload(&self, policy: &std::path::Path) {
        let moved = || Failure::Input("the store cannot change while the server runs".into());
        let loaded = Engine::load(policy)
            .and_then(|new| new.queue.database.is_same_as(&self.database).then_some(new).ok_or_else(moved));
        self.metrics.policy_is_current.set(loaded.is_ok().into());
        match loaded {
            Ok(engine) => {
                let digest = engine.monitor.policy().digest.to_string();
                drop(std::mem::replace(&mut *self.engine.write(), engine));
                log("info", "policy reloaded", json!({"policy": digest}));
            }
            Err(failure) => log("error", "policy kept", json!({"cause": failure.to_string()})),
        }
    }

    /// Until some person has a token, each start prints a way in.
    fn welcome(&self, own_url: &str) -> Result<(), Failure> {
        let tokens = self.database.tokens()?;
        if tokens
            .iter()
            .any(|token| matches!(token.kind, TokenKind::Personal | TokenKind::Sso) && !token.identity.has(Role::Agent))
        {
            return Ok(());
        }
        let identity =
            Identity { name: crate::store::user_name(), roles: vec![Role::Approver, Role::Auditor], tenants: None };
        let token = self.database.issue_token(TokenKind::Link, identity, Some(LINK_LASTS))?;
        let link = sign_in_link(self.engine().console_url().unwrap_or(own_url), &token);
        Ok(writeln!(std::io::stdout(), "Sign in once, within an hour: {link}")?)
    }
}

/// One JSON object a line, on standard error. Decisions are in the audit log, and arguments are never here.
fn log(level: &str, event: &str, mut fields: serde_json::Value) {
    let own =
        [("time", gate_runtime::timestamp(gate_runtime::now())), ("level", level.into()), ("event", event.into())];
    fields
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.extend(own.clone().map(|(key, text)| (key.into(), text.into()))));
    let _ = std::io::stderr().write_all(format!("{fields}\n").as_bytes());
}
