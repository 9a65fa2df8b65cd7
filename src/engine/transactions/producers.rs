//! Idempotent producers. A sequence number is recorded in the same batch as its message.

use braidmq_model::{Outcome, RefusalKind, Reply};

use crate::engine::alarms::Alarm;
use crate::engine::answer::{Caller, Refusable, refuse};
use crate::engine::state::{Record, TransactionRecord};
use crate::engine::{Core, Stored, limits};

const SWEEP_INTERVAL_MS: u64 = 3_600_000;

impl Core {
    pub(super) fn open_producer(
        &mut self,
        caller: Caller,
        name: &str,
        epoch: Option<u64>,
    ) -> Refusable<Reply> {
        self.release_producer(caller);
        if !self.state.vhosts[caller.vhost].producers.contains_key(name) {
            if self.state.producers.len() >= limits::PRODUCERS {
                self.forget_idlest_producers()?;
            }
            self.write(Record::Transaction(
                caller.vhost,
                TransactionRecord::AddProducer(name.into()),
            ))?;
        }
        let id = self.state.vhosts[caller.vhost].producers[name];
        let current = self.state.producers[id].epoch;
        // Going by the clock keeps epochs rising even after an id has been forgotten.
        let newest = self.now.0.max(current + 1);
        let epoch = epoch.map_or(newest, |epoch| epoch.min(newest));
        if epoch < current {
            return refuse(RefusalKind::Locked, "a newer producer has this id");
        }
        if epoch > current {
            self.write(Record::Transaction(caller.vhost, TransactionRecord::Epoch(id, epoch)))?;
        }
        self.connections.channel(caller).producer = Some(id);
        let producer = &mut self.state.producers[id];
        producer.holder = Some((caller.connection, caller.channel));
        Ok(Reply::Producer { last_sequence: producer.last_sequence, epoch })
    }

    pub fn release_producer(&mut self, caller: Caller) {
        if let Some(producer) = self
            .connections
            .channel(caller)
            .producer
            .take()
            .and_then(|id| self.state.producers.get_mut(id))
        {
            producer.holder.take_if(|holder| *holder == (caller.connection, caller.channel));
        }
    }

    /// The highest sequence number stored from the channel's producer.
    #[inline]
    pub fn last_sequence(&mut self, caller: Caller) -> Refusable<u64> {
        let id = self.connections.channel(caller).producer;
        let producer = id.and_then(|id| self.state.producers.get(id));
        let Some(producer) = producer
            .filter(|producer| producer.holder == Some((caller.connection, caller.channel)))
        else {
            return refuse(RefusalKind::Locked, "another stream has taken over this producer's id");
        };
        let pending = self.journal.producing.filter(|&(pending, _)| Some(pending) == id);
        Ok(pending.map_or(producer.last_sequence, |(_, sequence)| sequence))
    }

    /// The answer to a message that is sent again, which is a duplicate only if it was taken.
    #[cold]
    pub fn outcome_of_repeat(&mut self, caller: Caller, sequence: u64) -> Outcome {
        let id = self.connections.channel(caller).producer;
        match id.is_some_and(|id| self.state.producers[id].was_turned_away(sequence)) {
            true => Outcome::Full,
            false => Outcome::Duplicate,
        }
    }

    #[inline]
    pub fn advance_sequence(&mut self, caller: Caller, sequence: u64, outcome: Outcome) -> Stored {
        let id = self.connections.channel(caller).producer.expect("a producer's channel");
        if outcome == Outcome::Full {
            self.write(Record::Transaction(
                caller.vhost,
                TransactionRecord::TurnAway(id, sequence),
            ))?;
        }
        if self.journal.producing.is_some_and(|(pending, _)| pending != id) {
            self.flush_records()?;
        }
        self.journal.producing = Some((id, sequence));
        Ok(())
    }

    pub fn expire_producers(&mut self) -> Stored {
        self.alarms.set(Alarm::Producers, self.now.after(SWEEP_INTERVAL_MS));
        self.forget_producers(limits::PRODUCER_IDLE_MS)
    }

    /// Makes room in a full table. A producer resends within moments, so an hour is still safe.
    fn forget_idlest_producers(&mut self) -> Refusable {
        self.forget_producers(SWEEP_INTERVAL_MS)?;
        if self.state.producers.len() >= limits::PRODUCERS {
            return refuse(
                RefusalKind::Limit,
                format!("{} producers were in use within the last hour", limits::PRODUCERS),
            );
        }
        Ok(())
    }

    fn forget_producers(&mut self, idle_ms: u64) -> Stored {
        self.flush_records()?;
        for id in self
            .state
            .producers
            .ids(|each| each.holder.is_none() && self.now.since(each.used_at) >= idle_ms)
        {
            self.write(Record::Transaction(
                self.state.producers[id].vhost,
                TransactionRecord::RemoveProducer(id),
            ))?;
        }
        Ok(())
    }
}
