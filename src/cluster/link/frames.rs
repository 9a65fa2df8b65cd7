//! What crosses a link. Connections go by their slots, as their workers' numbers differ by side.

use braidmq_model::{Command, Commands, ConnectionId, Event, Events, Span};
use bytes::Bytes;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::cluster::Status;
use crate::cluster::network::frame;

/// To the leader.
#[derive(Serialize, Deserialize)]
pub enum Up {
    Pulse,
    /// A worker's batch. Its messages are the frame's tail.
    Commands(usize, Vec<(usize, Command)>),
}

/// From the leader.
#[derive(Serialize, Deserialize)]
pub enum Down {
    Pulse(Status),
    /// The engine has executed a batch of this worker.
    Spent(usize),
    /// A batch for a worker, and its lists of identifiers. The frame's tail is its one chunk.
    Events(usize, Vec<(usize, Event)>, Vec<u32>),
}

/// Empties `commands` into a frame.
pub fn commands_frame(worker: usize, commands: &mut Commands) -> Vec<u8> {
    let list = commands.list.drain(..).map(|(id, command)| (id.slot(), command)).collect();
    let frame = frame(&Up::Commands(worker, list), &commands.messages);
    commands.messages.clear();
    frame
}

/// Takes the events that `keep` picks into a frame, with one copy of each message that they use.
pub fn events_frame(
    worker: usize,
    events: &mut Events,
    mut keep: impl FnMut(&Event) -> bool,
) -> Vec<u8> {
    let (mut chunk, mut copied) = (Vec::new(), HashMap::<Span, Span>::default());
    let mut list = Vec::with_capacity(events.list.len());
    for (id, mut event) in events.list.drain(..).filter(|(_, event)| keep(event)) {
        if let Some(span) = event.span_mut() {
            let Span { chunk: source, start, length } = *span;
            *span = *copied.entry(*span).or_insert_with(|| {
                let copy = Span { chunk: 0, start: chunk.len() as u32, length };
                chunk.extend_from_slice(
                    &events.chunks[source as usize][start as usize..][..length as usize],
                );
                copy
            });
        }
        list.push((id.slot(), event));
    }
    frame(&Down::Events(worker, list, std::mem::take(&mut events.identifiers)), &chunk)
}

pub fn commands(worker: usize, list: Vec<(usize, Command)>, tail: Bytes) -> Commands {
    Commands { list: addressed(worker, list), messages: tail.into() }
}

pub fn events(
    worker: usize,
    list: Vec<(usize, Event)>,
    identifiers: Vec<u32>,
    tail: Bytes,
) -> Events {
    Events { list: addressed(worker, list), chunks: vec![tail], identifiers }
}

fn addressed<T>(worker: usize, list: Vec<(usize, T)>) -> Vec<(ConnectionId, T)> {
    list.into_iter().map(|(slot, item)| (ConnectionId::new(worker, slot), item)).collect()
}
