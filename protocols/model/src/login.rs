//! Who a client is, and how it proves that.

use std::fmt;
use std::net::SocketAddr;

/// What the server knows of a client before it has said anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    /// Its address, which behind a proxy is the one in the PROXY header.
    pub address: Option<SocketAddr>,
    /// The name in a client certificate that TLS has verified. A client that gives no other
    /// credentials is the user of that name.
    pub certified: Option<String>,
}

/// What a client offers in [`Request::Login`](crate::Request::Login).
#[derive(Clone, Default, PartialEq, Eq)]
pub enum Credentials {
    /// Nothing but its certificate, if it has one.
    #[default]
    None,
    /// A password, or a token in its place. With a token the user name has no effect.
    Password {
        /// The user name.
        user: String,
        /// The password or token.
        password: Vec<u8>,
    },
    /// SCRAM-SHA-256's `client-first-message`. Gets [`Reply::Challenge`](crate::Reply::Challenge).
    ScramFirst(Vec<u8>),
    /// Its `client-final-message`.
    ScramFinal(Vec<u8>),
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => formatter.write_str("None"),
            Self::Password { user, .. } => write!(formatter, "Password({user:?})"),
            Self::ScramFirst(_) => formatter.write_str("ScramFirst"),
            Self::ScramFinal(_) => formatter.write_str("ScramFinal"),
        }
    }
}

/// Who has logged in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// Its user name, or its token's subject. In open mode it is `guest`.
    pub name: String,
    /// Its user's tags. In open mode it is an [administrator](crate::ADMINISTRATOR).
    pub tags: Vec<String>,
    /// After SCRAM, the `server-final-message`.
    pub proof: Vec<u8>,
    /// Whether the login ends unless it is renewed, as one by a token does.
    pub expires: bool,
}
