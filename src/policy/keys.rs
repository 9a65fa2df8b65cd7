//! The keys of a definition: what each takes, and what it can be set on.

use braidmq_amqp::limits::TTL_MS;
use braidmq_amqp::management::interval_ms;
use braidmq_model::limits::{DELAY_MS, LADDER_STEPS};
use braidmq_model::{Definition, PolicyKind, Term};
use serde_json::{Map, Value, json};

use super::Sort::{self, Classic, Exchange, Group, Quorum, Stream, Topic};

pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
pub const CONSUMER_TIMEOUT: &str = "consumer-timeout";
pub const DEAD_LETTER_EXCHANGE: &str = "dead-letter-exchange";
pub const DEAD_LETTER_KEY: &str = "dead-letter-routing-key";
pub const DELIVERY_LIMIT: &str = "delivery-limit";
pub const DROP_UNREAD: &str = "drop-unread";
pub const DURABILITY: &str = "durability";
pub const EXPIRES: &str = "expires";
pub const MAX_AGE: &str = "max-age";
pub const MAX_BYTES: &str = "max-length-bytes";
pub const MAX_LENGTH: &str = "max-length";
pub const MESSAGE_TTL: &str = "message-ttl";
pub const OVERFLOW: &str = "overflow";
pub const RETRY: &str = "retry";

const NAME_BYTES: usize = 255;
const QUEUES: &[Sort] = &[Classic, Quorum];
const READERS: &[Sort] = &[Classic, Quorum, Group];
const STORES: &[Sort] = &[Classic, Quorum, Stream, Topic];

/// Where a definition stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Policy(PolicyKind),
    Override,
}

#[derive(Clone, Copy)]
enum Form {
    Number(i64, i64),
    Name,
    Word(&'static [&'static str]),
    Flag,
    Age,
    Ladder,
}

/// Each key, with its form, what it has an effect on, and whether an operator policy may hold it.
const KEYS: [(&str, Form, &[Sort], bool); 17] = [
    (ALTERNATE_EXCHANGE, Form::Name, &[Exchange], false),
    (CONSUMER_TIMEOUT, Form::Number(1, TTL_MS as i64), READERS, false),
    (DEAD_LETTER_EXCHANGE, Form::Name, QUEUES, false),
    (DEAD_LETTER_KEY, Form::Name, QUEUES, false),
    (DELIVERY_LIMIT, Form::Number(-1, u32::MAX as i64), READERS, true),
    (DROP_UNREAD, Form::Flag, &[Stream, Topic], true),
    (DURABILITY, Form::Word(&["sync", "async"]), STORES, true),
    (EXPIRES, Form::Number(1, TTL_MS as i64), READERS, true),
    (MAX_AGE, Form::Age, &[Stream, Topic], true),
    (MAX_BYTES, Form::Number(0, i64::MAX), STORES, true),
    (MAX_LENGTH, Form::Number(0, i64::MAX), QUEUES, true),
    (MESSAGE_TTL, Form::Number(0, TTL_MS as i64), QUEUES, true),
    (OVERFLOW, Form::Word(&["drop-head", "reject-publish", "reject-publish-dlx"]), QUEUES, true),
    (RETRY, Form::Ladder, READERS, false),
    // These choose between mechanisms of RabbitMQ. The one here meets the promises of each.
    ("dead-letter-strategy", Form::Word(&["at-most-once", "at-least-once"]), QUEUES, false),
    ("queue-mode", Form::Word(&["default", "lazy"]), QUEUES, false),
    ("queue-version", Form::Number(1, 2), QUEUES, true),
];

impl Form {
    fn admits(self, term: &Term) -> bool {
        match (self, term) {
            (Self::Number(least, most), Term::Number(number)) => (least..=most).contains(number),
            (Self::Name, Term::Text(name)) => name.len() <= NAME_BYTES,
            (Self::Word(words), Term::Text(word)) => words.contains(&word.as_str()),
            (Self::Age, Term::Text(age)) => interval_ms(age).is_some_and(|ms| ms > 0),
            (Self::Flag | Self::Ladder, Term::Flag(_)) => true,
            (Self::Ladder, Term::Waits(waits)) => {
                (1..=LADDER_STEPS).contains(&waits.len()) && waits.iter().all(|&ms| ms <= DELAY_MS)
            }
            _ => false,
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Number(least, most) => format!("an integer from {least} to {most}"),
            Self::Name => format!("text of at most {NAME_BYTES} bytes"),
            Self::Word(words) => format!("one of {}", words.join(", ")),
            Self::Flag => "a boolean".into(),
            Self::Age => "a positive number and one of Y, M, D, h, m, s".into(),
            Self::Ladder => {
                format!("a boolean, or 1 to {LADDER_STEPS} waits of up to {DELAY_MS} ms")
            }
        }
    }
}

fn find(key: &str) -> Result<(Form, &'static [Sort], bool), String> {
    let found = KEYS.iter().find(|known| known.0 == key);
    found.map(|&(_, form, sorts, is_bound)| (form, sorts, is_bound)).ok_or_else(|| {
        let key = &key[..key.floor_char_boundary(NAME_BYTES)];
        match KEYS.iter().find(|known| strsim::levenshtein(known.0, key) <= 2) {
            Some((near, ..)) => format!("the key '{key}' is unknown; did you mean '{near}'?"),
            None => format!("the key '{key}' is not supported"),
        }
    })
}

/// Says why a key cannot be honoured on any of these sorts.
pub fn check_term(key: &str, term: &Term, origin: Origin, sorts: &[Sort]) -> Result<(), String> {
    let (form, takers, is_bound) = find(key)?;
    let fault = if !form.admits(term) && (origin, term) != (Origin::Override, &Term::Nothing) {
        format!("takes {}", form.describe())
    } else if !sorts.iter().any(|sort| takers.contains(sort)) {
        format!("has no effect on {}; it is for {}", plural(sorts), plural(takers))
    } else if !is_bound && origin == Origin::Policy(PolicyKind::Operator) {
        "is not one that an operator policy can hold".into()
    } else {
        return Ok(());
    };
    Err(format!("the key '{key}' {fault}"))
}

fn plural(sorts: &[Sort]) -> String {
    let words = ["exchanges", "classic queues", "quorum queues", "streams", "topics", "groups"];
    sorts.iter().map(|&sort| words[sort as usize]).collect::<Vec<_>>().join(", ")
}

/// Reads the value of a key. Only its type is judged.
pub fn parse_term(key: &str, value: &Value) -> Result<Term, String> {
    let (form, ..) = find(key)?;
    let term = match value {
        Value::Null => Some(Term::Nothing),
        Value::Bool(flag) => Some(Term::Flag(*flag)),
        Value::Number(number) => number.as_i64().map(Term::Number),
        Value::String(text) => Some(Term::Text(text.clone())),
        Value::Array(waits) => {
            waits.iter().map(Value::as_u64).collect::<Option<_>>().map(Term::Waits)
        }
        Value::Object(_) => None,
    };
    term.ok_or_else(|| format!("the key '{key}' takes {}", form.describe()))
}

/// A definition as JSON.
pub fn show(definition: &Definition) -> Map<String, Value> {
    let value = |term: &Term| match term {
        Term::Nothing => Value::Null,
        Term::Flag(flag) => json!(flag),
        Term::Number(number) => json!(number),
        Term::Text(text) => json!(text),
        Term::Waits(waits) => json!(waits),
    };
    definition.iter().map(|(key, term)| (key.clone(), value(term))).collect()
}

pub(super) fn text(term: &Term) -> Option<&str> {
    if let Term::Text(text) = term { Some(text) } else { None }
}

/// The exchanges to which a definition sends messages, each with the routing key that it gives them.
pub fn forwarding(definition: &Definition) -> impl Iterator<Item = (&str, Option<&str>)> {
    let get = |key| definition.get(key).and_then(text);
    let dead = get(DEAD_LETTER_EXCHANGE).map(|exchange| (exchange, get(DEAD_LETTER_KEY)));
    dead.into_iter().chain(get(ALTERNATE_EXCHANGE).map(|exchange| (exchange, None)))
}
