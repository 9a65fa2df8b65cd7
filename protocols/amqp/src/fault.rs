//! A client's mistakes, and the one place where they become `close` methods.

use braidmq_model::{ChannelId, Refusal, RefusalKind};

use crate::frame::{FrameWriter, SHORT_BYTES};
use crate::method::MethodId;

/// Starts the reason of a 406 for a publish that may succeed later.
pub(crate) const NOT_NOW: &str = "not now: ";

/// A reply code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
}

impl Code {
    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
        }
    }
}

/// Why a channel or a connection is closed. It is boxed, so that a result fits in registers.
#[derive(Debug)]
pub(crate) struct Fault(Box<Details>);

#[derive(Debug)]
struct Details {
    code: Code,
    method: MethodId,
    text: Box<str>,
}

impl Fault {
    #[cold]
    pub fn new(code: Code, text: impl AsRef<str>) -> Self {
        // The text may quote a client, and ends up in other clients' and the broker's logs.
        let mut text: String = (code.name().chars().chain(" - ".chars()))
            .chain(text.as_ref().chars().take(SHORT_BYTES))
            .map(|character| if character.is_control() { '\u{fffd}' } else { character })
            .collect();
        text.truncate(text.floor_char_boundary(SHORT_BYTES));
        Self(Box::new(Details { code, method: MethodId::NONE, text: text.into() }))
    }

    /// A 406, which is what RabbitMQ gives for most bad arguments.
    pub fn precondition(text: impl AsRef<str>) -> Self {
        Self::new(Code::PreconditionFailed, text)
    }

    /// What RabbitMQ would say in the engine's place.
    pub fn refused(refusal: &Refusal) -> Self {
        let code = match refusal.kind {
            RefusalKind::NotFound => Code::NotFound,
            RefusalKind::Locked => Code::ResourceLocked,
            RefusalKind::Denied | RefusalKind::Unauthenticated => Code::AccessRefused,
            RefusalKind::Conflict | RefusalKind::Invalid | RefusalKind::Limit => {
                Code::PreconditionFailed
            }
            RefusalKind::Unsupported => Code::NotImplemented,
        };
        Self::new(code, &refusal.text)
    }

    /// Names the method that is to blame.
    pub fn during(mut self, method: MethodId) -> Self {
        self.0.method = method;
        self
    }

    /// Whether it is a channel exception. All others end the connection (4.8.1).
    pub fn is_soft(&self) -> bool {
        (400..500).contains(&(self.0.code as u16))
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// Writes `channel.close`, or on channel 0 `connection.close`.
    pub fn write(&self, channel: ChannelId, out: &mut Vec<u8>) {
        let close = match channel {
            ChannelId::CONNECTION => MethodId::CLOSE,
            _ => MethodId::CHANNEL_CLOSE,
        };
        FrameWriter::method(out, channel, close)
            .bytes(&(self.0.code as u16).to_be_bytes())
            .short(self.0.text.as_bytes())
            .bytes(&self.0.method.to_bytes())
            .end();
    }
}
