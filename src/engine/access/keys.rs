//! Access keys, and logins by them. A signature costs so little that it needs no verifier.

use braidmq_model::{AccessKey, ConnectionId, RefusalKind, Reply, Secret, Signature, Timestamp};

use super::accounts::check_name;
use crate::access::{Claims, signature};
use crate::engine::Core;
use crate::engine::answer::{Answer, Caller, Refusable, invalid, refuse};
use crate::engine::state::{AccessRecord, Record};

/// The most access keys of all users together.
const ACCESS_KEYS: usize = 10_000;

impl Core {
    pub(super) fn add_access_key(&mut self, key: &AccessKey, secret: &Secret) -> Refusable<Reply> {
        self.user(&key.user)?;
        check_name("access key", &key.id).map_err(invalid)?;
        if !(1000..=signature::MOST_CLOCK_SKEW_MS).contains(&key.clock_skew_ms) {
            let hours = signature::MOST_CLOCK_SKEW_MS / 3_600_000;
            let text = format!("an access key's clock skew is from 1 second to {hours} hours");
            return refuse(RefusalKind::Invalid, text);
        }
        if self.state.access_keys.contains_key(key.id.as_str()) {
            return refuse(RefusalKind::Conflict, format!("access key '{}' exists", key.id));
        }
        if self.state.access_keys.len() >= ACCESS_KEYS {
            return refuse(RefusalKind::Limit, format!("there are {ACCESS_KEYS} access keys"));
        }
        self.write(Record::Access(AccessRecord::AddKey(Box::new((key.clone(), secret.clone())))))?;
        Ok(Reply::Put { created: true })
    }

    pub(super) fn delete_access_key(&mut self, caller: Caller, id: &str) -> Refusable<Answer> {
        if !self.state.access_keys.contains_key(id) {
            return refuse(RefusalKind::NotFound, format!("no access key '{id}'"));
        }
        self.reply_ahead(caller, Reply::Done)?;
        self.write(Record::Access(AccessRecord::RemoveKey(id.into())))?;
        let signers = self.connections.ids(|connection| {
            connection.visitor.login.as_ref().is_some_and(|login| login.key.as_deref() == Some(id))
        });
        for signer in signers {
            self.revoke_login(signer, RefusalKind::Unauthenticated, "the access key was deleted")?;
        }
        Ok(Answer::Arranged)
    }

    pub(super) fn list_access_keys(&self) -> Reply {
        Reply::AccessKeys(self.state.access_keys.values().map(|(key, _)| key.clone()).collect())
    }

    pub(super) fn log_in_by_key(&mut self, id: ConnectionId, by: &Signature) -> Refusable<Answer> {
        let stored = self.state.access_keys.get(by.key.as_str());
        let key = signature::verify(by, stored, self.now).inspect_err(|refusal| {
            // What names no key may be a secret in the wrong place.
            let key = stored.map(|(key, _)| key.id.as_str());
            let address = self.connections[id].visitor.address.map(tracing::field::display);
            tracing::info!(key, address, "refused a login: {refusal}");
        })?;
        let (name, user) = (key.user.clone(), key.user.clone());
        let answer =
            self.identify(id, Claims { name, user, expires: Timestamp::NEVER }, Vec::new());
        if answer.is_ok() {
            self.login(id).key = Some(by.key.clone());
        }
        answer
    }
}
