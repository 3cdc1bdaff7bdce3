//! Why a request was not served.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use gate_core::StateError;
use gate_runtime::RunError;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct Refusal {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: String,
}

impl Refusal {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string() }
    }

    /// Also for what is another tenant's, so as not to tell that it exists.
    pub fn missing(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no such {what}"))
    }
}

/// The cause goes to the log alone, since the caller may be a stranger.
impl From<StateError> for Refusal {
    fn from(error: StateError) -> Self {
        super::log("error", "store failed", serde_json::json!({"cause": error.0}));
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the store is unavailable; try again")
    }
}

impl From<RunError> for Refusal {
    fn from(error: RunError) -> Self {
        match error {
            RunError::State(error) => error.into(),
            other => Self::new(StatusCode::BAD_REQUEST, other),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let extra = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, HeaderValue::from(60))]),
            _ => None,
        };
        (self.status, extra, Json(self)).into_response()
    }
}
