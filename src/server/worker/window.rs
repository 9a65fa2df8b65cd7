//! A connection's credit: how many bytes of deliveries may be on their way to its socket.
//!
//! The window is the sum of what the engine may still send, what is on its way, and what has been
//! written but not yet given back. The last is under a quarter of it between turns, so the engine
//! always has credit for a client that has taken everything.

use braidmq_model::limits::INITIAL_CREDIT_BYTES;

const LARGEST_WINDOW_BYTES: u32 = 4 << 20;

/// What to do with the window's size when credit goes back.
#[derive(Clone, Copy)]
pub enum Trend {
    /// The client keeps up.
    Grow,
    /// The client is behind.
    Hold,
    /// The client is behind, and the worker is short of memory.
    Shrink,
}

/// A connection's credit.
pub struct Window {
    size_bytes: u32,
    written_bytes: u32,
}

impl Window {
    /// The window that the engine assumes of a new connection.
    pub const INITIAL: Self = Self { size_bytes: INITIAL_CREDIT_BYTES, written_bytes: 0 };

    /// Notes that deliveries of this cost have reached the socket.
    pub fn written(&mut self, cost: u32) {
        self.written_bytes = self.written_bytes.saturating_add(cost);
    }

    /// The credit to give back now, if there is enough to be worth a command.
    pub fn take_credit(&mut self, trend: Trend) -> Option<u32> {
        if self.written_bytes < self.size_bytes / 4 {
            return None;
        }
        let written = std::mem::take(&mut self.written_bytes);
        let before = self.size_bytes;
        self.size_bytes = match trend {
            Trend::Grow => before.saturating_add(written.saturating_mul(2)),
            Trend::Hold => before,
            Trend::Shrink => before.saturating_sub(written),
        }
        .clamp(INITIAL_CREDIT_BYTES, LARGEST_WINDOW_BYTES);
        Some(written.saturating_add(self.size_bytes) - before).filter(|&credit| credit > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_has_taken_everything_always_has_credit_and_never_too_much() {
        let mut random = fastrand::Rng::with_seed(11);
        let (mut window, mut credit) = (Window::INITIAL, i64::from(INITIAL_CREDIT_BYTES));
        for _ in 0..20_000 {
            let magnitude = random.u32(7..26);
            let cost = random.u32(64..1 << magnitude);
            window.written(cost);
            let trend = [Trend::Grow, Trend::Hold, Trend::Shrink][random.usize(..3)];
            credit += i64::from(window.take_credit(trend).unwrap_or(0)) - i64::from(cost);
            assert!((1..=LARGEST_WINDOW_BYTES.into()).contains(&credit), "{credit}");
        }
    }

    #[test]
    fn a_client_that_keeps_up_has_the_largest_window_after_four_rounds() {
        let (mut window, mut credit) = (Window::INITIAL, INITIAL_CREDIT_BYTES);
        for _ in 0..4 {
            window.written(credit);
            credit = window.take_credit(Trend::Grow).unwrap();
        }
        assert_eq!(credit, LARGEST_WINDOW_BYTES);
    }
}
