//! What a user says of a bridge. No fault quotes a value that might be a secret.

use std::fmt;

use braidmq_model::{BridgeRequest, Filter, NewBridge, Request, Secret, subject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::remote::{Protocol, Remote, Tls};
use crate::selector::Selector;

const ADDRESSES: usize = 8;
const SUBJECTS: usize = 256;
/// Of a name or a routing key in AMQP.
const NAME_BYTES: usize = 255;
const DEFINITION_BYTES: usize = 64 << 10;
/// Twice as many packet ids would be more than MQTT has.
pub const WIDEST_WINDOW: u16 = 32_768;

/// Fields that a GET adds, so that its answer can be PUT again.
const REMARKS: [&str; 6] = ["vhost", "name", "id", "owner", "from_file", "status"];

/// What a bridge moves, and between which brokers.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "BridgeDefinition")]
pub struct Definition {
    /// Addresses of the other broker, which are tried in turn:
    /// `amqp[s]://USER:PASSWORD@HOST:PORT/VHOST` or `mqtt[s]://USER:PASSWORD@HOST:PORT`.
    pub remote: Vec<String>,
    /// For the addresses that have a user and no password. It is never shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    password: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// What goes to the other broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out: Option<Leg>,
    /// What comes from it.
    #[serde(rename = "in", skip_serializing_if = "Option::is_none")]
    pub inward: Option<Leg>,
    /// The most messages that are under way in one direction.
    #[serde(default = "usual_window")]
    pub window: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    mqtt_version: Option<MqttVersion>,
    /// Of the MQTT session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    /// How long one message may be turned away before it is a dead letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub give_up_after_ms: Option<u64>,
    #[serde(default)]
    pub paused: bool,
}

fn usual_window() -> u16 {
    4096
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
enum MqttVersion {
    #[serde(rename = "5")]
    V5,
    #[serde(rename = "3.1.1")]
    V3_1_1,
}

/// One direction of a bridge. It reads one of `subjects`, `queue` and `topic`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "BridgeDirection")]
pub struct Leg {
    /// Filters, written as in MQTT.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subjects: Vec<String>,
    /// What `subjects` binds to, by default `amq.topic`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// A native topic of this broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// An SQL92 condition. Other messages are skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_exchange: Option<String>,
    /// Replaces each message's subject.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_subject: Option<String>,
    /// Is taken from each subject that starts with it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub strip_prefix: String,
    /// Is then put in front of each subject.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub add_prefix: String,
}

/// Where a direction puts its messages.
#[derive(Clone, Copy, PartialEq)]
pub enum Target<'a> {
    Subjects,
    Exchange(&'a str),
    Queue(&'a str),
}

impl fmt::Debug for Definition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", serde_json::json!(self.shown()))
    }
}

impl Definition {
    /// Reads a user's JSON, and moves `password` into the addresses. It is yet to be checked.
    pub fn from_json(mut value: Value) -> Result<Self, String> {
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|name, _| !REMARKS.contains(&name.as_str()));
        }
        for list in ["/remote", "/out/subjects", "/in/subjects"] {
            if let Some(one) = value.pointer_mut(list).filter(|it| it.is_string()) {
                *one = vec![one.take()].into();
            }
        }
        if let Some(number) = value.get_mut("mqtt_version").filter(|it| it.is_number()) {
            *number = number.to_string().into();
        }
        let mut definition: Self = serde_path_to_error::deserialize(value).map_err(|error| {
            let (path, cause) = (error.path(), error.inner().to_string());
            match cause.rsplit_once(", expected ").filter(|_| cause.starts_with("invalid ")) {
                Some((_, expected)) => format!("'{path}' must be {expected}"),
                None if path.iter().len() == 0 => cause,
                None => format!("'{path}': {cause}"),
            }
        })?;
        let mut remotes = definition.remotes()?;
        if let Some(password) = definition.password.take() {
            let mut lacking = remotes.iter_mut().filter(|it| it.lacks_password()).peekable();
            lacking.peek().ok_or("'password' needs an address with a user and no password")?;
            lacking.for_each(|remote| remote.set_password(&password));
        }
        definition.remote = remotes.iter().map(Remote::with_password).collect();
        Ok(definition)
    }

    pub fn remotes(&self) -> Result<Vec<Remote>, String> {
        if !(1..=ADDRESSES).contains(&self.remote.len()) {
            return Err(format!("'remote' has 1 to {ADDRESSES} addresses"));
        }
        let parsed = self.remote.iter().zip(1..).map(|(text, place)| {
            Remote::parse(text).map_err(|cause| format!("address {place} of 'remote' {cause}"))
        });
        parsed.collect()
    }

    /// The same without its passwords and key.
    pub fn shown(&self) -> Self {
        let remote = self.remotes().iter().flatten().map(Remote::to_string).collect();
        let tls = self.tls.clone().map(|tls| Tls { key: None, ..tls });
        Self { remote, password: None, tls, ..self.clone() }
    }

    pub fn with_secrets(&self) -> Secret {
        Secret(serde_json::to_string(self).expect("a definition serializes"))
    }

    /// Fills in the secrets that are left out, where they would reach the same broker as before.
    pub fn inherit_secrets(&mut self, old: &Self) {
        let (Ok(new), Ok(known)) = (self.remotes(), old.remotes()) else { return };
        let same = |remote: &Remote| known.iter().find(|it| it.to_string() == remote.to_string());
        for (text, remote) in self.remote.iter_mut().zip(&new) {
            if let Some(known) = same(remote).filter(|_| remote.lacks_password()) {
                *text = known.with_password();
            }
        }
        if let (Some(tls), Some(before)) = (&mut self.tls, &old.tls)
            && (tls.key.is_none() && tls.cert == before.cert)
            && new.iter().all(|remote| same(remote).is_some())
        {
            tls.key = before.key.clone();
        }
    }

    /// The request that stores it.
    pub fn request(&self, name: String, shovel: Option<String>, from_file: bool) -> Request {
        let (id, definition) = (fastrand::u64(..), self.with_secrets());
        let new = NewBridge { name, id, definition, shovel, from_file };
        Request::Bridge(BridgeRequest::Put(Box::new(new)))
    }

    pub fn speaks_v3(&self) -> bool {
        self.mqtt_version == Some(MqttVersion::V3_1_1)
    }

    /// Finds all that is wrong with it whatever either broker holds.
    pub fn check(&self) -> Result<(), String> {
        let remotes = self.remotes()?;
        let (protocol, is_mqtt) = (remotes[0].protocol, remotes[0].protocol == Protocol::Mqtt);
        let fault = if remotes.iter().any(|remote| remote.protocol != protocol) {
            "the addresses of 'remote' are all AMQP or all MQTT".into()
        } else if self.with_secrets().0.len() > DEFINITION_BYTES {
            format!("a definition has at most {DEFINITION_BYTES} bytes")
        } else if self.out.is_none() && self.inward.is_none() {
            "a bridge needs 'out', 'in' or both".into()
        } else if !(1..=WIDEST_WINDOW).contains(&self.window) {
            format!("'window' is from 1 to {WIDEST_WINDOW}")
        } else if !is_mqtt && (self.mqtt_version.is_some() || self.client_id.is_some()) {
            "'mqtt_version' and 'client_id' are only for MQTT".into()
        } else if self.client_id.as_deref().is_some_and(|id| !is_name(id)) {
            format!("'client_id' has 1 to {NAME_BYTES} bytes, with no control character")
        } else if self.tls.is_some() && !remotes.iter().all(|remote| remote.is_secure) {
            "with 'tls', each address starts with amqps:// or mqtts://".into()
        } else {
            self.tls.iter().try_for_each(Tls::check)?;
            if let Some(leg) = &self.out {
                let checked = leg.check().and(leg.check_bindings());
                let checked = checked.and(if is_mqtt { self.check_to_mqtt(leg) } else { Ok(()) });
                checked.map_err(|cause| format!("in 'out', {cause}"))?;
            }
            if let Some(leg) = &self.inward {
                let source = match () {
                    () if leg.topic.is_some() => Err("'topic' is only for 'out'".into()),
                    () if is_mqtt => leg.check_subscriptions(),
                    () => leg.check_bindings(),
                };
                leg.check().and(source).map_err(|cause| format!("in 'in', {cause}"))?;
            }
            return Ok(());
        };
        Err(fault)
    }

    fn check_to_mqtt(&self, leg: &Leg) -> Result<(), String> {
        match leg.target() {
            Target::Exchange(_) => Err("'to_exchange' needs an AMQP broker".into()),
            Target::Queue(_) if self.speaks_v3() => {
                Err("'to_queue' needs MQTT 5, which tells if the queue is missing".into())
            }
            _ => Ok(()),
        }
    }
}

fn is_name(text: &str) -> bool {
    (1..=NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}

impl Leg {
    pub fn target(&self) -> Target<'_> {
        match (self.to_queue.as_deref(), self.to_exchange.as_deref()) {
            (Some(queue), _) => Target::Queue(queue),
            (_, None | Some(subject::EXCHANGE)) => Target::Subjects,
            (_, Some(exchange)) => Target::Exchange(exchange),
        }
    }

    /// The exchange and the filter of each of its subjects.
    pub fn sources(&self) -> impl Iterator<Item = (String, String)> {
        let exchange = self.exchange.as_deref().unwrap_or(subject::EXCHANGE);
        self.subjects.iter().map(|filter| (exchange.to_owned(), filter.clone()))
    }

    /// A filter as the key of a binding, which is spelled as a subject.
    pub fn binding_key(filter: &str) -> String {
        let levels = filter.split('/').map(|level| if level == "+" { "*" } else { level });
        levels.collect::<Vec<_>>().join("/")
    }

    /// Whether it takes messages away from others, so that none may be passed over.
    pub fn consumes(&self) -> bool {
        self.queue.is_some() || self.subjects.iter().any(|filter| Self::is_shared(filter))
    }

    /// Whether an MQTT filter reads a queue, a group or a share.
    pub fn is_shared(filter: &str) -> bool {
        ["$share/", "$queue/", "$group/"].iter().any(|prefix| filter.starts_with(prefix))
    }

    /// Whether a message that nothing takes has not been delivered.
    pub fn needs_route(&self) -> bool {
        self.consumes() || self.target() != Target::Subjects
    }

    pub fn selector(&self) -> Result<Option<Selector>, String> {
        let compiled = self.filter.clone().map(|text| Selector::compile(&Filter::Sql(text)));
        compiled.transpose().map_err(|refusal| refusal.text)
    }

    fn check(&self) -> Result<(), String> {
        let sources = [!self.subjects.is_empty(), self.queue.is_some(), self.topic.is_some()];
        let names = [&self.exchange, &self.queue, &self.topic, &self.to_queue, &self.to_exchange];
        let rewrites = !(self.strip_prefix.is_empty() && self.add_prefix.is_empty());
        let parts = [&self.strip_prefix, &self.add_prefix].into_iter().chain(&self.to_subject);
        let mut parts = parts.filter(|part| !part.is_empty());
        Err(if sources.into_iter().filter(|&given| given).count() != 1 {
            "give one of 'subjects', 'queue' and 'topic'".into()
        } else if self.subjects.len() > SUBJECTS {
            format!("'subjects' has at most {SUBJECTS} filters")
        } else if self.exchange.is_some() && self.subjects.is_empty() {
            "'exchange' needs 'subjects'".into()
        } else if names.into_iter().flatten().any(|name| !is_name(name)) {
            format!("a name has 1 to {NAME_BYTES} bytes, with no control character")
        } else if parts.any(|part| !is_name(part) || part.contains(['+', '#'])) {
            format!("a prefix or subject has at most {NAME_BYTES} bytes, and no wildcard")
        } else if self.to_queue.is_some()
            && (self.to_exchange.is_some() || self.to_subject.is_some() || rewrites)
        {
            "'to_queue' takes no exchange, subject or prefix beside it".into()
        } else if self.to_subject.is_some() && rewrites {
            "'to_subject' takes no prefix beside it".into()
        } else if self.filter.is_some() && self.consumes() {
            "'filter' would lose the other messages of a queue or a share".into()
        } else {
            return self.selector().map(drop);
        })
    }

    fn check_bindings(&self) -> Result<(), String> {
        for (exchange, filter) in self.sources() {
            let is_mixed = |level: &str| level.len() > 1 && level.contains(['+', '#']);
            let is_subject = exchange == subject::EXCHANGE;
            if filter.len() > NAME_BYTES {
                return Err(format!("a filter has at most {NAME_BYTES} bytes"));
            } else if filter.split('/').any(|level| level == "*") {
                return Err(format!("the filter {filter:?} must have + in place of *"));
            } else if Self::is_shared(&filter)
                || is_subject && (filter.is_empty() || filter.split('/').any(is_mixed))
            {
                return Err(format!("{filter:?} is no filter of subjects, such as \"a/+/#\""));
            }
        }
        Ok(())
    }

    fn check_subscriptions(&self) -> Result<(), String> {
        if self.queue.is_some() || self.exchange.is_some() {
            return Err("MQTT has only 'subjects'; BraidMQ's queues are \"$queue/NAME\"".into());
        }
        match self.subjects.iter().find(|it| !is_name(it) || !subject::is_filter(it)) {
            Some(bad) => Err(format!("{bad:?} is no MQTT filter of up to {NAME_BYTES} bytes")),
            None => Ok(()),
        }
    }
}
