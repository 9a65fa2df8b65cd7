//! The `$SYS` subjects: statistics under Mosquitto's names, and connects and disconnects.

use braidmq_model::{
    Envelope, Feed, Key, Message, MessageWriter, Origin, Property, Qos, SendRetained, Subscribe,
    SubscriptionOptions, Value,
};
use bytes::Bytes;

use crate::engine::alarms::Alarm;
use crate::engine::answer::{Caller, tolerate};
use crate::engine::routing::Body;
use crate::engine::state::{SessionId, VhostId, filter_matches};
use crate::engine::{Core, DropReason, Stored};

const STATISTICS_INTERVAL_MS: u64 = 10_000;
/// How much of a client id an event's subject shows. Its body has all of it.
const SUBJECT_ID_BYTES: usize = 200;

impl Core {
    fn statistics(&self) -> Vec<(String, String)> {
        let (counters, state) = (&self.counters, &self.state);
        let (sessions, connected) = (state.sessions.len() as u64, counters.connected_sessions);
        let numbers = [
            ("clients/connected", connected),
            ("clients/disconnected", sessions - connected),
            ("clients/total", sessions),
            ("clients/maximum", counters.most_connected_sessions),
            ("messages/received", counters.received),
            ("messages/sent", counters.sent),
            ("bytes/received", counters.received_bytes),
            ("bytes/sent", counters.sent_bytes),
            ("publish/messages/received", counters.received),
            ("publish/messages/sent", counters.sent),
            (
                "publish/messages/dropped",
                DropReason::ALL.iter().map(|&(reason, _)| counters.dropped(reason)).sum(),
            ),
            (
                "retained messages/count",
                state.vhosts.iter().map(|(_, vhost)| vhost.retained.messages.len() as u64).sum(),
            ),
            ("subscriptions/count", state.subscriptions.len() as u64),
        ];
        let texts = [
            ("version", concat!("BraidMQ version ", env!("CARGO_PKG_VERSION")).to_owned()),
            ("uptime", format!("{} seconds", self.now.since(self.started) / 1000)),
        ];
        let named =
            texts.into_iter().chain(numbers.map(|(name, number)| (name, number.to_string())));
        let drops = DropReason::ALL.map(|(reason, name)| {
            (format!("$SYS/broker/dropped/{name}"), counters.dropped(reason).to_string())
        });
        named.map(|(name, text)| (format!("$SYS/broker/{name}"), text)).chain(drops).collect()
    }

    fn own_message(
        &self,
        subject: &str,
        qos: Qos,
        retain: bool,
        content_type: Option<&str>,
        body: &str,
    ) -> Bytes {
        let mut bytes = Vec::new();
        let envelope = Envelope {
            origin: Origin::Broker,
            subject: subject.as_bytes(),
            qos,
            retain,
            time: self.now,
            ..Envelope::default()
        };
        let mut writer = MessageWriter::new(&mut bytes, &envelope);
        if let Some(content_type) = content_type {
            writer.property(Property::new(Key::ContentType, Value::text(content_type)));
        }
        writer.finish(body.as_bytes());
        bytes.into()
    }

    fn is_heard(&mut self, vhost: VhostId, subject: &str) -> Stored<bool> {
        let probe = self.own_message(subject, Qos::AtMostOnce, false, None, "");
        Ok(tolerate(self.route(vhost, Message::new(&probe)))?.is_ok()
            && !self.routes.topics().is_empty())
    }

    /// The statistics cover the whole broker, so only the virtual host `/` has them.
    pub fn publish_statistics(&mut self) -> Stored {
        self.alarms.set(Alarm::Statistics, self.now.after(STATISTICS_INTERVAL_MS));
        let Some(vhost) = self.state.vhost_named("/") else { return Ok(()) };
        for (subject, text) in self.statistics() {
            if self.is_heard(vhost, &subject)? {
                let bytes = self.own_message(&subject, Qos::AtMostOnce, false, None, &text);
                self.place(vhost, Message::new(&bytes), Body::Fresh(&bytes))?;
            }
        }
        Ok(())
    }

    /// Gives a new subscription the present statistics, as if they were retained.
    pub(super) fn send_statistics(&mut self, caller: Caller, subscribe: &Subscribe) {
        let Subscribe { name, feed, retained, selector, .. } = subscribe;
        let plain =
            *feed == Feed::Subjects && *retained != SendRetained::Never && selector.is_none();
        if !(plain && name.starts_with("$SYS") && self.state.vhost_named("/") == Some(caller.vhost))
        {
            return;
        }
        let options = SubscriptionOptions { retain_as_published: true, ..subscribe.options };
        for (subject, text) in self.statistics() {
            if filter_matches(name, subject.as_bytes()) {
                let bytes = self.own_message(&subject, Qos::AtMostOnce, true, None, &text);
                self.send_with(caller.connection, (&options).into(), Message::new(&bytes), &bytes);
            }
        }
    }

    /// Tells that a client has connected, or for what reason it is gone.
    pub(super) fn announce_presence(&mut self, id: SessionId, reason: Option<&str>) -> Stored {
        let (vhost, client_id) =
            (self.state.sessions[id].vhost, self.state.sessions[id].client_id.clone());
        self.announce(vhost, &client_id, reason)
    }

    /// The same, for a client whose session may have ended.
    pub fn announce(&mut self, vhost: VhostId, client_id: &str, reason: Option<&str>) -> Stored {
        let event = if reason.is_some() { "disconnected" } else { "connected" };
        let subject = format!(
            "$SYS/events/{event}/{}",
            &client_id[..client_id.floor_char_boundary(SUBJECT_ID_BYTES)]
        );
        if self.is_heard(vhost, &subject)? {
            let mut body = serde_json::json!({ "event": event, "client_id": client_id, "time_ms": self.now.0 });
            if let Some(reason) = reason {
                body["reason"] = reason.into();
            }
            let bytes = self.own_message(
                &subject,
                Qos::AtLeastOnce,
                false,
                Some("application/json"),
                &body.to_string(),
            );
            self.place(vhost, Message::new(&bytes), Body::Fresh(&bytes))?;
        }
        Ok(())
    }
}
