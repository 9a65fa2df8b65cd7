//! `braidmq publish`: messages from arguments, a file or standard input.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use braidmq_client::{Client, Delay, Message, Pending, Producer, ProducerOptions, Property, Value};
use braidmq_model::limits::BODY_BYTES;
use clap::Args;
use tokio::sync::{mpsc, watch};

use super::remote::Remote;
use super::{Fallible, units};

const WAITING_LINES: usize = 64;

#[derive(Args)]
pub struct Flags {
    /// The topic, which is made on first use
    topic: String,
    /// One message each [default: each line of standard input]
    #[arg(value_name = "BODY")]
    bodies: Vec<String>,
    /// Send this file as one message
    #[arg(long, value_name = "FILE", conflicts_with = "bodies")]
    file: Option<PathBuf>,
    /// Picks the queue, orders deliveries in ordered groups, and finds the message again
    #[arg(long)]
    key: Option<String>,
    /// What tag filters select by
    #[arg(long)]
    tag: Option<String>,
    /// What MQTT and AMQP subscribers match [default: TOPIC, or TOPIC/TAG]
    #[arg(long)]
    subject: Option<String>,
    /// A text property, which SQL filters can also compare as a number
    #[arg(long = "property", short, value_name = "NAME=VALUE", value_parser = property)]
    properties: Vec<(String, String)>,
    /// Hold each message back for a time such as 500ms or 2h
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    delay: Option<Duration>,
    /// Hold each message back until a time such as 2030-01-01T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_rfc3339)]
    #[arg(conflicts_with = "delay")]
    at: Option<SystemTime>,
    /// Let each message expire if it waits for longer than this
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    ttl: Option<Duration>,
    #[command(flatten)]
    remote: Remote,
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// Sends the messages, and succeeds once all are on disk.
pub fn run(flags: Flags) -> Fallible {
    flags.remote.run(async |client| publish(&flags, client).await)
}

async fn publish(flags: &Flags, client: Client) -> Fallible {
    let properties: Vec<_> = flags
        .properties
        .iter()
        .map(|(name, text)| Property::new(name, Value::Text(text)))
        .collect();
    let mut pattern = Message::new(&flags.topic, "")
        .with_key(flags.key.as_deref().unwrap_or_default())
        .with_tag(flags.tag.as_deref().unwrap_or_default())
        .with_subject(flags.subject.as_deref().unwrap_or_default())
        .with_properties(&properties);
    pattern.delay = flags.delay.map(Delay::from).or(flags.at.map(Delay::from));
    pattern = flags.ttl.map_or(pattern, |ttl| pattern.with_ttl(ttl));

    let producer = client.producer(ProducerOptions::default()).await?;
    tokio::spawn(tell_of_holds(producer.hold()));
    let mut sender = Sender { producer, pattern, unanswered: VecDeque::new() };
    let mut read = Ok(());
    if let Some(path) = &flags.file {
        sender.send(&whole(path).map_err(|cause| format!("{}: {cause}", path.display()))?).await?;
    } else if flags.bodies.is_empty() {
        let (lines, mut arrived) = mpsc::channel(WAITING_LINES);
        let reader = std::thread::spawn(move || read_lines(&lines));
        while let Some(line) = arrived.recv().await {
            sender.send(&line).await?;
        }
        read = reader.join().expect("reading does not panic");
    }
    for body in &flags.bodies {
        sender.send(body.as_bytes()).await?;
    }
    sender.producer.flush().await?;
    Ok(read.map_err(|cause| format!("standard input: {cause}"))?)
}

/// A rate limit holds and releases all the time, so a reason is told only if it is another.
async fn tell_of_holds(mut hold: watch::Receiver<Option<String>>) {
    let mut told = None;
    while hold.changed().await.is_ok() {
        let reason = hold.borrow_and_update().clone();
        if let Some(text) = reason.as_ref().filter(|_| reason != told) {
            eprintln!("waiting: {}", text.replace(char::is_control, "?"));
            told = reason;
        }
    }
}

struct Sender<'a> {
    producer: Producer,
    pattern: Message<'a>,
    unanswered: VecDeque<Pending>,
}

impl Sender<'_> {
    /// Fails if an earlier message has, so that endless input does not hide that.
    async fn send(&mut self, body: &[u8]) -> Result<(), braidmq_client::Error> {
        while let Some(answered) = self.unanswered.pop_front_if(|sent| sent.is_answered()) {
            answered.receipt().await?;
        }
        self.unanswered.push_back(self.producer.enqueue(Message { body, ..self.pattern }).await?);
        Ok(())
    }
}

fn whole(path: &Path) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    File::open(path)?.take(BODY_BYTES as u64 + 1).read_to_end(&mut body)?;
    fitting(body)
}

fn read_lines(lines: &mpsc::Sender<Vec<u8>>) -> io::Result<()> {
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        if input.by_ref().take(BODY_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        line.pop_if(|last| *last == b'\n');
        if lines.blocking_send(fitting(line)?).is_err() {
            return Ok(());
        }
    }
}

fn fitting(body: Vec<u8>) -> io::Result<Vec<u8>> {
    if body.len() > BODY_BYTES {
        return Err(io::Error::other(format!("a message may take {} MiB", BODY_BYTES >> 20)));
    }
    Ok(body)
}
