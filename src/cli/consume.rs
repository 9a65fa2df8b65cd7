//! `braidmq consume`: a topic's messages on standard output, one to a line.

use std::io::{self, BufWriter, Write};
use std::num::NonZeroU64;
use std::time::Duration;

use braidmq_client::{
    Client, Consumer, ConsumerOptions, Delivery, Filter, GroupSettings, Start, Value,
};
use clap::Args;
use serde_json::json;

use super::remote::Remote;
use super::{Fallible, units};

const PREFETCH: u64 = 4096;

/// How long a group of the command's own outlasts a command that was killed.
const OWN_GROUP_IDLE_MS: u64 = 60_000;

#[derive(Args)]
pub struct Flags {
    /// The topic, which is made on first use
    topic: String,
    /// The group to join, which keeps its place [default: a group for this run alone]
    #[arg(long)]
    group: Option<String>,
    /// The name under which a broadcast group keeps this member's place
    #[arg(long, value_name = "NAME", requires = "group")]
    member: Option<String>,
    /// Only messages for which this SQL92 condition is true
    #[arg(long, value_name = "CONDITION")]
    filter: Option<String>,
    /// Only messages with one of these tags, written 'a || b'
    #[arg(long, conflicts_with = "filter")]
    tags: Option<String>,
    /// Where a new group begins: first, last, an offset, or a time such as 2030-01-01T08:00:00Z
    #[arg(long, value_name = "PLACE", value_parser = start, default_value = "first")]
    start: Start,
    /// End after this many messages
    #[arg(long, short = 'n')]
    count: Option<NonZeroU64>,
    /// End once no message has come for a time such as 2s
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    idle: Option<Duration>,
    /// Print each message as a JSON object with all of its fields, not just the body
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

fn start(text: &str) -> Result<Start, &'static str> {
    match text {
        "first" => Ok(Start::FIRST),
        "last" => Ok(Start::LAST),
        _ => (text.parse().map(Start::offset))
            .or_else(|_| humantime::parse_rfc3339(text).map(Start::time))
            .map_err(|_| "expected first, last, an offset, or a time such as 2030-01-01T08:00:00Z"),
    }
}

/// Prints messages until it has enough, is interrupted, or nobody reads them.
pub fn run(flags: Flags) -> Fallible {
    flags.remote.run(async |client| consume(&flags, client).await)
}

async fn consume(flags: &Flags, client: Client) -> Fallible {
    let filter = flags.filter.clone().map(Filter::sql).or(flags.tags.clone().map(Filter::tags));
    let own_group = format!("consume-{:016x}", fastrand::u64(..));
    if flags.group.is_none() {
        let (filter, idle_ms) = (filter.clone(), OWN_GROUP_IDLE_MS);
        let settings = GroupSettings { filter, idle_ms, ..GroupSettings::default() };
        client.admin().create_group(&flags.topic, &own_group, settings, flags.start).await?;
    }
    let wanted = flags.count.map_or(u64::MAX, NonZeroU64::get);
    let mut options =
        ConsumerOptions::new(&flags.topic, flags.group.as_ref().unwrap_or(&own_group))
            .start(flags.start)
            .prefetch(wanted.min(PREFETCH) as u32);
    if let Some(filter) = filter {
        options = options.filter(filter);
    }
    if let Some(member) = &flags.member {
        options = options.member(member);
    }

    let mut consumer = client.consumer(options).await?;
    tokio::select! {
        printed = print(&mut consumer, wanted, flags) => printed?,
        interrupted = tokio::signal::ctrl_c() => interrupted?,
    }
    consumer.close().await?;
    if flags.group.is_none() {
        client.admin().delete_group(&flags.topic, &own_group).await?;
    }
    Ok(())
}

/// A message is acknowledged only once it has been written.
async fn print(consumer: &mut Consumer, mut left: u64, flags: &Flags) -> Fallible {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut batch = Vec::new();
    while left > 0 {
        let first = tokio::time::timeout(flags.idle.unwrap_or(Duration::MAX), consumer.receive());
        let Ok(first) = first.await else { break };
        let arrived = [first?].into_iter().chain(std::iter::from_fn(|| consumer.try_receive()));
        batch.extend(arrived.take(left.min(PREFETCH) as usize));
        left -= batch.len() as u64;
        let written = batch.iter().try_for_each(|delivery| write(&mut out, delivery, flags.json));
        match written.and_then(|()| out.flush()) {
            Ok(()) => batch.drain(..).for_each(Delivery::acknowledge),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            Err(error) => return Err(format!("standard output: {error}").into()),
        }
    }
    Ok(())
}

fn write(out: &mut impl Write, delivery: &Delivery, as_json: bool) -> io::Result<()> {
    if as_json {
        serde_json::to_writer(&mut *out, &describe(delivery))?;
    } else {
        out.write_all(delivery.message().body)?;
    }
    out.write_all(b"\n")
}

fn describe(delivery: &Delivery) -> serde_json::Value {
    let message = delivery.message();
    let properties = message.properties.iter().map(|property| {
        let value = match property.value {
            Value::Null => json!(null),
            Value::Text(text) => json!(text),
            Value::Integer(integer) => json!(integer),
            Value::Real(real) => json!(real),
            Value::Boolean(truth) => json!(truth),
            Value::Binary(bytes) => text_or_hex(bytes),
        };
        (property.name, value)
    });
    let mut fields = json!({
        "id": delivery.id,
        "queue": delivery.queue,
        "offset": delivery.offset,
        "failures": delivery.failures,
        "time": humantime::format_rfc3339_millis(delivery.time()).to_string(),
        "subject": message.subject,
        "properties": properties.collect::<serde_json::Value>(),
        "body": text_or_hex(message.body),
    });
    let optional = [
        ("key", message.key.as_bytes()),
        ("tag", message.tag.as_bytes()),
        ("content_type", message.content_type.as_bytes()),
        ("content_encoding", message.content_encoding.as_bytes()),
        ("reply_to", message.reply_to.as_bytes()),
        ("correlation_id", message.correlation_id),
        ("message_id", message.message_id.as_bytes()),
    ];
    for (name, bytes) in optional.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
        fields[name] = text_or_hex(bytes);
    }
    if let Some(ttl_ms) = message.ttl_ms {
        fields["ttl_ms"] = ttl_ms.into();
    }
    fields
}

fn text_or_hex(bytes: &[u8]) -> serde_json::Value {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => json!({ "hex": hex::encode(bytes) }),
    }
}
