//! Putting, listing and deleting users, virtual hosts, permissions and subject rules.

use std::ops::Bound;
use std::sync::Arc;

use braidmq_model::{
    ADMINISTRATOR, AccessRequest, Grant, GrantName, PasswordChange, PasswordHash, Permissions,
    Refusal, RefusalKind, Reply, UserInfo,
};
use serde_json::{Value, json};

use crate::access::{Identity, check_rule, password};
use crate::engine::answer::{Answer, Caller, Refusable, invalid, refuse};
use crate::engine::audit::{Actor, Deed};
use crate::engine::connections::Connection;
use crate::engine::outbox::OPEN_BATCH;
use crate::engine::state::{AccessRecord, Name, Record, User, VhostId};
use crate::engine::{Core, Stored, limits};

const NAME_BYTES: usize = 255;

impl Core {
    pub fn access_request(&mut self, caller: Caller, request: &AccessRequest) -> Refusable<Answer> {
        let asker = match self.state.is_open() {
            true => None,
            false => Some(self.identity_of(caller.connection)?.user.clone()),
        };
        let asker = asker.map(|name| self.user(&name)).transpose()?;
        if *request != AccessRequest::Vhosts && asker.is_some_and(|it| !it.is_administrator()) {
            return refuse(RefusalKind::Denied, format!("only an {ADMINISTRATOR} may do that"));
        }
        let reply = match request {
            AccessRequest::PutUser { name, password, tags } => {
                return self.put_user(caller, name, password, tags);
            }
            AccessRequest::DeleteUser(name) => return self.delete_user(caller, name),
            AccessRequest::User(name) => Reply::Users(vec![self.user_info(name, self.user(name)?)]),
            AccessRequest::Users { after, limit } => {
                let start = after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
                let users = self.state.users.range::<str, _>((start, Bound::Unbounded));
                let page = users.take(limits::PAGE_ITEMS.min(*limit) as usize);
                Reply::Users(page.map(|(name, user)| self.user_info(name, user)).collect())
            }
            AccessRequest::AddAccessKey(key, secret) => self.add_access_key(key, secret)?,
            AccessRequest::DeleteAccessKey(id) => return self.delete_access_key(caller, id),
            AccessRequest::AccessKeys => self.list_access_keys(),
            AccessRequest::PutVhost(name) => {
                check_name("virtual host", name).map_err(invalid)?;
                let created = self.state.vhost_named(name).is_none();
                if created {
                    self.write(Record::AddVhost(name.as_str().into()))?;
                }
                Reply::Put { created }
            }
            AccessRequest::DeleteVhost(name) => return self.delete_vhost(caller, name),
            AccessRequest::Vhosts => Reply::Vhosts(self.vhosts_seen_by(asker)),
            AccessRequest::PutPermissions(name, permissions) => {
                self.gate.patterns.check(permissions).map_err(invalid)?;
                return self.change_grant(caller, name, |grant| {
                    let created = grant.permissions.replace(permissions.clone()).is_none();
                    Ok(Reply::Put { created })
                });
            }
            AccessRequest::DeletePermissions(name) => {
                return self.change_grant(caller, name, |grant| {
                    grant.permissions.take().map(|_| Reply::Done).ok_or("permissions")
                });
            }
            AccessRequest::PutSubjectRules(name, rules) => {
                if rules.len() > limits::SUBJECT_RULES {
                    let text = format!("a grant has at most {} rules", limits::SUBJECT_RULES);
                    return Err(invalid(text).into());
                }
                rules.iter().try_for_each(check_rule).map_err(invalid)?;
                return self.change_grant(caller, name, |grant| {
                    Ok(Reply::Put { created: grant.subject_rules.replace(rules.clone()).is_none() })
                });
            }
            AccessRequest::PutLimit(limited, limit, allowance) => {
                return self.put_limit(caller, limited, *limit, *allowance);
            }
            AccessRequest::DeleteSubjectRules(name) => {
                return self.change_grant(caller, name, |grant| {
                    grant.subject_rules.take().map(|_| Reply::Done).ok_or("subject rules")
                });
            }
        };
        self.vouch(reply)
    }

    /// Ends open mode before there are connections, and syncs that.
    pub fn add_first_administrator(&mut self, name: &str, password: PasswordHash) -> Stored {
        let (name, password) = (Name::from(name), Some(Arc::new(password)));
        let tags = vec![ADMINISTRATOR.into()];
        self.write(Record::Access(AccessRecord::PutUser { name: name.clone(), password, tags }))?;
        for vhost in self.state.vhosts.ids(|vhost| !vhost.is_vacant()) {
            let grant = Grant { permissions: Some(Permissions::all()), subject_rules: None };
            self.write(Record::Access(AccessRecord::PutGrant(name.clone(), vhost, grant.into())))?;
        }
        let (name, after) =
            (name.to_string(), json!({ "tags": [ADMINISTRATOR], "has_password": true }));
        let deed =
            Deed { kind: "user", action: "set", vhost: None, name, before: Value::Null, after };
        self.audit(Actor::default(), deed)?;
        self.sync_at_start()
    }

    pub fn user(&self, name: &str) -> Result<&User, Refusal> {
        let missing = || Refusal::new(RefusalKind::NotFound, format!("no user '{name}'"));
        self.state.users.get(name).ok_or_else(missing)
    }

    pub fn vhost(&self, name: &str) -> Result<VhostId, Refusal> {
        let missing = || Refusal::new(RefusalKind::NotFound, format!("vhost '{name}' not found"));
        self.state.vhost_named(name).ok_or_else(missing)
    }

    fn user_info(&self, name: &str, user: &User) -> UserInfo {
        let named = |(&id, grant): (&VhostId, &Grant)| {
            (self.state.vhosts[id].name.to_string(), grant.clone())
        };
        let mut grants: Vec<_> = user.grants.iter().map(named).collect();
        grants.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let (tags, password) = (user.tags.clone(), user.password.as_deref().cloned());
        UserInfo { name: name.to_owned(), tags, password, grants }
    }

    fn vhosts_seen_by(&self, user: Option<&User>) -> Vec<String> {
        let limited = user.filter(|user| !user.monitors());
        let enters = |user: &User, id: VhostId| {
            user.grants.get(&id).is_some_and(|it| it.permissions.is_some())
        };
        let vhosts = self.state.vhosts.iter();
        let seen = vhosts
            .filter(|&(id, it)| !it.is_vacant() && limited.is_none_or(|user| enters(user, id)));
        let mut names: Vec<_> = seen.map(|(_, vhost)| vhost.name.to_string()).collect();
        names.sort_unstable();
        names
    }

    /// Refuses to leave the broker with no administrator but `name`, which is to be none.
    fn check_other_administrator(&self, name: &str) -> Refusable {
        let users = &self.state.users;
        let is_at_stake = users.is_empty() || users.get(name).is_some_and(User::is_administrator);
        if is_at_stake && !users.iter().any(|(other, it)| **other != *name && it.is_administrator())
        {
            let text = match users.is_empty() {
                true => format!("the first user must have the tag '{ADMINISTRATOR}'"),
                false => format!("user '{name}' is the last {ADMINISTRATOR}"),
            };
            return refuse(RefusalKind::Conflict, text);
        }
        Ok(())
    }

    fn put_user(
        &mut self,
        caller: Caller,
        name: &str,
        change: &PasswordChange,
        tags: &[String],
    ) -> Refusable<Answer> {
        check_name("user", name).map_err(invalid)?;
        if tags.len() > limits::USER_TAGS {
            return Err(invalid(format!("a user has at most {} tags", limits::USER_TAGS)).into());
        }
        tags.iter().try_for_each(|tag| check_name("tag", tag)).map_err(invalid)?;
        if !tags.iter().any(|tag| tag == ADMINISTRATOR) {
            self.check_other_administrator(name)?;
        }
        let (was_open, before) = (self.state.is_open(), self.state.users.get(name));
        let password = match change {
            PasswordChange::Keep => before.and_then(|user| user.password.clone()),
            PasswordChange::Remove => None,
            PasswordChange::Set(hash) => {
                password::check(hash).map_err(invalid)?;
                Some(Arc::new(hash.clone()))
            }
        };
        if was_open && password.is_none() {
            return refuse(RefusalKind::Conflict, "the first user must have a password");
        }
        // Basic authentication ends a name at a colon, so nobody could use the HTTP API again.
        if was_open && name.contains(':') {
            return refuse(RefusalKind::Invalid, "the first user's name must have no colon");
        }
        let (created, is_changed) =
            (before.is_none(), before.is_some_and(|it| it.password != password));
        let (name, tags) = (Name::from(name), tags.to_vec());
        self.write(Record::Access(AccessRecord::PutUser { name: name.clone(), password, tags }))?;
        self.reply_ahead(caller, Reply::Put { created })?;
        let (asker, mut ended) = (caller.connection, Vec::new());
        if was_open {
            ended = self.connections.ids(|connection| connection.vhost.is_some());
        } else if is_changed {
            ended = self.connections.ids(|connection| belongs_to(connection, &name));
            ended.retain(|&id| id != asker);
        }
        let why =
            if was_open { "the broker now needs a login" } else { "the password was changed" };
        for id in ended {
            self.revoke_login(id, RefusalKind::Unauthenticated, why)?;
        }
        if was_open {
            let identity = Identity { user: name.clone(), name };
            self.connections[asker].visitor.identity = Some(Arc::new(identity));
        }
        Ok(Answer::Arranged)
    }

    /// Replies before anything that may end the caller's own connection. The reply still waits for
    /// the rest, which is in the same batch of the log.
    pub(super) fn reply_ahead(&mut self, caller: Caller, reply: Reply) -> Stored {
        self.reply(caller, Ok(Answer::Reply(reply, OPEN_BATCH)))
    }

    fn delete_user(&mut self, caller: Caller, name: &str) -> Refusable<Answer> {
        let vhosts: Vec<_> = self.user(name)?.grants.keys().copied().collect();
        self.check_other_administrator(name)?;
        self.reply_ahead(caller, Reply::Done)?;
        // With no grants left, the wills of its connections go unpublished.
        for vhost in vhosts {
            self.write(Record::Access(AccessRecord::PutGrant(name.into(), vhost, Box::default())))?;
        }
        for id in self.connections.ids(|connection| belongs_to(connection, name)) {
            self.revoke_login(id, RefusalKind::Unauthenticated, "the user was deleted")?;
        }
        self.write(Record::Access(AccessRecord::RemoveUser(name.into())))?;
        Ok(Answer::Arranged)
    }

    fn delete_vhost(&mut self, caller: Caller, name: &str) -> Refusable<Answer> {
        let vhost = self.vhost(name)?;
        self.reply_ahead(caller, Reply::Done)?;
        for id in self.connections.ids(|connection| connection.vhost == Some(vhost)) {
            self.revoke_login(id, RefusalKind::NotFound, "the virtual host was deleted")?;
        }
        self.write(Record::Access(AccessRecord::RemoveVhost(vhost)))?;
        Ok(Answer::Arranged)
    }

    /// `change` gives the reply, or names what it did not find.
    fn change_grant(
        &mut self,
        caller: Caller,
        name: &GrantName,
        change: impl FnOnce(&mut Grant) -> Result<Reply, &'static str>,
    ) -> Refusable<Answer> {
        let (user, vhost) = (self.user(&name.user)?, self.vhost(&name.vhost)?);
        let mut grant = user.grants.get(&vhost).cloned().unwrap_or_default();
        let was_admitted = grant.permissions.is_some();
        let reply = match change(&mut grant) {
            Ok(reply) => reply,
            Err(what) => return self.missing(vhost, &format!("{what} of user"), &name.user),
        };
        self.reply_ahead(caller, reply)?;
        let user = name.user.as_str().into();
        self.write(Record::Access(AccessRecord::PutGrant(user, vhost, grant.into())))?;
        if was_admitted {
            self.review_grant(&name.user, vhost)?;
        }
        Ok(Answer::Arranged)
    }
}

fn belongs_to(connection: &Connection, user: &str) -> bool {
    connection.visitor.identity.as_ref().is_some_and(|identity| *identity.user == *user)
}

pub fn check_name(kind: &str, name: &str) -> Result<(), String> {
    if !(1..=NAME_BYTES).contains(&name.len()) {
        Err(format!("the {kind} name must have 1 to {NAME_BYTES} bytes"))
    } else if name.contains(char::is_control) {
        Err(format!("the {kind} name {name:?} has a control character"))
    } else {
        Ok(())
    }
}
