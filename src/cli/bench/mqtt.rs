//! MQTT 3.1.1 and 5. `mqtt-proto` encodes and decodes all but the per-message traffic, which is
//! copied from templates and read in place.

use std::sync::Arc;

use bytes::Bytes;
use mqtt_proto::{Pid, QoS, QosPid, TopicFilter, v3, v5};

use super::plan::{MqttVersion, Phase, Protocol};
use super::stamp::{self, Stamp, Template};
use super::wire::Wire;
use super::{Client, Plan, Result, Run, Sink, Source};

// Packet types (MQTT 5, 2.1.2).
const PUBLISH: u8 = 3;
const PUBACK: u8 = 4;
const PUBREC: u8 = 5;
const PUBREL: u8 = 6;
const PUBCOMP: u8 = 7;
const SUBACK: u8 = 9;

/// Reason codes from here up are failures (2.4).
const FAILURE: u8 = 0x80;

/// A backlog that is never drained goes after a day.
const SESSION_EXPIRY_S: u32 = 24 * 3600;

const REMOVAL_BATCH_BYTES: usize = 64 << 10;

pub(super) struct Mqtt;

impl Client for Mqtt {
    async fn publish(plan: &Plan, source: &mut Source) -> Result {
        let client_id = plan.publisher_name(source.index);
        let (mut wire, connack) = connect(plan, client_id, Session::Clean).await?;
        // 3.2.2.3.3
        source.limit_window(connack.properties.receive_max.unwrap_or(u16::MAX));
        let templates = source.prepare(|topic, wanted| template(plan, topic, wanted))?;
        source.ready().await;

        let mut id: u16 = 0;
        loop {
            if wire.output.is_empty() {
                source.take(&templates, |template, stamp| {
                    let packet = template.put(plan, stamp, &mut wire.output);
                    if plan.qos > 0 {
                        id = id % u16::MAX + 1;
                        packet[template.topic_end..][..2].copy_from_slice(&id.to_be_bytes());
                    }
                });
            }
            if source.is_done() {
                return disconnect(wire).await;
            }
            tokio::select! {
                exchanged = wire.exchange() => exchanged?,
                () = source.alarm() => {}
            }
            let mut acknowledged = 0;
            wire.frames(packet_length, |packet, output| {
                match (packet[0] >> 4, contents(packet)) {
                    (_, [_, _, FAILURE..=u8::MAX, ..]) => return Err(unexpected(plan, packet)),
                    (PUBACK | PUBCOMP, _) => acknowledged += 1,
                    (PUBREC, &[high, low, ..]) => {
                        output.extend_from_slice(&[PUBREL << 4 | 2, 2, high, low]);
                    }
                    _ => return Err(unexpected(plan, packet)),
                }
                Ok(())
            })?;
            source.acknowledge(acknowledged)?;
        }
    }

    async fn subscribe(plan: &Plan, sink: &mut Sink) -> Result {
        let session = if plan.persistent { Session::Kept } else { Session::Clean };
        let (mut wire, connack) = connect(plan, plan.subscriber_name(sink.index), session).await?;
        match plan.phase {
            Some(Phase::Drain) if connack.session_present => sink.ready(),
            Some(Phase::Drain) => return Err("the broker has no session to drain".into()),
            _ => wire
                .output
                .extend_from_slice(subscription(plan, filters(plan, sink.index))?.as_ref()),
        }
        loop {
            let mut subscribed = false;
            sink.begin_batch();
            wire.frames(packet_length, |packet, output| {
                match (packet[0] >> 4, contents(packet)) {
                    (PUBLISH, contents) => {
                        let qos = packet[0] >> 1 & 3;
                        let (id, payload) = split_publish(plan, qos, contents)
                            .ok_or("the broker sent a PUBLISH that is cut short")?;
                        sink.receive(Stamp::read(payload));
                        if let &[high, low] = id {
                            let reply = if qos == 1 { PUBACK } else { PUBREC };
                            output.extend_from_slice(&[reply << 4, 2, high, low]);
                        }
                    }
                    (PUBREL, &[high, low, ..]) => {
                        output.extend_from_slice(&[PUBCOMP << 4, 2, high, low]);
                    }
                    (SUBACK, contents) if grants_qos(plan, contents) => subscribed = true,
                    _ => return Err(unexpected(plan, packet)),
                }
                Ok(())
            })?;
            if subscribed {
                sink.ready();
                if plan.phase == Some(Phase::Fill) {
                    return disconnect(wire).await;
                }
            }
            tokio::select! {
                exchanged = wire.exchange() => exchanged?,
                () = sink.stopped() => return disconnect(wire).await,
            }
        }
    }

    async fn clean_up(run: &Run) -> Result {
        let plan = &run.plan;
        if plan.retain {
            remove_retained(run).await?;
        }
        if !plan.persistent || plan.output() != Protocol::Mqtt {
            return Ok(());
        }
        for client_id in (0..plan.subscribers).map(|index| plan.subscriber_name(index)) {
            disconnect(connect(plan, client_id, Session::Clean).await?.0).await?;
            run.note_step();
        }
        Ok(())
    }
}

/// A retained message with no payload removes its topic's (3.3.1.3).
async fn remove_retained(run: &Run) -> Result {
    let plan = &run.plan;
    let (mut wire, _) = connect(plan, plan.publisher_name(0), Session::Clean).await?;
    // No stream has come further than all of them together.
    let sent = plan.count.unwrap_or(run.tally.borrow().sent);
    let subtopics = sent.min(plan.subtopics.unwrap_or(1).into()) as u32;
    for topic in 0..plan.topics {
        for subtopic in 0..subtopics {
            let name = plan.subtopic_name(topic, subtopic);
            let packet = publication(plan, QosPid::Level0, &name, Bytes::new(), Vec::new())?;
            wire.output.extend_from_slice(packet.as_ref());
            while wire.output.len() >= REMOVAL_BATCH_BYTES {
                wire.exchange().await?;
                run.note_step();
            }
        }
    }
    disconnect(wire).await
}

/// What becomes of a client's session.
#[derive(Clone, Copy, PartialEq)]
pub enum Session {
    /// It starts anew, and ends with the connection.
    Clean,
    /// It is resumed if there is one, and outlives the connection.
    Kept,
}

/// Logs in. The answer of either version is returned in the form of version 5.
pub async fn connect(
    plan: &Plan,
    client_id: String,
    session: Session,
) -> Result<(Wire, v5::Connack)> {
    let mut wire = Wire::connect(&plan.mqtt, &plan.trust).await?;
    if let Some(path) = &plan.websocket {
        wire.upgrade(&plan.mqtt, path).await?;
    }
    let username = plan.login().map(|(user, _)| Arc::from(user));
    let password = plan.login().map(|(_, password)| Bytes::from(password.to_owned()));
    let clean = session == Session::Clean;
    // The longest keep-alive spares us pings; some brokers refuse to go without one.
    let request = match plan.mqtt_version {
        MqttVersion::V3 => {
            let connect = v3::Connect::new(client_id.into(), u16::MAX);
            v3::Packet::from(v3::Connect { clean_session: clean, username, password, ..connect })
                .encode()
        }
        MqttVersion::V5 => {
            let mut connect = v5::Connect::new(client_id.into(), u16::MAX);
            connect.properties.session_expiry_interval = (!clean).then_some(SESSION_EXPIRY_S);
            connect.properties.receive_max = Some(plan.prefetch);
            v5::Packet::from(v5::Connect { clean_start: clean, username, password, ..connect })
                .encode()
        }
    };
    wire.output.extend_from_slice(request?.as_ref());

    let reply = wire.frame(packet_length).await?;
    let success = v5::ConnectReasonCode::Success;
    let connack = match plan.mqtt_version {
        MqttVersion::V3 => match v3::Packet::decode(&reply)? {
            Some(v3::Packet::Connack(connack))
                if connack.code == v3::ConnectReturnCode::Accepted =>
            {
                Some(v5::Connack::new(connack.session_present, success))
            }
            _ => None,
        },
        MqttVersion::V5 => match v5::Packet::decode(&reply)? {
            Some(v5::Packet::Connack(connack)) if connack.reason_code == success => Some(connack),
            _ => None,
        },
    };
    Ok((wire, connack.ok_or_else(|| unexpected(plan, &reply))?))
}

/// Says goodbye, and waits for the broker to hang up.
pub async fn disconnect(mut wire: Wire) -> Result {
    // A normal DISCONNECT is the same in both versions (3.14.2.1).
    wire.output.extend_from_slice(v3::Packet::Disconnect.encode()?.as_ref());
    wire.close().await
}

/// Subscribes at the plan's QoS and waits for the answer, before which nothing may be delivered.
pub async fn subscribe(
    plan: &Plan,
    wire: &mut Wire,
    filters: impl IntoIterator<Item = String>,
) -> Result {
    wire.output.extend_from_slice(subscription(plan, filters)?.as_ref());
    let reply = wire.frame(packet_length).await?;
    let granted = reply[0] >> 4 == SUBACK && grants_qos(plan, contents(&reply));
    if granted { Ok(()) } else { Err(unexpected(plan, &reply)) }
}

/// Waits for the next packet, which must be a delivery. It is not acknowledged.
pub async fn next_delivery(wire: &mut Wire) -> Result {
    let packet = wire.frame(packet_length).await?;
    if packet[0] >> 4 == PUBLISH { Ok(()) } else { Err("expected a delivery".into()) }
}

/// Waits for input, and returns how many deliveries it held. None is acknowledged.
pub async fn count_deliveries(wire: &mut Wire) -> Result<u64> {
    let mut count = 0;
    wire.exchange().await?;
    wire.frames(packet_length, |packet, _| {
        count += u64::from(packet[0] >> 4 == PUBLISH);
        Ok(())
    })?;
    Ok(count)
}

fn filters(plan: &Plan, subscriber: u32) -> impl Iterator<Item = String> {
    plan.subscriptions_of(subscriber).map(|subscription| {
        let filter = plan.filter_name(plan.topic_of(subscription));
        if plan.shared {
            format!("$share/{}/{filter}", plan.audience_name(subscription))
        } else {
            filter
        }
    })
}

fn subscription(
    plan: &Plan,
    texts: impl IntoIterator<Item = String>,
) -> Result<mqtt_proto::VarBytes> {
    let qos = QoS::from_u8(plan.qos)?;
    let mut filters = Vec::new();
    for text in texts {
        filters.push((TopicFilter::try_from(text.as_str())?, qos));
    }
    Ok(match plan.mqtt_version {
        MqttVersion::V3 => {
            v3::Packet::from(v3::Subscribe::new(Pid::default(), filters)).encode()?
        }
        MqttVersion::V5 => {
            let options = v5::SubscriptionOptions::new(qos);
            let filters = filters.into_iter().map(|(filter, _)| (filter, options)).collect();
            v5::Packet::from(v5::Subscribe::new(Pid::default(), filters)).encode()?
        }
    })
}

/// Whether a SUBACK grants every filter the QoS that is to be measured (3.9.3).
fn grants_qos(plan: &Plan, contents: &[u8]) -> bool {
    let codes = contents.get(2..).and_then(|rest| after_properties(plan, rest));
    codes.is_some_and(|codes| codes.iter().all(|&code| code == plan.qos))
}

/// A PUBLISH. Its packet identifier follows its topic (3.3.2).
fn template(plan: &Plan, topic: &str, wanted: bool) -> Result<Template> {
    let id = Pid::default();
    let qos = [QosPid::Level0, QosPid::Level1(id), QosPid::Level2(id)][usize::from(plan.qos)];
    let delay = plan.delay_ms().map(|delay_ms| ("x-delay".into(), delay_ms.to_string()));
    let properties = delay.into_iter().chain(plan.user_properties(wanted)).collect();
    let packet = publication(plan, qos, topic, stamp::body(plan).into(), properties)?;
    let bytes = packet.as_ref().to_vec();
    let topic_end = bytes.len() - contents(&bytes).len() + 2 + topic.len();
    Ok(Template { stamp_offset: bytes.len() - plan.size as usize, topic_end, bytes })
}

fn publication(
    plan: &Plan,
    qos: QosPid,
    topic: &str,
    body: Bytes,
    properties: Vec<(String, String)>,
) -> Result<mqtt_proto::VarBytes> {
    let (name, retain) = (topic.try_into()?, plan.retain);
    Ok(match plan.mqtt_version {
        MqttVersion::V3 => {
            v3::Packet::from(v3::Publish { retain, ..v3::Publish::new(qos, name, body) })
                .encode()?
        }
        MqttVersion::V5 => {
            let mut publish = v5::Publish { retain, ..v5::Publish::new(qos, name, body) };
            publish.properties.user_properties = (properties.into_iter())
                .map(|(name, value)| v5::UserProperty { name: name.into(), value: value.into() })
                .collect();
            v5::Packet::from(publish).encode()?
        }
    })
}

/// The packet identifier, which is empty at QoS 0, and the payload (3.3.2).
#[inline]
fn split_publish<'a>(plan: &Plan, qos: u8, contents: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (topic_length, rest) = contents.split_first_chunk()?;
    let rest = rest.get(u16::from_be_bytes(*topic_length).into()..)?;
    let (id, rest) = rest.split_at_checked(if qos == 0 { 0 } else { 2 })?;
    Some((id, after_properties(plan, rest)?))
}

#[inline]
fn after_properties<'a>(plan: &Plan, bytes: &'a [u8]) -> Option<&'a [u8]> {
    match plan.mqtt_version {
        MqttVersion::V3 => Some(bytes),
        MqttVersion::V5 => variable_integer(bytes).and_then(|(length, rest)| rest.get(length..)),
    }
}

#[inline]
fn packet_length(bytes: &[u8]) -> Result<Option<usize>> {
    match bytes.get(1..).and_then(variable_integer) {
        Some((length, rest)) => Ok(Some(bytes.len() - rest.len() + length)),
        None if bytes.len() < 5 => Ok(None),
        None => Err("the broker's reply is not MQTT".into()),
    }
}

/// What follows a whole packet's fixed header.
#[inline]
fn contents(packet: &[u8]) -> &[u8] {
    variable_integer(&packet[1..]).map_or(&[], |(_, rest)| rest)
}

/// A Variable Byte Integer (1.5.5), and what follows it.
#[inline]
fn variable_integer(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(4).enumerate() {
        value |= usize::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, &bytes[index + 1..]));
        }
    }
    None
}

#[cold]
fn unexpected(plan: &Plan, packet: &[u8]) -> super::Error {
    let decoded = match plan.mqtt_version {
        MqttVersion::V3 => v3::Packet::decode(packet).ok().flatten().map(|it| format!("{it:?}")),
        MqttVersion::V5 => v5::Packet::decode(packet).ok().flatten().map(|it| format!("{it:?}")),
    };
    format!("the broker sent {:.300}", decoded.as_deref().unwrap_or("something that is not MQTT"))
        .into()
}
