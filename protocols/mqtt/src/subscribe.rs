//! SUBSCRIBE and UNSUBSCRIBE, and their answers (3.8 to 3.11).
//!
//! A packet that breaks a rule changes nothing. Otherwise each filter gets its own code, in order,
//! whether the front-end or the engine decided it (MQTT-3.9.3-1).

use braidmq_model::{
    Feed, Qos, Refusal, Reply, Request, SendRetained, Subscribe, SubscriptionOptions, Turn,
};

use crate::connection::{Awaited, Connection};
use crate::fault::{Fault, Reason, Result};
use crate::limits::{FILTERS, SELECTOR_BYTES};
use crate::peer::Peer;
use crate::properties::{Block, Id, Ids, user};
use crate::topic;
use crate::wire::{Reader, kind};

/// A SUBACK or UNSUBACK in the making.
#[derive(Debug)]
pub(crate) struct Verdicts {
    kind: u8,
    id: u16,
    /// A code for each filter. Those that are not failures await the engine's word.
    codes: Vec<u8>,
    /// The cause of one failure, or empty.
    why: String,
}

impl Verdicts {
    fn new(kind: u8, id: u16) -> Box<Self> {
        Box::new(Self { kind, id, codes: Vec::new(), why: String::new() })
    }

    /// Adds a filter's code.
    fn push(&mut self, code: u8) -> Result<()> {
        if self.codes.len() == FILTERS {
            let text = format!("the packet has more than {FILTERS} filters");
            return Err(Fault::new(Reason::QUOTA_EXCEEDED, text));
        }
        self.codes.push(code);
        Ok(())
    }

    fn refuse(&mut self, index: usize, fault: Fault) {
        self.codes[index] = fault.reason.0;
        if self.why.is_empty() {
            self.why = format!("filter {}: {}", index + 1, fault.text);
        }
    }

    /// Completes the answer with the engine's reply, and writes it.
    pub fn put(
        mut self,
        reply: &std::result::Result<Reply, Refusal>,
        peer: Peer,
        out: &mut Vec<u8>,
    ) {
        let mut asked = 0;
        for index in 0..self.codes.len() {
            if Reason(self.codes[index]).is_failure() {
                continue;
            }
            let refusal = match reply {
                Err(refusal) => Some(refusal),
                Ok(Reply::Subscribed(results)) => results[asked].as_ref().err(),
                Ok(Reply::Unsubscribed(existed)) if !existed[asked] => {
                    self.codes[index] = Reason::NO_SUBSCRIPTION_EXISTED.0;
                    None
                }
                Ok(_) => None,
            };
            if let Some(refusal) = refusal {
                let mut fault = Fault::refused(refusal, Reason::TOPIC_FILTER_INVALID);
                if self.kind == kind::UNSUBACK && fault.reason == Reason::QUOTA_EXCEEDED {
                    fault.reason = Reason::IMPLEMENTATION_SPECIFIC; // 3.11.3 has no such code.
                }
                self.refuse(index, fault);
            }
            asked += 1;
        }
        // Before version 5, SUBACK has one failure code and UNSUBACK has no codes.
        match self.kind {
            _ if peer.is_v5() => {}
            kind::UNSUBACK => self.codes.clear(),
            _ => self.codes.iter_mut().for_each(|code| *code = Reason::UNSPECIFIED.0.min(*code)),
        }
        peer.put_explained(self.kind, &self.id.to_be_bytes(), &self.why, &self.codes, out);
    }
}

impl Connection {
    pub(crate) fn receive_subscribe(
        &mut self,
        mut reader: Reader<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        let mut verdicts = Verdicts::new(kind::SUBACK, reader.packet_id()?);
        let properties =
            self.peer.properties(&mut reader, Ids::USER.and(Id::SubscriptionIdentifier))?;
        let identifier = properties.number(Id::SubscriptionIdentifier).unwrap_or(0);
        let selector = selector(properties);
        require_filter(reader)?;

        let mut subscriptions = Vec::new();
        while !reader.is_empty() {
            let name = topic::read_filter(&mut reader)?;
            let (mut options, retained) = self.read_options(reader.byte()?, identifier)?;
            let feed = match topic::shared_filter(name)? {
                // MQTT-3.8.3-4
                Some(_) if options.no_local => {
                    return Err(Fault::protocol("a shared subscription has No Local"));
                }
                Some(filter) => Ok(Feed::Shared { filter: filter.to_owned() }),
                None => topic::feed(name),
            };
            verdicts.push(options.qos as u8)?;
            let subscription = feed.and_then(|feed| {
                if feed == Feed::Subjects && self.peer.is_bridge {
                    (options.no_local, options.retain_as_published) = (true, true);
                } else if feed != Feed::Subjects && options.no_local {
                    let text = "$queue/ and $group/ are shared, and so cannot have No Local";
                    return Err(Fault::new(Reason::IMPLEMENTATION_SPECIFIC, text));
                }
                let selector = selector.clone()?;
                if selector.map_or(0, str::len) * (subscriptions.len() + 1) > SELECTOR_BYTES {
                    let text = "x-filter is too long for so many filters in one packet";
                    return Err(Fault::new(Reason::QUOTA_EXCEEDED, text));
                }
                let selector = selector.map(str::to_owned);
                Ok(Subscribe { name: name.to_owned(), feed, options, retained, selector })
            });
            match subscription {
                Ok(subscription) => subscriptions.push(subscription),
                Err(fault) => verdicts.refuse(verdicts.codes.len() - 1, fault),
            }
        }
        let request = match subscriptions.len() {
            0 => Request::Barrier,
            _ => Request::Subscribe(subscriptions),
        };
        self.ask(request, Awaited::Verdicts(verdicts), turn);
        Ok(())
    }

    /// Reads Subscription Options (3.8.3.1).
    fn read_options(
        &self,
        byte: u8,
        identifier: u32,
    ) -> Result<(SubscriptionOptions, SendRetained)> {
        let reserved = if self.peer.is_v5() { 0b1100_0000 } else { 0b1111_1100 };
        if byte & reserved != 0 {
            return Err(Fault::malformed("a subscription has a reserved option set"));
        }
        let options = SubscriptionOptions {
            qos: Qos::from_level(byte & 3).ok_or_else(|| Fault::protocol("Maximum QoS is 3"))?,
            no_local: byte & 0b0100 != 0,
            retain_as_published: byte & 0b1000 != 0,
            identifier,
        };
        let retained = match byte >> 4 {
            0 => SendRetained::Always,
            1 => SendRetained::IfNew,
            2 => SendRetained::Never,
            _ => return Err(Fault::protocol("Retain Handling is 3")),
        };
        Ok((options, retained))
    }

    pub(crate) fn receive_unsubscribe(
        &mut self,
        mut reader: Reader<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        let mut verdicts = Verdicts::new(kind::UNSUBACK, reader.packet_id()?);
        self.peer.properties(&mut reader, Ids::USER)?;
        require_filter(reader)?;
        let mut names = Vec::new();
        while !reader.is_empty() {
            names.push(topic::read_filter(&mut reader)?.to_owned());
            verdicts.push(Reason::SUCCESS.0)?;
        }
        self.ask(Request::Unsubscribe(names), Awaited::Verdicts(verdicts), turn);
        Ok(())
    }
}

/// MQTT-3.8.3-2, MQTT-3.10.3-2.
fn require_filter(payload: Reader<'_>) -> Result<()> {
    if payload.is_empty() { Err(Fault::protocol("the packet has no topic filter")) } else { Ok(()) }
}

/// The condition in `x-filter`. An error refuses each of the packet's subscriptions.
fn selector(properties: Block<'_>) -> Result<Option<&str>> {
    let mut values = properties.user_values(user::FILTER);
    match (values.next(), values.next()) {
        (first, None) => Ok(first.and_then(|value| str::from_utf8(value).ok())),
        _ => Err(Fault::new(Reason::IMPLEMENTATION_SPECIFIC, "x-filter is given twice")),
    }
}
