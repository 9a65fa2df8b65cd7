//! Topic names and filters (4.7), and the prefixes that give them another meaning.

use braidmq_model::subject::{self, QUEUE_PREFIX};
use braidmq_model::{Address, Feed, Message};

use crate::fault::{Fault, Reason, Result};
use crate::limits::{LEVELS, NAME_BYTES};
use crate::text::{self, Percent, STRING_BYTES};
use crate::wire::{self, Reader};

const SHARE_PREFIX: &str = "$share/";
const GROUP_PREFIX: &str = "$group/";
const DELAYED_PREFIX: &str = "$delayed/";

/// Checks the topic of a PUBLISH or a will. An error ends the connection.
#[inline]
pub(crate) fn check_name(name: &[u8]) -> Result<()> {
    if !text::is_topic_name(name) {
        return Err(bad_name(name));
    }
    check_levels(name, Reason::TOPIC_NAME_INVALID)
}

#[cold]
fn bad_name(name: &[u8]) -> Fault {
    if name.is_empty() {
        Fault::protocol("the topic name is empty") // 3.3.2.1
    } else if text::is_string(name) {
        Fault::malformed("the topic name holds a wildcard") // MQTT-3.3.2-2
    } else {
        wire::bad_string("the topic name")
    }
}

#[inline]
fn check_levels(name: &[u8], reason: Reason) -> Result<()> {
    if name.len() >= LEVELS && name.iter().filter(|&&byte| byte == b'/').count() >= LEVELS {
        return Err(Fault::new(reason, format!("a topic has more than {LEVELS} levels")));
    }
    Ok(())
}

/// Where a topic name sends a message.
pub(crate) struct Target<'a> {
    pub address: Address<'a>,
    pub subject: &'a [u8],
    pub delay_ms: u64,
}

impl<'a> Target<'a> {
    /// The subject of that very name.
    #[inline]
    pub fn plain(subject: &'a [u8]) -> Self {
        Self { address: Address::Subjects, subject, delay_ms: 0 }
    }

    /// Reads the prefixes of a valid topic name. An error refuses only this message.
    pub fn parse(name: &'a [u8], buffer: &'a mut [u8; NAME_BYTES]) -> Result<Self> {
        let mut target = Self::plain(name);
        if let Some(rest) = name.strip_prefix(DELAYED_PREFIX.as_bytes()) {
            (target.delay_ms, target.subject) = split_delay(rest).ok_or_else(|| {
                let text = "a delayed topic is $delayed/SECONDS/TOPIC";
                Fault::new(Reason::TOPIC_NAME_INVALID, text)
            })?;
        }
        let strip = |prefix: &str| target.subject.strip_prefix(prefix.as_bytes());
        if strip(SHARE_PREFIX).or(strip(GROUP_PREFIX)).is_some() {
            let text = "$share/ and $group/ are only for subscribing";
            return Err(Fault::new(Reason::NOT_AUTHORIZED, text));
        }
        if let Some(escaped) = strip(QUEUE_PREFIX) {
            let queue = unescape_name(escaped, buffer, Reason::TOPIC_NAME_INVALID)?;
            queue.iter_mut().for_each(|byte| *byte = subject::swap(*byte));
            (target.address, target.subject) = (Address::Exchange(b""), queue);
        }
        Ok(target)
    }
}

/// Splits `SECONDS/TOPIC` into milliseconds and a topic that is not itself delayed.
fn split_delay(rest: &[u8]) -> Option<(u64, &[u8])> {
    let (seconds, topic) = str::from_utf8(rest).ok()?.split_once('/')?;
    let delay_ms = seconds.parse::<u64>().ok()?.saturating_mul(1000);
    let is_valid = !topic.is_empty() && !topic.starts_with(DELAYED_PREFIX);
    is_valid.then_some((delay_ms, topic.as_bytes()))
}

fn unescape_name<'a>(
    escaped: &[u8],
    buffer: &'a mut [u8; NAME_BYTES],
    reason: Reason,
) -> Result<&'a mut [u8]> {
    text::unescape(escaped, buffer).filter(|name| !name.is_empty()).ok_or_else(|| {
        let text = format!("a name has 1 to {NAME_BYTES} bytes, and two hex digits after each %");
        Fault::new(reason, text)
    })
}

/// Takes a filter of a SUBSCRIBE or UNSUBSCRIBE. An error ends the connection.
pub(crate) fn read_filter<'a>(reader: &mut Reader<'a>) -> Result<&'a str> {
    let filter = reader.string("a topic filter")?;
    // MQTT-4.7.1-1, -2, MQTT-4.7.3-1
    if !subject::is_filter(filter) {
        return Err(Fault::malformed("a topic filter is empty, or has + or # out of place"));
    }
    check_levels(filter.as_bytes(), Reason::TOPIC_FILTER_INVALID)?;
    Ok(filter)
}

/// The filter within `$share/GROUP/FILTER`, if it has that prefix. An error ends the connection.
pub(crate) fn shared_filter(name: &str) -> Result<Option<&str>> {
    let Some(rest) = name.strip_prefix(SHARE_PREFIX) else { return Ok(None) };
    // MQTT-4.8.2-1, -2
    match rest.split_once('/') {
        Some((group, filter)) if text::is_topic_name(group.as_bytes()) && !filter.is_empty() => {
            Ok(Some(filter))
        }
        _ => Err(Fault::protocol("a shared subscription is $share/GROUP/FILTER")),
    }
}

/// What a valid filter reads, if it is not shared. An error refuses only this subscription.
pub(crate) fn feed(filter: &str) -> Result<Feed> {
    let invalid = |text| Fault::new(Reason::TOPIC_FILTER_INVALID, text);
    let name = |escaped: &str| {
        if escaped.contains(['+', '#']) {
            return Err(invalid("$queue/ and $group/ take no wildcards; write + as %2B, # as %23"));
        }
        let buffer = &mut [0; NAME_BYTES];
        let name = unescape_name(escaped.as_bytes(), buffer, Reason::TOPIC_FILTER_INVALID)?;
        String::from_utf8(name.to_vec()).map_err(|_| invalid("the name is not UTF-8"))
    };
    if let Some(queue) = filter.strip_prefix(QUEUE_PREFIX) {
        Ok(Feed::Queue(name(queue)?))
    } else if let Some(rest) = filter.strip_prefix(GROUP_PREFIX) {
        let (group, topic) =
            rest.split_once('/').ok_or_else(|| invalid("a group is $group/GROUP/TOPIC"))?;
        Ok(Feed::Group { topic: name(topic)?, group: name(group)? })
    } else {
        Ok(Feed::Subjects)
    }
}

/// Whether a message's subject is its topic name as it stands.
#[inline]
pub(crate) fn is_verbatim(message: Message<'_>) -> bool {
    !matches!(message.address(), Address::Exchange([])) && text::is_topic_name(message.subject())
}

/// Appends the topic name of any message, after its length. What was sent straight to a queue has
/// the name that reaches that queue.
#[inline]
pub(crate) fn put_name(message: Message<'_>, out: &mut Vec<u8>) {
    let subject = message.subject();
    match message.address() {
        Address::Exchange([]) if (1..=NAME_BYTES).contains(&subject.len()) => {
            let queue = &mut [0; NAME_BYTES][..subject.len()];
            queue.iter_mut().zip(subject).for_each(|(to, &from)| *to = subject::swap(from));
            put_prefixed(QUEUE_PREFIX, queue, Percent::Escaped, out);
        }
        _ => put_subject(subject, out),
    }
}

/// Appends any subject as a topic name, after its length. The empty subject is `%`.
#[inline]
pub(crate) fn put_subject(subject: &[u8], out: &mut Vec<u8>) {
    if subject.len() <= STRING_BYTES && text::is_topic_name(subject) {
        wire::put_counted(subject, out);
    } else {
        put_prefixed(if subject.is_empty() { "%" } else { "" }, subject, Percent::Kept, out);
    }
}

/// Appends a topic name, after its length: `prefix`, then as much of `name` as fits once escaped.
pub(crate) fn put_prefixed(prefix: &str, name: &[u8], percent: Percent, out: &mut Vec<u8>) {
    let start = out.len();
    wire::put_counted(prefix.as_bytes(), out);
    text::put_escaped(name, percent, STRING_BYTES - prefix.len(), out);
    let length = (out.len() - start - 2) as u16;
    out[start..][..2].copy_from_slice(&length.to_be_bytes());
}
