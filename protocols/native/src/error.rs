//! Typed errors, and their way through a gRPC status.

use std::fmt;

use braidmq_model::{Refusal, RefusalKind};
use prost::Message as _;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

use crate::v1::error::Refused;
use crate::v1::{Error, ErrorKind};
use crate::wire::Malformed;

const TRAILER: &str = "braidmq-error-bin";

/// Keeps the trailers, which hold the text twice and escaped, under the 8 KiB that clients accept.
const TEXT_BYTES: usize = 1024;

impl Error {
    /// An error of class `kind`.
    pub fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        let mut text = text.into();
        if text.len() > TEXT_BYTES {
            // The cause may come before or after a long quotation, so both ends stay.
            let start = text.floor_char_boundary(TEXT_BYTES / 2);
            let end = text.ceil_char_boundary(text.len() - TEXT_BYTES / 2);
            text.replace_range(start..end, "...");
        }
        let retryable = matches!(kind, ErrorKind::Limit | ErrorKind::Unavailable);
        Self { kind: kind.into(), text, retryable, refused: None }
    }

    /// An error for a request that makes no sense in any state.
    pub fn invalid(text: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, text)
    }

    /// Refuses `what` if its size is over `limit`.
    #[inline]
    pub fn check_size(what: &str, bytes: usize, limit: usize) -> Result<(), Self> {
        if bytes <= limit { Ok(()) } else { Err(Self::too_large(what, bytes, limit)) }
    }

    #[cold]
    fn too_large(what: &str, bytes: usize, limit: usize) -> Self {
        Self::invalid(format!("{what} takes {bytes} bytes, and the limit is {limit}"))
    }

    pub(crate) fn about(self, refused: Refused) -> Self {
        Self { refused: Some(refused), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl std::error::Error for Error {}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal.kind {
            RefusalKind::NotFound => ErrorKind::NotFound,
            RefusalKind::Locked => ErrorKind::Locked,
            RefusalKind::Denied => ErrorKind::Denied,
            RefusalKind::Conflict => ErrorKind::Conflict,
            RefusalKind::Invalid => ErrorKind::Invalid,
            RefusalKind::Limit => ErrorKind::Limit,
            RefusalKind::Unauthenticated => ErrorKind::Unauthenticated,
            RefusalKind::Unsupported => ErrorKind::Unsupported,
        };
        Self::new(kind, refusal.text)
    }
}

impl From<Malformed> for Error {
    #[cold]
    fn from(cause: Malformed) -> Self {
        Self::invalid(format!("malformed protobuf: {cause}"))
    }
}

impl From<prost::DecodeError> for Error {
    fn from(cause: prost::DecodeError) -> Self {
        Self::invalid(cause.to_string())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Unspecified => Code::Unknown,
            ErrorKind::Invalid => Code::InvalidArgument,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Conflict => Code::FailedPrecondition,
            ErrorKind::Locked => Code::Aborted,
            ErrorKind::Denied => Code::PermissionDenied,
            ErrorKind::Limit => Code::ResourceExhausted,
            ErrorKind::Unsupported => Code::Unimplemented,
            ErrorKind::Unauthenticated => Code::Unauthenticated,
            ErrorKind::Unavailable => Code::Unavailable,
        };
        let mut status = Self::new(code, &error.text);
        status
            .metadata_mut()
            .insert_bin(TRAILER, MetadataValue::from_bytes(&error.encode_to_vec()));
        status
    }
}

impl From<Status> for Error {
    /// A status without the trailer comes from gRPC itself, and mostly means a broken connection.
    fn from(status: Status) -> Self {
        let trailer = status.metadata().get_bin(TRAILER).and_then(|value| value.to_bytes().ok());
        if let Some(error) = trailer.and_then(|bytes| Self::decode(bytes).ok()) {
            return error;
        }
        let kind = match status.code() {
            Code::InvalidArgument | Code::OutOfRange => ErrorKind::Invalid,
            Code::PermissionDenied => ErrorKind::Denied,
            Code::Unauthenticated => ErrorKind::Unauthenticated,
            Code::Unimplemented => ErrorKind::Unsupported,
            _ => ErrorKind::Unavailable,
        };
        let causes = std::iter::successors(std::error::Error::source(&status), |e| e.source());
        match causes.last() {
            Some(cause) => Self::new(kind, format!("{}: {cause}", status.message())),
            None => Self::new(kind, status.message()),
        }
    }
}
