//! The native protocol, through `braidmq-client`, so the figures are those that its users get.
//! Each topic of the plan is a native topic, and each audience a consumer group.

use std::cell::RefCell;
use std::collections::VecDeque;

use braidmq_client::{
    ClientOptions, Consumer, ConsumerOptions, Delay, ErrorKind, Filter, Login, Message, Outcome,
    Pending, Producer, ProducerOptions, Property, Transaction,
};
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesOrdered, StreamExt};

use super::plan::{self, FilterKind, MARK, Phase, WANTED};
use super::stamp::{self, Stamp, Variants};
use super::{Client, Plan, Result, Run, Sink, Source};

/// The most commits that share a reading of the clock.
const COMMITS_AT_ONCE: usize = 1024;

pub(super) struct Native;

async fn connect(plan: &Plan) -> Result<braidmq_client::Client> {
    let login = plan.login().map(|(user, password)| Login::new(user, password));
    let options = ClientOptions { login, tls: plan.trust.for_sdk()?, ..ClientOptions::default() };
    Ok(braidmq_client::Client::connect_with(&plan.native, options).await?)
}

impl Client for Native {
    async fn publish(plan: &Plan, source: &mut Source) -> Result {
        let client = connect(plan).await?;
        let options = ProducerOptions::default().group(plan.publisher_name(source.index));
        let producer = client.producer(options).await?;
        let topics = source.prepare(|topic, wanted| Ok((topic.to_owned(), wanted)))?;
        let texts = [false, true].map(|wanted| plan.user_properties(wanted));
        let properties = texts.each_ref().map(|texts| {
            texts.iter().map(|(name, value)| Property::new(name, value.as_str())).collect()
        });
        let mut composer = Composer { plan, properties, body: stamp::body(plan) };
        source.ready().await;
        match plan.transaction {
            None => send_messages(&producer, &mut composer, &topics, source).await,
            Some(_) => send_transactions(&producer, &mut composer, &topics, source).await,
        }
    }

    async fn subscribe(plan: &Plan, sink: &mut Sink) -> Result {
        let client = connect(plan).await?;
        let mut consumers = Vec::new();
        for subscription in plan.subscriptions_of(sink.index) {
            let topic = plan.topic_name(plan.topic_of(subscription));
            let group = plan.audience_name(subscription);
            if plan.phase == Some(Phase::Drain) {
                // Joining would make a group that is missing.
                client.admin().group(&topic, &group).await?;
            }
            let mut options = ConsumerOptions::new(topic, group).prefetch(plan.prefetch.into());
            if let Some(kind) = plan.filter {
                options = options.filter(match kind {
                    FilterKind::Sql => Filter::sql(format!("{MARK} = '{WANTED}'")),
                    FilterKind::Tags => Filter::tags(WANTED),
                });
            }
            consumers.push(client.consumer(options).await?);
            sink.note_step();
        }
        sink.ready();
        if plan.phase != Some(Phase::Fill) {
            let stopped = sink.stopped();
            let sink = RefCell::new(sink);
            let receiving = consumers.iter_mut().map(|consumer| receive(consumer, &sink));
            tokio::select! {
                failed = try_join_all(receiving) => drop(failed?),
                () = stopped => {}
            }
        }
        try_join_all(consumers.into_iter().map(Consumer::close)).await?;
        Ok(())
    }

    async fn clean_up(run: &Run) -> Result {
        let plan = &run.plan;
        let admin = connect(plan).await?.admin();
        for topic in 0..plan.topics {
            match admin.delete_topic(&plan.topic_name(topic)).await {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                _ => run.note_step(),
            }
        }
        Ok(())
    }
}

/// A topic, and whether the filter is to select the message.
type Destination = (String, bool);

/// The parts that all of a publisher's messages are made of.
struct Composer<'a> {
    plan: &'a Plan,
    /// For unwanted messages, then for wanted ones.
    properties: [Vec<Property<'a>>; 2],
    body: Vec<u8>,
}

impl Composer<'_> {
    #[inline]
    fn compose<'a>(&'a mut self, (topic, wanted): &'a Destination, stamp: Stamp) -> Message<'a> {
        self.body[..Stamp::BYTES].copy_from_slice(&stamp.to_bytes());
        Message {
            tag: if self.plan.filter == Some(FilterKind::Tags) { plan::mark(*wanted) } else { "" },
            properties: self.properties[usize::from(*wanted)].as_slice().into(),
            delay: self.plan.delay_ms().map(Delay::ForMs),
            ..Message::new(topic, &self.body)
        }
    }
}

async fn send_messages(
    producer: &Producer,
    composer: &mut Composer<'_>,
    topics: &[Variants<Destination>],
    source: &mut Source,
) -> Result {
    let (mut batch, mut unanswered) = (Vec::new(), VecDeque::<Pending>::new());
    loop {
        let taken = source.take(topics, |destination, stamp| batch.push((destination, stamp)));
        for (destination, stamp) in batch.drain(..) {
            unanswered.push_back(producer.enqueue(composer.compose(destination, stamp)).await?);
        }
        if source.is_done() {
            return Ok(());
        }
        let oldest = unanswered.front();
        tokio::select! {
            () = tokio::task::yield_now(), if taken > 0 => {}
            Some(_) = async { Some(oldest?.receipt().await) } => {}
            () = source.alarm() => {}
        }
        let mut acknowledged = 0;
        while let Some(pending) = unanswered.pop_front_if(|pending| pending.is_answered()) {
            match pending.receipt().await?.outcome() {
                Outcome::Accepted | Outcome::Duplicate => acknowledged += 1,
                other => return Err(format!("the broker answered {}", other.as_str_name()).into()),
            }
        }
        source.acknowledge(acknowledged)?;
    }
}

/// Each transaction is prepared, and committed once that is on disk.
async fn send_transactions(
    producer: &Producer,
    composer: &mut Composer<'_>,
    topics: &[Variants<Destination>],
    source: &mut Source,
) -> Result {
    // An id that the broker knows from another run would be taken for a resend.
    let (series, mut count) = (fastrand::u64(..), 0_u64);
    let burst = composer.plan.burst();
    let (mut batch, mut open) = (Vec::new(), FuturesOrdered::new());
    loop {
        source.take(topics, |destination, stamp| batch.push((destination, stamp)));
        for messages in batch.chunks(burst as usize) {
            count += 1;
            let mut transaction = Transaction::new(format!("{series:x}-{count}"));
            for &(destination, stamp) in messages {
                transaction.send(composer.compose(destination, stamp));
            }
            open.push_back(async move {
                producer.prepare(&transaction).await?;
                producer.commit(transaction.id()).await
            });
        }
        batch.clear();
        if source.is_done() {
            return Ok(());
        }
        tokio::select! {
            Some(commits) = async { open.by_ref().ready_chunks(COMMITS_AT_ONCE).next().await } => {
                let committed = commits.len() as u64;
                commits.into_iter().collect::<std::result::Result<(), _>>()?;
                source.acknowledge(committed * burst)?;
            }
            () = source.alarm() => {}
        }
    }
}

/// Ends only with an error.
async fn receive(consumer: &mut Consumer, sink: &RefCell<&mut Sink>) -> Result {
    loop {
        let mut next = Some(consumer.receive().await?);
        let mut sink = sink.borrow_mut();
        sink.begin_batch();
        while let Some(delivery) = next {
            sink.receive(Stamp::read(delivery.message().body));
            delivery.acknowledge();
            next = consumer.try_receive();
        }
    }
}
