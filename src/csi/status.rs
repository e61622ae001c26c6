//! Errors as gRPC statuses.
//!
//! The kubelet retries every code. After `Unavailable` it assumes that something may be mounted and will unpublish;
//! after the others it assumes that nothing is, and deletes what it needs to unpublish.

use tonic::{Code, Status};

use crate::volume::Error;

pub fn status(error: Error) -> Status {
    let code = match &error {
        Error::Attribute(_) | Error::ForeignPath { .. } | Error::TooLarge { .. } => Code::InvalidArgument,
        Error::Unvouched | Error::CommitsOff | Error::Denied(_) => Code::PermissionDenied,
        Error::MissingConfigMap(_) | Error::MissingKey { .. } => Code::NotFound,
        Error::Node(_) => Code::FailedPrecondition,
        Error::Api { .. } | Error::Mount { .. } | Error::Repeated(_) => Code::Unavailable,
    };
    Status::new(code, error.to_string())
}
