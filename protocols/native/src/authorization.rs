//! The `authorization` header, as gRPC and HTTP both have it (RFC 7617 and 6750).

use base64::prelude::{BASE64_STANDARD, Engine};
use braidmq_model::{Credentials, Refusal, RefusalKind};

/// The header's name.
pub const KEY: &str = "authorization";

/// The header for a user name and a password.
pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// The credentials in a header, if a call has one.
pub fn read(header: Option<&[u8]>) -> Result<Credentials, Refusal> {
    let Some(header) = header else { return Ok(Credentials::None) };
    parse(header).ok_or_else(|| {
        let text = "authorization is neither `Basic` with USER:PASSWORD in base 64 nor `Bearer`";
        Refusal::new(RefusalKind::Unauthenticated, text)
    })
}

fn parse(header: &[u8]) -> Option<Credentials> {
    let (scheme, rest) = str::from_utf8(header).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("Bearer") {
        return Some(Credentials::Password { user: String::new(), password: rest.trim().into() });
    }
    let both = scheme.eq_ignore_ascii_case("Basic").then(|| BASE64_STANDARD.decode(rest.trim()));
    let both = both?.ok()?;
    let colon = both.iter().position(|&byte| byte == b':')?;
    let user = String::from_utf8(both[..colon].into()).ok()?;
    Some(Credentials::Password { user, password: both[colon + 1..].into() })
}
