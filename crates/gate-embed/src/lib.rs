//! The embedding model of GATE's semantic stage: finding its files, and running it.

mod files;
mod hub;
mod model;

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::files::Location;
pub use crate::model::Model;

/// Loads a model, once in a process. `name` is a hub name or a folder, which may be relative to `base`.
pub fn load(name: Option<&str>, base: &Path) -> Result<Arc<Model>, String> {
    static LOADED: Mutex<Vec<(Location, Arc<Model>)>> = Mutex::new(Vec::new());
    let name = name.unwrap_or(files::DEFAULT_MODEL);
    let (location, mut loaded) = (Location::of(name, base)?, LOADED.lock());
    if let Some((_, model)) = loaded.iter().find(|(known, _)| *known == location) {
        return Ok(model.clone());
    }
    let model = Arc::new(Model::new(name, location.read()?)?);
    loaded.push((location, model.clone()));
    Ok(model)
}
