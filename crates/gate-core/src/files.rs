//! Paths, as the operating system would read them.

use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet};
use wildmatch::WildMatch;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// Longer than any system accepts.
const MAX_PATH_BYTES: usize = 32 << 10;

const CREDENTIALS: &str = ".ssh .gnupg .aws .azure .kube .password-store .config/gcloud .config/gh/hosts.yml \
    .docker/config.json .cargo/credentials* .gem/credentials .m2/settings.xml .terraform.d/credentials* \
    .env .env.* *.env .envrc .netrc _netrc .npmrc .pypirc .pgpass .my.cnf .git-credentials .htpasswd .vault-token \
    id_rsa id_dsa id_ecdsa id_ed25519 *.pem *.key *.p12 *.pfx *.jks *.keystore *.kdbx *.tfstate credentials.json \
    service-account*.json etc/shadow etc/shadow- etc/gshadow etc/passwd etc/sudoers etc/sudoers.d etc/ssl/private \
    etc/ssh/ssh_host_*_key proc/**/environ proc/**/mem run/secrets Library/Keychains";
const TEMPLATES: &str = ".env.example .env.sample .env.template .env.dist example.env sample.env";

/// What the core needs from the file system.
pub trait Files {
    /// Where a symbolic link points; `None` for anything else.
    fn read_link(&self, path: &Path) -> Option<PathBuf>;
    fn current_dir(&self) -> Option<PathBuf>;
    fn home_dir(&self) -> Option<PathBuf>;
}

/// Follows links and `..` in an absolute path. The end of it need not exist.
pub fn resolve(path: &Path, files: &dyn Files) -> Result<PathBuf, &'static str> {
    if path.as_os_str().len() > MAX_PATH_BYTES {
        return Err("it is too long");
    }
    let (mut resolved, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    'walk: loop {
        let mut parts = rest.components();
        while let Some(part) = parts.next() {
            step(&mut resolved, part);
            let is_name = matches!(part, Component::Normal(_));
            if let Some(target) = is_name.then(|| files.read_link(&resolved)).flatten() {
                links += 1;
                if links > MAX_LINKS {
                    return Err("it has a loop of symbolic links");
                }
                resolved.pop();
                rest = target.join(parts.as_path());
                continue 'walk;
            }
        }
        return Ok(resolved);
    }
}

/// Removes `..` without looking at links, as many libraries do.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    path.components().for_each(|part| step(&mut normal, part));
    normal
}

fn step(path: &mut PathBuf, part: Component) {
    match part {
        Component::CurDir => {}
        Component::ParentDir => drop(path.pop()),
        other => path.push(other),
    }
}

/// `None` for another user's home, or where there is no home.
pub fn expand_home(path: &Path, files: &dyn Files) -> Option<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => Some(files.home_dir()?.join(rest)),
        Err(_) => (!path.as_os_str().as_encoded_bytes().starts_with(b"~")).then(|| path.to_owned()),
    }
}

/// Folders that a policy lists. They are resolved at each use, since links can change.
#[derive(Debug)]
pub struct Roots(Vec<PathBuf>);

impl Roots {
    pub fn new(written: &[String], folder: &Path) -> Self {
        Self(written.iter().map(|root| from_policy(root, folder)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn resolved(&self, files: &dyn Files) -> Vec<PathBuf> {
        self.0.iter().filter_map(|root| resolve(&expand_home(root, files)?, files).ok()).collect()
    }

    pub fn describe(&self) -> String {
        crate::text::list(self.0.iter().map(|root| normalize(root).display().to_string()))
    }
}

pub fn from_policy(path: &str, folder: &Path) -> PathBuf {
    if path.starts_with('~') { path.into() } else { folder.join(path) }
}

/// Globs that match a path or any folder above it. One that is not absolute matches at any depth.
#[derive(Debug)]
pub struct PathGlobs(GlobSet);

impl PathGlobs {
    pub fn new<'a>(globs: impl IntoIterator<Item = &'a str>) -> Result<Self, globset::Error> {
        let mut set = GlobSet::builder();
        for glob in globs {
            // `~/x` then also covers every other `x`, which errs on the safe side.
            let glob = glob.trim_start_matches("~/").trim_start_matches("./").trim_end_matches('/').to_lowercase();
            let glob = if glob.starts_with(['/']) || glob.starts_with("**") { glob } else { format!("**/{glob}") };
            // For `*.ext` it makes no difference, and the set then needs no regular expression.
            let is_ending = glob.strip_prefix("**/*.").is_some_and(|ending| ending.chars().all(char::is_alphanumeric));
            set.add(GlobBuilder::new(&glob).literal_separator(!is_ending).build()?);
        }
        set.build().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Case is ignored, as it is by the file systems of macOS and Windows.
    pub fn matches(&self, path: &Path) -> bool {
        !self.0.is_empty()
            && Path::new(&path.to_string_lossy().to_lowercase()).ancestors().any(|path| self.0.is_match(path))
    }
}

/// The path, with each glob that spells out a leading dot replaced by a credential file's name that it matches.
pub fn worst_match(glob: &Path) -> PathBuf {
    let worst = |part| {
        let text = std::ffi::OsStr::to_str(part).filter(|text| text.starts_with('.') && text.contains(['*', '?']));
        let found = text
            .map(WildMatch::new)
            .and_then(|glob| CREDENTIALS.split(' ').find(|name| !name.contains('/') && glob.matches(name)));
        found.map_or(part, std::ffi::OsStr::new)
    };
    glob.iter().map(worst).collect()
}

pub fn holds_credentials(path: &Path) -> bool {
    static GLOBS: LazyLock<Option<PathGlobs>> = LazyLock::new(|| PathGlobs::new(CREDENTIALS.split(' ')).ok());
    let is_template = path.file_name().is_some_and(|name| TEMPLATES.split(' ').any(|template| name == template));
    let path = if is_template { path.parent().unwrap_or(path) } else { path };
    path.as_os_str().len() <= 4096 && GLOBS.as_ref().is_none_or(|globs| globs.matches(path))
}
