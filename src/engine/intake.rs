//! Takes batches of commands, and hands each command to the part that it concerns.

use std::collections::VecDeque;

use braidmq_model::{
    ChannelId, Command, Commands, ConnectionId, Event, Packet, Reply, Request, Step,
};
use bytes::Bytes;

use super::answer::{Answer, Caller, Fault, Refusable};
use super::journal::FULL_BATCH_BYTES;
use super::{Core, DropReason, Stored};

/// How many message buffers are kept while events point into them.
const LENT_BUFFERS: usize = 8;

struct Input {
    worker: usize,
    list: Vec<(ConnectionId, Command)>,
    next: usize,
    /// Shared, so that a QoS 0 message goes out of the buffer that it came in.
    messages: Bytes,
}

pub struct Intake {
    inputs: VecDeque<Input>,
    spent: Vec<VecDeque<Commands>>,
    lent: VecDeque<Bytes>,
}

impl Intake {
    pub fn new(workers: usize) -> Self {
        let spent = (0..workers).map(|_| VecDeque::new()).collect();
        Self { inputs: VecDeque::new(), spent, lent: VecDeque::new() }
    }

    pub fn add_worker(&mut self, worker: usize) {
        self.spent.resize_with(self.spent.len().max(worker + 1), VecDeque::new);
    }

    pub fn submit(&mut self, worker: usize, Commands { list, messages }: Commands) {
        self.inputs.push_back(Input { worker, list, next: 0, messages: messages.into() });
    }

    pub fn is_waiting(&self) -> bool {
        !self.inputs.is_empty()
    }

    pub fn take_spent(&mut self, worker: usize) -> Option<Commands> {
        self.spent[worker].pop_front()
    }

    /// Gives back the memory of a burst.
    pub fn shrink(&mut self) {
        self.lent.clear();
    }

    fn spend(&mut self, Input { worker, mut list, messages, .. }: Input) {
        let free = messages.try_into_mut().or_else(|lent| {
            self.lent.truncate(LENT_BUFFERS - 1);
            self.lent.push_front(lent);
            let free = self.lent.iter().position(Bytes::is_unique);
            free.and_then(|index| self.lent.remove(index)).unwrap_or_default().try_into_mut()
        });
        let mut messages = free.map(Vec::from).unwrap_or_default();
        messages.clear();
        list.clear();
        self.spent[worker].push_back(Commands { list, messages });
    }
}

impl Core {
    pub fn execute_commands(&mut self) -> Stored {
        while let Some(mut input) = self.intake.inputs.pop_front() {
            self.memory.busy_at = self.now;
            while input.next < input.list.len() {
                if !self.takes_commands() {
                    self.intake.inputs.push_front(input);
                    return Ok(());
                }
                let (id, ref command) = input.list[input.next];
                self.connections.reserve(id);
                let reach = self.store.log.end().0 + input.messages.len() as u64;
                if reach >= self.gauge.watch_from.0
                    && self.hold_command(id, command, &input.messages)?
                {
                    input.next += 1;
                    continue;
                }
                input.next += self.execute(&input.list[input.next..], &input.messages)?;
            }
            self.flush_direct();
            self.intake.spend(input);
            if self.store.log.open_bytes() >= FULL_BATCH_BYTES {
                // Deliveries are recorded in the same batch as their messages, to share its sync.
                self.run_tasks()?;
                self.seal()?;
            }
        }
        Ok(())
    }

    /// Executes the first of `commands`, or a run of them, and returns how many.
    #[inline(always)]
    pub fn execute(
        &mut self,
        commands: &[(ConnectionId, Command)],
        messages: &Bytes,
    ) -> Stored<usize> {
        let (id, ref command) = commands[0];
        match command {
            Command::Arrive(peer) => self.arrive(id, peer),
            Command::Introduce(table) => {
                self.connections[id].belongings.get_or_insert_default().introduction =
                    table.clone();
            }
            Command::Publish(publish) => self.publish(id, publish, messages)?,
            Command::Settle(settle) => self.settle(id, settle)?,
            &Command::Packet(Packet { id: first, step: Step::Acknowledge }) => {
                let run =
                    commands.iter().zip(first..=u16::MAX).take_while(|&((from, command), next)| {
                        let expected = Packet { id: next, step: Step::Acknowledge };
                        *from == id
                            && matches!(command, Command::Packet(packet) if *packet == expected)
                    });
                let count = run.count();
                self.acknowledge_packets(id, first, count as u64)?;
                return Ok(count);
            }
            Command::Packet(packet) => self.take_step(id, *packet)?,
            Command::Credit(bytes) => self.add_credit(id, *bytes),
            Command::Dropped(count) => {
                self.counters.count_drops(DropReason::SlowSubscriber, u64::from(*count));
                self.observe_overrun(id, u64::from(*count));
            }
            Command::Request(channel, request) => self.request(id, *channel, request)?,
            Command::Close(farewell) => {
                self.catch_up()?;
                self.close(id, farewell)?;
            }
        }
        Ok(1)
    }

    /// Lets earlier commands have all their effects, so that what follows sees them.
    fn catch_up(&mut self) -> Stored {
        self.flush_records()?;
        self.run_tasks()
    }

    fn request(
        &mut self,
        connection: ConnectionId,
        channel: ChannelId,
        request: &Request,
    ) -> Stored {
        match request {
            Request::Transaction(_) => self.flush_records()?,
            _ => self.catch_up()?,
        }
        let admitted = self.connections[connection].vhost;
        let caller = Caller { connection, channel, vhost: admitted.unwrap_or_default() };
        let watch = self.watch(caller, request);
        let mut answer = match (request, admitted) {
            (Request::Login(credentials), _) => self.log_in(connection, credentials),
            (Request::Access(request), _) => self.access_request(caller, request),
            (Request::Open { vhost }, None) => {
                self.admit(connection, vhost, None).and_then(|_| Answer::at_once(Reply::Done))
            }
            (Request::Connect(connect), None) => self.connect(connection, connect),
            (Request::OpenAsBridge { vhost, bridge }, None) => {
                self.open_as_bridge(caller, vhost, bridge.as_ref())
            }
            (
                Request::Open { .. } | Request::Connect(_) | Request::OpenAsBridge { .. },
                Some(_),
            )
            | (_, None) => return Ok(()),
            (Request::OpenChannel, _) => self.count_channel(caller).and_then(|()| {
                self.connections.channel(caller);
                Answer::at_once(Reply::Done)
            }),
            (Request::CloseChannel, _) => {
                self.close_channel(caller)?;
                self.barrier(connection)
            }
            _ if self.connections.caller(connection, channel).is_none() => return Ok(()),
            _ if let Err(refusal) = self.authorize(caller, request) => Err(refusal.into()),
            (Request::Barrier, _) => self.barrier(connection),
            (Request::Subscribe(subscriptions), _) => self.subscribe(caller, subscriptions),
            (Request::Unsubscribe(names), _) => self.unsubscribe(caller, names),
            (Request::Topology(request), _) => self.topology_request(caller, request),
            (Request::Consumer(request), _) => self.consumer_request(caller, request),
            (Request::Topic(request), _) => self.topic_request(caller, request),
            (Request::Oversight(request), _) => self.oversight_request(caller, request),
            (Request::Settings(request), _) => self.settings_request(caller, request),
            (Request::Bridge(request), _) => self.bridge_request(caller, request),
            (Request::Transaction(request), _) => self.transaction_request(caller, request),
        };
        if let Some(watch) = watch {
            self.conclude(caller.vhost, watch, &mut answer)?;
        }
        self.observe_request(connection);
        self.reply(caller, answer)
    }

    pub fn reply(&mut self, caller: Caller, answer: Refusable<Answer>) -> Stored {
        let (result, wait) = match answer {
            Ok(Answer::Reply(reply, wait)) => (Ok(reply), wait),
            Ok(Answer::Arranged) => return Ok(()),
            // A refusal tells of the state too, as when a timer has fired or a queue is gone.
            Err(Fault::Refused(refusal)) => (Err(*refusal), self.journal.last),
            Err(Fault::Store(error)) => return Err(error),
        };
        let refused = result.is_err();
        self.emit(caller.connection, wait, Event::Reply(caller.channel, Box::new(result)));
        if refused { self.end_after_refusal(caller) } else { Ok(()) }
    }
}
