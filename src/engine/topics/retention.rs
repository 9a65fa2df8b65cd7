//! Takes a topic's oldest messages away, by age and by size.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use braidmq_model::Timestamp;

use crate::engine::alarms::Alarm;
use crate::engine::observer::Reader;
use crate::engine::state::{Record, TopicId, TopicRecord};
use crate::engine::tasks::Task;
use crate::engine::{Core, DropReason, Stored, limits};
use crate::reports::ProblemKind;

/// How often a topic that grows, or that waits for a reader, is looked at.
const INTERVAL_MS: u64 = 500;

impl Core {
    pub fn watch_retention(&mut self, id: TopicId) {
        self.alarms.set(Alarm::Retention(id), self.now.after(INTERVAL_MS));
    }

    pub fn apply_retention(&mut self, id: TopicId) -> Stored {
        let Some((topic, stream)) =
            self.state.topics.get(id).and_then(|topic| Some((topic, topic.stream()?)))
        else {
            return Ok(());
        };
        let (retention, redriven, mut bytes) =
            (stream.settings.retention, stream.redriven, stream.bytes);
        let (state, pages) = (&self.state, &mut self.store.pages);
        // For each queue: its new floor, the size of the bodies below, and the first unread offset.
        let mut cuts: Vec<_> = topic
            .queues
            .iter()
            .map(|&queue| {
                (queue, state.queues[queue].offsets().start, 0, state.lowest_floor(queue))
            })
            .collect();
        let mut oldest: BinaryHeap<_> =
            (0..cuts.len()).map(|index| Reverse((Default::default(), index))).collect();
        let (mut next, mut budget) = (Timestamp::NEVER, 8 * limits::SLICE_ENTRIES);
        while budget > 0
            && let Some(Reverse((enqueued, index))) = oldest.pop()
        {
            let (queue, floor, cut_bytes, unread) = &mut cuts[index];
            if *floor == state.queues[*queue].offsets().end {
                continue;
            }
            let entry = state.entry(*queue, *floor, pages)?;
            let aged_at = retention.age_ms.map_or(Timestamp::NEVER, |age| entry.time.after(age));
            let must_go = aged_at <= self.now
                || retention.bytes.is_some_and(|most| bytes > most)
                || (index == 0 && *floor < redriven);
            if entry.enqueued > enqueued && !oldest.is_empty() {
                // Only now is its place in line known.
            } else if !must_go {
                next = next.min(aged_at);
                continue;
            } else if *floor >= *unread && !retention.drop_unread {
                next = self.now;
                continue;
            } else {
                (*floor, *cut_bytes) = (*floor + 1, *cut_bytes + u64::from(entry.body_length));
                // The entries of a damaged page have only its mean size.
                (bytes, budget) = (bytes.saturating_sub(entry.body_length.into()), budget - 1);
            }
            oldest.push(Reverse((entry.enqueued, index)));
        }
        for (queue, floor, bytes, unread) in cuts {
            if floor > self.state.queues[queue].offsets().start {
                let lost = floor.saturating_sub(unread);
                self.counters.count_drops(DropReason::Retention, lost);
                self.observe_loss(ProblemKind::Drop, Reader::Topic(id), lost, None);
                self.write(Record::Topic(TopicRecord::Trim { queue, floor, bytes }))?;
                if lost > 0 {
                    // In an ordered group, others may have waited behind what was lost.
                    self.state.topics[id].groups().into_iter().for_each(|it| self.wake_group(it));
                }
            }
        }
        match budget {
            0 => self.postpone(Task::Retention(id)),
            _ => self.alarms.set(Alarm::Retention(id), next.max(self.now.after(INTERVAL_MS))),
        }
        Ok(())
    }
}
