//! Method ids, and the parsing of control methods.

use std::fmt;

use amq_protocol::protocol::{self, AMQPClass, basic, channel, connection, exchange};

use crate::fault::{Code, Fault};

/// A method's class and its number in the class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MethodId(pub u16, pub u16);

macro_rules! method_ids {
    ($($name:ident = $class:ident::$method:ident,)*) => {
        impl MethodId {
            $(pub const $name: Self = Self($class::CLASS_ID, $class::$method::METHOD_ID);)*
        }
    };
}

method_ids! {
    START = connection::Start,
    TUNE = connection::Tune,
    OPEN = connection::Open,
    CLOSE = connection::Close,
    CLOSE_OK = connection::CloseOk,
    BLOCKED = connection::Blocked,
    UNBLOCKED = connection::Unblocked,
    UPDATE_SECRET = connection::UpdateSecret,
    CHANNEL_OPEN = channel::Open,
    CHANNEL_CLOSE = channel::Close,
    CHANNEL_CLOSE_OK = channel::CloseOk,
    EXCHANGE_UNBIND = exchange::Unbind,
    EXCHANGE_UNBIND_OK = exchange::UnbindOk,
    CANCEL = basic::Cancel,
    PUBLISH = basic::Publish,
    RETURN = basic::Return,
    DELIVER = basic::Deliver,
    GET_OK = basic::GetOk,
    GET_EMPTY = basic::GetEmpty,
    ACK = basic::Ack,
    REJECT = basic::Reject,
    NACK = basic::Nack,
}

impl MethodId {
    /// What a close names when no method is to blame.
    pub const NONE: Self = Self(0, 0);

    /// The method that answers this one.
    pub fn ok(self) -> Self {
        match self {
            Self::EXCHANGE_UNBIND => Self::EXCHANGE_UNBIND_OK,
            Self(class, method) => Self(class, method + 1),
        }
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; 4] {
        (u32::from(self.0) << 16 | u32::from(self.1)).to_be_bytes()
    }
}

impl fmt::Display for MethodId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

/// The payload of a method frame.
#[derive(Clone, Copy)]
pub(crate) struct Method<'a> {
    pub id: MethodId,
    payload: &'a [u8],
}

impl<'a> Method<'a> {
    #[inline]
    pub fn new(payload: &'a [u8]) -> Result<Self, Fault> {
        let Some(&[a, b, c, d]) = payload.first_chunk() else {
            return Err(Fault::new(Code::FrameError, "a method frame is too short to name one"));
        };
        Ok(Self { id: MethodId(u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])), payload })
    }

    /// What follows the id.
    #[inline]
    pub fn fields(self) -> &'a [u8] {
        &self.payload[4..]
    }

    /// Parses a control method.
    pub fn parse(self) -> Result<AMQPClass, Fault> {
        match protocol::parse_class(self.payload) {
            Ok(([], parsed)) => Ok(parsed),
            _ => Err(self.malformed()),
        }
    }

    #[cold]
    pub fn malformed(self) -> Fault {
        let text = format!(
            "method {} is unknown, is malformed, has a name that is not UTF-8, or nests tables \
             more than {} deep",
            self.id,
            amq_protocol::types::MAX_FIELD_NESTING,
        );
        Fault::new(Code::FrameError, text).during(self.id)
    }

    /// The fault for a well-formed method that a client may not send, or not now.
    pub fn out_of_place(self) -> Fault {
        Fault::new(Code::CommandInvalid, format!("method {} is not expected here", self.id))
            .during(self.id)
    }
}
