//! Where a command line writes, and which files it names.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::World;
use super::walk::Walk;
use super::word::Word;
use crate::files;
use crate::stages::flow::Effect;
use crate::text::listed;

const MAX_FOLDERS: usize = 16;
const DEVICES: &str = "/dev/null /dev/stdout /dev/stderr /dev/tty /dev/fd/1 /dev/fd/2 /dev/fd/63";

pub struct Places<'a> {
    pub world: &'a World<'a>,
    pub folders: Folders,
    /// How many loops enclose the current command.
    pub loops: usize,
    /// The line makes a link, which cannot be followed before it exists.
    pub makes_link: bool,
    has_moved: bool,
    moves_in_loop: bool,
    writes_nearby: bool,
    roots: Option<Vec<PathBuf>>,
}

/// The folders that the shell may be in, as paths from where it started; `None` if that is not known.
#[derive(Clone)]
pub struct Folders(Option<Rc<[PathBuf]>>);

impl Folders {
    pub const UNKNOWN: Self = Self(None);

    pub fn union(&self, other: &Self) -> Self {
        let (Some(own), Some(others)) = (&self.0, &other.0) else { return Self::UNKNOWN };
        if Rc::ptr_eq(own, others) {
            return self.clone();
        }
        let all: Rc<[_]> = own.iter().chain(others.iter().filter(|folder| !own.contains(folder))).cloned().collect();
        Self(Some(all).filter(|all| all.len() <= MAX_FOLDERS))
    }
}

impl<'a> Places<'a> {
    pub fn new(world: &'a World<'a>) -> Self {
        let folders = Folders(Some([PathBuf::new()].into()));
        Self {
            world,
            folders,
            loops: 0,
            makes_link: false,
            has_moved: false,
            moves_in_loop: false,
            writes_nearby: false,
            roots: None,
        }
    }
}

impl Walk<'_> {
    pub fn change_folder(&mut self, to: &Word) {
        const LONGEST_PATH: usize = 4096;
        self.places.has_moved = true;
        self.places.moves_in_loop |= self.places.loops > 0;
        let paths = to.fixed().filter(|to| *to != "-").and_then(|to| self.readings(to));
        self.places.folders =
            Folders(paths.filter(|paths| paths.iter().all(|p| p.as_os_str().len() < LONGEST_PATH)).map(Into::into));
    }

    /// Copying or moving something into a folder changes only that entry of it.
    pub fn write_operand(&mut self, program: &str, target: &Word, operands: &[&Word]) {
        let Some((last, sources)) = operands.split_last().filter(|_| listed("cp mv ln install", program)) else {
            return self.write(target);
        };
        if !std::ptr::eq(*last, target) || self.places.world.protected.is_empty() {
            return self.write(target);
        }
        self.write_at(target, false);
        for source in sources {
            let name = source.text.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            let entry = format!("{}/{}", target.text, if source.computed_from.is_some() { "*" } else { name });
            self.check_reach(&target.text, self.readings(&entry).unwrap_or_default());
        }
    }

    pub fn write(&mut self, target: &Word) {
        self.write_at(target, true);
    }

    fn check_reach(&mut self, shown: &str, paths: Vec<PathBuf>) {
        let World { files, protected, .. } = self.places.world;
        let start = self.shell.area.cwd(*files).filter(|_| !protected.is_empty());
        let real = |path: &PathBuf| files::resolve(&start.as_ref()?.join(path), *files).ok();
        if paths.iter().filter_map(real).any(|path| protected.could_reach(&path)) {
            self.report
                .refuse("protected", format!("writing to {} could change GATE's own files", crate::text::quote(shown)));
        }
    }

    /// With `is_deep`, anything below the target may change too.
    pub fn write_at(&mut self, target: &Word, is_deep: bool) {
        if target.fixed().is_some_and(|path| listed(DEVICES, path)) {
            return;
        }
        self.report.note_effect(Effect::Write);
        if !target.found_below.is_empty() && target.text == "{}" {
            return target.found_below.iter().for_each(|start| self.write(start));
        }
        let (area, files) = (&self.shell.area, self.places.world.files);
        if area.roots.is_empty() {
            return self
                .report
                .refuse("roots", format!("the command writes to {}, and no folder may be written", target.quoted()));
        }
        // A glob in the last part stays in its folder; `.*` can match `..`.
        let (folder, name) = target.text.trim_end_matches('/').rsplit_once('/').unwrap_or(("", &target.text));
        let strays =
            target.is_glob && (folder.contains(['*', '?', '[']) || name.starts_with(".*") || name.starts_with(".?"));
        let strays = strays || (self.places.makes_link && target.text.contains(".."));
        // So do plain names in braces, as in `src/{a,b}`.
        let in_braces = target.computed_from.and_then(|at| name.strip_prefix('{').filter(|_| at == folder.len() + 1));
        let is_known = target.computed_from.is_none() || in_braces.is_some_and(|names| !names.contains(['.', '$']));
        let paths = Some(&target.text).filter(|_| is_known && !strays).and_then(|text| self.readings(text));
        let Some((paths, start)) = paths.zip(area.cwd(files)) else {
            return self
                .report
                .refuse("roots", format!("where {} leads is not known; write the path out", target.quoted()));
        };
        self.places.writes_nearby |= !target.text.starts_with(['/', '~']);
        let roots = self.places.roots.get_or_insert_with(|| area.roots.resolved(files));
        let world = World { effect: None, ..*self.places.world };
        paths.iter().for_each(|path| area.check(&target.text, &start.join(path), roots, &world, self.report));
        if is_deep {
            self.check_reach(&target.text, paths);
        }
    }

    pub fn redirect_input(&mut self, file: &Word) {
        // Bash opens a connection for `/dev/tcp/host/port`.
        let known = file.text.get(..file.computed_from.unwrap_or(file.text.len())).unwrap_or_default();
        let could_be =
            |device: &str| known.starts_with(device) || (file.computed_from.is_some() && device.starts_with(known));
        if could_be("/dev/tcp/") || could_be("/dev/udp/") {
            self.report.refuse("roots", format!("reading from {} could open a network connection", file.quoted()));
        }
        self.name_file(file);
    }

    /// An argument that may be a file. Most are not, so links are not followed.
    pub fn name_file(&mut self, word: &Word) {
        let (area, text) = (&self.shell.area, word.text.rsplit(['=', '@', ':']).next().unwrap_or_default());
        let is_words = text.contains(['\n', '\\']) || (text.contains(' ') && !text.contains('/'));
        let protected = self.places.world.protected;
        let needs_start = area.denies_any() || !protected.is_empty();
        let is_bare = !text.contains(['.', '/', '_']) && !self.places.has_moved && !needs_start;
        if is_words || is_bare || text.is_empty() || text.len() >= 4096 || word.text.contains("://") {
            return;
        }
        let start = needs_start.then(|| area.cwd(self.places.world.files)).flatten().unwrap_or_default();
        for path in self.readings(text).unwrap_or_else(|| vec![text.into()]) {
            let path = files::normalize(&start.join(path));
            if protected.bars(&path, false) || (word.is_glob && protected.could_read(&path)) {
                self.report.protect(crate::text::quote(text));
            }
            area.check_denied(text, &if word.is_glob { files::worst_match(&path) } else { path }, self.report);
        }
    }

    /// In a loop, a `cd` also moves the commands that stand before it, and does so again each time.
    pub fn check_loops(&mut self) {
        if self.places.moves_in_loop && self.places.writes_nearby {
            self.report.refuse("roots", "the command changes folder in a loop, so write its paths out in full");
        }
    }

    /// The path from each folder that the shell may be in.
    fn readings(&self, text: &str) -> Option<Vec<PathBuf>> {
        let path = files::expand_home(Path::new(text), self.places.world.files)?;
        if path.is_absolute() && !(text.starts_with('~') && text.contains("..")) {
            return Some(vec![path]);
        }
        // In quotes, `~` is a folder's name.
        let nearby = self.places.folders.0.as_ref()?.iter().map(|folder| folder.join(text));
        Some(nearby.chain(path.is_absolute().then_some(path)).collect())
    }
}
