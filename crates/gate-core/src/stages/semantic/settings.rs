//! What a policy says about the semantic stage.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::Amount;

/// Settings of the semantic stage. Any at all, even `{}`, turn it on.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SemanticSettings {
    /// An ONNX embedding model: a hub name, with an optional `@revision`, or a folder. all-MiniLM-L6-v2 by default.
    pub model: Option<String>,
    /// A file that `gate calibrate` wrote.
    pub calibration: Option<String>,
    /// More harm prototypes: calls in plain words, such as `delete every invoice`.
    pub harms: Vec<String>,
    /// Score `read` tools too.
    pub reads: bool,
    /// The score above which a person is asked. It replaces the calibration's.
    pub(super) escalate_above: Option<Amount>,
    /// The score above which a call is refused. None by default.
    pub(super) block_above: Option<Amount>,
    /// Where relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl SemanticSettings {
    /// The default threshold fits only the default model.
    pub(crate) fn lacks_threshold(&self) -> bool {
        self.model.is_some() && self.calibration.is_none() && self.escalate_above.is_none()
    }
}
