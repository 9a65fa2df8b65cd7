//! Logins, the users that they name, and the refusal of what those may not do.
//!
//! - A connection enters a virtual host only through [`Core::authorize_entry`], which sets its
//!   rights. Every request then passes [`Core::authorize`], and every publish
//!   [`Core::authorize_publish`].
//! - Reading is judged when it begins, and again whenever the user's grant changes. So a delivery
//!   needs no check.

mod accounts;
mod bridges;
mod entry;
mod guard;
mod keys;
mod logins;
mod sight;
mod tuning;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

pub use self::accounts::check_name;
use self::logins::Login;
pub use self::sight::Sight;
use crate::access::{Attempt, Identity, Patterns, Rights, Verdict};

/// Who is behind a connection.
#[derive(Default)]
pub struct Visitor {
    pub address: Option<SocketAddr>,
    /// `None` before its login, and in open mode.
    pub identity: Option<Arc<Identity>>,
    /// Once it is admitted, `None` means that nothing is denied to it.
    rights: Option<Box<Rights>>,
    /// Most connections have none, once they are in.
    login: Option<Box<Login>>,
}

/// What passes between the engine and the verifier.
#[derive(Default)]
pub struct Gate {
    pub attempts: VecDeque<Weak<Attempt>>,
    pub verdicts: Vec<Verdict>,
    patterns: Patterns,
}
