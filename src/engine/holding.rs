//! Keeps publishes unanswered while there is no [room](super::room) for them.
//!
//! A channel's later publishes and requests wait behind them, so that its order holds. Its
//! acknowledgements do not, since they free the room; nor does anything but a publish in an MQTT
//! session, or anything on another channel.

use std::collections::{BTreeMap, VecDeque};

use braidmq_model::{Assurance, ChannelId, Command, ConnectionId, Event, Hold, Message, Publish};
use bytes::Bytes;

use super::outbox::AT_ONCE;
use super::room::Lack;
use super::{Core, DropReason, Stored, limits};
use crate::store::Position;

/// A command, and its message if it is a publish.
type Waiting = (Command, Bytes);

#[derive(Default)]
struct Line {
    commands: VecDeque<Waiting>,
    requests: usize,
}

#[derive(Default)]
struct Client {
    /// None is empty.
    lines: BTreeMap<ChannelId, Line>,
    bytes: usize,
    /// What it was last told.
    hold: Hold,
}

#[derive(Default)]
pub struct Held {
    clients: BTreeMap<ConnectionId, Client>,
    bytes: usize,
    /// Who was last to have a command released.
    served: Option<ConnectionId>,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }

    fn line(&self, id: ConnectionId, channel: ChannelId) -> Option<&Line> {
        self.clients.get(&id)?.lines.get(&channel)
    }

    fn pop(&mut self, id: ConnectionId, channel: ChannelId) -> Option<Waiting> {
        let client = self.clients.get_mut(&id)?;
        let line = client.lines.get_mut(&channel)?;
        let waiting = line.commands.pop_front()?;
        line.requests -= usize::from(matches!(waiting.0, Command::Request(..)));
        if line.commands.is_empty() {
            client.lines.remove(&channel);
        }
        client.bytes -= weight(&waiting);
        self.bytes -= weight(&waiting);
        Some(waiting)
    }
}

fn weight((command, message): &Waiting) -> usize {
    const REQUEST_BYTES: usize = 1024;
    let boxed = if matches!(command, Command::Request(..)) { REQUEST_BYTES } else { 0 };
    size_of::<Waiting>() + boxed + message.len()
}

impl Core {
    /// Keeps a command for later if it must wait, and tells whether it has taken it.
    #[cold]
    pub fn hold_command(
        &mut self,
        id: ConnectionId,
        command: &Command,
        messages: &Bytes,
    ) -> Stored<bool> {
        self.follow_room()?;
        let is_session = self.connections[id].session.is_some();
        let (channel, waiting, lack) = match command {
            Command::Publish(publish) => {
                let bytes = &messages[publish.start as usize..][..publish.length as usize];
                let lack = self.lack_of(id, publish, bytes)?;
                if is_session && publish.assurance == Assurance::None {
                    // QoS 0 has no window to stop its sender, and must not keep pings from being read.
                    self.counters.count_drops(DropReason::DiskFull, lack.is_some().into());
                    return Ok(lack.is_some());
                }
                if lack.is_none() && self.held.line(id, publish.channel).is_none() {
                    return Ok(false);
                }
                let command = Command::Publish(Publish { start: 0, ..*publish });
                (publish.channel, (command, Bytes::copy_from_slice(bytes)), lack)
            }
            Command::Request(channel, request)
                if !is_session && self.held.line(id, *channel).is_some() =>
            {
                (*channel, (Command::Request(*channel, request.clone()), Bytes::new()), None)
            }
            // A request that waits, such as a commit, may change what a settle means.
            Command::Settle(settle)
                if self.held.line(id, settle.channel).is_some_and(|line| line.requests > 0) =>
            {
                (settle.channel, (Command::Settle(*settle), Bytes::new()), None)
            }
            _ => return Ok(false),
        };
        self.gauge.watch_from = Position(0);
        let client = self.held.clients.entry(id).or_default();
        client.bytes += weight(&waiting);
        self.held.bytes += weight(&waiting);
        let line = client.lines.entry(channel).or_default();
        line.requests += usize::from(matches!(waiting.0, Command::Request(..)));
        line.commands.push_back(waiting);
        self.tell_of_hold(id, lack);
        Ok(true)
    }

    /// Executes the commands that need wait no longer. Tells whether it has come to all of them.
    pub fn release_held(&mut self) -> Stored<bool> {
        // Each round starts after the last client served, so that all share the room that comes.
        let mut ids: Vec<_> = self.held.clients.keys().copied().collect();
        let served = ids.partition_point(|&id| Some(id) <= self.held.served);
        ids.rotate_left(served);
        for id in ids {
            let lines = self.held.clients.get(&id).into_iter().flat_map(|each| each.lines.keys());
            for channel in lines.copied().collect::<Vec<_>>() {
                if !self.release_line(id, channel)? {
                    return Ok(false);
                }
            }
            self.tell_of_hold(id, None);
        }
        Ok(true)
    }

    /// Drops what a connection that has ended still had waiting. None of it was acknowledged.
    pub fn forget_held(&mut self, id: ConnectionId) {
        let Some(client) = self.held.clients.remove(&id) else { return };
        self.held.bytes -= client.bytes;
        let commands = client.lines.values().flat_map(|line| &line.commands);
        let publishes = commands.filter(|(command, _)| matches!(command, Command::Publish(_)));
        self.counters.count_drops(DropReason::DiskFull, publishes.count() as u64);
    }

    fn release_line(&mut self, id: ConnectionId, channel: ChannelId) -> Stored<bool> {
        while let Some((command, message)) = self.held.line(id, channel).map(|l| &l.commands[0]) {
            if !self.takes_commands() {
                return Ok(false);
            }
            if let &Command::Publish(publish) = command {
                let message = message.clone();
                self.follow_room()?;
                if self.lack_of(id, &publish, &message)?.is_some() {
                    break;
                }
            }
            let (command, message) = self.held.pop(id, channel).expect("a waiting command");
            self.held.served = Some(id);
            self.execute(&[(id, command)], &message)?;
            self.flush_direct();
        }
        Ok(true)
    }

    fn lack_of(
        &mut self,
        id: ConnectionId,
        publish: &Publish,
        bytes: &[u8],
    ) -> Stored<Option<Lack>> {
        let Some(caller) = self.connections.caller(id, publish.channel) else { return Ok(None) };
        // Routing may make a topic, so a publish that will be denied must not come that far.
        if self.authorize_publish(caller, Message::new(bytes)).is_err() {
            return Ok(None);
        }
        self.lack_for(caller.vhost, publish, Message::new(bytes))
    }

    /// Tells a connection how it is held, if that has changed.
    fn tell_of_hold(&mut self, id: ConnectionId, lack: Option<Lack>) {
        let Some(client) = self.held.clients.get(&id) else { return };
        if client.lines.is_empty() {
            self.held.clients.remove(&id);
            return self.emit(id, AT_ONCE, Event::Held(None));
        }
        let stops_input =
            client.bytes >= limits::WAITING_BYTES || self.held.bytes >= limits::ALL_WAITING_BYTES;
        let reason = match lack.filter(|_| client.hold.reason.is_empty()) {
            Some(lack) => self.explain(lack),
            None if stops_input == client.hold.stops_input => return,
            None => client.hold.reason.clone(),
        };
        let hold = Hold { reason, stops_input };
        self.held.clients.entry(id).or_default().hold = hold.clone();
        self.emit(id, AT_ONCE, Event::Held(Some(Box::new(hold))));
    }
}
