//! Finds a topic's messages by id or by key. It scans the index, and reads only likely messages.

use braidmq_model::{Found, Key, Message, MessageId, Query, Reply};

use crate::engine::answer::{Caller, Refusable};
use crate::engine::errands::Attempt;
use crate::engine::outbox::assemble;
use crate::engine::quarantine::is_damaged;
use crate::engine::tasks::ReadAhead;
use crate::engine::{Core, limits};
use crate::selector::key_hash;
use crate::store::Position;

/// A look-up under way.
pub struct Search {
    topic: String,
    query: Query,
    limit: usize,
    queue: usize,
    offset: u64,
    found: Vec<(Position, Found)>,
    /// How many of those are from the present queue.
    found_here: usize,
    bytes: usize,
}

impl Search {
    pub fn new(topic: &str, query: &Query, limit: u32) -> Self {
        let limit = limit.min(limits::PAGE_ITEMS) as usize;
        Self {
            topic: topic.to_owned(),
            query: query.clone(),
            limit,
            queue: 0,
            offset: 0,
            found: Vec::new(),
            found_here: 0,
            bytes: 0,
        }
    }
}

impl Core {
    pub fn search(&mut self, caller: Caller, search: &mut Search) -> Refusable<Attempt> {
        let topic = self.stream(caller.vhost, &search.topic)?;
        let (state, pages, mut budget) =
            (&self.state, &mut self.store.pages, 8 * limits::SLICE_ENTRIES);
        let (id, key) = match &search.query {
            Query::Id(id) => (Some(Position(id.0)), None),
            Query::Key(key) => (None, Some((key_hash(key), key.as_slice()))),
        };
        while let Some(&queue) = state.topics[topic].queues.get(search.queue) {
            // A message is enqueued after it is stored.
            let first = state.bisect(queue, pages, |entry| Some(entry.enqueued) < id)?;
            for offset in search.offset.max(first)..state.queues[queue].offsets().end {
                let enough =
                    search.found_here == search.limit || (id.is_some() && !search.found.is_empty());
                if enough || search.bytes >= limits::FOUND_BYTES {
                    break;
                }
                (search.offset, budget) = (offset, budget - 1);
                if budget == 0 {
                    return Ok(Attempt::Unfinished);
                }
                let entry = state.entry(queue, offset, pages)?;
                if id != Some(entry.message.position)
                    && key.is_none_or(|(hash, _)| hash != entry.key)
                {
                    continue;
                }
                let Some(message) = assemble(&self.store.log, entry.message, entry.overlay) else {
                    if is_damaged(&self.store.log, entry.message, entry.overlay) {
                        continue;
                    }
                    let mut wanted = ReadAhead::default();
                    wanted.add(&self.store.log, entry.message, entry.overlay);
                    return Ok(Attempt::Cold(wanted));
                };
                let its_key = Message::new(&message)
                    .properties()
                    .get(Key::MessageKey)
                    .map(|value| value.bytes);
                if key.is_none_or(|(_, key)| its_key == Some(key)) {
                    (search.found_here, search.bytes) =
                        (search.found_here + 1, search.bytes + message.len());
                    let (id, message) =
                        (MessageId(entry.message.position.0), message.to_vec().into());
                    search.found.push((
                        entry.enqueued,
                        Found { id, queue: search.queue as u8, offset, message },
                    ));
                }
            }
            (search.queue, search.offset, search.found_here) = (search.queue + 1, 0, 0);
        }
        search.found.sort_unstable_by_key(|&(enqueued, _)| enqueued);
        let found = search.found.drain(..).take(search.limit).map(|(_, found)| found).collect();
        self.vouch(Reply::Found(found)).map(Attempt::Done)
    }
}
