//! Loads what the semantic stage needs: its model and its calibration.

use std::sync::Arc;

use gate_core::StateError;
use gate_core::semantic::{Calibration, Embedder, Embedding, Scorer, SemanticSettings};
use gate_core::text::{printable, quote};

use crate::store::Busy;

pub fn load(settings: &SemanticSettings) -> Result<Scorer, StateError> {
    let failure = |key: &str, name: Option<&str>, cause: String| {
        let name = name.map(|name| format!(" {}", quote(name))).unwrap_or_default();
        StateError(format!("semantic.{key}{name}: {}", printable(&cause)))
    };
    let read = |path: &str| {
        let text = std::fs::read_to_string(settings.folder.join(path)).map_err(|error| error.to_string());
        text.and_then(|text| Calibration::parse(&text)).map_err(|cause| failure("calibration", Some(path), cause))
    };
    let calibration = settings.calibration.as_deref().map(read).transpose()?;
    let name = settings.model.as_deref();
    let model =
        Busy::during(|| gate_embed::load(name, &settings.folder)).map_err(|cause| failure("model", name, cause))?;
    Scorer::new(Arc::new(Unforked(model)), settings, calibration)
        .map_err(|cause| StateError(format!("semantic: {cause}")))
}

/// A `fork` waits until no thread is inside the model, whose locks the child would inherit.
struct Unforked(Arc<gate_embed::Model>);

impl Embedder for Unforked {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn digest(&self) -> &str {
        self.0.digest()
    }

    fn embed(&self, text: &str) -> Result<Option<Arc<Embedding>>, String> {
        Busy::during(|| self.0.embed(text))
    }
}
