//! What Python code may not name. An entry covers everything below it; a final `*` matches the rest of a name.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::text::listed;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Danger {
    Process,
    Dynamic,
    Destructive,
    Socket,
    /// An HTTP client, which the policy can grant by listing it in `imports`.
    Client,
    Native,
    Credentials,
}

impl Danger {
    /// The check's name, and what the code would do.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Process => ("processes", "starts or stops a process"),
            Self::Dynamic => ("dynamic", "can run code that cannot be checked"),
            Self::Destructive => ("files", "deletes or alters files"),
            Self::Socket | Self::Client => ("network", "opens a network connection"),
            Self::Native => ("native", "runs native code"),
            Self::Credentials => ("credentials", "may hold credentials"),
        }
    }
}

const NAMES: [(Danger, &str); 7] = [
    (
        Danger::Process,
        "subprocess _posixsubprocess _winapi pty pexpect sh plumbum multiprocessing webbrowser pip ensurepip venv \
         os.system os.popen os.exec* os.spawn* os.posix_spawn* os.fork* os.kill* os.startfile os.abort platform.popen \
         asyncio.create_subprocess* asyncio.subprocess concurrent.futures.ProcessPoolExecutor concurrent.futures.process \
         psutil.Popen psutil.Process builtins.get_ipython IPython.get_ipython",
    ),
    (
        Danger::Dynamic,
        "builtins.eval builtins.exec builtins.compile builtins.__import__ builtins.breakpoint runpy code codeop marshal \
         pdb bdb imp zipimport shelve dill cloudpickle importlib.import_module importlib.__import__ importlib.reload \
         importlib.machinery importlib._bootstrap* importlib.util.spec_from* importlib.util.module_from_spec \
         pkgutil.resolve_name pydoc pickle.load* pickle.Unpickler pandas.read_pickle yaml.Loader yaml.unsafe_load* yaml.UnsafeLoader types.CodeType \
         sys.modules sys._getframe gc.get_objects gc.get_referrers gc.get_referents cProfile.run* profile.run*",
    ),
    (
        Danger::Destructive,
        "os.remove* os.unlink os.rmdir os.truncate os.ftruncate os.rename* os.replace os.chmod os.fchmod os.fchown os.chown os.lchown \
         shutil.rmtree shutil.move shutil.chown",
    ),
    (
        Danger::Socket,
        "socket socketserver ftplib smtplib poplib imaplib telnetlib xmlrpc http.server paramiko \
         asyncio.open_connection asyncio.open_unix_connection asyncio.start_server asyncio.start_unix_server",
    ),
    (Danger::Client, "requests httpx aiohttp urllib3 urllib.request http.client websockets websocket pycurl"),
    (Danger::Native, "ctypes cffi cython pyximport numpy.ctypeslib"),
    (Danger::Credentials, "keyring netrc spwd"),
];

/// Dangerous on any object.
const ATTRIBUTES: [(Danger, &str); 3] = [
    (
        Danger::Dynamic,
        "__subclasses__ __globals__ __builtins__ __import__ __loader__ __getattribute__ f_globals f_builtins",
    ),
    (Danger::Destructive, "unlink rmdir rmtree chmod"),
    (Danger::Process, "subprocess_exec subprocess_shell"),
];

/// Modules that are fine in part. Passed around as values, they could not be followed.
const MIXED_MODULES: &str = "os shutil builtins importlib asyncio pickle sys";
/// Other modules import these, as in `random._os`.
const REEXPORTED: &str = "os sys shutil subprocess socket builtins importlib ctypes pickle";

pub fn of_name(name: &str) -> Option<Danger> {
    type Index = HashMap<&'static str, Vec<(&'static str, Danger)>>;
    static BY_MODULE: LazyLock<Index> = LazyLock::new(|| {
        let mut index = Index::default();
        for (danger, entry) in NAMES.iter().flat_map(|(danger, entries)| entries.split(' ').map(move |e| (*danger, e)))
        {
            index.entry(module(entry)).or_default().push((entry, danger));
        }
        index
    });
    let covers =
        |entry: &str| entry.strip_suffix('*').map_or_else(|| is_within(name, entry), |start| name.starts_with(start));
    BY_MODULE.get(module(name))?.iter().find(|(entry, _)| covers(entry)).map(|(_, danger)| *danger)
}

pub fn of_attribute(name: &str) -> Option<Danger> {
    ATTRIBUTES.iter().find(|(_, names)| name.len() > 4 && listed(names, name)).map(|(danger, _)| *danger)
}

pub fn is_mixed_module(name: &str) -> bool {
    listed(MIXED_MODULES, name)
}

/// The one spelling of `parent.attribute`, or of a top-level module where there is no parent.
pub fn join(parent: Option<&str>, attribute: &str) -> String {
    let bare = attribute.trim_matches('_');
    match (parent, bare) {
        (_, "posix" | "nt") => "os".to_owned(),
        (None, _) if listed(REEXPORTED, bare) => bare.to_owned(),
        (None, _) => attribute.to_owned(),
        (Some(parent), _) if parent != "builtins" && listed(REEXPORTED, bare) => bare.to_owned(),
        (Some(parent), _) => format!("{parent}.{attribute}"),
    }
}

pub fn is_within(name: &str, module: &str) -> bool {
    name.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn module(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}
