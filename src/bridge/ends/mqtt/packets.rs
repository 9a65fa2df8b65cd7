//! The packets that open a session, in both versions, through rumqttc's codec.

use bytes::BytesMut;
use rumqttc::mqttbytes::{self as v3_types, v4 as v3};
use rumqttc::v5::mqttbytes::{QoS, v5};

use crate::bridge::remote::Remote;
use crate::bridge::{Leg, StoredBridge};

pub const KEEP_ALIVE_S: u16 = 20;
pub const PINGREQ: [u8; 2] = [0xC0, 0];
pub const DISCONNECT: [u8; 2] = [0xE0, 0];

/// Publishes get their ids only after the SUBACK, and UNSUBSCRIBE precedes the SUBSCRIBE.
const UNSUBSCRIBE_ID: u16 = 1;
const SUBSCRIBE_ID: u16 = 2;

/// What a CONNACK grants.
#[derive(Default)]
pub struct Terms {
    pub has_session: bool,
    pub receive_maximum: Option<u16>,
    pub packet_bytes: Option<u32>,
    pub keep_alive_s: Option<u16>,
    pub lacks_retain: bool,
}

enum Either {
    V3(v3::Packet),
    V5(Box<v5::Packet>),
}

impl Either {
    fn put(self, out: &mut Vec<u8>) {
        // The codec places CONNECT's flags from the start of its buffer.
        let mut bytes = BytesMut::new();
        let is_written = match self {
            Self::V3(packet) => packet.write(&mut bytes, usize::MAX).is_ok(),
            Self::V5(packet) => packet.write(&mut bytes, None).is_ok(),
        };
        assert!(is_written, "a definition is far smaller than the largest packet");
        out.extend_from_slice(&bytes);
    }

    fn read(bridge: &StoredBridge, packet: &[u8]) -> Result<Self, String> {
        let bytes = &mut BytesMut::from(packet);
        match bridge.definition.speaks_v3() {
            true => v3::Packet::read(bytes, usize::MAX).map(Self::V3).map_err(|it| it.to_string()),
            false => match v5::Packet::read(bytes, None) {
                Ok(packet) => Ok(Self::V5(Box::new(packet))),
                Err(error) => Err(format!("{error}; if it lacks MQTT 5, set 'mqtt_version'")),
            },
        }
    }
}

/// Only a bridge that subscribes has a session to keep.
pub fn put_connect(bridge: &StoredBridge, remote: &Remote, out: &mut Vec<u8>) {
    let definition = &bridge.definition;
    let own_id = || format!("braidmq-{}", bridge.shown_id());
    let client_id = definition.client_id.clone().unwrap_or_else(own_id);
    let (lasts, user) =
        (definition.inward.is_some(), Some(remote.user()).filter(|it| !it.is_empty()));
    if definition.speaks_v3() {
        let connect = v3::Connect {
            keep_alive: KEEP_ALIVE_S,
            clean_session: !lasts,
            login: user.map(|user| v3::Login::new(user, remote.password())),
            ..v3::Connect::new(client_id)
        };
        return Either::V3(v3::Packet::Connect(connect)).put(out);
    }
    let properties = Some(v5::ConnectProperties {
        session_expiry_interval: lasts.then_some(u32::MAX),
        receive_maximum: Some(definition.window),
        ..v5::ConnectProperties::new()
    });
    let connect =
        v5::Connect { keep_alive: KEEP_ALIVE_S, client_id, clean_start: !lasts, properties };
    let login = user.map(|user| v5::Login::new(user, remote.password()));
    Either::V5(Box::new(v5::Packet::Connect(connect, None, login))).put(out);
}

pub fn read_connack(bridge: &StoredBridge, packet: &[u8]) -> Result<Terms, String> {
    let connack = match &Either::read(bridge, packet)? {
        Either::V3(v3::Packet::ConnAck(connack)) => {
            return match connack.code {
                v3::ConnectReturnCode::Success => {
                    Ok(Terms { has_session: connack.session_present, ..Terms::default() })
                }
                code => Err(format!("the login was refused: {code:?}")),
            };
        }
        Either::V5(packet) if let v5::Packet::ConnAck(connack) = &**packet => connack.clone(),
        _ => return Err("expected a CONNACK".into()),
    };
    let v5::ConnAck { session_present: has_session, code, properties } = connack;
    if code != v5::ConnectReturnCode::Success {
        let words = properties.and_then(|it| it.reason_string).map(|text| format!(" ({text})"));
        return Err(format!("the login was refused: {code:?}{}", words.unwrap_or_default()));
    }
    match properties {
        None => Ok(Terms { has_session, ..Terms::default() }),
        Some(granted) if granted.max_qos == Some(0) => Err("it has no QoS 1".into()),
        Some(granted) => Ok(Terms {
            has_session,
            receive_maximum: granted.receive_max,
            packet_bytes: granted.max_packet_size,
            keep_alive_s: granted.server_keep_alive,
            lacks_retain: granted.retain_available == Some(0),
        }),
    }
}

/// Ends the subscriptions that the bridge no longer has.
pub fn put_unsubscribe(bridge: &StoredBridge, out: &mut Vec<u8>) {
    let filters = bridge.retired.iter().map(|(_, filter)| filter.clone());
    let filters: Vec<_> = filters.filter(|it| braidmq_model::subject::is_filter(it)).collect();
    let pkid = UNSUBSCRIBE_ID;
    if filters.is_empty() {
    } else if bridge.definition.speaks_v3() {
        Either::V3(v3::Packet::Unsubscribe(v3::Unsubscribe { pkid, topics: filters })).put(out);
    } else {
        let unsubscribe = v5::Unsubscribe { pkid, filters, properties: None };
        Either::V5(Box::new(v5::Packet::Unsubscribe(unsubscribe))).put(out);
    }
}

pub fn put_subscribe(bridge: &StoredBridge, leg: &Leg, out: &mut Vec<u8>) {
    let (pkid, paths) = (SUBSCRIBE_ID, leg.subjects.iter().cloned());
    if bridge.definition.speaks_v3() {
        let filters = paths.map(|path| v3::SubscribeFilter::new(path, v3_types::QoS::AtLeastOnce));
        let subscribe = v3::Subscribe { pkid, filters: filters.collect() };
        return Either::V3(v3::Packet::Subscribe(subscribe)).put(out);
    }
    let filters = paths.map(|path| v5::Filter {
        nolocal: !Leg::is_shared(&path), // MQTT-3.8.3-4
        path,
        qos: QoS::AtLeastOnce,
        preserve_retain: true,
        retain_forward_rule: v5::RetainForwardRule::OnNewSubscribe,
    });
    let subscribe = v5::Subscribe { pkid, filters: filters.collect(), properties: None };
    Either::V5(Box::new(v5::Packet::Subscribe(subscribe))).put(out);
}

/// A subscription at QoS 0 counts as refused, since it would lose messages.
pub fn read_suback(bridge: &StoredBridge, leg: &Leg, packet: &[u8]) -> Result<(), String> {
    let refusals: Vec<_> = match &Either::read(bridge, packet)? {
        Either::V3(v3::Packet::SubAck(suback)) => {
            let granted = v3::SubscribeReasonCode::Success(v3_types::QoS::AtLeastOnce);
            suback
                .return_codes
                .iter()
                .map(|&it| (it != granted).then(|| format!("{it:?}")))
                .collect()
        }
        Either::V5(packet) if let v5::Packet::SubAck(suback) = &**packet => {
            let granted = v5::SubscribeReasonCode::Success(QoS::AtLeastOnce);
            suback
                .return_codes
                .iter()
                .map(|&it| (it != granted).then(|| format!("{it:?}")))
                .collect()
        }
        _ => return Err("expected a SUBACK".into()),
    };
    if refusals.len() < leg.subjects.len() {
        return Err("its SUBACK leaves out some of the filters".into());
    }
    match leg.subjects.iter().zip(refusals).find_map(|(filter, code)| Some((filter, code?))) {
        Some((filter, code)) => Err(format!("{filter:?} was not granted at QoS 1: {code}")),
        None => Ok(()),
    }
}
