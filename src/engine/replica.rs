//! The state of a cluster's node that does not lead, and the engine that it becomes if it does.

use braidmq_model::Timestamp;

use super::state::State;
use super::{DropReason, Engine, Settings, Stored, WorkerKind, journal};
use crate::store::{Batch, LogFiles, Mender, Runner, Store};

/// A state that follows the leader's by applying its records, as recovery does.
pub struct Replica {
    store: Store,
    state: State,
    next_to_spill: usize,
}

impl Replica {
    /// Recovers the state as of the position `committed`.
    pub fn open(files: LogFiles, runner: Runner, mender: Mender, committed: u64) -> Stored<Self> {
        let (mut store, mut recovery) = Store::follow(files, runner, mender, committed)?;
        let state = journal::read_state(&mut store, &mut recovery)?;
        store.resume(recovery)?;
        Ok(Self { store, state, next_to_spill: 0 })
    }

    /// Applies the next batch, which is committed and in the files.
    pub fn apply(&mut self, batch: &Batch) -> Stored {
        let Self { store, state, next_to_spill } = self;
        batch.records(|position, bytes| journal::apply(state, store, position, bytes))?;
        // Nobody reads here, and each new queue would add to the list for good.
        while let Some(id) = state.grown.pop() {
            if let Some(queue) = state.queues.get_mut(id) {
                queue.grown = false;
            }
        }
        store.log.follow(batch.end);
        journal::spill_indexes(state, store, next_to_spill);
        store.poll(&mut Vec::new())
    }

    /// Does what is due. Call it a few times a second.
    pub fn tick(&mut self, now: Timestamp) -> Stored {
        self.store.poll(&mut Vec::new())?;
        self.store.tick(now);
        self.store.measure_room()?;
        if self.store.checkpoint_due(now) {
            self.state.checkpoint(&mut self.store);
        }
        Ok(())
    }

    /// Leaves a checkpoint, so that the next start replays nothing.
    pub fn shut_down(&mut self) -> Stored {
        if self.store.log.end().0 > crate::store::FIRST {
            self.state.checkpoint(&mut self.store);
        }
        self.store.drain()
    }

    /// Begins an epoch, as after a restart. The engine gives each sealed batch to `propose`, and
    /// holds back what depends on it until it is [told](Engine::commit).
    pub fn lead(
        mut self,
        settings: Settings,
        now: Timestamp,
        propose: impl Fn(Batch) + Send + 'static,
    ) -> Stored<Engine> {
        self.store.log.lead(propose);
        Engine::assemble(self.store, self.state, settings, now)?.begin()
    }
}

/// An engine that leads a cluster.
impl Engine {
    /// Notes that a majority has synced all below `end`.
    pub fn commit(&mut self, end: u64) {
        self.0.store.log.commit(end);
    }

    /// Makes room for a worker of another node, which has no connections yet.
    pub fn add_worker(&mut self, worker: usize, kind: WorkerKind) {
        let core = &mut *self.0;
        core.intake.add_worker(worker);
        core.outbox.add_worker(worker);
        core.connections.add_worker(worker, kind);
    }

    /// Counts QoS 0 messages that another node was too slow to take.
    pub fn count_unsent(&mut self, messages: u64) {
        self.0.counters.count_drops(DropReason::SlowSubscriber, messages);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use smallvec::smallvec;

    use super::*;
    use crate::engine::state::{QueueId, Record, Reference, TopicId, TopicRecord, VhostId};
    use crate::store::{FIRST, FaultyDisk, Options};

    fn replica() -> Replica {
        let files = LogFiles::open(Arc::new(FaultyDisk::new(1)), Options::tiny()).unwrap();
        Replica::open(files, Runner::Manual, Arc::new(|_| Vec::new()), FIRST).unwrap()
    }

    #[test]
    fn queues_that_come_and_go_leave_nothing_on_a_follower() {
        let (sender, batches) = mpsc::channel();
        let propose = move |batch| sender.send(batch).unwrap();
        let mut leader = replica().lead(Settings::default(), Timestamp(1), propose).unwrap();
        for _ in 0..10 {
            let records = [
                Record::Topic(TopicRecord::AddQueue(
                    VhostId::default(),
                    "q".into(),
                    Box::default(),
                )),
                Record::Enqueue(Reference::default(), smallvec![QueueId::default()]),
                Record::Topic(TopicRecord::Remove(TopicId::default())),
            ];
            records.into_iter().try_for_each(|record| leader.0.write(record)).unwrap();
            leader.0.seal().unwrap();
        }
        let mut follower = replica();
        batches.try_iter().try_for_each(|batch| follower.apply(&batch)).unwrap();
        assert_eq!(follower.store.log.end(), leader.0.store.log.end());
        assert_eq!(follower.state.grown, []);
    }
}
