//! What each command needs. No match here has a catch-all, so a new request must be given a rule.

use braidmq_model::subject::DIRECT_REPLY_PREFIX;
use braidmq_model::{
    Address, Binding, BridgeRequest, ConnectionId, ConsumerRequest, Destination, Feed, Message,
    OversightRequest, Refusal, Request, Source, Subscribe, TopicRequest, TopologyRequest,
    TransactionRequest,
};

use crate::access::Action::{Configure, Read, Write};
use crate::access::Rights;
use crate::engine::Core;
use crate::engine::answer::Caller;
use crate::engine::state::{Transaction, VhostId};

/// What permissions call the delayed messages of a virtual host, and its undecided transactions.
pub(super) const TIMERS: &str = "$timers";
pub(super) const TRANSACTIONS: &str = "$transactions";

type Judged = Result<(), Refusal>;

impl Core {
    #[inline(always)]
    pub fn authorize_publish(&mut self, caller: Caller, message: Message<'_>) -> Judged {
        match self.connections[caller.connection].visitor.rights {
            None => Ok(()),
            Some(_) => self.may_publish(caller, message),
        }
    }

    fn may_publish(&mut self, caller: Caller, message: Message<'_>) -> Judged {
        let Some(rights) = &mut self.connections[caller.connection].visitor.rights else {
            return Ok(());
        };
        rights.publish(message)?;
        let Address::Topic(name) = message.address() else { return Ok(()) };
        self.judge(caller, |core, rights| {
            core.may_use_topic(rights, caller.vhost, &String::from_utf8_lossy(name))
        })
    }

    pub fn authorize(&mut self, caller: Caller, request: &Request) -> Judged {
        self.judge(caller, |core, rights| match request {
            Request::Topology(request) => core.may_arrange(rights, caller, request),
            Request::Consumer(request) => core.may_consume(rights, caller, request),
            Request::Topic(request) => core.may_tend(rights, caller.vhost, request),
            Request::Transaction(request) => core.may_transact(rights, caller.vhost, request),
            Request::Settings(request) => core.may_tune(rights, caller.vhost, request),
            Request::Oversight(
                OversightRequest::Browse { name, .. } | OversightRequest::Discard(name, _),
            ) => rights.on(Read, "queue", name),
            Request::Oversight(
                OversightRequest::Retained { filter, .. }
                | OversightRequest::RemoveRetained(filter),
            ) => rights.subscribe(filter),
            Request::Bridge(request) => {
                let name = match request {
                    BridgeRequest::Put(new) => &new.name,
                    BridgeRequest::Pause(name, _) | BridgeRequest::Delete(name) => name,
                };
                rights.on(Configure, "queue", &crate::bridge::buffer_name(name))
            }
            // These are judged where they are carried out.
            Request::Oversight(
                OversightRequest::Trace(_)
                | OversightRequest::Disconnect(..)
                | OversightRequest::EndSession(_),
            )
            | Request::Login(_)
            | Request::Access(_)
            | Request::Open { .. }
            | Request::OpenAsBridge { .. }
            | Request::Connect(_)
            | Request::Subscribe(_) => Ok(()),
            Request::Unsubscribe(_)
            | Request::OpenChannel
            | Request::CloseChannel
            | Request::Barrier => Ok(()),
        })
    }

    pub fn authorize_subscription(&mut self, caller: Caller, wanted: &Subscribe) -> Judged {
        self.judge(caller, |_, rights| may_subscribe(rights, &wanted.name, &wanted.feed))?;
        self.authorize_feed(caller, &wanted.feed)
    }

    /// Joining a group may make its topic, also when a session is resumed.
    pub fn authorize_feed(&mut self, caller: Caller, feed: &Feed) -> Judged {
        let Feed::Group { topic, .. } = feed else { return Ok(()) };
        self.judge(caller, |core, rights| core.may_use_topic(rights, caller.vhost, topic))
    }

    /// Whether a topic belongs in the caller's list.
    pub fn may_see_topic(&self, caller: Caller, name: &str) -> bool {
        let rights = self.connections[caller.connection].visitor.rights.as_ref();
        rights.is_none_or(|rights| rights.see("topic", name).is_ok())
    }

    /// Those who may be asked about a transaction, of the channels that answer for its group.
    pub fn checkers_for(&mut self, vhost: VhostId, id: &str) -> Vec<Caller> {
        let open = self.state.vhosts[vhost].transactions.open.get(id);
        let checkers = open.and_then(|open| self.checkers.get(&(vhost, open.group.clone())));
        let mut checkers = checkers.cloned().unwrap_or_default();
        checkers.retain(|&caller| {
            self.judge(caller, |core, rights| core.may_decide(rights, vhost, id)).is_ok()
        });
        checkers
    }

    /// The name under which a producer is kept, so that no user can take over another's.
    pub fn producer_key(&self, caller: Caller, id: &str) -> String {
        let identity = self.connections[caller.connection].visitor.identity.as_ref();
        identity.map_or_else(|| id.to_owned(), |identity| format!("{}\0{id}", identity.name))
    }

    #[inline]
    pub(super) fn judge(
        &mut self,
        caller: Caller,
        rule: impl FnOnce(&Self, &mut Rights) -> Judged,
    ) -> Judged {
        let id = caller.connection;
        let Some(mut rights) = self.connections[id].visitor.rights.take() else { return Ok(()) };
        let judged = rule(self, &mut rights);
        self.connections[id].visitor.rights = Some(rights);
        judged
    }

    /// As in RabbitMQ, the queue behind direct reply-to needs no permission.
    pub(super) fn is_own_reply_queue(&self, id: ConnectionId, vhost: VhostId, name: &str) -> bool {
        let owner = |&topic| self.state.topics[topic].work().and_then(|work| work.owner);
        name.starts_with(DIRECT_REPLY_PREFIX)
            && self.state.vhosts[vhost].topics.get(name).is_none_or(|it| owner(it) == Some(id))
    }

    fn may_arrange(
        &self,
        rights: &mut Rights,
        caller: Caller,
        request: &TopologyRequest,
    ) -> Judged {
        let is_for_replies = |name| self.is_own_reply_queue(caller.connection, caller.vhost, name);
        match request {
            TopologyRequest::DeclareExchange { name, settings: None } => {
                rights.see("exchange", name)
            }
            TopologyRequest::DeclareExchange { name, settings: Some(settings) } => {
                rights.on(Configure, "exchange", name)?;
                let Some(alternate) = &settings.alternate else { return Ok(()) };
                rights.on(Read, "exchange", name)?;
                rights.forward_to(alternate, None)
            }
            TopologyRequest::DeleteExchange { name, .. } => rights.on(Configure, "exchange", name),
            TopologyRequest::DeclareQueue { name, settings: None, .. } => {
                if name.starts_with(DIRECT_REPLY_PREFIX) {
                    Ok(())
                } else {
                    rights.see("queue", name)
                }
            }
            TopologyRequest::DeclareQueue { name, generated, settings: Some(settings) } => {
                if !(*generated && is_for_replies(name)) {
                    rights.on(Configure, "queue", name)?;
                }
                let Some(exchange) = &settings.dead_letter_exchange else { return Ok(()) };
                rights.on(Read, "queue", name)?;
                rights.forward_to(exchange, settings.dead_letter_subject.as_deref())
            }
            TopologyRequest::DeleteQueue { name, .. } if is_for_replies(name) => Ok(()),
            TopologyRequest::DeleteQueue { name, .. } => rights.on(Configure, "queue", name),
            TopologyRequest::Purge { name } => rights.on(Read, "queue", name),
            TopologyRequest::Bind(binding) | TopologyRequest::Unbind(binding) => {
                let Binding { source, destination, key, .. } = binding;
                match destination {
                    Destination::Queue(name) => rights.on(Write, "queue", name)?,
                    Destination::Exchange(name) => rights.forward_to(name, None)?,
                }
                rights.draw_from(source, key)
            }
        }
    }

    fn may_consume(&self, rights: &Rights, caller: Caller, request: &ConsumerRequest) -> Judged {
        match request {
            ConsumerRequest::Consume(consume) => match &consume.source {
                Source::Queue(name)
                    if self.is_own_reply_queue(caller.connection, caller.vhost, name) =>
                {
                    Ok(())
                }
                Source::Queue(name) => rights.on(Read, "queue", name),
                Source::Group { topic, .. } => {
                    rights.on(Read, "topic", topic)?;
                    self.may_use_topic(rights, caller.vhost, topic)
                }
            },
            ConsumerRequest::Get { queue, .. } => rights.on(Read, "queue", queue),
            ConsumerRequest::Cancel(_)
            | ConsumerRequest::Prefetch { .. }
            | ConsumerRequest::Recover
            | ConsumerRequest::Extend { .. }
            | ConsumerRequest::Hide { .. } => Ok(()),
        }
    }

    fn may_tend(&self, rights: &Rights, vhost: VhostId, request: &TopicRequest) -> Judged {
        match request {
            TopicRequest::PutTopic { name, settings, .. } => {
                may_make_topic(rights, name, settings.captures.as_deref())
            }
            TopicRequest::DeleteTopic(name) => rights.on(Configure, "topic", name),
            TopicRequest::Topics(None) => Ok(()),
            TopicRequest::Topics(Some(topic)) | TopicRequest::Groups { topic, .. } => {
                rights.see("topic", topic)
            }
            TopicRequest::PutGroup { name, .. } => {
                rights.on(Configure, "topic", &name.topic)?;
                self.may_use_topic(rights, vhost, &name.topic)
            }
            TopicRequest::DeleteGroup(name)
            | TopicRequest::Seek(name, _)
            | TopicRequest::Redrive(name, _) => rights.on(Configure, "topic", &name.topic),
            TopicRequest::Find { topic, .. } => rights.on(Read, "topic", topic),
            TopicRequest::Timers { .. } => rights.oversee(Read, TIMERS),
            TopicRequest::CancelTimer(_) => rights.oversee(Write, TIMERS),
        }
    }

    /// The first use of a topic makes it. A dead-letter topic captures nothing, and is the broker's.
    #[inline]
    pub(super) fn may_use_topic(&self, rights: &Rights, vhost: VhostId, name: &str) -> Judged {
        let exists = self.state.vhosts[vhost].topics.contains_key(name) || name.starts_with('$');
        if exists { Ok(()) } else { may_make_topic(rights, name, None) }
    }

    fn may_transact(
        &self,
        rights: &mut Rights,
        vhost: VhostId,
        request: &TransactionRequest,
    ) -> Judged {
        match request {
            TransactionRequest::Prepare(prepare) => {
                for consumed in &prepare.acknowledge {
                    rights.on(Read, "topic", &consumed.group.topic)?;
                }
                self.may_decide(rights, vhost, &prepare.id)
            }
            TransactionRequest::Decide { id, .. } | TransactionRequest::Show(id) => {
                self.may_decide(rights, vhost, id)
            }
            TransactionRequest::List { .. } => rights.oversee(Read, TRANSACTIONS),
            // What is staged was judged as it came, and checks are judged as they go out.
            TransactionRequest::OpenProducer { .. }
            | TransactionRequest::AnswerChecks { .. }
            | TransactionRequest::Commit
            | TransactionRequest::Rollback => Ok(()),
        }
    }

    /// A transaction is decided only by those who could have made it.
    fn may_decide(&self, rights: &mut Rights, vhost: VhostId, id: &str) -> Judged {
        let open = self.state.vhosts[vhost].transactions.open.get(id);
        let Some(Transaction { messages, claims, .. }) = open else { return Ok(()) };
        let mut heads = messages.iter().map(|staged| Message::new(&staged.head));
        let allowed = heads.all(|head| rights.publish(head).is_ok())
            && claims.iter().all(|claim| rights.on(Read, "topic", &claim.topic).is_ok());
        // The first refusal would name a subject that is not the caller's to know.
        if allowed { Ok(()) } else { Err(rights.denial(Write, "transaction", id.as_bytes())) }
    }
}

fn may_make_topic(rights: &Rights, name: &str, captures: Option<&[String]>) -> Judged {
    rights.on(Configure, "topic", name)?;
    match captures {
        Some(filters) => filters.iter().try_for_each(|filter| rights.subscribe(filter)),
        None => rights.subscribe(&format!("{name}/#")),
    }
}

/// `$queue/` and `$group/` are written as topics, so the subject rules have a say in them too.
pub(super) fn may_subscribe(rights: &Rights, name: &str, feed: &Feed) -> Judged {
    match feed {
        Feed::Subjects => rights.subscribe(name),
        Feed::Shared { filter } => rights.subscribe(filter),
        Feed::Queue(queue) => {
            rights.on(Read, "queue", queue)?;
            rights.pass_rules(&format!("$queue/{queue}"))
        }
        Feed::Group { topic, group } => {
            rights.on(Read, "topic", topic)?;
            rights.pass_rules(&format!("$group/{group}/{topic}"))
        }
    }
}
