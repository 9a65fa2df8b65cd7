//! The leader's end of a link.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use braidmq_model::{Command, Commands, ConnectionId, Event, Farewell};
use futures_util::stream::{self, Stream, StreamExt};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::frames::{self, Down, Up};
use super::{Hello, PULSE, Welcome};
use crate::cluster::Cluster;
use crate::cluster::network::{Incoming, Outgoing, PATIENCE, Wire, frame};
use crate::cluster::office::Office;
use crate::cluster::types::io_error;
use crate::engine::WorkerKind;
use crate::server::{FromEngine, Look, ToEngine};

/// While this much waits to be sent, QoS 0 messages that skip the log are dropped and counted.
const CONGESTED_BYTES: usize = 32 << 20;
/// All else is bounded by each connection's credit, but their sum may still come to this.
const HOPELESS_BYTES: usize = 1 << 30;

/// A node's workers, as the engine knows them.
struct Session<'a> {
    office: &'a Office,
    workers: Vec<usize>,
    /// For each worker, how many of its slots have been used.
    slots: Vec<AtomicUsize>,
    /// The closes that the engine is yet to answer.
    closing: AtomicUsize,
    unsent_bytes: AtomicUsize,
}

/// Serves a node's link until it ends, and then ends the node's connections.
pub async fn serve(cluster: &Cluster, mut wire: Wire, hello: Hello) -> io::Result<()> {
    let Some(office) = cluster.office() else {
        return wire
            .outgoing
            .send(&Ok::<_, String>(Welcome::Elsewhere(cluster.likely_leader())))
            .await;
    };
    let workers = match admit(&office, &hello).await {
        Ok(workers) => workers,
        Err(reason) => return wire.outgoing.send(&Err::<Welcome, _>(reason)).await,
    };
    let mut from_engine = stream::select_all(workers.iter().enumerate().map(|(place, &worker)| {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let _ = office.to_engine.send(ToEngine::Attach(
            worker,
            WorkerKind::at(place, hello.workers),
            sender,
        ));
        stream::poll_fn(move |context| receiver.poll_recv(context)).map(move |each| (place, each))
    }));
    static LINKS: AtomicUsize = AtomicUsize::new(0);
    let (slots, number) = (workers.iter().map(|_| 0.into()).collect(), LINKS.fetch_add(1, Relaxed));
    let session =
        Session { office: &office, workers, slots, closing: 0.into(), unsent_bytes: 0.into() };
    let (address, linked) =
        (hello.address.clone(), || office.linked.lock().expect("no holder panics"));
    linked().insert(number, hello);

    let (frames, unsent) = mpsc::unbounded_channel();
    let welcome = Welcome::Linked(office.term, cluster.survey(&office));
    session.queue(&frames, frame(&Ok::<_, String>(welcome), &[]));
    let mut ended = office.ended.clone();
    let Err(cause) = tokio::select! {
        failed = session.read(&mut wire.incoming) => failed,
        failed = session.encode(&mut from_engine, &frames) => failed,
        failed = session.write(cluster, &mut wire.outgoing, unsent) => failed,
        _ = ended.changed() => return Ok(()),
    };
    drop(wire);
    linked().remove(&number);
    tracing::info!("{address} no longer serves clients: {cause}");
    session.close(&mut from_engine).await;
    office.free_workers.lock().expect("no holder panics").extend(&session.workers);
    Ok(())
}

async fn admit(office: &Office, hello: &Hello) -> Result<Vec<usize>, &'static str> {
    let (look, is_open) = Look::at(|inspector| inspector.is_open());
    let _ = office.to_engine.send(ToEngine::Look(look));
    if is_open.await.map_err(|_| "it no longer leads")? && hello.is_exposed {
        return Err("the cluster has no user yet, so a node may listen only on loopback");
    }
    let mut free = office.free_workers.lock().expect("no holder panics");
    if free.len() < hello.workers {
        return Err("the nodes together have too many workers; lower --cores");
    }
    Ok((0..hello.workers).filter_map(|_| free.pop_first()).collect())
}

impl Session<'_> {
    async fn read(&self, incoming: &mut Incoming) -> io::Result<Infallible> {
        loop {
            let (Up::Commands(place, mut list), tail) =
                incoming.receive_with_tail(PATIENCE).await?
            else {
                continue;
            };
            let highest = list.iter().map(|(slot, _)| slot + 1).max();
            self.slots[place].fetch_max(highest.unwrap_or(0), Relaxed);
            for (_, command) in &mut list {
                if let Command::Close(farewell) = command {
                    // No new epoch follows the stop of a node that does not lead.
                    farewell.broker_stops = false;
                    self.closing.fetch_add(1, Relaxed);
                }
            }
            self.submit(place, frames::commands(self.workers[place], list, tail));
        }
    }

    async fn encode(
        &self,
        from_engine: &mut (impl Stream<Item = (usize, FromEngine)> + Unpin),
        frames: &UnboundedSender<Vec<u8>>,
    ) -> io::Result<Infallible> {
        while let Some((place, arrival)) = from_engine.next().await {
            let mut events = match arrival {
                FromEngine::Events(events) => events,
                FromEngine::Spent(_) => {
                    self.queue(frames, frame(&Down::Spent(place), &[]));
                    continue;
                }
            };
            let (is_congested, mut dropped) =
                (self.unsent_bytes.load(Relaxed) > CONGESTED_BYTES, 0);
            let frame = frames::events_frame(place, &mut events, |event| {
                self.note(event);
                let drops = is_congested && matches!(event, Event::Delivery(it) if it.is_direct());
                dropped += u64::from(drops);
                !drops
            });
            self.tell(ToEngine::Handled(self.workers[place], events));
            if dropped > 0 {
                self.tell(ToEngine::Dropped(dropped));
            }
            if self.queue(frames, frame) > HOPELESS_BYTES {
                return Err(io_error("it does not keep up"));
            }
        }
        Err(io_error("the engine has stopped"))
    }

    async fn write(
        &self,
        cluster: &Cluster,
        outgoing: &mut Outgoing,
        mut unsent: UnboundedReceiver<Vec<u8>>,
    ) -> io::Result<Infallible> {
        let mut pulse = tokio::time::interval(PULSE);
        pulse.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut is_welcome = false;
        loop {
            tokio::select! {
                biased;
                _ = pulse.tick(), if is_welcome => outgoing.send(&Down::Pulse(cluster.survey(self.office))).await?,
                Some(frame) = unsent.recv() => {
                    outgoing.send_frame(&frame).await?;
                    self.unsent_bytes.fetch_sub(frame.len(), Relaxed);
                    is_welcome = true;
                }
            }
        }
    }

    /// Ends every connection that the node may have had, and waits until the engine is done with all.
    async fn close(&self, from_engine: &mut (impl Stream<Item = (usize, FromEngine)> + Unpin)) {
        let farewell = Farewell { reason: "its node was lost".into(), ..Farewell::default() };
        for (place, slots) in self.slots.iter().enumerate() {
            let id = |slot| ConnectionId::new(self.workers[place], slot);
            let close = |slot| (id(slot), Command::Close(Box::new(farewell.clone())));
            let list: Vec<_> = (0..slots.load(Relaxed)).map(close).collect();
            if !list.is_empty() {
                self.closing.fetch_add(list.len(), Relaxed);
                self.submit(place, Commands { list, messages: Vec::new() });
            }
        }
        while self.closing.load(Relaxed) > 0
            && let Some((place, arrival)) = from_engine.next().await
        {
            if let FromEngine::Events(events) = arrival {
                events.list.iter().for_each(|(_, event)| self.note(event));
                self.tell(ToEngine::Handled(self.workers[place], events));
            }
        }
    }

    fn note(&self, event: &Event) {
        if let Event::Released = event {
            self.closing.fetch_sub(1, Relaxed);
        }
    }

    /// Returns how much then waits to be sent.
    fn queue(&self, frames: &UnboundedSender<Vec<u8>>, frame: Vec<u8>) -> usize {
        let length = frame.len();
        let _ = frames.send(frame);
        self.unsent_bytes.fetch_add(length, Relaxed) + length
    }

    fn submit(&self, place: usize, commands: Commands) {
        self.tell(ToEngine::Commands(self.workers[place], commands));
    }

    fn tell(&self, message: ToEngine) {
        // If the engine has stopped, the link is about to end.
        let _ = self.office.to_engine.send(message);
    }
}
