//! Random work, crashes and I/O errors, against a plain model of what must survive.

use std::collections::VecDeque;
use std::panic::catch_unwind;
use std::sync::Arc;

use fastrand::Rng;

use super::toy::{QUEUES, Record, Toy, body, entry};
use crate::store::error::Result;
use crate::store::*;

/// All records in order, and which prefixes of them are allowed to be what survives.
#[derive(Default)]
struct Model {
    records: Vec<(Position, Record)>,
    /// How many records there were at each seal.
    seals: Vec<usize>,
    committed: usize,
    queues: [VecDeque<Entry>; QUEUES],
    floors: [u64; QUEUES],
}

impl Model {
    fn apply(&mut self, position: Position, record: Record) {
        assert!(self.records.last().is_none_or(|(last, _)| *last < position));
        self.records.push((position, record));
        match record {
            Record::Push { queue, message, key } => {
                self.queues[queue].push_back(entry(position, message, key));
            }
            Record::Trim { queue, floor } => {
                self.queues[queue].drain(..(floor - self.floors[queue]) as usize);
                self.floors[queue] = floor;
            }
        }
    }

    /// Checks that `count` records may be what survived, and forgets the others.
    fn keep(&mut self, count: usize) {
        assert!(count >= self.committed, "{count} records survive of {} committed", self.committed);
        assert!(count == self.committed || self.seals.contains(&count), "half a batch survives");
        let records = std::mem::take(self).records;
        records[..count].iter().for_each(|&(position, record)| self.apply(position, record));
        self.committed = count;
    }
}

struct Simulation {
    rng: Rng,
    disk: FaultyDisk,
    model: Model,
    /// Chunks that a slow connection still holds, each with a message in it.
    held: Vec<(Chunk, Entry)>,
    spoiled: Option<Vec<u8>>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let (model, held, spoiled) = Default::default();
        Self { rng: Rng::with_seed(seed), disk: FaultyDisk::new(seed), model, held, spoiled }
    }

    fn run(&mut self, runner: &Runner) {
        for _ in 0..8 {
            match self.rng.u8(..6) {
                0 => self.disk.fail_from(self.rng.u64(..30)),
                1 => self.disk.fail_from(self.rng.u64(..400)),
                2 => self.disk.fail_once(self.rng.u64(..400)),
                3 => self.disk.set_capacity(Some(self.disk.used_bytes() + self.rng.u64(..200_000))),
                _ => {}
            }
            if let Err(error) = self.live(runner) {
                assert!(!error.is_damage(), "{error}");
            }
            self.disk.heal();
            self.disk.set_capacity(None);
            // Otherwise only the process died, and what it left unsynced may yet be lost.
            if self.rng.u8(..4) > 0 {
                self.disk.power_cut();
                if self.rng.u8(..3) == 0 {
                    self.spoil_a_checkpoint();
                }
            }
        }
        self.recover(runner).unwrap();
    }

    /// Damages one generation, unless the last one to be damaged is still there.
    fn spoil_a_checkpoint(&mut self) {
        let files = self.disk.files();
        let name = ["checkpoint-a", "checkpoint-b"][self.rng.usize(..2)];
        if let Some(bytes) = files.get(name)
            && !files.values().any(|bytes| Some(bytes) == self.spoiled.as_ref())
        {
            self.disk.flip_bit(name, self.rng.u64(..bytes.len() as u64));
            self.spoiled = self.disk.files().remove(name);
        }
    }

    fn recover(&mut self, runner: &Runner) -> Result<Toy> {
        let mut toy = Toy::open(Arc::new(self.disk.clone()), runner.clone(), Options::tiny())?;
        self.model.keep(toy.state.applied);
        for queue in 0..QUEUES {
            assert_eq!(toy.state.queues[queue].first().0, self.model.floors[queue]);
            assert_eq!(self.model.queues[queue], toy.read(queue)?);
        }
        Ok(toy)
    }

    fn live(&mut self, runner: &Runner) -> Result {
        let mut toy = self.recover(runner)?;
        (0..self.rng.usize(..600)).try_for_each(|_| self.act(&mut toy))
    }

    fn act(&mut self, toy: &mut Toy) -> Result {
        // The first queue is seldom fed and seldom read, so it pins old segments.
        let queue = if self.rng.u8(..20) == 0 { 0 } else { self.rng.usize(1..QUEUES) };
        match self.rng.u8(..100) {
            0..34 => {
                let longest = [40, 40, 300, 300, 300, 5000, 5000, 20_000][self.rng.usize(..8)];
                let longest = if self.rng.u8(..100) == 0 { 150_000 } else { longest };
                let length = self.rng.usize(1..longest);
                let key = self.rng.u32(..);
                let message = toy.store.log.append_message(&body(key, length));
                self.record(toy, Record::Push { queue, message, key });
            }
            34..36 => {
                if let Some(Entry { message, key, .. }) = self.pick() {
                    self.record(toy, Record::Push { queue, message, key });
                }
            }
            36..39 => {
                let length = self.model.queues[queue].len() as u64;
                let floor = self.model.floors[queue] + self.rng.u64(..=length * 2).min(length);
                self.record(toy, Record::Trim { queue, floor });
            }
            39..49 => self.seal(toy),
            49..74 => _ = toy.store.step(self.rng.u64(..)),
            74..86 => toy.store.poll(&mut Vec::new())?,
            86..92 => self.look(toy)?,
            92..94 => {
                toy.now = toy.now.after(self.rng.u64(..2000));
                toy.store.tick(toy.now);
            }
            94 => toy.state.queues[queue].spill(&mut toy.store.pages),
            95 => {
                self.seal(toy);
                toy.store.drain()?;
                assert_eq!(toy.store.log.committed(), toy.store.log.end());
            }
            _ if toy.store.checkpoint_due(toy.now) || self.rng.u8(..8) == 0 => {
                self.seal(toy);
                toy.checkpoint();
            }
            _ => {}
        }
        let committed = toy.store.log.committed();
        self.model.committed = self.model.records.partition_point(|(at, _)| *at < committed);
        Ok(())
    }

    fn record(&mut self, toy: &mut Toy, record: Record) {
        self.model.apply(toy.record(record), record);
    }

    fn seal(&mut self, toy: &mut Toy) {
        toy.store.log.seal();
        self.model.seals.push(self.model.records.len());
    }

    fn pick(&mut self) -> Option<Entry> {
        let queue = &self.model.queues[self.rng.usize(..QUEUES)];
        self.rng.choice(queue).copied()
    }

    /// Reads as a consumer would.
    fn look(&mut self, toy: &mut Toy) -> Result {
        let queue = self.rng.usize(..QUEUES);
        assert_eq!(self.model.queues[queue], toy.entries(queue)?);
        let entries: Vec<Entry> = (0..self.rng.u8(..6)).filter_map(|_| self.pick()).collect();
        for entry in &entries {
            assert!(toy.check_view(entry) || entry.message.position < toy.store.log.committed());
            self.held.extend(toy.store.log.chunk(entry.message).map(|chunk| (chunk, *entry)));
        }
        for (chunk, Entry { message, key, .. }) in self.held.drain(..self.held.len() / 3) {
            assert!(chunk.view(message).unwrap() == body(key, message.length as usize));
        }
        toy.check_bodies(&entries)
    }
}

/// `BRAIDMQ_STORE_SEEDS` asks for a longer run.
fn for_each_seed(usual: u64, runner: &Runner) {
    let seeds = std::env::var("BRAIDMQ_STORE_SEEDS").map_or(usual, |text| text.parse().unwrap());
    for seed in 0..seeds {
        let run = std::panic::AssertUnwindSafe(|| Simulation::new(seed).run(runner));
        assert!(catch_unwind(run).is_ok(), "seed {seed} fails");
    }
}

#[test]
fn whole_batches_and_all_that_was_committed_survive_any_crash() {
    for_each_seed(60, &Runner::Manual);
}

#[test]
fn the_same_holds_with_real_threads() {
    for_each_seed(10, &Runner::Threads(Arc::new(|| {})));
}

/// Fills segments and pages and takes checkpoints, noting each message once it is committed.
fn fixed_work(disk: &FaultyDisk, committed: &mut Vec<Entry>) -> Result {
    let mut toy = Toy::on(disk)?;
    for _ in 0..4 {
        let entry = toy.publish(0, 100);
        toy.empty(2);
        (0..90).for_each(|_| _ = toy.publish(2, 1));
        toy.publish(1, 40_000);
        toy.empty(1);
        toy.state.queues[0].spill(&mut toy.store.pages);
        toy.store.drain()?;
        committed.push(entry);
        toy.checkpoint();
        toy.store.drain()?;
    }
    Ok(())
}

#[test]
fn a_process_killed_at_any_call_leaves_nothing_that_a_later_power_cut_can_take_back() {
    for calls in 0.. {
        for seed in 0..3 {
            let (disk, mut committed) = (FaultyDisk::new(calls * 3 + seed), Vec::new());
            disk.fail_from(calls);
            if fixed_work(&disk, &mut committed).is_ok() {
                return;
            }
            disk.heal();
            let last = Toy::on(&disk).unwrap().commit(0, 100);
            disk.power_cut();
            let entries = Toy::on(&disk).unwrap().read(0).unwrap();
            assert!(entries.starts_with(&committed) && entries.ends_with(&[last]), "call {calls}");
        }
    }
}

#[test]
fn a_power_cut_at_any_call_leaves_two_generations_that_each_suffice() {
    for calls in 0.. {
        for (seed, lost) in (0..8).zip(["checkpoint-a", "checkpoint-b"].into_iter().cycle()) {
            let (disk, mut committed) = (FaultyDisk::new(calls * 8 + seed), Vec::new());
            disk.fail_from(calls);
            if fixed_work(&disk, &mut committed).is_ok() {
                return;
            }
            disk.power_cut();
            let both = disk.list().unwrap().iter().any(|name| name == "checkpoint-b");
            if both {
                disk.remove(lost).unwrap();
            }
            let (_, mut recovery) =
                Store::open(Arc::new(disk.clone()), Runner::Manual, Options::tiny()).unwrap();
            assert!(!both || recovery.take_checkpoint().is_some(), "call {calls}");
            assert!(
                Toy::on(&disk).unwrap().read(0).unwrap().starts_with(&committed),
                "call {calls}"
            );
        }
    }
}

#[test]
fn a_disk_that_ignores_sync_is_caught() {
    let caught = |seed: &u64| {
        let mut simulation = Simulation::new(*seed);
        simulation.disk.ignore_sync(true);
        catch_unwind(std::panic::AssertUnwindSafe(|| simulation.run(&Runner::Manual))).is_err()
    };
    assert_eq!((0..5).filter(caught).count(), 5);
}

#[test]
fn a_seed_always_leaves_the_same_bytes() {
    let files = || {
        let mut simulation = Simulation::new(7);
        simulation.run(&Runner::Manual);
        simulation.disk.files()
    };
    assert!(files() == files());
}
