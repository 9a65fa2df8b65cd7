//! Takes messages as a member of a consumer group.

mod delivery;
mod settlements;

use std::collections::VecDeque;
use std::sync::Arc;

use braidmq_native::wire::field::consume_response as field;
use braidmq_native::wire::framing::Incoming;
use braidmq_native::wire::{Fields, Frame};
use braidmq_native::{CONSUME_PATH, v1};

pub use self::delivery::Delivery;
use self::delivery::Response;
use self::settlements::{Requests, Settlements};
use crate::client::{Outage, ended_early, unique_name};
use crate::{Client, Error, ErrorKind, Filter, Start};

/// The settings of a [`Consumer`].
#[derive(Clone, Debug)]
pub struct ConsumerOptions {
    join: v1::Join,
    prefetch: u32,
}

impl ConsumerOptions {
    /// A member of `group`, which reads `topic`.
    pub fn new(topic: impl Into<String>, group: impl Into<String>) -> Self {
        let (topic, group, member) = (topic.into(), group.into(), unique_name());
        Self { join: v1::Join { topic, group, member, filter: None, start: None }, prefetch: 0 }
    }

    /// Gives the member a lasting name, under which a broadcast group keeps its progress.
    pub fn member(mut self, name: impl Into<String>) -> Self {
        self.join.member = name.into();
        self
    }

    /// A new group gets this filter. A group that has another one refuses the member.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.join.filter = Some(filter);
        self
    }

    /// Sets where a new group begins; by default at the oldest message held.
    pub fn start(mut self, start: Start) -> Self {
        self.join.start = Some(start);
        self
    }

    /// Sets how many deliveries the member may hold at once: by default 256, and up to 65,536.
    pub fn prefetch(self, prefetch: u32) -> Self {
        Self { prefetch, ..self }
    }
}

/// A member of a consumer group.
///
/// After a broken connection it joins again, and what it held is delivered again, to it or to
/// another member. Settlements are sent in the background; [`close`](Self::close) waits for them.
#[derive(Debug)]
pub struct Consumer {
    client: Client,
    options: ConsumerOptions,
    stream: Option<Membership>,
    outage: Option<Outage>,
    /// Whether a stream has ended with settlements that no flush has vouched for.
    unconfirmed: bool,
}

impl Consumer {
    pub(crate) async fn join(client: Client, options: ConsumerOptions) -> Result<Self, Error> {
        let stream = Some(Membership::open(&client, &options).await?);
        Ok(Self { client, options, stream, outage: None, unconfirmed: false })
    }

    /// Waits for the next delivery. Safe to cancel.
    ///
    /// It fails if the group is deleted or refuses the member, or if the broker is out of reach for
    /// longer than the client's patience. The next call then tries to join again.
    #[inline]
    pub async fn receive(&mut self) -> Result<Delivery, Error> {
        loop {
            if let Some(delivery) = self.try_receive() {
                return Ok(delivery);
            }
            self.wait().await?;
        }
    }

    /// The next delivery, if it has arrived with an earlier one.
    #[inline]
    pub fn try_receive(&mut self) -> Option<Delivery> {
        self.stream.as_mut()?.arrived.pop_front()
    }

    /// Waits until all settlements so far are on disk. It fails if the connection broke before
    /// that; those messages may then be delivered again.
    pub async fn flush(&mut self) -> Result<(), Error> {
        if let Some(stream) = &mut self.stream
            && let Err(error) = stream.pass_barrier().await
        {
            self.leave();
            self.unconfirmed = false;
            return Err(error);
        }
        if std::mem::take(&mut self.unconfirmed) {
            let text = "the connection broke before all settlements were confirmed";
            return Err(Error::new(ErrorKind::Unavailable, text));
        }
        Ok(())
    }

    /// [Flushes](Self::flush) and leaves the group. What is not settled goes to other members.
    pub async fn close(mut self) -> Result<(), Error> {
        self.flush().await?;
        if let Some(stream) = &mut self.stream {
            stream.settlements.end();
            while stream.responses.message().await?.is_some() {}
        }
        Ok(())
    }

    /// Reads one response, or makes one attempt to join again.
    async fn wait(&mut self) -> Result<(), Error> {
        let outcome = match &mut self.stream {
            Some(stream) => stream.read().await,
            None => {
                if let Some(outage) = &mut self.outage {
                    outage.pause().await;
                }
                // Boxed, since its state is large and every receive would carry it.
                let stream = Box::pin(Membership::open(&self.client, &self.options)).await;
                stream.map(|stream| self.stream = Some(stream))
            }
        };
        if let Err(error) = &outcome {
            self.leave();
            let outage = self.outage.get_or_insert_with(|| self.client.outage());
            if error.retryable && !outage.is_too_long() {
                return Ok(());
            }
        }
        self.outage = None;
        outcome
    }

    fn leave(&mut self) {
        if let Some(stream) = self.stream.take() {
            self.unconfirmed |= stream.settlements.is_ahead_of(stream.passed_barrier);
        }
    }
}

/// One consume stream. Its leases mean nothing on another.
#[derive(Debug)]
struct Membership {
    responses: Incoming,
    settlements: Arc<Settlements>,
    arrived: VecDeque<Delivery>,
    passed_barrier: u64,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.settlements.end();
    }
}

impl Membership {
    async fn open(client: &Client, options: &ConsumerOptions) -> Result<Self, Error> {
        let settlements = Arc::new(Settlements::new(options.join.clone(), options.prefetch));
        let responses = client.stream(CONSUME_PATH, Requests(settlements.clone())).await?;
        let mut stream =
            Self { responses, settlements, arrived: VecDeque::new(), passed_barrier: 0 };
        stream.read().await?;
        Ok(stream)
    }

    async fn read(&mut self) -> Result<(), Error> {
        let Frame(encoded) = self.responses.message().await?.ok_or_else(ended_early)?;
        let response = Arc::new(Response { encoded, settlements: self.settlements.clone() });
        for found in Fields::new(&response.encoded) {
            let found = found?;
            match found.number {
                field::DELIVERIES => {
                    self.arrived.push_back(Delivery::read(&response, found.bytes()?)?)
                }
                field::BARRIER => self.passed_barrier = found.varint()?,
                _ => {}
            }
        }
        Ok(())
    }

    async fn pass_barrier(&mut self) -> Result<(), Error> {
        let barrier = self.settlements.raise_barrier();
        while self.passed_barrier < barrier {
            self.read().await?;
        }
        Ok(())
    }
}
