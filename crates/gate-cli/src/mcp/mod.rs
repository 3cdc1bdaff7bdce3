//! `gate mcp`: a proxy that relays JSON-RPC as it is written, and decides each tool call.

mod asking;
mod catalog;
mod child;
mod headers;
mod listen;
mod message;
mod relay;
mod remote;
mod results;
mod sessions;
mod stdio;
mod survey;
mod upstream;

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use gate_core::policy::Mode;
use gate_core::text::printable;
use gate_runtime::store::Database;
use gate_runtime::{Monitor, Run, RunOptions, compile, read_policy};

pub use self::catalog::PINNED_FIELDS;
pub use self::survey::survey;
pub use self::upstream::Server;
use crate::{Checked, Failure, net};

const SECRET_VARIABLE: &str = "GATE_MCP_SECRET";

#[derive(clap::Args)]
pub struct Args {
    /// A YAML or JSON policy file
    #[arg(long)]
    policy: PathBuf,
    /// The server's name. The policy then calls its tools NAME.TOOL
    #[arg(long, value_parser = server_name)]
    name: Option<String>,
    /// Share history and flow labels with every proxy that is given the same conversation and store
    #[arg(long, requires = "name")]
    conversation: Option<String>,
    /// The tenant, in place of the policy's
    #[arg(long)]
    tenant: Option<String>,
    /// Serve Streamable HTTP at /mcp, on PORT of loopback or on HOST:PORT, in place of stdio. Beyond loopback, clients must send
    /// $GATE_MCP_SECRET as Gate-Proxy-Secret
    #[arg(long, value_name = "ADDR", value_parser = net::address)]
    listen: Option<SocketAddr>,
    /// An origin that may use --listen beside loopback's, such as https://app.example.com
    #[arg(long, value_name = "ORIGIN", requires = "listen")]
    allow_origin: Vec<String>,
    #[command(flatten)]
    server: Server,
}

/// What all of a proxy's clients share.
struct Proxy {
    args: Args,
    monitor: Monitor,
    /// The store, or memory where there is none.
    pins: Arc<Database>,
}

pub fn run(args: Args) -> Checked {
    if !args.server.is_given() {
        return Err(Failure::Input("name the server: `-- COMMAND...` or `--upstream URL`".into()));
    }
    let source = read_policy(&args.policy)?;
    let monitor = Monitor::open(compile(&source)?.without_default_limits(&source).into())?;
    if args.conversation.is_some() && !monitor.is_durable() {
        return Err(Failure::Input("--conversation needs a `store` in the policy".into()));
    }
    let pins =
        monitor.queue().map_or_else(|| Database::in_memory().map(Arc::new), |queue| Ok(queue.database.clone()))?;
    let proxy = Arc::new(Proxy { args, monitor, pins });
    // So that a missing tenant is reported now, and not to each client.
    proxy.open(proxy.args.conversation.as_deref()).map_err(Failure::Input)?;
    let runtime = net::runtime()?;
    let served = runtime.block_on(async {
        match proxy.args.listen {
            Some(address) => listen::serve(proxy.clone(), address).await,
            None => stdio::serve(proxy.clone()).await,
        }
    });
    runtime.shutdown_background();
    served
}

impl Proxy {
    fn open(&self, conversation: Option<&str>) -> Result<Arc<Run>, String> {
        let (conversation, tenant) = (conversation.map(Into::into), self.args.tenant.as_deref().map(Into::into));
        let options = RunOptions { conversation, tenant, is_endless: true, ..RunOptions::default() };
        self.monitor.run(options).map(Arc::new).map_err(|error| error.to_string())
    }

    /// The tool's name in the policy.
    fn qualified(&self, tool: &str) -> String {
        self.args.name.as_ref().map_or_else(|| tool.to_owned(), |server| format!("{server}.{tool}"))
    }

    fn enforces(&self) -> bool {
        self.monitor.policy().mode == Mode::Enforce
    }
}

/// With no dot in it, one server's tool cannot pass for another's.
fn server_name(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_plain.then(|| text.to_owned()).ok_or("expected letters, digits, `-` and `_`")
}

/// Standard output belongs to the protocol.
fn log(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "gate: {}", printable(&text.to_string()));
}

fn random_id() -> String {
    gate_runtime::random_id().unwrap_or_else(|error| {
        // An id that can be guessed would open one client's session to another.
        log(error);
        std::process::exit(2)
    })
}
