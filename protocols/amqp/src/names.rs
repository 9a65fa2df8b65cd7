//! Names that clients give, and names that the broker makes up.

use amq_protocol::types::ShortString;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
pub(crate) use braidmq_model::subject::DIRECT_REPLY_PREFIX as REPLY_QUEUE_PREFIX;

/// The pseudo-queue of direct reply-to.
pub(crate) const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// A source of names that no other connection makes.
pub(crate) struct Generator(fastrand::Rng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// `prefix` and 22 more characters.
    pub fn name(&mut self, prefix: &str) -> String {
        let mut name = prefix.to_owned();
        BASE64_URL_SAFE_NO_PAD.encode_string(self.0.u128(..).to_le_bytes(), &mut name);
        name
    }
}

/// The name of a queue or exchange. As in RabbitMQ, line breaks are dropped.
pub(crate) fn resource(name: &ShortString) -> String {
    name.as_str().replace(['\n', '\r'], "")
}
