//! The messages that clients send, and a plain statement of which routes take them.

use braidmq_model::{
    Address, Envelope, Filter, Key, Kind, Message, MessageWriter, Origin, Property, Qos, Timestamp,
    Value,
};

/// A message's number. Numbers rise in the order in which messages are first sent.
pub type Serial = usize;

#[derive(Clone, Debug, Default)]
pub struct Letter {
    pub serial: Serial,
    pub address: Address<'static>,
    pub subject: String,
    pub qos: Qos,
    pub retain: bool,
    pub time: Timestamp,
    pub ttl_ms: Option<u64>,
    pub delay_ms: u64,
    pub key: Option<u8>,
    pub priority: u8,
    pub words: usize,
}

impl Letter {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let &Self { address, qos, retain, time, ttl_ms, delay_ms, .. } = self;
        let subject = self.subject.as_bytes();
        let origin = if let Address::Topic(_) = address { Origin::Native } else { Origin::Mqtt };
        let envelope = Envelope {
            origin,
            address,
            subject,
            qos,
            retain,
            time,
            ttl_ms,
            delay_ms,
            ..Envelope::default()
        };
        let mut writer = MessageWriter::new(out, &envelope);
        let serial = (self.serial as i64).to_be_bytes();
        writer.property(Property::header("serial", Value::new(Kind::I64, &serial)));
        writer.property(Property::header("digit", Value::new(Kind::U8, &[self.digit()])));
        writer.property(Property::new(Key::Tag, Value::text(self.tag())));
        writer.property(Property::new(Key::Priority, Value::new(Kind::U8, &[self.priority])));
        if let Some(key) = self.key {
            writer.property(Property::new(Key::MessageKey, Value::text(&[key])));
        }
        writer.finish(&self.word().repeat(self.words));
    }

    fn word(&self) -> [u8; 8] {
        (self.serial as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15).to_le_bytes()
    }

    /// Whether a message has this letter's body and properties, and unless it is dead its subject.
    pub fn is_intact(&self, message: Message<'_>) -> bool {
        let (body, properties) = (message.body(), message.properties());
        let own = |key| properties.get(key).map(|value| value.bytes);
        let is_dead = || properties.header("x-first-death-queue").is_some();
        body.len() == 8 * self.words
            && (body.is_empty() || body[..8] == self.word() && body[8..] == body[..body.len() - 8])
            && own(Key::Tag) == Some(self.tag().as_bytes())
            && own(Key::Priority) == Some(&[self.priority])
            && own(Key::MessageKey) == self.key.as_ref().map(std::slice::from_ref)
            && (message.subject() == self.subject.as_bytes() || is_dead())
    }

    pub fn due(&self) -> Timestamp {
        self.time.after(self.delay_ms)
    }

    fn digit(&self) -> u8 {
        (self.serial % 10) as u8
    }

    fn tag(&self) -> &str {
        self.subject.rsplit('/').next().unwrap()
    }
}

pub fn serial_of(message: Message<'_>) -> Serial {
    message.properties().header("serial").and_then(Value::as_integer).expect("a serial") as Serial
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Selection {
    #[default]
    All,
    TagX,
    HighDigits,
}

impl Selection {
    pub fn filter(self) -> Option<Filter> {
        match self {
            Self::All => None,
            Self::TagX => Some(Filter::Tags("x".into())),
            Self::HighDigits => Some(Filter::Sql("digit > 4".into())),
        }
    }
}

/// Which messages a route takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// `None` for the subjects.
    pub exchange: Option<&'static str>,
    /// An MQTT filter.
    pub filter: String,
    pub selection: Selection,
}

impl Pattern {
    pub fn subjects(filter: impl Into<String>, selection: Selection) -> Self {
        Self { exchange: None, filter: filter.into(), selection }
    }

    pub fn exchange(name: &'static str, filter: impl Into<String>) -> Self {
        Self { exchange: Some(name), filter: filter.into(), selection: Selection::All }
    }

    pub fn takes(&self, letter: &Letter) -> bool {
        let entered = match letter.address {
            Address::Exchange(name) => self.exchange.map(str::as_bytes) == Some(name),
            Address::Subjects | Address::Topic(_) => self.exchange.is_none(),
        };
        let selected = match self.selection {
            Selection::All => true,
            Selection::TagX => letter.tag() == "x",
            Selection::HighDigits => letter.digit() > 4,
        };
        entered && selected && self.matches(&letter.subject)
    }

    fn matches(&self, subject: &str) -> bool {
        let mut levels = subject.split('/');
        for wanted in self.filter.split('/') {
            match levels.next() {
                _ if wanted == "#" => return true,
                Some(level) if wanted == "+" || wanted == level => {}
                _ => return false,
            }
        }
        levels.next().is_none()
    }
}
