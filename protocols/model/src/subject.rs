//! Subjects: the one space of names behind MQTT topics and AMQP routing keys.
//!
//! A subject is spelled as in MQTT, with `/` between levels. Its routing key is the same bytes
//! with `/` and `.` swapped, which loses nothing in either direction.

/// The exchange under which AMQP clients see the subjects.
pub const EXCHANGE: &str = "amq.topic";

/// Marks an AMQP `reply_to` that stands for a subject, whose routing key follows. What is sent to
/// it through the default exchange goes to that subject, and never to a queue by name.
pub const REPLY_PREFIX: &str = "amq.subject.";

/// The header in which an AMQP consumer finds a reply subject, as a routing key.
pub const REPLY_HEADER: &[u8] = b"x-reply-to-topic";

/// Starts the name of a queue behind AMQP's direct reply-to.
pub const DIRECT_REPLY_PREFIX: &str = "amq.rabbitmq.reply-to.";

/// Marks an MQTT topic that stands for a queue, whose name follows.
pub const QUEUE_PREFIX: &str = "$queue/";

/// Turns a byte of a subject into that of its routing key, and back.
#[inline]
pub fn swap(byte: u8) -> u8 {
    // The two separators differ only in their lowest bit.
    byte ^ u8::from(byte | 1 == b'/')
}

/// Appends the routing key of a subject, or the subject of a routing key.
#[inline]
pub fn put_swapped(name: &[u8], out: &mut Vec<u8>) {
    out.extend(name.iter().copied().map(swap));
}

/// The routing key of a subject, or the subject of a routing key.
pub fn swapped(name: &str) -> String {
    name.chars().map(|it| u8::try_from(it).map_or(it, |byte| swap(byte).into())).collect()
}

/// Whether only the broker may publish to `subject`.
#[inline]
pub fn is_reserved(subject: &[u8]) -> bool {
    matches!(subject.strip_prefix(b"$SYS"), Some([] | [b'/', ..]))
}

/// Whether `filter` is a well-formed MQTT topic filter: not empty, with `+` and `#` only as whole
/// levels, and `#` only last (MQTT 5, 4.7.1).
pub fn is_filter(filter: &str) -> bool {
    let mut levels = filter.split('/');
    let last = levels.next_back().filter(|&level| level != "#");
    !filter.is_empty()
        && levels.chain(last).all(|level| level == "+" || !level.contains(['+', '#']))
}

/// Whether a valid MQTT topic filter matches `subject`.
pub fn matches(filter: &str, subject: &[u8]) -> bool {
    if subject.starts_with(b"$") && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = subject.split(|&byte| byte == b'/').filter(|_| !subject.is_empty());
    for wanted in filter.split('/') {
        match (wanted, levels.next()) {
            ("#", _) => return true,
            ("+", Some(_)) => {}
            (word, Some(level)) if word.as_bytes() == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}
