//! Failures of requests, and the time limit on each.

use std::time::Duration;

use crate::content::text::with_causes;
use crate::telemetry::METRICS;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_MESSAGE: usize = 400;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status, if the server answered.
    pub code: Option<u16>,
    /// How long the server asked to be left alone.
    pub retry_after: Duration,
    message: String,
}

impl ApiError {
    pub(super) fn unanswered(message: impl Into<String>) -> Self {
        Self { code: None, retry_after: Duration::ZERO, message: message.into() }
    }

    pub(super) fn retry_in(self, retry_after: Duration) -> Self {
        Self { retry_after, ..self }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                // An admission webhook chooses its own words.
                let words = status.message.trim().replace(char::is_control, " ");
                let words = &words[..words.floor_char_boundary(LONGEST_MESSAGE)];
                let asked = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
                Self {
                    code: Some(status.code),
                    // A throttled request gets a plain-text reply, whose delay the client does not pass on.
                    retry_after: Duration::from_secs(asked.clamp((status.code == 429).into(), 32).into()),
                    message: format!("the API server answered {}: {words}", status.code),
                }
            }
            // The parser's message may quote a value.
            kube::Error::SerdeError(_) => Self::unanswered("the API server's reply could not be read"),
            other => Self::unanswered(format!("the API server cannot be reached: {}", with_causes(&other))),
        }
    }
}

pub(super) async fn timed<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(result) => {
            if matches!(result, Ok(_) | Err(kube::Error::Api(_))) {
                METRICS.note_api_contact();
            }
            Ok(result?)
        }
        Err(_) => Err(ApiError::unanswered(format!("the API server did not answer within {REQUEST_TIMEOUT:?}"))),
    }
}
