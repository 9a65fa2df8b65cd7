//! AMQP's rules for arguments and properties, for a caller that has them in no frame.
//!
//! A table is given as the bytes of a [`Kind::Table`] value. An error is the text that an AMQP
//! client would get.

use amq_protocol::protocol::{exchange, queue};
use amq_protocol::types::parsing::parse_field_table;
use amq_protocol::types::{FieldTable, ShortString};
use braidmq_model::{
    ChannelId, ExchangeSettings, Key, Kind, Message, QueueSettings, Timestamp, Value, subject,
};

use crate::arguments;
pub use crate::arguments::{OVERFLOWS, interval_ms};
use crate::content::{BASIC_CLASS, Content, ContentHeader, FIELDS, Progress};
use crate::content::{PublishMethod, Publisher};
use crate::fault::Fault;
use crate::frame::{FRAMING_BYTES, SHORT_BYTES};
use crate::limits::FRAME_BYTES;

/// The name, key and kind of each property of class `basic`.
pub fn properties() -> impl Iterator<Item = (&'static str, Key, Kind)> {
    let names = "content_type content_encoding headers delivery_mode priority correlation_id \
                 reply_to expiration message_id timestamp type user_id app_id cluster_id";
    names.split(' ').zip(FIELDS).map(|(name, (key, kind))| (name, key, kind))
}

fn words(fault: Fault) -> String {
    fault.text().to_owned()
}

fn short(what: &str, text: &str) -> Result<ShortString, String> {
    ShortString::try_new(text).map_err(|_| format!("{what} has at most {SHORT_BYTES} bytes"))
}

fn resource(name: &str) -> Result<ShortString, String> {
    if name.is_empty() || name.contains(['\n', '\r', '\0']) {
        return Err("a name is not empty, and has no line break or NUL".into());
    }
    short("a name", name)
}

fn table(fields: &[u8]) -> Result<FieldTable, String> {
    let encoded = [&(fields.len() as u32).to_be_bytes(), fields].concat();
    let parsed = parse_field_table(encoded.as_slice());
    parsed.map(|(_, table)| table).map_err(|_| "the arguments are no AMQP table".into())
}

/// The settings of a queue that is declared so.
pub fn queue_settings(
    name: &str,
    [durable, auto_delete]: [bool; 2],
    arguments: &[u8],
) -> Result<QueueSettings, String> {
    let (queue, arguments) = (resource(name)?, table(arguments)?);
    let declare = queue::Declare { queue, durable, auto_delete, arguments, ..Default::default() };
    arguments::queue_settings(&declare, name).map_err(words)
}

/// The settings of an exchange that is declared so.
pub fn exchange_settings(
    name: &str,
    kind: &str,
    [durable, auto_delete, internal]: [bool; 3],
    arguments: &[u8],
) -> Result<ExchangeSettings, String> {
    let declare = exchange::Declare {
        exchange: resource(name)?,
        kind: short("a type", kind)?,
        durable,
        auto_delete,
        internal,
        arguments: table(arguments)?,
        ..Default::default()
    };
    arguments::exchange_settings(&declare).map_err(words)
}

/// The key and the arguments of a [`Binding`](braidmq_model::Binding) to `source`.
pub fn binding(source: &str, key: &str, arguments: &[u8]) -> Result<(String, Vec<u8>), String> {
    let arguments = arguments::binding_arguments(&table(arguments)?, source).map_err(words)?;
    Ok((subject::swapped(short("a routing key", key)?.as_str()), arguments))
}

/// The head of the message that `user` publishes so. `field` gives the bytes of each of the
/// [`properties`] that it has.
pub fn compose(
    [exchange, routing_key]: [&str; 2],
    user: &str,
    now: Timestamp,
    mut field: impl FnMut(&str, Kind) -> Result<Option<Vec<u8>>, String>,
) -> Result<Vec<u8>, String> {
    short("an exchange's name", exchange).and(short("a routing key", routing_key))?;
    let (mut flags, mut fields) = (0u16, Vec::new());
    for (place, (name, _, kind)) in properties().enumerate() {
        let Some(bytes) = field(name, kind)? else { continue };
        flags |= 0x8000 >> place;
        let too_long = |_| format!("the property {name} has at most {SHORT_BYTES} bytes");
        match kind {
            Kind::Text => fields.push(u8::try_from(bytes.len()).map_err(too_long)?),
            Kind::Table => fields.extend((bytes.len() as u32).to_be_bytes()),
            _ => {}
        }
        fields.extend(bytes);
    }
    let payload = [&BASIC_CLASS[..], &[0; 10], &flags.to_be_bytes(), &fields].concat();
    if payload.len() + FRAMING_BYTES > FRAME_BYTES as usize {
        return Err(format!("the properties do not fit a frame of {FRAME_BYTES} bytes"));
    }
    let (exchange, routing_key) = (exchange.as_bytes(), routing_key.as_bytes());
    let method = PublishMethod { exchange, routing_key, mandatory: false };
    let publisher = Publisher { user: user.as_bytes(), reply_queue: None, now };
    let mut head = Vec::new();
    let header = ContentHeader::parse(&payload).map_err(words)?;
    header.store(method, publisher, &mut head).map_err(words)?;
    Ok(head)
}

/// Shows each of the [`properties`] that an AMQP consumer would see on a message.
pub fn show(message: Message<'_>, now: Timestamp, mut show: impl FnMut(&'static str, Value<'_>)) {
    let (message, mut frame) = (Message::new(message.head()), Vec::new());
    let content = Content { message, progress: Progress::default(), now };
    content.write(ChannelId::CONNECTION, u32::MAX as usize, &mut frame);
    let header = ContentHeader::parse(&frame[FRAMING_BYTES - 1..frame.len() - 1]);
    for (key, value) in header.expect("a header that was just written") {
        if let Some((name, ..)) = properties().find(|property| property.1 == key) {
            show(name, value);
        }
    }
}
