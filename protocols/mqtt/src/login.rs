//! Who gets in, and to which virtual host.

use crate::fault::{Fault, Reason, Result};

/// Checks a login, and returns its virtual host: `/`, unless the user name is `vhost:user`.
/// No login at all gets in, and so does `guest` with the password `guest`.
pub(crate) fn admit<'a>(user_name: &'a str, password: &[u8]) -> Result<&'a str> {
    let (vhost, user) = user_name.rsplit_once(':').unwrap_or(("/", user_name));
    match (user, password) {
        ("", b"") | ("guest", b"guest") => Ok(vhost),
        _ => Err(Fault::new(Reason::BAD_LOGIN, "the user name or password is wrong")),
    }
}
