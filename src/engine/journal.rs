//! Writing records, ending batches, checkpoints and recovery.
//!
//! Group commit clocks itself: a batch is sealed as soon as somebody waits for it and the disk is
//! idle, so whatever arrives during one sync shares the next. Only a saturated single core
//! lets it grow for a moment longer, since there each sync takes time from the waiting input.

use std::ops::Range;
use std::sync::Arc;

use braidmq_model::Timestamp;

use super::alarms::Alarm;
use super::collections::Id;
use super::state::{
    GroupId, GroupRecord, ProducerId, QueueId, Record, Reference, State, TransactionRecord,
};
use super::{Core, Stored, limits};
use crate::store::{Disk, Options, Position, Recovery, Runner, Store, StoreError};

/// A batch of this size is sealed even while the disk is busy.
pub const FULL_BATCH_BYTES: usize = 2 << 20;
/// How long records that nobody waits for, such as acknowledgements, stay unsealed.
const LAZY_SEAL_MS: u64 = 20;
/// While more input is at hand, a batch of at least this size waits so long to grow.
const GROWING_BYTES: usize = 32 << 10;
const GROWING_MS: u64 = 2;
const KEPT_SCRATCH_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Journal {
    /// The latest record.
    pub last: Position,
    /// The latest record that a reply has vouched for. A message's route may depend on it.
    pub vouched: Position,
    /// Settles that are yet to be written, so that a run of them takes one record.
    settling: Option<(GroupId, u8, Range<u64>)>,
    /// The same for a producer's sequence number.
    pub producing: Option<(ProducerId, u64)>,
    /// And the stagings that have ended.
    pub unstaged: Vec<Position>,
    open_since: Option<Timestamp>,
    /// Whether more input waits for the thread that the engine runs on.
    pub is_pressed: bool,
    /// Whether the store was saving a checkpoint at the end of the last turn.
    is_saving: bool,
    next_to_spill: usize,
    scratch: Vec<u8>,
}

/// Opens the store, and replays its records over its checkpoint.
pub fn recover(disk: Arc<dyn Disk>, runner: Runner, options: Options) -> Stored<(Store, State)> {
    let (mut store, recovery, state) = replay(disk, runner, options)?;
    store.resume(recovery)?;
    Ok((store, state))
}

/// The part of [`recover`] that only reads.
pub fn replay(
    disk: Arc<dyn Disk>,
    runner: Runner,
    options: Options,
) -> Stored<(Store, Recovery, State)> {
    let (mut store, mut recovery) = Store::open(disk, runner, options)?;
    let state = read_state(&mut store, &mut recovery)?;
    Ok((store, recovery, state))
}

pub fn read_state(store: &mut Store, recovery: &mut Recovery) -> Stored<State> {
    let mut state = State::load(recovery, &mut store.pages)?;
    while let Some((position, bytes)) = recovery.next_record()? {
        apply(&mut state, store, position, bytes)?;
    }
    Ok(state)
}

/// Carries out a record that was read back.
#[inline]
pub fn apply(state: &mut State, store: &mut Store, position: Position, bytes: &[u8]) -> Stored {
    let record = Record::decode(bytes).map_err(|error| {
        StoreError::unreadable(format!("the record at position {} ({error})", position.0))
    })?;
    state.apply(position, record, &mut store.pages)
}

/// Has some indexes write pages if all together are over their budget. They take turns from `next`.
pub fn spill_indexes(state: &mut State, store: &mut Store, next: &mut usize) {
    let (queues, pages) = (&mut state.queues, &mut store.pages);
    for _ in 0..queues.span().min(limits::SLICE_ENTRIES) {
        if !pages.over_budget() {
            break;
        }
        *next = (*next + 1) % queues.span();
        let id = QueueId::new(*next as u32);
        if queues.get(id).is_some_and(|queue| queue.index.can_spill()) {
            queues[id].index.spill(pages);
        }
    }
}

impl Core {
    /// Makes the recovered state fit for new connections, and syncs that.
    pub fn begin_epoch(&mut self) -> Stored {
        let sessions = self.state.sessions.iter().map(|(_, session)| session);
        let interrupted: Vec<_> = sessions
            .filter(|session| session.offline_since.is_none())
            .map(|session| (session.vhost, session.client_id.clone()))
            .collect();
        self.write(Record::Epoch)?;
        if self.state.vhosts.len() == 0 {
            self.write(Record::AddVhost("/".into()))?;
        }
        for (_, group) in self.state.groups.iter_mut() {
            group.live.used_at = self.now;
            for lane in &mut group.lanes {
                lane.recovered_end = self.state.queues[lane.queue].offsets().end;
            }
        }
        for (vhost, client_id) in interrupted {
            self.announce(vhost, &client_id, Some("the broker went down"))?;
        }
        self.sync_at_start()
    }

    /// Syncs what was written before there are connections. In a cluster that cannot be waited for,
    /// so replies wait instead.
    pub fn sync_at_start(&mut self) -> Stored {
        self.seal()?;
        self.journal.vouched = self.journal.last;
        if self.store.log.is_replicated() { Ok(()) } else { self.store.drain() }
    }

    /// Logs a decision and carries it out.
    pub fn write(&mut self, record: Record) -> Stored {
        self.write_untold(record)?;
        if !self.state.dissolved.is_empty() {
            self.dismiss_members();
        }
        Ok(())
    }

    /// Like `write`, but the caller must then dismiss the members of any group that it removes.
    #[inline]
    pub fn write_untold(&mut self, record: Record) -> Stored {
        self.begin_record()?;
        self.append(record)
    }

    /// Writes the [`Record::Enqueue`] of a message for the queues that were planned for it.
    #[inline(always)]
    pub fn write_enqueue(&mut self, reference: &Reference) -> Stored {
        self.begin_record()?;
        let queues = self.routes.queues();
        let Some(bytes) = Record::plain_enqueue(reference, queues) else {
            return self.append(Record::Enqueue(*reference, queues.into()));
        };
        self.journal.last = self.store.log.append_record(&bytes);
        self.state.apply_enqueue(self.journal.last, reference, queues, &mut self.store.pages);
        Ok(())
    }

    #[inline(always)]
    fn begin_record(&mut self) -> Stored {
        if self.journal.settling.is_some() {
            self.flush_settles()?;
        }
        if self.state.clock < self.now {
            self.append(Record::Clock(self.now))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn append(&mut self, record: Record) -> Stored {
        let journal = &mut self.journal;
        journal.scratch.clear();
        record.encode(&mut journal.scratch);
        journal.last = self.store.log.append_record(&journal.scratch);
        self.state.apply(journal.last, record, &mut self.store.pages)
    }

    /// Settles offsets of a lane, by the next record or the next [flush](Self::flush_settles).
    #[inline(always)]
    pub fn settle_soon(&mut self, group: GroupId, lane: u8, offsets: Range<u64>) -> Stored {
        match &mut self.journal.settling {
            Some(run) if (run.0, run.1, run.2.end) == (group, lane, offsets.start) => {
                run.2.end = offsets.end;
            }
            _ => {
                self.flush_settles()?;
                self.journal.settling = Some((group, lane, offsets));
            }
        }
        Ok(())
    }

    #[inline]
    pub fn flush_settles(&mut self) -> Stored {
        let Some((group, lane, offsets)) = self.journal.settling.take() else { return Ok(()) };
        self.append(Record::Group(group, GroupRecord::Settle(lane, offsets)))?;
        if self.state.groups[group].rules.ordered {
            self.wake_group(group);
        }
        Ok(())
    }

    /// A position in the batch of all that is written or held back so far.
    #[inline]
    pub fn next_position(&self) -> Position {
        if self.journal.settling.is_some() { self.store.log.end() } else { self.journal.last }
    }

    /// Writes all that was held back to be merged.
    pub fn flush_records(&mut self) -> Stored {
        if let Some((producer, sequence)) = self.journal.producing.take() {
            let vhost = self.state.producers[producer].vhost;
            self.write(Record::Transaction(vhost, TransactionRecord::Produce(producer, sequence)))?;
        }
        while let Some(first) = self.journal.unstaged.pop() {
            self.write(Record::Unstage(first))?;
        }
        self.flush_settles()
    }

    /// Ends the open batch.
    pub fn seal(&mut self) -> Stored {
        self.flush_records()?;
        self.observe_seal();
        self.store.log.seal();
        self.outbox.close_stage(self.journal.last);
        self.journal.open_since = None;
        self.journal.scratch.clear();
        self.journal.scratch.shrink_to(KEPT_SCRATCH_BYTES);
        Ok(())
    }

    /// When the open batch is sealed if it does not fill up.
    pub fn next_seal(&self) -> Timestamp {
        let log = &self.store.log;
        let Some(since) = self.journal.open_since.filter(|_| !log.is_syncing()) else {
            return Timestamp::NEVER;
        };
        let may_grow = self.journal.is_pressed && log.open_bytes() >= GROWING_BYTES;
        since.after(match self.outbox.awaits_seal() {
            true if may_grow => GROWING_MS,
            true => 0,
            false => LAZY_SEAL_MS,
        })
    }

    pub fn end_turn(&mut self) -> Stored {
        self.flush_records()?;
        let log = &self.store.log;
        if log.open_bytes() > 0 || self.outbox.awaits_seal() {
            // The clock may have been set back.
            let since = self.journal.open_since.unwrap_or(self.now);
            self.journal.open_since = Some(since.min(self.now));
        }
        if log.open_bytes() >= FULL_BATCH_BYTES || self.next_seal() <= self.now {
            self.seal()?;
        }
        if self.store.checkpoint_due(self.now) {
            self.seal()?;
            self.state.begin_checkpoint(&mut self.store);
        }
        self.state.continue_checkpoint(&mut self.store);
        let is_saving = self.store.is_saving();
        if std::mem::replace(&mut self.journal.is_saving, is_saving) && !is_saving {
            // It has freed memory, and perhaps room.
            self.alarms.set(Alarm::Room, self.now);
        }
        spill_indexes(&mut self.state, &mut self.store, &mut self.journal.next_to_spill);
        Ok(())
    }

    /// Makes a checkpoint in one go, however long that takes.
    pub fn checkpoint(&mut self) -> Stored {
        self.seal()?;
        self.state.checkpoint(&mut self.store);
        Ok(())
    }
}
