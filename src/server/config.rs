//! What a broker is started with.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use super::Origin;
use crate::access::TokenSettings;
use crate::engine::Settings;

/// What a broker is started with.
pub struct Config {
    /// The folder for all stored state.
    pub data_dir: PathBuf,
    /// Where it listens.
    pub endpoints: Vec<Endpoint>,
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
    /// The engine's settings. The server fills in the number of workers.
    pub engine: Settings,
}

/// An address to listen on, and what is served there.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    /// What is served.
    pub service: Service,
    /// The address. Port 0 picks a free one.
    pub address: SocketAddr,
    /// Whether each connection begins with a PROXY header.
    pub is_proxied: bool,
}

impl Endpoint {
    /// Whether other machines can reach it.
    pub fn is_exposed(&self) -> bool {
        self.is_proxied || !self.address.ip().to_canonical().is_loopback()
    }
}

/// What a listener serves. It displays as the name of its flag.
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

impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Mqtt => "mqtt",
            Self::MqttWs => "mqtt-ws",
            Self::Amqp => "amqp",
            Self::Native => "native",
            Self::Http => "http",
        })
    }
}
