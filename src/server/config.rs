//! What a broker is started with.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use super::Origin;
use super::tls::TlsSettings;
use crate::access::TokenSettings;
use crate::engine::Settings;

/// What a broker is started with.
pub struct Config {
    /// The folder for all stored state.
    pub data_dir: PathBuf,
    /// Where it listens.
    pub endpoints: Vec<Endpoint>,
    /// What its TLS listeners use. It is there if there are any.
    pub tls: Option<TlsSettings>,
    /// The web sites whose pages may open a WebSocket.
    pub origins: Vec<Origin>,
    /// How many cores it spreads over, if not all.
    pub cores: Option<usize>,
    /// The most client connections, if not as many as the limit on open files allows.
    pub most_connections: Option<usize>,
    /// MQTT's Server Keep Alive.
    pub longest_keep_alive_s: NonZeroU16,
    /// Which tokens may stand for a password.
    pub tokens: Option<TokenSettings>,
    /// Whether traffic is measured, and reports of it are kept.
    pub keeps_reports: bool,
    /// The file of bridges, if there is one.
    pub bridges: Option<PathBuf>,
    /// The cluster that it is a node of, if any.
    pub cluster: Option<crate::cluster::Settings>,
    /// The engine's settings. The server fills in the number of workers.
    pub engine: Settings,
}

impl Config {
    /// How many cores it uses.
    pub(super) fn core_count(&self) -> usize {
        self.cores.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, Into::into))
    }
}

/// An address to listen on, and what is served there.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    /// What is served.
    pub service: Service,
    /// The address. Port 0 picks a free one.
    pub address: SocketAddr,
    /// Whether its clients use TLS.
    pub security: Security,
    /// Whether each connection begins with a PROXY header.
    pub is_proxied: bool,
}

/// Whether a listener's clients use TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Security {
    /// None does.
    Plain,
    /// All do.
    Tls,
    /// Each one's first byte tells.
    Either,
}

impl Endpoint {
    /// The flags that place it: one, or two if plain and TLS clients share it.
    pub fn names(&self) -> Vec<&'static str> {
        let [plain, tls] = self.service.listeners();
        match self.security {
            Security::Plain => vec![plain],
            Security::Tls => vec![tls],
            Security::Either => vec![plain, tls],
        }
    }

    /// Whether other machines can reach it.
    pub fn is_exposed(&self) -> bool {
        self.is_proxied || !self.address.ip().to_canonical().is_loopback()
    }
}

/// What a listener serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// MQTT.
    Mqtt,
    /// MQTT over WebSocket.
    MqttWs,
    /// AMQP 0-9-1.
    Amqp,
    /// gRPC.
    Native,
    /// HTTP.
    Http,
}

impl Service {
    /// The flags of its plain and its TLS listener.
    pub fn listeners(self) -> [&'static str; 2] {
        match self {
            Self::Mqtt => ["mqtt", "mqtt-tls"],
            Self::MqttWs => ["mqtt-ws", "mqtt-wss"],
            Self::Amqp => ["amqp", "amqp-tls"],
            Self::Native => ["native", "native-tls"],
            Self::Http => ["http", "http-tls"],
        }
    }
}
