//! `braidmq serve`, and its options. Each field of [`Flags`] is also a key of the configuration file
//! and a variable; see [`config`](super::config).

use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use clap::{ArgAction, Parser, value_parser};

use super::config::CommandLine;
use super::listeners::{self, Listen, plain, proxied, secure};
use super::{Fallible, log, units};
use crate::access::{KeySource, TokenSettings};
use crate::cluster;
use crate::engine::{Durability, Settings};
use crate::server::tls::{ClientName, TlsSettings};
use crate::server::{self, Config, Endpoint, Origin, Security, Service};

const LEAST_SECRET_CHARACTERS: usize = 16;

#[derive(Parser)]
#[command(args_override_self = true)]
pub struct Flags {
    /// The folder for all stored state. It is made if need be
    #[arg(long, value_name = "DIR", default_value = "braidmq-data")]
    data_dir: PathBuf,
    /// sync: answer once on disk. async: answer at once, and lose the last moments in a crash
    #[arg(long, value_name = "MODE", value_parser = durability, default_value = "sync")]
    durability: Durability,

    /// Where MQTT clients connect. This and any other listener may be `off`
    #[arg(long, value_name = "ADDR", value_parser = plain, default_value = "127.0.0.1:1883")]
    mqtt: Listen,
    /// Where MQTT clients connect by TLS. This and any other TLS listener may be `same`,
    /// to share the plain one's port
    #[arg(long, value_name = "ADDR", value_parser = secure, default_value = "off")]
    mqtt_tls: Listen,
    /// Where MQTT clients connect over WebSocket
    #[arg(long, value_name = "ADDR", value_parser = plain, default_value = "off")]
    mqtt_ws: Listen,
    /// Where MQTT clients connect over WebSocket by TLS
    #[arg(long, value_name = "ADDR", value_parser = secure, default_value = "off")]
    mqtt_wss: Listen,
    /// Where AMQP clients connect
    #[arg(long, value_name = "ADDR", value_parser = plain, default_value = "127.0.0.1:5672")]
    amqp: Listen,
    /// Where AMQP clients connect by TLS
    #[arg(long, value_name = "ADDR", value_parser = secure, default_value = "off")]
    amqp_tls: Listen,
    /// Where gRPC clients connect
    #[arg(long, value_name = "ADDR", value_parser = plain, default_value = "127.0.0.1:8081")]
    native: Listen,
    /// Where gRPC clients connect by TLS
    #[arg(long, value_name = "ADDR", value_parser = secure, default_value = "off")]
    native_tls: Listen,
    /// Where the HTTP API, the metrics and the health checks are served
    #[arg(long, value_name = "ADDR", value_parser = plain, default_value = "127.0.0.1:15672")]
    http: Listen,
    /// Where they are served by TLS
    #[arg(long, value_name = "ADDR", value_parser = secure, default_value = "off")]
    http_tls: Listen,
    /// Web sites whose pages may use the WebSocket listener, such as http://localhost:3000
    #[arg(long, value_name = "ORIGIN,...", value_delimiter = ',')]
    mqtt_ws_origin: Vec<Origin>,
    /// Listeners on which each connection begins with a PROXY header: mqtt, mqtt-tls, mqtt-ws,
    /// mqtt-wss, amqp or amqp-tls
    #[arg(long, value_name = "LISTENER,...", value_delimiter = ',', value_parser = proxied)]
    proxy_protocol: Vec<&'static str>,

    /// The certificate of the TLS listeners and then its issuers, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM [default: in the same file]
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Let clients log in by certificates of the authorities in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Whether a TLS client without such a certificate is turned away
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = false)]
    #[arg(requires = "tls_client_ca")]
    tls_require_client_cert: bool,
    /// Where a client's certificate has its user's name
    #[arg(long, value_name = "FIELD", ignore_case = true, default_value = "cn")]
    #[arg(requires = "tls_client_ca")]
    tls_client_name: ClientName,

    /// Accept tokens signed by the keys in this file: a JWKS, or public keys in PEM
    #[arg(long, value_name = "FILE", group = "jwt")]
    jwt_keys: Option<PathBuf>,
    /// Accept tokens signed with the shared secret in this file
    #[arg(long, value_name = "FILE", group = "jwt")]
    jwt_secret_file: Option<PathBuf>,
    /// What a token's `aud` must hold
    #[arg(long, value_name = "NAME", requires = "jwt", default_value = "braidmq")]
    jwt_audience: String,
    /// What a token's `iss` must be [default: anything]
    #[arg(long, value_name = "NAME", requires = "jwt")]
    jwt_issuer: Option<String>,

    /// The most MQTT, AMQP and gRPC connections [default: as many as the limit on open files allows]
    #[arg(long, value_name = "COUNT")]
    max_connections: Option<NonZeroU32>,
    /// The longest Keep Alive that an MQTT 5 client is granted
    #[arg(long, value_name = "DURATION", value_parser = keep_alive, default_value = "65535s")]
    max_keep_alive: NonZeroU16,
    /// The longest that an MQTT session outlives its connection [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| units::seconds(text, 0, u32::MAX))]
    max_session_expiry: Option<u32>,
    /// The most messages that wait for one MQTT subscription [default: no limit]
    #[arg(long, value_name = "MESSAGES")]
    max_subscription_backlog: Option<NonZeroU64>,
    /// Whether a native topic is made at its first use
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    auto_create_topics: bool,
    /// Whether traffic is measured for the hourly reports
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    reports: bool,
    /// A TOML file with a table for each bridge to another broker. It is read again when it changes
    #[arg(long, value_name = "FILE")]
    bridges: Option<PathBuf>,

    /// Be a node of a cluster, which the other nodes reach at this address
    #[arg(long, value_name = "ADDR", value_parser = node, requires_all = ["peers", "cluster_secret"])]
    cluster: Option<String>,
    /// The nodes that form the cluster, this one too; or for a node that comes later, some of its members
    #[arg(long, value_name = "ADDR,...", value_delimiter = ',', value_parser = node, requires = "cluster")]
    peers: Vec<String>,
    /// What the nodes prove themselves by and encrypt with: 16 characters or more. Prefer the variable, since others can see flags
    #[arg(long, value_name = "SECRET", hide_env_values = true)]
    cluster_secret: Option<String>,
    /// Where to listen for the other nodes [default: at --cluster]
    #[arg(long, value_name = "ADDR", value_parser = node, requires = "cluster")]
    cluster_listen: Option<String>,
    /// How much log to keep for a node that falls behind; eight times as much while one is down. A node that needs more gets a snapshot
    #[arg(long, value_name = "SIZE", value_parser = units::size, default_value = "128MiB")]
    cluster_kept_log: u64,

    /// How much memory the broker may use, at least 64MiB [default: 60% of the machine or the cgroup]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    memory_budget: Option<u64>,
    /// How many cores to spread over [default: all that the process may use]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u8).range(1..))]
    cores: Option<u8>,
    /// The least that is logged
    #[arg(long, value_name = "LEVEL", ignore_case = true, default_value = "info")]
    log_level: log::Level,
    /// How the log is written
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "text")]
    log_format: log::Format,
}

/// Runs the broker until it is told to stop.
pub fn run(command_line: &CommandLine) -> Fallible {
    let flags = command_line.flags()?;
    log::start(flags.log_level, flags.log_format);
    Ok(server::run(flags.into_config()?, announce)?)
}

fn announce(endpoints: &[Endpoint]) {
    let lines = endpoints.iter().flat_map(|endpoint| {
        let line = |name| format!("{name} listening on {}\n", endpoint.address);
        endpoint.names().into_iter().map(line)
    });
    // The broker is no less ready if nobody reads this.
    let _ = writeln!(io::stdout(), "{}ready", lines.collect::<String>());
}

impl Flags {
    pub(super) fn into_config(self) -> Result<Config, String> {
        if [self.mqtt_ws, self.mqtt_wss] == [Listen::Off; 2] && !self.mqtt_ws_origin.is_empty() {
            return Err("--mqtt-ws-origin is given, but --mqtt-ws is off".into());
        }
        let mut endpoints = Vec::new();
        for (service, addresses) in [
            (Service::Mqtt, [self.mqtt, self.mqtt_tls]),
            (Service::MqttWs, [self.mqtt_ws, self.mqtt_wss]),
            (Service::Amqp, [self.amqp, self.amqp_tls]),
            (Service::Native, [self.native, self.native_tls]),
            (Service::Http, [self.http, self.http_tls]),
        ] {
            endpoints.extend(listeners::endpoints(service, addresses, &self.proxy_protocol)?);
        }
        let secured = endpoints.iter().find(|endpoint| endpoint.security != Security::Plain);
        let tls = match (secured, self.tls_cert) {
            (None, None) => None,
            (None, Some(_)) => {
                return Err("--tls-cert is given, but no TLS listener, such as --mqtt-tls".into());
            }
            (Some(endpoint), None) => {
                return Err(format!("--{} needs --tls-cert", endpoint.service.listeners()[1]));
            }
            (Some(_), Some(certificate)) => Some(TlsSettings {
                key: self.tls_key.unwrap_or_else(|| certificate.clone()),
                certificate,
                client_authorities: self.tls_client_ca,
                requires_client_certificate: self.tls_require_client_cert,
                client_name: self.tls_client_name,
            }),
        };
        let cluster = self.cluster.map(|address| cluster::Settings {
            address,
            listen: self.cluster_listen,
            peers: self.peers,
            secret: self.cluster_secret.unwrap_or_default().trim().into(),
            kept_log_bytes: self.cluster_kept_log,
        });
        if cluster.as_ref().is_some_and(|it| it.secret.chars().count() < LEAST_SECRET_CHARACTERS) {
            return Err(format!(
                "the cluster's secret needs {LEAST_SECRET_CHARACTERS} characters or more"
            ));
        }
        if cluster.is_some() && self.durability == Durability::Async {
            return Err(
                "a cluster waits for a majority's sync, so it takes no --durability async".into()
            );
        }
        let secret = self.jwt_secret_file.map(KeySource::Secret);
        let (audience, issuer) = (self.jwt_audience, self.jwt_issuer);
        let keys = self.jwt_keys.map(KeySource::Public).or(secret);
        Ok(Config {
            tokens: keys.map(|keys| TokenSettings { keys, audience, issuer }),
            endpoints,
            cluster,
            tls,
            data_dir: self.data_dir,
            origins: self.mqtt_ws_origin,
            cores: self.cores.map(usize::from),
            most_connections: self.max_connections.map(|count| count.get() as usize),
            longest_keep_alive_s: self.max_keep_alive,
            keeps_reports: self.reports,
            bridges: self.bridges,
            engine: Settings {
                auto_create_topics: self.auto_create_topics,
                longest_session_expiry_s: self.max_session_expiry,
                largest_subscription_backlog: self.max_subscription_backlog.map(NonZeroU64::get),
                durability: self.durability,
                memory: server::memory_budget(self.memory_budget),
                ..Settings::default()
            },
        })
    }
}

/// A node's address is its name, so it is kept as text, and looked up at each connection.
pub(super) fn node(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<NonZeroU16>().is_ok() => {
            Ok(text.trim().to_ascii_lowercase())
        }
        _ => Err("expected HOST:PORT"),
    }
}

fn keep_alive(text: &str) -> Result<NonZeroU16, String> {
    let seconds = units::seconds(text, 1, u16::MAX.into())?;
    Ok(NonZeroU16::new(seconds as u16).expect("there is at least one"))
}

fn memory(text: &str) -> Result<u64, String> {
    let bytes = units::size(text)?;
    if bytes < 64 << 20 { Err("expected at least 64MiB".into()) } else { Ok(bytes) }
}

fn durability(name: &str) -> Result<Durability, &'static str> {
    name.to_lowercase().parse()
}
