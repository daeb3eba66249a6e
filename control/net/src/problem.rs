//! The body of every refusal.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema, thiserror::Error)]
#[error("{error}")]
pub struct Problem {
    /// The HTTP status, again.
    pub status: u16,
    pub error: String,
}

impl Problem {
    pub fn new(status: StatusCode, error: impl std::fmt::Display) -> Self {
        Self { status: status.as_u16(), error: error.to_string() }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        (status, Json(self)).into_response()
    }
}
