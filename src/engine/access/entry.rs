//! Entering a virtual host or a session, and staying there after a change of grants.

use std::sync::Arc;

use braidmq_model::{Connect, ConnectionId, Message, RefusalKind};

use super::guard::may_subscribe;
use crate::access::{Action, Identity, Rights};
use crate::engine::answer::{Refusable, refuse};
use crate::engine::state::{Reading, SessionId, SubscriptionId, VhostId};
use crate::engine::{Core, Stored};

/// Why a connection ends after a change of grants.
const WITHDRAWN: &str = "a permission that the connection uses was withdrawn";

impl Core {
    /// What limits `identity` in a virtual host, or an error if it may not enter.
    fn rights_of(
        &mut self,
        identity: &Identity,
        vhost: VhostId,
        client_id: &str,
    ) -> Result<Option<Box<Rights>>, ()> {
        let grant = self.state.users.get(&identity.user).and_then(|user| user.grants.get(&vhost));
        let grant = grant.ok_or(())?;
        let (permissions, rules) = (grant.permissions.as_ref(), grant.subject_rules.as_deref());
        let names = [&identity.name, &self.state.vhosts[vhost].name];
        Ok(Rights::limit(names, client_id, permissions.ok_or(())?, rules, &mut self.gate.patterns))
    }

    /// Gives a connection its rights in a virtual host, if it may enter it, and the session too.
    pub fn authorize_entry(
        &mut self,
        id: ConnectionId,
        vhost: &str,
        connect: Option<&Connect>,
    ) -> Refusable<VhostId> {
        if self.state.is_open() {
            return Ok(self.vhost(vhost)?);
        }
        let found = self.state.vhost_named(vhost);
        let identity = self.identity_of(id)?;
        let client_id = connect.map_or("", |connect| &connect.client_id);
        let rights = found.and_then(|found| self.rights_of(&identity, found, client_id).ok());
        let (Some(found), Some(mut rights)) = (found, rights) else {
            let text = format!("access to vhost '{vhost}' refused for user '{}'", identity.name);
            return refuse(RefusalKind::Denied, text);
        };
        if let Some(connect) = connect {
            let session = self.state.vhosts[found].sessions.get(client_id);
            let owner = session.and_then(|&session| self.state.sessions[session].owner.as_ref());
            if owner.is_some_and(|owner| owner.name != identity.name) {
                return refuse(RefusalKind::Denied, "the client id belongs to another user");
            }
            if let (Some(rights), Some(will)) = (&mut rights, &connect.will) {
                rights.publish(Message::new(&will.message))?;
            }
        }
        self.connections[id].visitor.rights = rights;
        Ok(found)
    }

    /// Who a connection is, outside open mode. One that has not logged in may have a certificate.
    pub(super) fn identity_of(&mut self, id: ConnectionId) -> Refusable<Arc<Identity>> {
        if self.connections[id].visitor.identity.is_none() {
            self.log_in_by_certificate(id)?;
        }
        Ok(self.connections[id].visitor.identity.clone().expect("a login that succeeded"))
    }

    /// Whether the owner of a session may still publish its will.
    pub fn may_publish_will(&mut self, id: SessionId, will: Message<'_>) -> bool {
        let session = &self.state.sessions[id];
        let Some(owner) = session.owner.clone() else { return true };
        let rights = self.rights_of(&owner, session.vhost, &session.client_id.clone());
        rights.is_ok_and(|rights| rights.is_none_or(|mut rights| rights.publish(will).is_ok()))
    }

    /// The subscriptions of a connection's session that its rights do not allow.
    pub fn forbidden_subscriptions(&self, id: ConnectionId) -> Vec<SubscriptionId> {
        let connection = &self.connections[id];
        let (Some(rights), Some(session)) = (&connection.visitor.rights, connection.session) else {
            return Vec::new();
        };
        let mut subscriptions = self.state.subscriptions_of(session).to_vec();
        subscriptions.retain(|&each| {
            let subscription = &self.state.subscriptions[each];
            let judged = match &subscription.reading {
                Reading::Named(named) => may_subscribe(rights, &subscription.name, &named.0),
                Reading::Own { topic, .. } | Reading::Share(topic) => {
                    let filters = self.state.topics[*topic].captures();
                    filters.iter().try_for_each(|filter| rights.subscribe(filter))
                }
            };
            judged.is_err()
        });
        subscriptions
    }

    /// Brings a user's connections to a virtual host in line with its grant there.
    pub(super) fn review_grant(&mut self, user: &str, vhost: VhostId) -> Stored {
        let affected = self.connections.ids(|connection| {
            let identity = connection.visitor.identity.as_ref();
            connection.vhost == Some(vhost) && identity.is_some_and(|it| *it.user == *user)
        });
        for id in affected {
            let connection = &self.connections[id];
            let Some(identity) = connection.visitor.identity.clone() else { continue };
            let client_id = connection.session.map(|it| self.state.sessions[it].client_id.clone());
            let rights = self.rights_of(&identity, vhost, &client_id.unwrap_or_default());
            let may_stay = rights.is_ok_and(|rights| {
                self.connections[id].visitor.rights = rights;
                self.forbidden_subscriptions(id).is_empty()
                    && self.may_keep_consuming(id)
                    && self.may_keep_bridging(id)
            });
            if !may_stay {
                self.revoke_login(id, RefusalKind::Denied, WITHDRAWN)?;
            }
        }
        Ok(())
    }

    fn may_keep_consuming(&self, id: ConnectionId) -> bool {
        let connection = &self.connections[id];
        let Some(rights) = &connection.visitor.rights else { return true };
        let members = connection.channels().flat_map(|channel| channel.consumers.values());
        members.filter_map(|&member| self.members[member].group).all(|group| {
            let topic = &self.state.topics[self.state.groups[group].topic];
            self.is_own_reply_queue(id, topic.vhost, &topic.name)
                || rights.on(Action::Read, "queue", &topic.name).is_ok()
        })
    }
}
