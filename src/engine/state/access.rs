//! Users with their grants, and the making and removal of virtual hosts.

use std::collections::BTreeMap;
use std::sync::Arc;

use braidmq_model::{ADMINISTRATOR, AccessKey, Allowance, Grant, Limit, PasswordHash, Secret};
use serde::{Deserialize, Serialize};

use super::{Bearer, Name, Session, SessionRecord, State, Vhost, VhostId};
use crate::store::Pages;

#[derive(Debug, Serialize, Deserialize)]
pub enum AccessRecord {
    PutUser {
        name: Name,
        password: Option<Arc<PasswordHash>>,
        tags: Vec<String>,
    },
    /// Removes a user that has no connections, with its sessions and access keys.
    RemoveUser(Name),
    /// Replaces a grant. An empty one is removed.
    PutGrant(Name, VhostId, Box<Grant>),
    /// Removes a virtual host that has no connections, with all that is in it.
    RemoveVhost(VhostId),
    AddKey(Box<(AccessKey, Secret)>),
    RemoveKey(Name),
    /// Sets or removes a rate limit or a quota.
    PutLimit(Bearer, Limit, Option<Allowance>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct User {
    pub password: Option<Arc<PasswordHash>>,
    pub tags: Vec<String>,
    pub grants: BTreeMap<VhostId, Grant>,
}

impl User {
    fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    pub fn is_administrator(&self) -> bool {
        self.has_tag(ADMINISTRATOR)
    }

    /// Whether it may see all virtual hosts, connections and sessions.
    pub fn monitors(&self) -> bool {
        self.is_administrator() || self.has_tag("monitoring")
    }
}

impl Vhost {
    /// A removed virtual host leaves its slot empty and nameless, since alarms and tasks may still
    /// hold its id.
    pub fn is_vacant(&self) -> bool {
        self.name.is_empty()
    }
}

impl State {
    /// Whether clients get in with no login. The last administrator is never removed, so this ends
    /// for good.
    pub fn is_open(&self) -> bool {
        self.users.is_empty()
    }

    pub(super) fn apply_access(&mut self, record: AccessRecord, pages: &mut Pages) {
        match record {
            AccessRecord::PutUser { name, password, tags } => {
                let user = self.users.entry(name).or_default();
                (user.password, user.tags) = (password, tags);
            }
            AccessRecord::RemoveUser(name) => {
                self.users.remove(&name);
                self.access_keys.retain(|_, (key, _)| *key.user != *name);
                self.quotas.remove_user(name.clone());
                let is_theirs =
                    |session: &Session| session.owner.as_ref().is_some_and(|it| it.user == name);
                self.discard_sessions(is_theirs, pages);
            }
            AccessRecord::PutGrant(name, vhost, grant) => {
                let grants = &mut self.users.get_mut(&name).expect("a user").grants;
                match *grant == Grant::default() {
                    true => grants.remove(&vhost),
                    false => grants.insert(vhost, *grant),
                };
            }
            AccessRecord::PutLimit(bearer, limit, to) => self.quotas.put(bearer, limit, to),
            AccessRecord::RemoveVhost(vhost) => self.remove_vhost(vhost, pages),
            AccessRecord::AddKey(new) => {
                _ = self.access_keys.insert(new.0.id.as_str().into(), *new)
            }
            AccessRecord::RemoveKey(id) => _ = self.access_keys.remove(&id),
        }
    }

    pub(super) fn add_vhost(&mut self, name: Name) {
        let vacant = self.vhosts.ids(Vhost::is_vacant).first().copied();
        let id = vacant.unwrap_or_else(|| self.vhosts.insert(Vhost::default()));
        self.vhosts[id].name = name;
        self.add_standard_exchanges(id);
    }

    fn remove_vhost(&mut self, vhost: VhostId, pages: &mut Pages) {
        self.discard_sessions(|session| session.vhost == vhost, pages);
        for id in self.topics.ids(|topic| topic.vhost == vhost) {
            self.remove_topic(id, pages);
        }
        self.remove_exchanges(self.exchanges.ids(|exchange| exchange.vhost == vhost));
        for id in self.producers.ids(|producer| producer.vhost == vhost) {
            self.producers.remove(id);
        }
        self.users.values_mut().for_each(|user| drop(user.grants.remove(&vhost)));
        self.quotas.remove_vhost(vhost);
        self.vhosts[vhost] = Vhost::default();
        self.edits.of(vhost).clear();
    }

    /// Ends sessions, and their wills with them.
    fn discard_sessions(&mut self, doomed: impl Fn(&Session) -> bool, pages: &mut Pages) {
        for id in self.sessions.ids(doomed) {
            self.apply_session(SessionRecord::DropWill(id), pages);
            self.apply_session(SessionRecord::End(id), pages);
        }
    }
}
