//! The arguments of exchanges and bindings.

use amq_protocol::protocol::exchange::Declare;
use amq_protocol::types::FieldTable;
use braidmq_model::{ExchangeKind, ExchangeSettings, Property};

use super::{Arguments, choose};
use crate::fault::Fault;

const KINDS: [(&str, ExchangeKind); 5] = [
    ("direct", ExchangeKind::Direct),
    ("fanout", ExchangeKind::Fanout),
    ("topic", ExchangeKind::Topic),
    ("headers", ExchangeKind::Headers),
    ("x-consistent-hash", ExchangeKind::ConsistentHash),
];

/// The settings that `declare` asks for.
pub(crate) fn exchange_settings(declare: &Declare) -> Result<ExchangeSettings, Fault> {
    let arguments = Arguments::new(&declare.arguments, "exchange", declare.exchange.as_str())?;
    let delayed = declare.kind.as_str() == "x-delayed-message";
    let kind = if delayed {
        arguments.choice("x-delayed-type", &KINDS)?.ok_or_else(|| {
            arguments.invalid("x-delayed-type", "an x-delayed-message exchange needs it")
        })?
    } else {
        choose(declare.kind.as_str(), &KINDS).ok_or_else(|| {
            Fault::precondition(format!("unknown exchange type '{}'", declare.kind))
        })?
    };
    let mut hash_header = None;
    if kind == ExchangeKind::ConsistentHash {
        // Ignoring it would send messages to other queues than the client counts on.
        if arguments.get("hash-property").is_some() {
            return Err(arguments.invalid("hash-property", "not supported, use hash-header"));
        }
        hash_header = arguments.short_text("hash-header")?.map(String::from);
    }
    Ok(ExchangeSettings {
        kind,
        delayed,
        durable: declare.durable,
        auto_delete: declare.auto_delete,
        internal: declare.internal,
        alternate: arguments.short_text("alternate-exchange")?.map(String::from),
        hash_header,
    })
}

/// The arguments of a binding to `source`, as [`braidmq_model::Binding`] holds them.
pub(crate) fn binding_arguments(table: &FieldTable, source: &str) -> Result<Vec<u8>, Fault> {
    let arguments = Arguments::new(table, "a binding to exchange", source)?;
    let mut encoded = Vec::new();
    for (name, value) in arguments.fields() {
        Property::header(name, value).put(&mut encoded);
    }
    Ok(encoded)
}
