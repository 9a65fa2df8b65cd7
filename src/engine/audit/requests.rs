//! Which requests the trail tells of, and what it shows of their objects before and after.
//!
//! What applications do all day is left out: declaring and binding always, and deleting queues,
//! purging, cancelling timers and deciding transactions unless it comes through the HTTP API.

use braidmq_model::{
    AccessRequest, Binding, ConnectionName, Destination, Grant, GrantName, GroupName,
    OversightRequest, PasswordChange, Request, TimerId, TopicRequest, TopologyRequest,
    TransactionRequest,
};
use serde_json::{Value, json};

use super::{Actor, Deed};
use crate::engine::answer::{Answer, Caller, Refusable};
use crate::engine::state::{Group, Name, VhostId};
use crate::engine::{Core, Stored};

const SET: &str = "set";
const DELETE: &str = "delete";

#[derive(Clone, Copy)]
enum Object<'a> {
    User(&'a str),
    AccessKey(&'a str),
    Vhost(&'a str),
    Permissions(&'a GrantName),
    SubjectRules(&'a GrantName),
    Exchange(&'a str),
    Binding(&'a Binding),
    Queue(&'a str),
    Topic(&'a str),
    Group(&'a GroupName),
    /// A group's place in its topic.
    Progress(&'a GroupName),
    Timer(TimerId),
    Transaction(&'a str),
    Connection(ConnectionName),
    Session(&'a str),
}

/// What is known before a request is carried out. It may end its caller's own connection.
pub struct Watch<'a> {
    actor: Actor,
    action: &'static str,
    object: Object<'a>,
    before: Value,
    changes_password: bool,
}

impl Core {
    /// Begins an entry, if the request is to have one.
    pub fn watch<'a>(&self, caller: Caller, request: &'a Request) -> Option<Watch<'a>> {
        let is_operator = self.is_api_call(caller.connection);
        let (action, object) =
            of_anyone(request).or_else(|| of_operator(request).filter(|_| is_operator))?;
        let before = self.picture(caller.vhost, object);
        if matches!(object, Object::Topic(_) | Object::Group(_)) && before.is_none() && !is_operator
        {
            return None;
        }
        let changes_password = matches!(
            request,
            Request::Access(AccessRequest::PutUser { name, password: PasswordChange::Set(new), .. })
                if self.state.users.get(&**name).is_some_and(|it| it.password.as_deref() != Some(new))
        );
        let (actor, before) = (self.actor(caller.connection), before.unwrap_or_default());
        Some(Watch { actor, action, object, before, changes_password })
    }

    /// Writes the entry, unless the request was refused or changed nothing. The reply waits for it.
    pub fn conclude(
        &mut self,
        vhost: VhostId,
        watch: Watch<'_>,
        answer: &mut Refusable<Answer>,
    ) -> Stored {
        let Ok(answer) = answer else { return Ok(()) };
        let Watch { actor, action, object, before, changes_password } = watch;
        let mut after = self.picture(vhost, object).unwrap_or_default();
        if changes_password {
            after["password_changed"] = true.into();
        }
        if before == after && [SET, DELETE].contains(&action) {
            return Ok(());
        }
        let (kind, vhost, name) = object.name(&self.state.vhosts[vhost].name);
        self.audit(actor, Deed { kind, action, vhost, name, before, after })?;
        if let Answer::Reply(_, wait) = answer {
            *wait = self.journal.last.max(*wait);
        }
        Ok(())
    }

    /// What the trail shows of an object, if that exists.
    fn picture(&self, vhost: VhostId, object: Object<'_>) -> Option<Value> {
        let (state, names) = (&self.state, &self.state.vhosts[vhost]);
        Some(match object {
            Object::User(name) => {
                let user = state.users.get(name)?;
                json!({ "tags": user.tags, "has_password": user.password.is_some() })
            }
            Object::AccessKey(id) => json!(state.access_keys.get(id)?.0),
            Object::Vhost(name) => {
                json!({ "queues_and_topics": state.vhosts[state.vhost_named(name)?].topics.len() })
            }
            Object::Permissions(name) => json!(self.grant_named(name)?.permissions),
            Object::SubjectRules(name) => json!(self.grant_named(name)?.subject_rules),
            Object::Exchange(name) => {
                json!(state.exchanges[*names.exchanges.get(name)?].settings.declared())
            }
            Object::Binding(binding) => {
                self.is_bound(vhost, binding).then_some(())?;
                json!({ "routing_key": braidmq_model::subject::swapped(&binding.key) })
            }
            Object::Queue(name) | Object::Topic(name) => {
                let id = *names.topics.get(name)?;
                let settings = match state.topics[id].work() {
                    Some(work) => json!(work.settings.declared()),
                    None => json!(state.topics[id].stream()?.settings.declared()),
                };
                json!({ "settings": settings, "messages": self.occupancy(id).0 })
            }
            Object::Group(name) => {
                let group = &state.groups[self.named_group_of(vhost, name).ok()?];
                json!({ "settings": group.named()?.settings.declared() })
            }
            Object::Progress(name) => {
                let id = self.named_group_of(vhost, name).ok()?;
                let Group { lanes, .. } = &state.groups[id];
                let floors: Vec<_> = lanes.iter().map(|lane| lane.settled.floor()).collect();
                json!({ "offsets": floors, "lag": self.group_info(id).lag })
            }
            Object::Timer(_) => return None,
            Object::Transaction(id) => {
                json!({ "messages": names.transactions.open.get(id)?.messages.len() })
            }
            Object::Connection(name) => {
                let connection = self.is_connected(name).then(|| &self.connections[name.id])?;
                connection.vhost?;
                let Actor { user, address } = self.actor(name.id);
                let client_id = connection.session.map(|id| &state.sessions[id].client_id);
                json!({ "user": user, "address": address, "client_id": client_id })
            }
            Object::Session(client_id) => {
                let session = &state.sessions[*names.sessions.get(client_id)?];
                let user = session.owner.as_ref().map(|owner| &owner.name);
                json!({ "user": user, "subscriptions": session.subscriptions })
            }
        })
    }

    fn grant_named(&self, name: &GrantName) -> Option<&Grant> {
        self.state.users.get(&*name.user)?.grants.get(&self.state.vhost_named(&name.vhost)?)
    }
}

impl Object<'_> {
    /// Its kind, virtual host and name, for a caller that is in `here`.
    fn name(self, here: &Name) -> (&'static str, Option<Name>, String) {
        let in_vhost = |kind, vhost: &str, name: &str| (kind, Some(vhost.into()), name.to_owned());
        match self {
            Self::User(name) => ("user", None, name.to_owned()),
            Self::AccessKey(id) => ("access-key", None, id.to_owned()),
            Self::Vhost(name) => in_vhost("vhost", name, name),
            Self::Permissions(name) => in_vhost("permissions", &name.vhost, &name.user),
            Self::SubjectRules(name) => in_vhost("subject-rules", &name.vhost, &name.user),
            Self::Exchange(name) => in_vhost("exchange", here, name),
            Self::Binding(Binding { source, destination, .. }) => {
                let (Destination::Queue(to) | Destination::Exchange(to)) = destination;
                in_vhost("binding", here, &format!("{source} -> {to}"))
            }
            Self::Queue(name) => in_vhost("queue", here, name),
            Self::Topic(name) => in_vhost("topic", here, name),
            Self::Group(name) | Self::Progress(name) => {
                in_vhost("group", here, &format!("{}/{}", name.topic, name.group))
            }
            Self::Timer(id) => in_vhost("timer", here, &format!("{}-{}", id.due.0, id.message.0)),
            Self::Transaction(id) => in_vhost("transaction", here, id),
            Self::Connection(name) => in_vhost("connection", here, &name.to_string()),
            Self::Session(client_id) => in_vhost("session", here, client_id),
        }
    }
}

fn of_anyone(request: &Request) -> Option<(&'static str, Object<'_>)> {
    Some(match request {
        Request::Access(request) => match request {
            AccessRequest::PutUser { name, .. } => (SET, Object::User(name)),
            AccessRequest::DeleteUser(name) => (DELETE, Object::User(name)),
            AccessRequest::AddAccessKey(key, _) => (SET, Object::AccessKey(&key.id)),
            AccessRequest::DeleteAccessKey(id) => (DELETE, Object::AccessKey(id)),
            AccessRequest::PutVhost(name) => (SET, Object::Vhost(name)),
            AccessRequest::DeleteVhost(name) => (DELETE, Object::Vhost(name)),
            AccessRequest::PutPermissions(name, _) => (SET, Object::Permissions(name)),
            AccessRequest::DeletePermissions(name) => (DELETE, Object::Permissions(name)),
            AccessRequest::PutSubjectRules(name, _) => (SET, Object::SubjectRules(name)),
            AccessRequest::DeleteSubjectRules(name) => (DELETE, Object::SubjectRules(name)),
            _ => return None,
        },
        Request::Topic(request) => match request {
            TopicRequest::PutTopic { name, .. } => (SET, Object::Topic(name)),
            TopicRequest::DeleteTopic(name) => (DELETE, Object::Topic(name)),
            TopicRequest::PutGroup { name, .. } => (SET, Object::Group(name)),
            TopicRequest::DeleteGroup(name) => (DELETE, Object::Group(name)),
            TopicRequest::Seek(name, _) => ("seek", Object::Progress(name)),
            TopicRequest::Redrive(name, _) => ("redrive", Object::Progress(name)),
            _ => return None,
        },
        Request::Oversight(OversightRequest::Disconnect(name, _)) => {
            ("close", Object::Connection(*name))
        }
        Request::Oversight(OversightRequest::EndSession(id)) => (DELETE, Object::Session(id)),
        _ => return None,
    })
}

fn of_operator(request: &Request) -> Option<(&'static str, Object<'_>)> {
    Some(match request {
        Request::Topology(request) => match request {
            TopologyRequest::DeleteExchange { name, .. } => (DELETE, Object::Exchange(name)),
            TopologyRequest::DeleteQueue { name, .. } => (DELETE, Object::Queue(name)),
            TopologyRequest::Purge { name } => ("purge", Object::Queue(name)),
            TopologyRequest::Unbind(binding) => (DELETE, Object::Binding(binding)),
            _ => return None,
        },
        Request::Topic(TopicRequest::CancelTimer(id)) => ("cancel", Object::Timer(*id)),
        Request::Transaction(TransactionRequest::Decide { id, commit }) => {
            (if *commit { "commit" } else { "rollback" }, Object::Transaction(id))
        }
        _ => return None,
    })
}
