//! File paths.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Contract, OnFail, Report, World};
use crate::files::{self, Files, PathGlobs, Roots};
use crate::policy::{Names, Place, Problem};
use crate::stages::flow::Effect;
use crate::text::quote;
use crate::value::{Map, Value};

/// Keeps a path inside some folders, and away from credentials.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "PathContract")]
pub struct Settings {
    /// The arguments to check; `path` by default.
    arg: Names,
    /// The folders that a path must be in.
    roots: Vec<String>,
    /// Where the tool's relative paths start; the process's working folder by default.
    cwd: Option<String>,
    /// Globs to refuse, beside credential files.
    deny: Vec<String>,
    /// Globs that may be used although they look like credential files.
    allow: Vec<String>,
    /// An argument may be left out.
    optional: bool,
    /// A `write` inside `roots` needs no provenance.
    local_work: bool,
    on_fail: OnFail,
}

impl Default for Settings {
    fn default() -> Self {
        let roots = vec![".".into()];
        let (cwd, deny, allow, optional, local_work, on_fail) = Default::default();
        Self { arg: "path".into(), roots, cwd, deny, allow, optional, local_work, on_fail }
    }
}

impl super::Settings for Settings {
    const KEY: &str = "path";
    const CLASS: &str = "PathContract";

    fn on_fail(&self) -> OnFail {
        self.on_fail
    }

    fn compile(self, place: &Place, folder: &Path) -> Result<Box<dyn Contract>, Problem> {
        let area = Area::new(&self.roots, self.cwd.as_deref(), &self.deny, &self.allow, place, folder)?;
        Ok(Box::new(Paths { arg: self.arg, area, optional: self.optional, local_work: self.local_work }))
    }
}

#[derive(Debug)]
struct Paths {
    arg: Names,
    area: Area,
    optional: bool,
    local_work: bool,
}

impl Contract for Paths {
    fn inspect(&self, args: &Map, world: &World, report: &mut Report) {
        let roots = self.area.roots.resolved(world.files);
        let is_given =
            |name: &&String| !self.optional || super::argument(args, name).is_some_and(|value| *value != Value::Null);
        let texts = report.texts(args, &Names(self.arg.0.iter().filter(is_given).cloned().collect()));
        report.effect = (self.local_work && !texts.is_empty())
            .then_some(Effect::Write)
            .filter(|_| world.effect == Some(Effect::Write));
        for text in texts {
            let (path, cwd) = (Path::new(text), self.area.cwd(world.files));
            let expanded =
                files::expand_home(path, world.files).or_else(|| text.starts_with("~$").then(|| path.into()));
            let (Some(expanded), Some(cwd), false) = (expanded, cwd, text.contains('\0') || text.contains("://"))
            else {
                report.unreadable("roots", format!("{} cannot be read as a local path", quote(text)));
                continue;
            };
            self.area.check(text, &cwd.join(&expanded), &roots, world, report);
            // A tool that does not expand `~` takes it for a folder, which `..` can climb out of.
            if expanded != path && text.contains("..") {
                self.area.check(text, &cwd.join(path), &roots, world, report);
            }
        }
    }
}

/// Where files may be touched. The shell contract has one too.
#[derive(Debug)]
pub struct Area {
    pub roots: Roots,
    cwd: Option<PathBuf>,
    deny: PathGlobs,
    allow: PathGlobs,
}

impl Area {
    pub fn new(
        roots: &[String],
        cwd: Option<&str>,
        deny: &[String],
        allow: &[String],
        place: &Place,
        folder: &Path,
    ) -> Result<Self, Problem> {
        let globs = |key, globs: &[String]| {
            PathGlobs::new(globs.iter().map(String::as_str)).map_err(|error| place.join(key).problem(error.to_string()))
        };
        let cwd = cwd.map(|cwd| files::from_policy(cwd, folder));
        Ok(Self { roots: Roots::new(roots, folder), cwd, deny: globs("deny", deny)?, allow: globs("allow", allow)? })
    }

    pub fn cwd(&self, files: &dyn Files) -> Option<PathBuf> {
        self.cwd.as_ref().map_or_else(|| files.current_dir(), |cwd| files::expand_home(cwd, files))
    }

    /// `shown` is the absolute `path` as the model wrote it.
    pub fn check(&self, shown: &str, path: &Path, roots: &[PathBuf], world: &World, report: &mut Report) {
        // The kernel resolves `link/..` through the link; a library that tidies the path first does not.
        let normal = files::normalize(path);
        for reading in [Some(path), (normal != path).then_some(&normal)].into_iter().flatten() {
            match files::resolve(reading, world.files) {
                Ok(real)
                    if [&normal, &real]
                        .iter()
                        .any(|path| world.protected.bars(path, world.effect != Some(Effect::Read))) =>
                {
                    report.protect(quote(shown))
                }
                Err(cause) => report.unreadable("roots", format!("{} cannot be resolved: {cause}", quote(shown))),
                Ok(real) if !roots.iter().any(|root| real.starts_with(root)) => {
                    report.refuse(
                        "roots",
                        format!("{} is outside the allowed folders: {}", quote(shown), self.roots.describe()),
                    );
                }
                Ok(real) => [&normal, &real].into_iter().for_each(|path| self.check_denied(shown, path, report)),
            }
        }
    }

    pub fn denies_any(&self) -> bool {
        !self.deny.is_empty()
    }

    pub fn check_denied(&self, shown: &str, path: &Path, report: &mut Report) {
        if self.deny.matches(path) {
            report.refuse("deny", format!("{} is denied by the policy", quote(shown)));
        } else if files::holds_credentials(path) && !self.allow.matches(path) {
            report.refuse("credentials", format!("{} may hold credentials", quote(shown)));
        }
    }
}
