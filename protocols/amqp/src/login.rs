//! What the two sides say of themselves, and SASL (2.2.4).

use amq_protocol::protocol::connection::StartOk;
use amq_protocol::types::AMQPValue;
use braidmq_model::{ChannelId, Kind, Value};

use crate::fault::{Code, Fault};
use crate::frame::FrameWriter;
use crate::method::MethodId;

const MECHANISMS: &str = "PLAIN AMQPLAIN ANONYMOUS";

/// The name and password of a client that has no login of its own.
const GUEST: &[u8] = b"guest";

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// Writes `connection.start`.
pub(crate) fn write_start(out: &mut Vec<u8>) {
    let mut capabilities = Vec::new();
    for name in CAPABILITIES {
        Value::new(Kind::Bool, &[1]).put_named(name.as_bytes(), &mut capabilities);
    }
    let mut properties = Vec::new();
    for (name, value) in [
        ("capabilities", Value::new(Kind::Table, &capabilities)),
        ("cluster_name", Value::text("braidmq")),
        ("copyright", Value::text("The BraidMQ authors")),
        ("information", Value::text("Licensed under the Apache License 2.0")),
        ("platform", Value::text("Rust")),
        ("product", Value::text("BraidMQ")),
        ("version", Value::text(env!("CARGO_PKG_VERSION"))),
    ] {
        value.put_named(name.as_bytes(), &mut properties);
    }
    FrameWriter::method(out, ChannelId::CONNECTION, MethodId::START)
        .bytes(&[0, 9])
        .long(&properties)
        .long(MECHANISMS.as_bytes())
        .long(b"en_US")
        .end();
}

/// The notices that a client says it understands.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capabilities {
    pub cancel_notices: bool,
    pub blocked_notices: bool,
}

impl Capabilities {
    pub fn of(start: &StartOk) -> Self {
        let properties = start.client_properties.inner();
        let Some(AMQPValue::FieldTable(table)) = properties.get("capabilities") else {
            return Self::default();
        };
        let has = |name| table.inner().get(name) == Some(&AMQPValue::Boolean(true));
        Self {
            cancel_notices: has("consumer_cancel_notify"),
            blocked_notices: has("connection.blocked"),
        }
    }
}

/// Checks a client's credentials, and returns its user name.
pub(crate) fn authenticate(start: &StartOk) -> Result<Box<[u8]>, Fault> {
    let mechanism = start.mechanism.as_str();
    let credentials = match mechanism {
        "PLAIN" => plain(start.response.as_bytes()),
        "AMQPLAIN" => amqplain(start.response.as_bytes()),
        "ANONYMOUS" => Some((GUEST, GUEST)),
        _ => {
            let text = format!("unknown authentication mechanism '{mechanism}', use {MECHANISMS}");
            return Err(Fault::new(Code::CommandInvalid, text));
        }
    };
    match credentials {
        Some((user, password)) if admits(user, password) => Ok(user.into()),
        _ => {
            let text = format!("Login was refused using authentication mechanism {mechanism}.");
            Err(Fault::new(Code::AccessRefused, text))
        }
    }
}

/// Who gets in while the broker is in open mode.
fn admits(user: &[u8], password: &[u8]) -> bool {
    user == GUEST && password == GUEST
}

/// `identity NUL user NUL password` (RFC 4616). As in RabbitMQ, the identity has no effect.
fn plain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
    parts.next().zip(parts.next())
}

/// The fields of a table, without its length.
fn amqplain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let field = |wanted: &[u8]| {
        let mut fields = Value::new(Kind::Table, response).fields();
        fields.find(|(name, _)| *name == wanted).map(|(_, value)| value.bytes)
    };
    field(b"LOGIN").zip(field(b"PASSWORD"))
}
