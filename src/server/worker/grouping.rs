//! Sorts a turn's events by connection, so that each socket is written once.
//!
//! It is a counting sort of runs of adjacent events. The events stay where they are, and those of
//! one connection keep their order.

use std::ops::Range;

use braidmq_model::Events;

/// Adjacent events of one connection.
#[derive(Clone, Copy, Default)]
pub struct Run {
    start: u32,
    length: u16,
    batch: u16,
}

impl Run {
    /// The index of its batch.
    pub fn batch(self) -> usize {
        self.batch.into()
    }

    /// Its place in that batch.
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.length)
    }
}

/// The sort's memory, kept between turns.
#[derive(Default)]
pub struct Grouping {
    /// By slot: first a count of runs, then a place in `sorted`. Zero for a slot not in `slots`.
    places: Vec<u32>,
    slots: Vec<u32>,
    found: Vec<(u32, Run)>,
    sorted: Vec<Run>,
}

impl Grouping {
    /// Sorts the events of `batches`, whose slots are all below `slot_count`.
    pub fn sort(&mut self, batches: &[Events], slot_count: usize) {
        for slot in self.slots.drain(..) {
            self.places[slot as usize] = 0;
        }
        self.places.resize(slot_count, 0);
        self.found.clear();
        for (batch, events) in batches.iter().enumerate() {
            let batch = u16::try_from(batch).expect("a turn takes few batches");
            let mut start = 0;
            for stretch in events.list.chunks(u16::MAX.into()) {
                for run in stretch.chunk_by(|one, next| one.0 == next.0) {
                    let slot = run[0].0.slot();
                    if self.places[slot] == 0 {
                        self.slots.push(slot as u32);
                    }
                    self.places[slot] += 1;
                    self.found.push((slot as u32, Run { start, length: run.len() as u16, batch }));
                    start += run.len() as u32;
                }
            }
        }
        let mut place = 0;
        for &slot in &self.slots {
            place += std::mem::replace(&mut self.places[slot as usize], place);
        }
        self.sorted.resize(self.found.len(), Run::default());
        for &(slot, run) in &self.found {
            let place = &mut self.places[slot as usize];
            self.sorted[*place as usize] = run;
            *place += 1;
        }
    }

    /// Each slot that has events, with its runs.
    pub fn groups(&self) -> impl Iterator<Item = (usize, &[Run])> {
        let mut start = 0;
        self.slots.iter().map(move |&slot| {
            let end = self.places[slot as usize] as usize;
            (slot as usize, &self.sorted[std::mem::replace(&mut start, end)..end])
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use braidmq_model::{ConnectionId, Event};

    use super::*;

    #[test]
    fn each_connection_gets_its_events_once_and_in_order() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut grouping = Grouping::default();
        for round in 0..200 {
            let mut expected = BTreeMap::<_, Vec<_>>::new();
            let mut batches: Vec<_> = (0..random.usize(..4)).map(|_| Events::default()).collect();
            for (batch, events) in batches.iter_mut().enumerate() {
                for run in 0..random.usize(..30) {
                    let slot = random.usize(..8);
                    let length = if round < 3 && run == 1 { 70_000 } else { random.usize(1..4) };
                    for _ in 0..length {
                        expected.entry(slot).or_default().push((batch, events.list.len()));
                        events.list.push((ConnectionId::new(3, slot), Event::Evicted));
                    }
                }
            }
            grouping.sort(&batches, 8);
            for (slot, runs) in grouping.groups() {
                let places = |run: Run| run.range().map(move |index| (run.batch(), index));
                let found = runs.iter().copied().flat_map(places).collect();
                assert_eq!(expected.remove(&slot), Some(found));
            }
            assert!(expected.is_empty());
        }
    }
}
