//! A server that runs as a child process.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, BufReader, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::Stream;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc;

use super::message::{INTERNAL_ERROR, MAX_MESSAGE_BYTES, Message, from_json, read_line, to_json};

const GRACE: Duration = Duration::from_millis(1_500);
const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
/// With these the server could open the store, and approve its own calls.
const OWN_VARIABLES: [&str; 3] = ["GATE_KEY", "GATE_STORE", super::SECRET_VARIABLE];

/// What the server says outside any exchange.
pub enum Heard {
    Message(Message),
    /// A message was lost, so no request that is waiting can count on an answer.
    Lost(&'static str),
    Ended,
}

pub struct Child {
    process: Mutex<Option<std::process::Child>>,
    input: Mutex<Option<ChildStdin>>,
    routes: Arc<Mutex<Routes>>,
    prefix: String,
    sent: AtomicU64,
}

#[derive(Default)]
struct Routes {
    by_id: HashMap<String, Route>,
    has_ended: bool,
}

/// An exchange goes out under an id of ours, since several clients may use the same one.
#[derive(Clone)]
struct Route {
    id: Option<String>,
    progress_token: Option<String>,
    sender: mpsc::Sender<Message>,
}

impl Child {
    /// `hear` is called on a thread of its own. With `is_private`, the process has one client, and what it says unasked
    /// goes with an open exchange if there is one.
    pub fn start(
        command: &[OsString],
        is_private: bool,
        mut hear: impl FnMut(Heard) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let (program, args) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        OWN_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        // Launchers such as npx start the real server as a grandchild.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let started = command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process =
            started.map_err(|error| io::Error::other(format!("cannot start {}: {error}", program.display())))?;
        let mut output = BufReader::with_capacity(64 << 10, process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        #[cfg(unix)]
        end_group_with_leader(&process)?;
        let (input, routes) = (process.stdin.take().into(), Arc::<Mutex<Routes>>::default());
        let child = Self {
            process: Some(process).into(),
            input,
            routes: routes.clone(),
            prefix: super::random_id(),
            sent: 0.into(),
        };
        std::thread::Builder::new().spawn(move || {
            while let Ok(Some(line)) = read_line(&mut output) {
                if line.len() > MAX_MESSAGE_BYTES {
                    let cause = "the server sent a message over 64 MiB";
                    fail_all(&routes, cause);
                    hear(Heard::Lost(cause));
                } else if let Some(message) = Message::parse(line).map_or_else(|malformed| malformed.stand_in(), Some) {
                    route(&routes, message, is_private).into_iter().for_each(|message| hear(Heard::Message(message)));
                }
            }
            routes.lock().has_ended = true;
            fail_all(&routes, "the server has exited");
            hear(Heard::Ended);
        })?;
        Ok(Arc::new(child))
    }

    pub fn has_ended(&self) -> bool {
        self.routes.lock().has_ended
    }

    /// A failure shows as the end of the server's output.
    pub fn send(&self, mut text: String) {
        text.push('\n');
        tokio::task::block_in_place(|| {
            self.input.lock().iter_mut().for_each(|input| _ = input.write_all(text.as_bytes()))
        });
    }

    /// Sends a request, and gives what belongs to it, up to its response. Dropping the stream cancels it.
    pub fn exchange(self: &Arc<Self>, request: Message) -> impl Stream<Item = Message> + Send + use<> {
        let (own_id, (sender, receiver)) =
            (format!("\"{}-{}\"", self.prefix, self.sent.fetch_add(1, Relaxed)), mpsc::channel(256));
        let route =
            Route { id: request.id.clone(), progress_token: request.meta("progressToken").map(to_json), sender };
        let mut request = request.with(&["id"], Some(&own_id));
        if route.progress_token.is_some() {
            request = request.with(&["params", "_meta", "progressToken"], Some(&own_id));
        }
        let mut routes = self.routes.lock();
        if !routes.has_ended {
            routes.by_id.insert(own_id.clone(), route);
        }
        drop(routes);
        self.send(request.text);
        let mut state = (receiver, Exchange { child: self.clone(), own_id });
        futures_util::stream::poll_fn(move |context| {
            let (receiver, _exchange) = &mut state;
            receiver.poll_recv(context)
        })
    }

    /// Closes the server's input, as the protocol asks, and then ends whatever is left of it.
    pub fn stop(&self) {
        let Some(mut process) = self.process.lock().take() else { return };
        // A writer that the server no longer reads from holds the lock until the server is killed.
        drop(self.input.try_lock_for(GRACE).map(|mut input| input.take()));
        let wait = |process: &mut std::process::Child, grace| {
            let start = Instant::now();
            while process.try_wait().is_ok_and(|status| status.is_none()) && start.elapsed() < grace {
                std::thread::sleep(Duration::from_millis(5));
            }
        };
        wait(&mut process, GRACE);
        #[cfg(unix)]
        for signal in [rustix::process::Signal::TERM, rustix::process::Signal::KILL] {
            let _ = rustix::process::kill_process_group(rustix::process::Pid::from_child(&process), signal);
            wait(&mut process, GRACE / 4);
        }
        let _ = process.kill().and_then(|()| process.wait());
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        tokio::task::block_in_place(|| self.stop());
    }
}

struct Exchange {
    child: Arc<Child>,
    own_id: String,
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let was_open = self.child.routes.lock().by_id.remove(&self.own_id).is_some();
        if was_open {
            let params = json!({"requestId": from_json(Some(&self.own_id))});
            self.child
                .send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}).to_string());
        }
    }
}

/// A process that the server leaves behind could hold its output open, and so hide its death.
#[cfg(unix)]
fn end_group_with_leader(process: &std::process::Child) -> io::Result<()> {
    use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
    let leader = Pid::from_child(process);
    let wait = move || waitid(WaitId::Pid(leader), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
    std::thread::Builder::new()
        .spawn(move || rustix::io::retry_on_intr(wait).and_then(|_| kill_process_group(leader, Signal::TERM)))
        .map(drop)
}

/// Gives the message back if it belongs to no exchange.
fn route(routes: &Mutex<Routes>, message: Message, is_private: bool) -> Option<Message> {
    let mut routes = routes.lock();
    let by_id = &mut routes.by_id;
    let named = |path: &[&str]| message.at(path).and_then(|id| by_id.get(&to_json(id))).cloned();
    let (progress, subscription) = (["params", "progressToken"], ["params", "_meta", SUBSCRIPTION_KEY]);
    let (route, path, is_token): (_, &[&str], _) = if let Some(id) = message.response_id() {
        (by_id.remove(id), &["id"], false)
    } else if let Some(route) = named(&progress) {
        (Some(route), &progress, true)
    } else if let Some(route) = named(&subscription) {
        (Some(route), &subscription, false)
    } else {
        (by_id.values().next().filter(|_| is_private).cloned(), &[], false)
    };
    drop(routes);
    let Some(Route { id, progress_token, sender }) = route else { return Some(message) };
    let original = if is_token { progress_token } else { id };
    // A client that does not read must not hold up the others. The last place is kept for its response.
    if sender.capacity() > 1 || message.method().is_none() {
        let _ = sender.try_send(if path.is_empty() { message } else { message.with(path, original.as_deref()) });
    }
    None
}

fn fail_all(routes: &Mutex<Routes>, cause: &str) {
    for Route { id, sender, .. } in std::mem::take(&mut routes.lock().by_id).into_values() {
        let _ = sender.try_send(Message::error(id.as_deref(), INTERNAL_ERROR, cause));
    }
}
