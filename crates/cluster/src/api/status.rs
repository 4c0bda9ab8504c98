//! The API server's refusals.

use serde_json::Value;
use unwedge_core::facts::Json;

use super::list::protobuf_status;
use crate::error::Error;

/// The error for an answer with this HTTP status and this body.
pub(super) fn refusal(code: u16, body: &[u8]) -> Error {
    let status: Value = protobuf_status(body)
        .or_else(|| serde_json::from_slice(body).ok())
        .unwrap_or_default();
    let raw = || format!("status {code}: {}", String::from_utf8_lossy(body).trim());
    let message = status["message"].text().unwrap_or_else(raw);
    let causes = status["details"]["causes"]
        .items()
        .map(|cause| cause["reason"].string())
        .collect();
    Error::Refused {
        code,
        message: unwedge_core::text::redact(&message),
        causes,
    }
}
