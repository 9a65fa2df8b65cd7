//! The arguments of `queue.declare`.

use amq_protocol::protocol::queue::Declare;
use braidmq_model::limits::{DELAY_MS, LADDER_STEPS};
use braidmq_model::{
    Durability, Kind, Ladder, Overflow, QueueKind, QueueSettings, Retention, Value, subject,
};

use super::{Arguments, interval_ms, text};
use crate::fault::Fault;
use crate::limits::TTL_MS;

/// The word for each [`Overflow`].
pub const OVERFLOWS: [(&str, Overflow); 3] = [
    ("drop-head", Overflow::DropHead),
    ("reject-publish", Overflow::Reject),
    ("reject-publish-dlx", Overflow::RejectAndDeadLetter),
];

/// What has no meaning where reading removes nothing.
const NOT_FOR_STREAMS: [&str; 9] = [
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-overflow",
    "x-dead-letter-exchange",
    "x-max-priority",
    "x-delivery-limit",
    "x-single-active-consumer",
    "x-retry",
];

/// The settings that `declare` asks for, for the queue `name`.
pub(crate) fn queue_settings(declare: &Declare, name: &str) -> Result<QueueSettings, Fault> {
    let arguments = Arguments::new(&declare.arguments, "queue", name)?;
    let mut max_bytes = arguments.unsigned("x-max-length-bytes", 0, u64::MAX)?;
    let kind = kind(&arguments, &mut max_bytes)?;
    let transient = [
        ("non-durable", !declare.durable),
        ("exclusive-owner", declare.exclusive),
        ("auto-delete", declare.auto_delete),
    ];
    if kind != QueueKind::Classic
        && let Some((property, _)) = transient.iter().find(|property| property.1)
    {
        return Err(Fault::precondition(format!(
            "invalid property '{property}' for queue '{name}': only a classic queue can have it"
        )));
    }

    let dead_letter_exchange = arguments.short_text("x-dead-letter-exchange")?;
    let dead_letter_key = arguments.short_text("x-dead-letter-routing-key")?;
    if dead_letter_key.is_some() && dead_letter_exchange.is_none() {
        return Err(arguments.invalid("x-dead-letter-routing-key", "needs x-dead-letter-exchange"));
    }
    // These choose between mechanisms of RabbitMQ. The one here meets the promises of both.
    arguments.choice("x-queue-mode", &[("default", ()), ("lazy", ())])?;
    arguments.choice("x-dead-letter-strategy", &[("at-most-once", ()), ("at-least-once", ())])?;

    let delivery_limit = arguments.integer("x-delivery-limit", -1..=u32::MAX.into())?;
    let single_active_consumer =
        arguments.read("x-single-active-consumer", || "a boolean".into(), Value::as_bool)?;
    let ladders = || format!("a boolean, or 1 to {LADDER_STEPS} waits of up to {DELAY_MS} ms");
    let durabilities = [Durability::Sync, Durability::Async].map(|it| (it.name(), it));
    Ok(QueueSettings {
        kind,
        durable: declare.durable,
        exclusive: declare.exclusive,
        auto_delete: declare.auto_delete,
        message_ttl_ms: arguments.unsigned("x-message-ttl", 0, TTL_MS)?,
        expires_ms: arguments.unsigned("x-expires", 1, TTL_MS)?,
        max_length: arguments.unsigned("x-max-length", 0, u64::MAX)?,
        max_bytes,
        overflow: arguments.choice("x-overflow", &OVERFLOWS)?.unwrap_or_default(),
        dead_letter_exchange: dead_letter_exchange.map(String::from),
        dead_letter_subject: dead_letter_key.map(subject::swapped),
        max_priority: arguments.unsigned("x-max-priority", 0, u8::MAX.into())?.unwrap_or(0) as u8,
        delivery_limit: delivery_limit.and_then(|limit| limit.try_into().ok()),
        single_active_consumer: single_active_consumer.unwrap_or(false),
        consumer_timeout_ms: arguments.unsigned("x-consumer-timeout", 1, TTL_MS)?,
        retry: arguments.read("x-retry", ladders, ladder)?.flatten(),
        durability: arguments.choice("x-durability", &durabilities)?,
    })
}

/// The queue's type. A stream takes `max_bytes` as its retention.
fn kind(arguments: &Arguments<'_>, max_bytes: &mut Option<u64>) -> Result<QueueKind, Fault> {
    let age_ms = arguments.read(
        "x-max-age",
        || "a positive number and one of Y, M, D, h, m, s".into(),
        |value| interval_ms(text(value)?).filter(|&age_ms| age_ms > 0),
    )?;
    let kinds = [
        ("classic", QueueKind::Classic),
        ("quorum", QueueKind::Quorum),
        ("stream", QueueKind::Stream(Retention { age_ms, bytes: *max_bytes, drop_unread: true })),
    ];
    let kind = arguments.choice("x-queue-type", &kinds)?.unwrap_or_default();
    if let QueueKind::Stream(_) = kind {
        if let Some(name) = NOT_FOR_STREAMS.iter().find(|name| arguments.get(name).is_some()) {
            return Err(arguments.invalid(name, "a stream cannot have it"));
        }
        *max_bytes = None;
    } else if age_ms.is_some() {
        return Err(arguments.invalid("x-max-age", "only a stream can have it"));
    }
    Ok(kind)
}

/// `None` for a bad value, and `Some(None)` for no ladder.
fn ladder(value: Value<'_>) -> Option<Option<Ladder>> {
    if value.kind != Kind::Array {
        return Some(value.as_bool()?.then(Ladder::default));
    }
    let wait_ms = |step: Value<'_>| step.as_integer()?.try_into().ok().filter(|&ms| ms <= DELAY_MS);
    let steps: Vec<u64> = value.items().map(wait_ms).collect::<Option<_>>()?;
    (1..=LADDER_STEPS).contains(&steps.len()).then_some(Some(Ladder(steps)))
}
