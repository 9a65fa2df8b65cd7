//! Reason codes, and errors that carry one.

use std::borrow::Cow;

use braidmq_model::{Refusal, RefusalKind};

/// An MQTT 5 reason code (2.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reason(pub u8);

impl Reason {
    pub const SUCCESS: Self = Self(0x00);
    pub const NO_MATCHING_SUBSCRIBERS: Self = Self(0x10);
    pub const NO_SUBSCRIPTION_EXISTED: Self = Self(0x11);
    pub const CONTINUE_AUTHENTICATION: Self = Self(0x18);
    pub const REAUTHENTICATE: Self = Self(0x19);
    pub const UNSPECIFIED: Self = Self(0x80);
    pub const MALFORMED_PACKET: Self = Self(0x81);
    pub const PROTOCOL_ERROR: Self = Self(0x82);
    pub const IMPLEMENTATION_SPECIFIC: Self = Self(0x83);
    pub const UNSUPPORTED_VERSION: Self = Self(0x84);
    pub const CLIENT_ID_NOT_VALID: Self = Self(0x85);
    pub const BAD_LOGIN: Self = Self(0x86);
    pub const NOT_AUTHORIZED: Self = Self(0x87);
    pub const SHUTTING_DOWN: Self = Self(0x8B);
    pub const BAD_AUTHENTICATION_METHOD: Self = Self(0x8C);
    pub const KEEP_ALIVE_TIMEOUT: Self = Self(0x8D);
    pub const SESSION_TAKEN_OVER: Self = Self(0x8E);
    pub const TOPIC_FILTER_INVALID: Self = Self(0x8F);
    pub const TOPIC_NAME_INVALID: Self = Self(0x90);
    pub const PACKET_ID_IN_USE: Self = Self(0x91);
    pub const PACKET_ID_NOT_FOUND: Self = Self(0x92);
    pub const RECEIVE_MAXIMUM_EXCEEDED: Self = Self(0x93);
    pub const TOPIC_ALIAS_INVALID: Self = Self(0x94);
    pub const PACKET_TOO_LARGE: Self = Self(0x95);
    pub const QUOTA_EXCEEDED: Self = Self(0x97);
    pub const PAYLOAD_FORMAT_INVALID: Self = Self(0x99);

    #[inline]
    pub fn is_failure(self) -> bool {
        self.0 >= Self::UNSPECIFIED.0
    }

    /// The CONNACK return code of 3.1 and 3.1.1, where they have one (3.1.1, 3.2.2.3).
    pub fn return_code(self) -> Option<u8> {
        match self {
            Self::UNSUPPORTED_VERSION => Some(1),
            Self::CLIENT_ID_NOT_VALID => Some(2),
            Self::QUOTA_EXCEEDED | Self::IMPLEMENTATION_SPECIFIC => Some(3),
            Self::BAD_LOGIN => Some(4),
            Self::NOT_AUTHORIZED => Some(5),
            _ => None,
        }
    }
}

/// Why a packet is refused or a connection ends: the code, and the cause in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub reason: Reason,
    pub text: Cow<'static, str>,
}

pub(crate) type Result<T> = std::result::Result<T, Fault>;

impl Fault {
    #[cold]
    pub fn new(reason: Reason, text: impl Into<Cow<'static, str>>) -> Self {
        Self { reason, text: text.into() }
    }

    /// The packet cannot be parsed.
    pub fn malformed(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Reason::MALFORMED_PACKET, text)
    }

    /// The packet parses, but breaks a rule.
    pub fn protocol(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Reason::PROTOCOL_ERROR, text)
    }

    /// The end of a login, as a DISCONNECT can say it.
    pub fn revoked(refusal: &Refusal) -> Self {
        Self::new(Reason::NOT_AUTHORIZED, refusal.text.clone())
    }

    /// The engine's refusal, where `not_found` is the packet's code for a name that is unknown.
    /// The other codes are valid in every acknowledgement.
    pub fn refused(refusal: &Refusal, not_found: Reason) -> Self {
        let reason = match refusal.kind {
            RefusalKind::NotFound => not_found,
            RefusalKind::Denied | RefusalKind::Locked => Reason::NOT_AUTHORIZED,
            RefusalKind::Unauthenticated => Reason::BAD_LOGIN,
            RefusalKind::Limit => Reason::QUOTA_EXCEEDED,
            RefusalKind::Conflict | RefusalKind::Invalid | RefusalKind::Unsupported => {
                Reason::IMPLEMENTATION_SPECIFIC
            }
        };
        Self::new(reason, refusal.text.clone())
    }
}
