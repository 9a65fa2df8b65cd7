//! A channel's consumers.
//!
//! A tag is free again as soon as its `basic.cancel` is read. The consumer's number is free only
//! once the engine has answered, because deliveries may still be on their way.

use std::collections::HashMap;
use std::sync::Arc;

use amq_protocol::protocol::basic;
use braidmq_model::{
    Consume, ConsumerId, ConsumerRequest, QueueSettings, Request, Source, TopologyRequest, Turn,
};

use super::{Answer, Ask, Channel, DONE, Link};
use crate::arguments::ConsumerArguments;
use crate::fault::{Code, Fault};
use crate::limits;
use crate::method::MethodId;
use crate::names::{REPLY_QUEUE_PREFIX, REPLY_TO};

pub(super) struct Consumer {
    pub tag: Arc<str>,
    /// Whether its deliveries carry `x-stream-offset`.
    pub shows_offsets: bool,
}

#[derive(Default)]
pub(super) struct Consumers {
    by_id: Vec<Option<Consumer>>,
    free: Vec<ConsumerId>,
    /// Those that the client has not cancelled.
    by_tag: HashMap<Arc<str>, ConsumerId>,
    /// The direct reply-to consumer and its queue.
    replies: Option<(ConsumerId, String)>,
}

impl Consumers {
    #[inline]
    pub fn get(&mut self, id: ConsumerId) -> Option<&mut Consumer> {
        self.by_id.get_mut(id.0 as usize)?.as_mut()
    }

    #[inline]
    pub fn reply_queue(&self) -> Option<&str> {
        self.replies.as_ref().map(|(_, queue)| queue.as_str())
    }

    fn add(&mut self, consumer: Consumer) -> ConsumerId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.by_id.push(None);
            ConsumerId(self.by_id.len() as u32 - 1)
        });
        self.by_tag.insert(consumer.tag.clone(), id);
        self.by_id[id.0 as usize] = Some(consumer);
        id
    }

    fn release_tag(&mut self, tag: &str) -> Option<ConsumerId> {
        let id = self.by_tag.remove(tag)?;
        self.replies.take_if(|(consumer, _)| *consumer == id);
        Some(id)
    }

    pub fn release_id(&mut self, id: ConsumerId) {
        self.by_id[id.0 as usize] = None;
        self.free.push(id);
    }

    /// Forgets a consumer that the engine has ended, and returns its tag. One that the client is
    /// cancelling too is left to that request.
    pub fn end(&mut self, id: ConsumerId) -> Option<Arc<str>> {
        let tag = self.get(id)?.tag.clone();
        (self.by_tag.get(&tag) == Some(&id)).then(|| {
            self.release_tag(&tag);
            self.release_id(id);
            tag
        })
    }
}

impl Channel {
    pub(super) fn consume(
        &mut self,
        method: MethodId,
        consume: &basic::Consume,
        link: &mut Link,
        turn: &mut Turn<'_>,
    ) -> Result<Ask, Fault> {
        let mut queue = self.queue_name(&consume.queue)?;
        let tag = match consume.consumer_tag.as_str() {
            "" => link.names.name("amq.ctag-"),
            tag => tag.to_owned(),
        };
        if self.consumers.by_tag.contains_key(tag.as_str()) {
            let text = format!("attempt to reuse consumer tag '{tag}'");
            return Err(Fault::new(Code::NotAllowed, text));
        }
        if self.consumers.by_tag.len() >= limits::CONSUMERS {
            let text = format!("channel {} has {} consumers already", self.id.0, limits::CONSUMERS);
            return Err(Fault::precondition(text));
        }
        let ConsumerArguments { priority, filter, start } =
            ConsumerArguments::parse(&consume.arguments, &queue, turn.now)?;

        let takes_replies = queue == REPLY_TO;
        if takes_replies {
            if !consume.no_ack {
                return Err(Fault::precondition("reply consumer cannot acknowledge"));
            }
            if self.consumers.replies.is_some() {
                return Err(Fault::precondition("reply consumer already set"));
            }
            queue = link.names.name(REPLY_QUEUE_PREFIX);
            self.ask(method, declare_reply_queue(queue.clone()), link, turn);
        }
        let id = self.consumers.add(Consumer { tag: tag.into(), shows_offsets: start.is_some() });
        if takes_replies {
            self.consumers.replies = Some((id, queue.clone()));
        }
        let request = ConsumerRequest::Consume(Consume {
            id,
            source: Source::Queue(queue.clone()),
            no_ack: consume.no_ack,
            exclusive: consume.exclusive,
            priority,
            filter,
            start,
        });
        let answer = Answer::Consuming { id, queue };
        Ok(Ask::new(Request::Consumer(request), answer).nowait(consume.nowait))
    }

    pub(super) fn cancel(&mut self, cancel: basic::Cancel) -> Ask {
        let tag = String::from(cancel.consumer_tag);
        let id = self.consumers.release_tag(&tag);
        let request = id.map(ConsumerRequest::Cancel).map_or(Request::Barrier, Request::Consumer);
        Ask::new(request, Answer::Cancelled { id, tag }).nowait(cancel.nowait)
    }
}

fn declare_reply_queue(name: String) -> Ask {
    let settings = Some(QueueSettings { exclusive: true, auto_delete: true, ..Default::default() });
    let declare = TopologyRequest::DeclareQueue { name, generated: true, settings };
    Ask::new(Request::Topology(declare), DONE).nowait(true)
}
