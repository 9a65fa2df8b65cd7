//! rumqttd as the far end of a bridge: `rumqttd ADDRESS_FOR_MQTT_3 ADDRESS_FOR_MQTT_5`.

use std::collections::HashMap;
use std::error::Error;
use std::net::SocketAddr;

use rumqttd::{Broker, Config, ConnectionSettings, RouterConfig, ServerSettings};

fn listener(name: &str, listen: SocketAddr) -> Option<HashMap<String, ServerSettings>> {
    let connections = ConnectionSettings {
        connection_timeout_ms: u16::MAX,
        max_payload_size: 1 << 20,
        max_inflight_count: 1000,
        auth: None,
        external_auth: None,
        dynamic_filters: true,
    };
    let settings = ServerSettings {
        name: name.into(),
        listen,
        tls: None,
        next_connection_delay_ms: 0,
        connections,
    };
    Some(HashMap::from([(name.into(), settings)]))
}

fn main() -> Result<(), Box<dyn Error>> {
    let addresses: Vec<_> = std::env::args().skip(1).collect();
    let [v4, v5] = &addresses[..] else {
        return Err("give an address for MQTT 3.1.1, and one for MQTT 5".into());
    };
    let router = RouterConfig {
        max_connections: 100,
        max_outgoing_packet_count: 200,
        max_segment_size: 16 << 20,
        max_segment_count: 4,
        ..RouterConfig::default()
    };
    let (v4, v5) = (listener("v4", v4.parse()?), listener("v5", v5.parse()?));
    Ok(Broker::new(Config { router, v4, v5, ..Config::default() }).start()?)
}
