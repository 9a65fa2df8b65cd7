//! Publisher confirms. A run of receipts becomes one `basic.ack`.

use braidmq_model::{ChannelId, Outcome, Receipt};

use crate::frame::FrameWriter;
use crate::method::MethodId;

/// `written <= received <= published`, and every number in `written + 1..=received` is owed an ack.
#[derive(Default)]
pub(super) struct Confirms {
    published: u64,
    received: u64,
    written: u64,
}

impl Confirms {
    /// The number of the next publish.
    #[inline]
    pub fn next_token(&mut self) -> u64 {
        self.published += 1;
        self.published
    }

    #[inline]
    pub fn receive(&mut self, receipt: &Receipt, out: &mut Vec<u8>) {
        let is_next = receipt.token == self.received + 1;
        let taken = receipt.outcome != Outcome::Full;
        if is_next && taken {
            self.received += 1;
            return;
        }
        // Past a gap nothing is merged: `multiple` would vouch for the message in the gap.
        self.flush(receipt.channel, out);
        let method = if taken { MethodId::ACK } else { MethodId::NACK };
        write(receipt.channel, method, receipt.token, false, out);
        if is_next {
            (self.received, self.written) = (receipt.token, receipt.token);
        }
    }

    #[inline]
    pub fn flush(&mut self, channel: ChannelId, out: &mut Vec<u8>) {
        if self.written < self.received {
            write(channel, MethodId::ACK, self.received, self.received - self.written > 1, out);
            self.written = self.received;
        }
    }
}

fn write(channel: ChannelId, method: MethodId, token: u64, multiple: bool, out: &mut Vec<u8>) {
    FrameWriter::method(out, channel, method)
        .bytes(&token.to_be_bytes())
        .bytes(&[multiple.into()])
        .end();
}
