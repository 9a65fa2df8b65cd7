use std::collections::HashSet;

use braidmq_model::{Envelope, MessageWriter};
use fastrand::Rng;

use super::*;

const ROUND_TRIP: Duration = Duration::from_millis(1);

/// A source of `count` messages, a window, and a far side that the test plays.
struct Rig {
    window: Window,
    now: Instant,
    count: u64,
    given: u64,
    settled: u64,
    /// What the far side took, in order.
    taken: Vec<u64>,
    dead: Vec<u64>,
}

impl Rig {
    fn new(span: usize, count: u64) -> Self {
        let (window, now) = (Window::new(span, None), Instant::now());
        Self { window, now, count, given: 0, settled: 0, taken: Vec::new(), dead: Vec::new() }
    }

    /// Runs until all is settled. `far` gets each message, and may hang up instead of answering.
    fn run(&mut self, mut far: impl FnMut(u64, Instant) -> Result<Verdict, Blame>) {
        let mut bytes = Vec::new();
        MessageWriter::new(&mut bytes, &Envelope { subject: b"s", ..Envelope::default() })
            .finish(b"");
        let parcel = Parcel { bytes: bytes.into(), subject_bytes: 0 };
        for _ in 0..1_000_000 {
            while self.given < self.count.min(self.settled + (self.window.span + SPARE) as u64) {
                self.window.push(Intake::Carried(parcel.clone()), 1);
                self.given += 1;
            }
            let due = self.window.take_due(self.now);
            self.now += ROUND_TRIP;
            for (number, _) in due {
                match far(number, self.now) {
                    Ok(verdict) => {
                        self.taken.extend(matches!(verdict, Verdict::Taken).then_some(number));
                        self.window.judge(number, verdict, self.now);
                    }
                    Err(blame) => {
                        self.window.lose_sink(blame, "cut", self.now);
                        break;
                    }
                }
            }
            for (number, ..) in self.window.take_condemned() {
                self.dead.push(number);
                self.window.bury(number);
            }
            self.settled += self.window.take_settled().0 as u64;
            assert!(self.settled <= (self.taken.len() + self.dead.len()) as u64);
            if self.settled == self.count {
                return assert_eq!(self.taken.len() + self.dead.len(), self.count as usize);
            }
            self.now = self.now.max(self.window.next_retry().unwrap_or(self.now));
        }
        panic!("stuck after {} of {}", self.settled, self.count);
    }
}

fn nack() -> Result<Verdict, Blame> {
    Ok(Verdict::Later(Doubt::SameSubject, "nack".into()))
}

#[test]
fn cuts_lose_nothing_and_keep_the_order() {
    for seed in 0..50 {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new(64, 1000));
        rig.run(|_, _| if rng.u8(..200) == 0 { Err(Blame::Possible) } else { Ok(Verdict::Taken) });
        assert_eq!(rig.taken, Vec::from_iter(0..1000), "seed {seed}");
    }
}

#[test]
fn a_queue_that_others_keep_full_makes_no_dead_letter() {
    for seed in 0..60 {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new(16, 200));
        let chance = rng.u8(2..90);
        rig.run(|_, _| if rng.u8(..100) < chance { Ok(Verdict::Taken) } else { nack() });
        assert_eq!(rig.dead, [0; 0], "seed {seed}");
    }
}

#[test]
fn a_queue_that_is_full_for_an_hour_makes_no_dead_letter() {
    let mut rig = Rig::new(16, 100);
    let until = rig.now + Duration::from_secs(3600);
    rig.run(|number, now| if number < 10 || now > until { Ok(Verdict::Taken) } else { nack() });
    assert_eq!(rig.dead, [0; 0]);
}

#[test]
fn a_window_of_one_keeps_the_order_at_a_full_queue() {
    let (mut rng, mut rig) = (Rng::with_seed(1), Rig::new(1, 300));
    rig.run(|_, _| if rng.u8(..10) == 0 { Ok(Verdict::Taken) } else { nack() });
    assert_eq!(rig.taken, Vec::from_iter(0..300));
}

#[test]
fn exactly_the_messages_that_are_never_taken_are_given_up() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new(rng.usize(2..100), 600);
        let bad: HashSet<_> = (0..rng.usize(1..6)).map(|_| rng.u64(..200)).collect();
        rig.run(|number, _| match seed % 4 {
            _ if !bad.contains(&number) => Ok(Verdict::Taken),
            0 => nack(),
            1 => Ok(Verdict::Refused("no".into())),
            2 => Err(Blame::Possible),
            _ => Err(Blame::Certain),
        });
        assert_eq!(HashSet::from_iter(rig.dead), bad, "seed {seed}");
    }
}

#[test]
fn patience_ends_a_refusal_that_nothing_else_explains() {
    let mut rig = Rig::new(8, 1);
    rig.window.patience = Some(Duration::from_secs(60));
    let start = rig.now;
    rig.run(|_, _| nack());
    assert!(rig.dead == [0] && rig.now - start >= Duration::from_secs(60));
}
