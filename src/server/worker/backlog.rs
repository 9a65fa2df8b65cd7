//! Output that a socket would not take yet. A connection has a backlog only while there is some.

use std::collections::VecDeque;

/// Small writes are merged up to this size.
const MERGED_BYTES: usize = 64 << 10;
/// A buffer this large is taken over and not copied.
const TAKEN_BYTES: usize = 1 << 20;

/// What some output is made of.
#[derive(Clone, Copy, Default)]
pub struct Load {
    /// The credit that its deliveries used.
    pub cost: u32,
    /// How much of it is deliveries. The rest is replies.
    pub delivery_bytes: usize,
}

struct Piece {
    bytes: Vec<u8>,
    sent_bytes: usize,
    load: Load,
}

/// Unsent output, in order.
pub struct Backlog {
    pieces: VecDeque<Piece>,
    held_bytes: usize,
    delivery_bytes: usize,
    /// The steady time at which the socket last took something.
    pub progress_ms: u64,
    /// Whether the worker will send more of it in its next turn.
    pub is_listed: bool,
}

impl Backlog {
    /// An empty backlog.
    pub fn new(progress_ms: u64) -> Self {
        Self {
            pieces: VecDeque::new(),
            held_bytes: 0,
            delivery_bytes: 0,
            progress_ms,
            is_listed: false,
        }
    }

    /// The size of its pieces. A piece counts in full until all of it is sent.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// How much of that is replies.
    pub fn reply_bytes(&self) -> usize {
        self.held_bytes.saturating_sub(self.delivery_bytes)
    }

    /// Adds `output`, whose first `sent_bytes` have gone already, as they can only if it is empty.
    pub fn push(&mut self, output: &mut Vec<u8>, sent_bytes: usize, load: Load) {
        self.held_bytes += output.len();
        self.delivery_bytes += load.delivery_bytes;
        match self.pieces.back_mut() {
            Some(last) if last.bytes.len() + output.len() <= MERGED_BYTES => {
                last.bytes.extend_from_slice(output);
                last.load.cost += load.cost;
                last.load.delivery_bytes += load.delivery_bytes;
            }
            _ => {
                let large = output.len() >= TAKEN_BYTES;
                let bytes = if large { std::mem::take(output) } else { output.clone() };
                self.pieces.push_back(Piece { bytes, sent_bytes, load });
            }
        }
    }

    /// The next bytes to send.
    pub fn front(&self) -> Option<&[u8]> {
        self.pieces.front().map(|piece| &piece.bytes[piece.sent_bytes..])
    }

    /// Notes that some of [`front`](Self::front) was sent, and returns the cost that this frees.
    pub fn advance(&mut self, bytes: usize) -> u32 {
        let done = self.pieces.pop_front_if(|piece| {
            piece.sent_bytes += bytes;
            piece.sent_bytes == piece.bytes.len()
        });
        done.map_or(0, |piece| {
            self.held_bytes -= piece.bytes.len();
            self.delivery_bytes -= piece.load.delivery_bytes;
            piece.load.cost
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_order_and_all_credit_comes_back() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut backlog = Backlog::new(0);
        let (mut pushed, mut sent, mut owed) = (Vec::new(), Vec::new(), 0);
        for step in 0..2_000 {
            if step < 500 && random.bool() {
                let magnitude = random.u32(1..22);
                let mut output = vec![step as u8; random.usize(1..1 << magnitude)];
                let load = Load { cost: random.u32(..999), delivery_bytes: output.len() / 2 };
                pushed.extend_from_slice(&output);
                owed += load.cost;
                backlog.push(&mut output, 0, load);
            } else if let Some(front) = backlog.front() {
                let taken = front.len().min(random.usize(..200_000));
                sent.extend_from_slice(&front[..taken]);
                owed -= backlog.advance(taken);
            }
        }
        assert!(sent == pushed);
        assert_eq!((owed, backlog.held_bytes(), backlog.reply_bytes()), (0, 0, 0));
    }
}
