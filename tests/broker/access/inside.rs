//! The engine of a data folder, in this process and under a clock that the test moves.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use braidmq::engine::{Engine, Settings};
use braidmq::store::{Disk, FileDisk, Runner};
use braidmq_model::*;

use crate::harness::wait_until;

/// The administrator that every test has.
pub const ROOT: &str = "root";

/// Waits until a lock that this process has let go of is free. A child that another test is
/// starting shares all open files for a moment, and so their locks.
pub fn await_unlocked(folder: &Path) {
    if let Ok(lock) = File::open(folder.join("lock")) {
        wait_until("the folder is unlocked", || lock.try_lock().is_ok());
        lock.unlock().unwrap();
    }
}

pub struct Inside {
    pub engine: Engine,
    pub now: Timestamp,
    events: HashMap<ConnectionId, Vec<Event>>,
    connections: usize,
}

impl Inside {
    pub fn open(folder: &Path) -> Self {
        await_unlocked(folder);
        Self::on(Arc::new(FileDisk::open(folder).unwrap()))
    }

    pub fn on(disk: Arc<dyn Disk>) -> Self {
        Self::with(disk, Settings::default())
    }

    pub fn with(disk: Arc<dyn Disk>, settings: Settings) -> Self {
        let now =
            Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64);
        let engine = Engine::open(disk, Runner::Manual, settings, now).unwrap();
        Self { engine, now, events: HashMap::new(), connections: 0 }
    }

    pub fn close(mut self) {
        self.engine.shut_down(self.now).unwrap();
    }

    /// A new connection, whose certificate names `user`.
    pub fn arrive(&mut self, user: Option<&str>) -> ConnectionId {
        let id = ConnectionId::new(0, self.connections);
        self.connections += 1;
        let peer = Peer { address: None, certified: user.map(str::to_owned) };
        self.send(id, Command::Arrive(peer.into()));
        id
    }

    pub fn send(&mut self, id: ConnectionId, command: Command) {
        self.engine.submit(0, Commands { list: vec![(id, command)], ..Commands::default() });
        self.settle();
    }

    /// Runs the engine and its disk until neither has more to do.
    pub fn settle(&mut self) {
        loop {
            self.turn();
            if !self.engine.step_disk(0) && self.engine.next_turn() > self.now {
                return;
            }
        }
    }

    /// Runs the engine once, and its disk not at all.
    pub fn turn(&mut self) {
        self.engine.turn(self.now).unwrap();
        while let Some(mut events) = self.engine.take_events(0) {
            for (id, event) in events.list.drain(..) {
                self.events.entry(id).or_default().push(event);
            }
            self.engine.recycle(0, events);
        }
    }

    /// Takes all that a connection has been sent.
    pub fn heard(&mut self, id: ConnectionId) -> Vec<Event> {
        self.events.remove(&id).unwrap_or_default()
    }

    pub fn reply(&mut self, id: ConnectionId) -> Option<Result<Reply, Refusal>> {
        let events = self.events.get_mut(&id)?;
        let place = events.iter().position(|event| matches!(event, Event::Reply(..)))?;
        let Event::Reply(_, reply) = events.remove(place) else { unreachable!() };
        Some(*reply)
    }

    pub fn ask_on(
        &mut self,
        id: ConnectionId,
        channel: u16,
        request: Request,
    ) -> Result<Reply, Refusal> {
        self.send(id, Command::Request(ChannelId(channel), request.into()));
        self.reply(id).expect("a reply")
    }

    pub fn ask(&mut self, id: ConnectionId, request: Request) -> Result<Reply, Refusal> {
        self.ask_on(id, 0, request)
    }

    /// Asks as [`ROOT`].
    pub fn administer(&mut self, request: AccessRequest) -> Result<Reply, Refusal> {
        let id = self.arrive(Some(ROOT));
        self.ask(id, Request::Access(request))
    }

    /// Publishes, and returns the first thing that the connection then hears.
    pub fn publish(&mut self, id: ConnectionId, address: Address<'_>, subject: &str) -> Event {
        let (subject, qos, mut messages) = (subject.as_bytes(), Qos::AtLeastOnce, Vec::new());
        let envelope = Envelope { address, subject, qos, time: self.now, ..Envelope::default() };
        MessageWriter::new(&mut messages, &envelope).finish(b"x");
        let (length, assurance) = (messages.len() as u32, Assurance::Receipt);
        let publish = Command::Publish(Publish { length, assurance, ..Publish::default() });
        self.engine.submit(0, Commands { list: vec![(id, publish)], messages });
        self.settle();
        self.events.get_mut(&id).expect("an event").remove(0)
    }

    /// Why the engine has ended a connection, if it has.
    pub fn revocation(&self, id: ConnectionId) -> Option<&str> {
        self.events.get(&id)?.iter().find_map(|event| match event {
            Event::Revoked(refusal) => Some(refusal.text.as_str()),
            _ => None,
        })
    }
}
