//! The other broker's address, and whom to trust there.

use std::fmt;
use std::sync::{Arc, OnceLock};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use url::Url;

use crate::server::tls::provider;

/// Of a user name or a password, which MQTT must be able to count.
const LOGIN_BYTES: usize = braidmq_model::limits::CREDENTIALS_BYTES;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Amqp,
    Mqtt,
}

/// One address. It is displayed without its password.
#[derive(Clone)]
pub struct Remote {
    url: Url,
    pub protocol: Protocol,
    pub is_secure: bool,
    pub port: u16,
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Remote {
    /// A fault continues a sentence about the address.
    pub fn parse(text: &str) -> Result<Self, String> {
        let unescaped = "must have its user, password and virtual host percent-encoded";
        let url = Url::parse(text).map_err(|error| format!("is no URL: {error}"))?;
        let (protocol, is_secure, port) = match url.scheme() {
            "amqp" => (Protocol::Amqp, false, 5672),
            "amqps" => (Protocol::Amqp, true, 5671),
            "mqtt" => (Protocol::Mqtt, false, 1883),
            "mqtts" => (Protocol::Mqtt, true, 8883),
            _ => return Err("must start with amqp://, amqps://, mqtt:// or mqtts://".into()),
        };
        // What follows the host may be the rest of a password that held a `/`, `?` or `#`.
        let tail = &url[url::Position::BeforePath..];
        if tail.contains(['@', '#']) {
            return Err(unescaped.into());
        } else if let Some((option, _)) = url.query_pairs().next() {
            return Err(format!("has the option '{option}', and a bridge takes none there"));
        } else if url.host_str().is_none_or(str::is_empty) {
            return Err("has no host".into());
        }
        let remote = Self { port: url.port().unwrap_or(port), url, protocol, is_secure };
        let path = remote.url.path().strip_prefix('/').unwrap_or_default();
        Err(if protocol == Protocol::Mqtt && !path.is_empty() {
            "has a path; in MQTT, BraidMQ's virtual host is part of the user, as VHOST%3AUSER"
        } else if path.contains('/') {
            unescaped
        } else if remote.vhost().len() > 255 {
            "has a virtual host of over 255 bytes"
        } else if remote.user().len().max(remote.password().len()) > LOGIN_BYTES {
            "has a user or password of over 16 KiB"
        } else if remote.user().is_empty() && remote.url.password().is_some() {
            "has a password and no user"
        } else {
            return Ok(remote);
        }
        .into())
    }

    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn user(&self) -> String {
        decoded(self.url.username())
    }

    pub fn password(&self) -> String {
        decoded(self.url.password().unwrap_or_default())
    }

    pub fn vhost(&self) -> String {
        decoded(self.url.path().strip_prefix('/').filter(|it| !it.is_empty()).unwrap_or("/"))
    }

    pub fn lacks_password(&self) -> bool {
        !self.url.username().is_empty() && self.url.password().is_none()
    }

    pub fn set_password(&mut self, password: &str) {
        let encoded = utf8_percent_encode(password, NON_ALPHANUMERIC).to_string();
        self.url.set_password(Some(&encoded)).expect("an address has a host");
    }

    pub fn with_password(&self) -> String {
        self.url.to_string()
    }

    /// `text` without the password, which the other broker might have quoted.
    pub fn redact(&self, text: &str) -> String {
        let password = self.password();
        let is_shown = password.is_empty() || self.to_string().contains(&password);
        if is_shown { text.into() } else { text.replace(&password, "***") }
    }

    pub async fn connect(&self) -> std::io::Result<TcpStream> {
        let socket = TcpStream::connect((self.host(), self.port)).await?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut url = self.url.clone();
        url.set_password(None).expect("an address has a host");
        url.fmt(formatter)
    }
}

/// Certificates and a key, each as PEM text.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "BridgeTls")]
pub struct Tls {
    /// The authorities to trust, in place of the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// A client certificate, and then its issuers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cert: Option<String>,
    /// That certificate's key. It is never shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

/// A byte order mark would hide the first block.
fn unmarked(pem: &str) -> &[u8] {
    pem.trim_start_matches('\u{feff}').as_bytes()
}

fn certificates(field: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    if pem.contains("PRIVATE KEY") {
        return Err(format!("'tls.{field}' would be shown, so it must hold no private key"));
    }
    let all = CertificateDer::pem_slice_iter(unmarked(pem)).collect::<Result<Vec<_>, _>>();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| format!("'tls.{field}' holds no whole CERTIFICATE in PEM"))
}

impl Tls {
    pub fn check(&self) -> Result<(), String> {
        self.config_with(|| Arc::new(RootCertStore::empty())).map(drop)
    }

    /// The first call without `ca` reads the system's authorities from disk.
    pub fn config(&self) -> Result<Arc<ClientConfig>, String> {
        static SYSTEM: OnceLock<Arc<RootCertStore>> = OnceLock::new();
        let system = || {
            SYSTEM.get_or_init(|| {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                Arc::new(roots)
            })
        };
        self.config_with(|| system().clone()).map(Arc::new)
    }

    fn config_with(
        &self,
        system: impl FnOnce() -> Arc<RootCertStore>,
    ) -> Result<ClientConfig, String> {
        let roots = if let Some(pem) = &self.ca {
            let mut own = RootCertStore::empty();
            for certificate in certificates("ca", pem)? {
                own.add(certificate).map_err(|error| format!("'tls.ca': {error}"))?;
            }
            Arc::new(own)
        } else {
            system()
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has ciphers for the default versions")
            .with_root_certificates(roots);
        match (&self.cert, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(chain), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(unmarked(key))
                    .map_err(|_| "'tls.key' holds no whole, unencrypted PRIVATE KEY in PEM")?;
                let config = builder.with_client_auth_cert(certificates("cert", chain)?, key);
                config.map_err(|error| format!("'tls.cert' and 'tls.key' are no pair: {error}"))
            }
            _ => Err("'tls.cert' and 'tls.key' need each other".into()),
        }
    }
}
