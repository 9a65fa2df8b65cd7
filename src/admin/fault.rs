//! Why a call failed, and the one place where that becomes a response.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use braidmq_model::{Refusal, RefusalKind, Reply};
use schemars::JsonSchema;
use serde::Serialize;

use super::output::json_response;

/// A reason may quote the caller.
const REASON_BYTES: usize = 1024;

pub type Outcome<T> = Result<T, Fault>;

/// Why a call failed.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Fault {
    #[serde(skip)]
    pub status: StatusCode,
    /// The class of the failure, such as `not_found`.
    error: String,
    /// The cause, in words.
    pub reason: String,
}

impl Fault {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        let error = match status {
            StatusCode::UNAUTHORIZED => "not_authorized".into(),
            _ => status.canonical_reason().unwrap_or_default().to_lowercase().replace(' ', "_"),
        };
        let mut reason = reason.into();
        reason.truncate(reason.floor_char_boundary(REASON_BYTES));
        Self { status, error, reason }
    }

    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn forbidden(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, reason)
    }

    pub fn missing(kind: &str, name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("no {kind} '{name}'"))
    }

    pub fn stopping() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the broker is stopping")
    }

    /// The reply is not shown, since it may hold messages or hashes.
    pub fn unexpected(_: Reply) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the engine gave a reply of another kind")
    }

    pub fn into_response(self) -> Response {
        let mut response = json_response(self.status, &self);
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static("Basic realm=\"BraidMQ\", charset=\"UTF-8\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.kind {
            RefusalKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            RefusalKind::Denied => StatusCode::FORBIDDEN,
            RefusalKind::NotFound => StatusCode::NOT_FOUND,
            RefusalKind::Limit => StatusCode::SERVICE_UNAVAILABLE,
            // As in RabbitMQ, that includes a conflict with what exists.
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, refusal.text)
    }
}
