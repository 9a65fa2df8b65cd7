//! The frames before the body of a connection's latest delivery.
//!
//! Consumers get runs of messages with the same head and size, whose frames differ only in the
//! delivery tag. Those are copied, and not encoded again.

use braidmq_model::{ChannelId, Delivery, Message};

/// A delivery whose head or frames are larger is not kept.
const KEPT_BYTES: usize = 512;
/// Where the consumer tag starts in `basic.deliver`: after the prefix, the method and a length.
const CONSUMER_TAG_START: usize = 12;

#[derive(Default)]
pub(crate) struct Template {
    /// The channel and the size of the message, if there is a template.
    key: Option<(ChannelId, usize)>,
    head: Vec<u8>,
    frames: Vec<u8>,
}

impl Template {
    /// Whether the frames of a delivery depend only on its channel, its tags and its message.
    #[inline(always)]
    pub fn suits(delivery: &Delivery, message: Message<'_>) -> bool {
        !delivery.redelivered && delivery.failures == 0 && message.ttl_ms().is_none()
    }

    /// Writes the frames for a delivery that is like the one kept, and tells whether it is.
    #[inline(always)]
    pub fn write(
        &self,
        delivery: &Delivery,
        consumer_tag: &[u8],
        message: Message<'_>,
        out: &mut Vec<u8>,
    ) -> bool {
        let is_alike = self.key == Some((delivery.channel, message.as_bytes().len()))
            && message.as_bytes().starts_with(&self.head)
            && usize::from(self.frames[CONSUMER_TAG_START - 1]) == consumer_tag.len()
            && self.frames[CONSUMER_TAG_START..].starts_with(consumer_tag);
        if is_alike {
            let tag_start = out.len() + CONSUMER_TAG_START + consumer_tag.len();
            out.extend_from_slice(&self.frames);
            out[tag_start..][..8].copy_from_slice(&delivery.tag.to_be_bytes());
        }
        is_alike
    }

    #[inline]
    pub fn keep(&mut self, channel: ChannelId, message: Message<'_>, frames: &[u8]) {
        if frames.len().max(message.head().len()) <= KEPT_BYTES {
            self.key = Some((channel, message.as_bytes().len()));
            message.head().clone_into(&mut self.head);
            frames.clone_into(&mut self.frames);
        }
    }
}
