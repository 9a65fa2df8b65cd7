//! The methods of classes `exchange` and `queue`.

use amq_protocol::protocol::{exchange, queue};
use amq_protocol::types::{FieldTable, ShortString};
use braidmq_model::{
    Binding, ChannelId, Destination, QueueKind, Request, TopologyRequest, Turn, subject,
};

use super::{Answer, Ask, Channel, DONE, Link};
use crate::arguments::{binding_arguments, exchange_settings, queue_settings};
use crate::fault::{Code, Fault};
use crate::method::Method;
use crate::names::{REPLY_QUEUE_PREFIX, REPLY_TO, resource};

pub(super) fn exchange_method(
    method: Method<'_>,
    parsed: exchange::AMQPMethod,
) -> Result<Ask, Fault> {
    use exchange::AMQPMethod::{Bind, Declare, Delete, Unbind};
    let (request, nowait) = match parsed {
        Declare(declare) => {
            let name = resource(&declare.exchange);
            let settings = (!declare.passive).then(|| exchange_settings(&declare)).transpose()?;
            (TopologyRequest::DeclareExchange { name, settings }, declare.nowait)
        }
        Delete(exchange::Delete { exchange, if_unused, nowait }) => {
            (TopologyRequest::DeleteExchange { name: resource(&exchange), if_unused }, nowait)
        }
        Bind(bind) => {
            let to = Destination::Exchange(resource(&bind.destination));
            let binding = binding(&bind.source, to, bind.routing_key.as_str(), &bind.arguments)?;
            (TopologyRequest::Bind(binding), bind.nowait)
        }
        Unbind(bind) => {
            let to = Destination::Exchange(resource(&bind.destination));
            let binding = binding(&bind.source, to, bind.routing_key.as_str(), &bind.arguments)?;
            (TopologyRequest::Unbind(binding), bind.nowait)
        }
        _ => return Err(method.out_of_place()),
    };
    Ok(Ask::new(Request::Topology(request), DONE).nowait(nowait))
}

impl Channel {
    pub(super) fn queue_method(
        &mut self,
        method: Method<'_>,
        parsed: queue::AMQPMethod,
        link: &mut Link,
        turn: &mut Turn<'_>,
    ) -> Result<Ask, Fault> {
        use queue::AMQPMethod::{Bind, Declare, Delete, Purge, Unbind};
        let (request, answer, nowait) = match parsed {
            Declare(declare) => {
                return Ok(self.declare_queue(&declare, link, turn)?.nowait(declare.nowait));
            }
            Bind(queue::Bind { queue, exchange, routing_key, nowait, arguments }) => {
                let binding = self.queue_binding(&queue, &exchange, &routing_key, &arguments)?;
                (TopologyRequest::Bind(binding), DONE, nowait)
            }
            Unbind(queue::Unbind { queue, exchange, routing_key, arguments }) => {
                let binding = self.queue_binding(&queue, &exchange, &routing_key, &arguments)?;
                (TopologyRequest::Unbind(binding), DONE, false)
            }
            Purge(queue::Purge { queue, nowait }) => {
                (TopologyRequest::Purge { name: self.queue_name(&queue)? }, Answer::Count, nowait)
            }
            Delete(queue::Delete { queue, if_unused, if_empty, nowait }) => {
                let name = self.queue_name(&queue)?;
                link.streams.remove(&name);
                (TopologyRequest::DeleteQueue { name, if_unused, if_empty }, Answer::Count, nowait)
            }
            _ => return Err(method.out_of_place()),
        };
        Ok(Ask::new(Request::Topology(request), answer).nowait(nowait))
    }

    /// The queue that `name` stands for: if it is empty, the one declared last (`queue-name`).
    pub(super) fn queue_name(&self, name: &ShortString) -> Result<String, Fault> {
        if !name.is_empty() {
            return Ok(resource(name));
        }
        let missing = || Fault::new(Code::NotFound, "no previously declared queue");
        self.last_queue.clone().ok_or_else(missing)
    }

    fn declare_queue(
        &mut self,
        declare: &queue::Declare,
        link: &mut Link,
        turn: &mut Turn<'_>,
    ) -> Result<Ask, Fault> {
        let mut name = resource(&declare.queue);
        let probed = name.starts_with(REPLY_QUEUE_PREFIX);
        if probed {
            // A responder asks whether its caller is still there. The queue is another
            // connection's, so the question goes where a refusal closes nothing.
            let name = name.clone();
            let probe = TopologyRequest::DeclareQueue { name, generated: false, settings: None };
            turn.request(ChannelId::CONNECTION, Request::Topology(probe));
            link.probes += 1;
        }
        if probed || name == REPLY_TO {
            return Ok(Ask::in_order(Answer::ReplyQueue { name, probed }));
        }

        let generated = name.is_empty() && !declare.passive;
        if generated {
            name = link.names.name("amq.gen-");
        }
        let settings = (!declare.passive).then(|| queue_settings(declare, &name)).transpose()?;
        let stream = settings.as_ref().map(|given| matches!(given.kind, QueueKind::Stream(_)));
        self.last_queue = Some(name.clone());
        let request = TopologyRequest::DeclareQueue { name: name.clone(), generated, settings };
        Ok(Ask::new(Request::Topology(request), Answer::Declared { name, stream }))
    }

    fn queue_binding(
        &self,
        queue: &ShortString,
        exchange: &ShortString,
        key: &ShortString,
        arguments: &FieldTable,
    ) -> Result<Binding, Fault> {
        let name = self.queue_name(queue)?;
        // With neither a queue nor a key, the last queue's name is the key too (`queue.bind`).
        let key = if queue.is_empty() && key.is_empty() { name.as_str() } else { key.as_str() };
        binding(exchange, Destination::Queue(name.clone()), key, arguments)
    }
}

fn binding(
    source: &ShortString,
    destination: Destination,
    key: &str,
    arguments: &FieldTable,
) -> Result<Binding, Fault> {
    let source = resource(source);
    let arguments = binding_arguments(arguments, &source)?;
    Ok(Binding { source, destination, key: subject::swapped(key), arguments })
}
