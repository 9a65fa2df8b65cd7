//! The web site that a browser's request comes from (RFC 6454).
//!
//! Any page may open a WebSocket to any address, loopback too. All that the browser does about it
//! is to name the page's site in the `Origin` header, so the listener has to judge that.

use std::net::IpAddr;
use std::str::FromStr;

use tungstenite::http::Uri;

/// A scheme, a host and a port, which may be `*` for any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    scheme: String,
    host: String,
    port: Option<u16>,
    is_any_port: bool,
}

impl Origin {
    /// Whether `page` is this site.
    pub(super) fn covers(&self, page: &Self) -> bool {
        (&self.scheme, &self.host) == (&page.scheme, &page.host)
            && (self.is_any_port || self.port == page.port)
    }

    /// Whether this is the listener that the request's `Host` header names, as clients that are no
    /// browser say. The listener serves no pages, so no page has that origin, unless its owner has
    /// pointed its name at the listener afterwards. So no name counts but `localhost`.
    pub(super) fn is_listener(&self, host: &str) -> bool {
        let is_fixed = self.host == "localhost"
            || self.host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let listener = format!("http://{host}").parse::<Self>();
        is_fixed && listener.is_ok_and(|it| (&it.host, it.port) == (&self.host, self.port))
    }
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected SCHEME://HOST, with :PORT or :* if need be";
        let (text, is_any_port) = text.strip_suffix(":*").map_or((text, false), |it| (it, true));
        let uri: Uri = text.to_ascii_lowercase().parse().map_err(|_| EXPECTED)?;
        let (scheme, host) = uri.scheme_str().zip(uri.host()).ok_or(EXPECTED)?;
        if uri.path() != "/" || text.contains(['@', '*', '?', '#']) {
            return Err(EXPECTED);
        }
        let port = uri.port_u16().or(match scheme {
            "http" | "ws" => Some(80),
            "https" | "wss" => Some(443),
            _ => None,
        });
        Ok(Self { scheme: scheme.to_owned(), host: host.to_owned(), port, is_any_port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(text: &str) -> Origin {
        text.parse().unwrap()
    }

    #[test]
    fn case_and_default_ports_make_no_difference_but_the_scheme_does() {
        assert_eq!(origin("HTTPS://App.Example:443/"), origin("https://app.example"));
        assert_ne!(origin("http://app.example:443"), origin("https://app.example"));
    }

    #[test]
    fn a_star_covers_every_port_of_one_host() {
        assert!(origin("http://localhost:*").covers(&origin("http://localhost:5173")));
        assert!(!origin("http://localhost:*").covers(&origin("http://localhost.example:80")));
        assert!(!origin("http://localhost:3000").covers(&origin("http://localhost:*")));
    }

    #[test]
    fn what_is_more_or_less_than_a_site_is_refused() {
        for text in ["", "null", "*", "a.example", "http://*.example", "http://a/b", "http://a@b"] {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_the_same_fixed_host_and_port_are_the_listener() {
        assert!(origin("https://127.0.0.1:9001").is_listener("127.0.0.1:9001"));
        assert!(origin("http://[::1]:9001").is_listener("[::1]:9001"));
        assert!(!origin("http://localhost:3000").is_listener("localhost:9001"));
        assert!(!origin("https://localhost").is_listener("localhost"));
        assert!(!origin("http://rebound.example:9001").is_listener("rebound.example:9001"));
    }
}
