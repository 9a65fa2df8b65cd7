//! An AMQP connection with one channel, a method at a time.

use amq_protocol::frame::{
    AMQPContentHeader, AMQPFrame, FRAME_HEADER_SIZE, FRAME_OVERHEAD, ProtocolVersion, frame_len,
    gen_frame, parse_frame,
};
use amq_protocol::protocol::constants::{FRAME_MIN_SIZE, REPLY_SUCCESS};
use amq_protocol::protocol::{AMQPClass, basic, channel, connection};
use amq_protocol::types::{AMQPValue, FieldTable};

use crate::cli::bench::stamp::Template;
use crate::cli::bench::{Error, Plan, Result, Wire};

const CHANNEL: u16 = 1;
const FRAME_MAX: u32 = 128 << 10;

/// `method!(Basic, basic::Ack { .. })` is that method as an `AMQPClass`.
#[doc(hidden)]
#[macro_export]
macro_rules! bench_amqp_method {
    ($class:ident, $module:ident::$method:ident $fields:tt) => {
        amq_protocol::protocol::AMQPClass::$class($module::AMQPMethod::$method($module::$method $fields))
    };
}
pub use bench_amqp_method as method;

/// A message that a consumer got.
pub struct Delivery {
    /// The number that acknowledges it.
    pub tag: u64,
    /// Its properties.
    pub properties: basic::AMQPProperties,
    /// Its body.
    pub body: Vec<u8>,
}

/// Logs in and opens the channel. Also returns the size of the largest frame.
pub async fn connect(plan: &Plan) -> Result<(Wire, usize)> {
    let mut wire = Wire::connect(&plan.amqp, &plan.trust).await?;
    wire.output
        .extend_from_slice(&encode(&AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1()))?);
    reply(&mut wire).await?;

    let (user, password) = plan.login().unwrap_or(("guest", "guest"));
    // Without this capability, a refused login is a closed socket with no reason.
    let capabilities = table([("authentication_failure_close".into(), AMQPValue::Boolean(true))]);
    let login = method!(
        Connection,
        connection::StartOk {
            client_properties: table([(
                "capabilities".into(),
                AMQPValue::FieldTable(capabilities)
            )]),
            mechanism: "PLAIN".into(),
            response: format!("\0{user}\0{password}").into(),
            locale: "en_US".into(),
        }
    );
    let wishes = connection::TuneOk { channel_max: CHANNEL, frame_max: FRAME_MAX, heartbeat: 0 };
    let frame_max = match call(&mut wire, login).await? {
        AMQPClass::Connection(connection::AMQPMethod::Tune(tune)) => {
            tune.negotiate(&wishes).frame_max
        }
        other => return Err(unexpected(&other)),
    };
    if frame_max < FRAME_MIN_SIZE {
        return Err(format!("the broker allows frames of only {frame_max} bytes").into());
    }
    send(&mut wire, method!(Connection, connection::TuneOk { frame_max, ..wishes }))?;
    call(&mut wire, method!(Connection, connection::Open { virtual_host: "/".into() })).await?;
    call(&mut wire, method!(Channel, channel::Open {})).await?;
    Ok((wire, frame_max as usize))
}

/// Says goodbye, and waits for the answer.
pub async fn close(mut wire: Wire) -> Result {
    let reply_code = REPLY_SUCCESS;
    send(&mut wire, method!(Connection, connection::Close { reply_code, ..Default::default() }))?;
    loop {
        let frame = wire.frame(frame_length).await?;
        if let Ok(AMQPClass::Connection(connection::AMQPMethod::CloseOk(_))) = decode_method(&frame)
        {
            return Ok(());
        }
    }
}

/// Adds a message for an exchange and a routing key to the output.
pub fn publish(
    wire: &mut Wire,
    to: (&str, &str),
    properties: basic::AMQPProperties,
    body: &[u8],
) -> Result {
    wire.output
        .extend_from_slice(&encode_message(to, properties, body, FRAME_MIN_SIZE as usize)?.bytes);
    Ok(())
}

/// Waits for the next delivery.
pub async fn receive(wire: &mut Wire) -> Result<Delivery> {
    let tag = match reply(wire).await? {
        AMQPClass::Basic(basic::AMQPMethod::Deliver(deliver)) => deliver.delivery_tag,
        other => return Err(unexpected(&other)),
    };
    let Ok((_, AMQPFrame::Header(_, header))) = parse_frame(&wire.frame(frame_length).await?[..])
    else {
        return Err("the broker sent a delivery with no header".into());
    };
    let mut body = Vec::new();
    while (body.len() as u64) < header.body_size {
        let frame = wire.frame(frame_length).await?;
        body.extend_from_slice(&frame[FRAME_HEADER_SIZE..frame.len() - 1]);
    }
    Ok(Delivery { tag, properties: header.properties, body })
}

/// The frames of a publish.
pub(super) fn encode_message(
    (exchange, routing_key): (&str, &str),
    properties: basic::AMQPProperties,
    body: &[u8],
    frame_max: usize,
) -> Result<Template> {
    let (exchange, routing_key) = (exchange.into(), routing_key.into());
    let publish = method!(Basic, basic::Publish { exchange, routing_key, ..Default::default() });
    let header =
        AMQPContentHeader { class_id: basic::CLASS_ID, body_size: body.len() as u64, properties };
    let mut bytes = encode_method(publish)?;
    // A byte of flags and the frame's end follow the routing key.
    let topic_end = bytes.len() - 2;
    bytes.extend(encode(&AMQPFrame::Header(CHANNEL, header))?);
    let stamp_offset = bytes.len() + FRAME_HEADER_SIZE;
    for part in body.chunks(frame_max - FRAME_OVERHEAD) {
        bytes.extend(encode(&AMQPFrame::Body(CHANNEL, part.into()))?);
    }
    Ok(Template { bytes, stamp_offset, topic_end })
}

pub(super) fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub(super) fn table(fields: impl IntoIterator<Item = (String, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert(name.into(), value);
    }
    table
}

/// Sends a method and waits for the reply. A refusal is an error.
pub async fn call(wire: &mut Wire, method: AMQPClass) -> Result<AMQPClass> {
    send(wire, method)?;
    reply(wire).await
}

async fn reply(wire: &mut Wire) -> Result<AMQPClass> {
    match decode_method(&wire.frame(frame_length).await?)? {
        refusal @ (AMQPClass::Connection(connection::AMQPMethod::Close(_))
        | AMQPClass::Channel(channel::AMQPMethod::Close(_))) => Err(unexpected(&refusal)),
        reply => Ok(reply),
    }
}

/// Adds a method to the output.
pub fn send(wire: &mut Wire, method: AMQPClass) -> Result {
    wire.output.extend_from_slice(&encode_method(method)?);
    Ok(())
}

pub(super) fn encode_method(method: AMQPClass) -> Result<Vec<u8>> {
    let channel = if matches!(method, AMQPClass::Connection(_)) { 0 } else { CHANNEL };
    encode(&AMQPFrame::Method(channel, method))
}

fn encode(frame: &AMQPFrame) -> Result<Vec<u8>> {
    Ok(gen_frame(frame)(Vec::new().into())?.write)
}

pub(super) fn decode_method(frame: &[u8]) -> Result<AMQPClass> {
    match parse_frame(frame) {
        Ok((_, AMQPFrame::Method(_, method))) => Ok(method),
        _ => Err("the broker sent a frame that is malformed or out of place".into()),
    }
}

#[inline]
pub(super) fn frame_length(bytes: &[u8]) -> Result<Option<usize>> {
    match frame_len(bytes) {
        Ok(length) if length > FRAME_MAX.into() => {
            Err("the broker's reply is not AMQP 0-9-1".into())
        }
        length => Ok(length.ok().map(|length| length as usize)),
    }
}

#[cold]
pub(super) fn unexpected(method: &AMQPClass) -> Error {
    format!("the broker sent {method:?}").into()
}
