//! A message that a consumer holds.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use braidmq_native::{v1, wire};
use bytes::Bytes;

use super::settlements::Settlements;
use crate::{Error, Message};

/// What the deliveries of one batch share.
pub(super) struct Response {
    pub(super) encoded: Bytes,
    pub(super) settlements: Arc<Settlements>,
}

/// A message that the member holds until it settles it or the lease runs out, which counts as a
/// failure. Settling it after that, or after its connection broke, does nothing.
///
/// It can move to another task. It keeps the batch that it came in alive, so copy out what you
/// keep for long.
pub struct Delivery {
    /// The message's id in the broker.
    pub id: u64,
    /// Which of the topic's queues it is from.
    pub queue: u32,
    /// Its place in that queue.
    pub offset: u64,
    /// How many of its deliveries to this group have failed or timed out, up to 255.
    pub failures: u32,
    /// Whether it may have been delivered before.
    pub redelivered: bool,
    time_ms: u64,
    lease: u64,
    message: Range<usize>,
    response: Arc<Response>,
}

impl Delivery {
    /// Reads `encoded`, which is a part of `response`.
    #[inline]
    pub(super) fn read(response: &Arc<Response>, encoded: &[u8]) -> Result<Self, Error> {
        let wire::Delivery { lease, id, queue, offset, failures, redelivered, time_ms, message } =
            wire::Delivery::read(encoded)?;
        Message::read(message)?;
        let start = message.first().and_then(|first| response.encoded.element_offset(first));
        let message = start.map_or(0..0, |start| start..start + message.len());
        let response = response.clone();
        Ok(Self { id, queue, offset, failures, redelivered, time_ms, lease, message, response })
    }

    /// The message.
    #[inline]
    pub fn message(&self) -> Message<'_> {
        Message::read(&self.response.encoded[self.message.clone()]).expect("it was read before")
    }

    /// When the broker took it in.
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.time_ms)
    }

    /// It is done with.
    #[inline]
    pub fn acknowledge(self) {
        self.response.settlements.settle(self.lease, |request| &mut request.acknowledge);
    }

    /// It failed. It comes again as the group's ladder says, or is dead-lettered.
    pub fn retry(self) {
        self.response.settlements.settle(self.lease, |request| &mut request.retry);
    }

    /// It failed for good, and is dead-lettered now.
    pub fn reject(self) {
        self.response.settlements.settle(self.lease, |request| &mut request.reject);
    }

    /// Makes the lease last for `time` from now.
    pub fn extend(&self, time: Duration) {
        let extension = v1::Extension { lease: self.lease, lease_ms: wire::whole_ms(time) };
        self.response.settlements.extend(extension);
    }

    pub(crate) fn consumed(&self) -> v1::Consumed {
        let v1::Join { topic, group, member, .. } = &self.response.settlements.join;
        let (topic, group, member) = (topic.clone(), group.clone(), member.clone());
        v1::Consumed { topic, group, member, queue: self.queue, offset: self.offset }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Delivery"))
            .field("id", &self.id)
            .field("queue", &self.queue)
            .field("offset", &self.offset)
            .field("failures", &self.failures)
            .field("message", &self.message())
            .finish_non_exhaustive()
    }
}
