//! `braidmq demo`: a throwaway broker, and a simulated business that keeps it busy.
//!
//! Refrigerated vans report over MQTT, a shop takes orders over gRPC, and a warehouse works through
//! AMQP queues. `definitions.json` declares what joins them, and bounds what it keeps.

mod broker;
mod fleet;
mod shop;
mod warehouse;

use std::io::{self, Write};
use std::ops::Range;
use std::time::Duration;

use clap::Args;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use self::broker::{Broker, Site};
use super::Fallible;

const ADMINISTRATOR: &str = "demo";
const PASSWORD_LETTERS: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";

#[derive(Args)]
pub struct Flags {
    /// Leave the usual ports alone, even if they are free
    #[arg(long)]
    random_ports: bool,
}

/// Runs the demo until it is told to stop.
pub fn run(flags: Flags) -> Fallible {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let letters =
            crate::access::random::<16>().map(|it| PASSWORD_LETTERS[usize::from(it) % 32]);
        let (mut broker, site) = Broker::start(flags.random_ports, str::from_utf8(&letters)?)?;
        tokio::select! {
            outcome = play(&site) => outcome,
            outcome = broker.watch() => outcome,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        }
    })
}

async fn play(site: &Site) -> Fallible {
    let ticket = furnish(site).await?;
    let Site { mqtt, amqp, native, http, password } = site;
    // The demo is no less alive if nobody reads this.
    let _ = writeln!(
        io::stdout(),
        "BraidMQ is running, with a fleet of vans, a shop and a warehouse as its clients.\n\n\
         Console   http://{http}/#ticket={ticket}\n\
         User      {ADMINISTRATOR}\n\
         Password  {password}\n\
         MQTT      {mqtt}\n\
         AMQP      {amqp}\n\
         gRPC      {native}\n\n\
         Ctrl-C stops it, and deletes all its data."
    );
    tokio::join!(fleet::run(site), shop::run(site), warehouse::run(site));
    Ok(())
}

/// Makes the users and all that they work with. Returns a ticket for the console.
async fn furnish(site: &Site) -> Fallible<String> {
    let mut definitions: Value = serde_json::from_str(include_str!("definitions.json"))?;
    for user in definitions["users"].as_array_mut().into_iter().flatten() {
        user["password"] = site.password.as_str().into();
    }
    let report = site.post("definitions", None, &definitions).await?;
    if let Some(skipped) = report["skipped"][0].as_str() {
        return Err(format!("cannot make {skipped}").into());
    }
    let answer = site.post("ticket", Some(ADMINISTRATOR), &json!({})).await?;
    Ok(answer["ticket"].as_str().ok_or("the broker gave no ticket")?.into())
}

/// Plays a part for good. The console's user may end its connection or delete its queue, so a
/// failure is a reason to begin again and no more.
async fn persist(part: impl AsyncFn() -> Fallible) {
    loop {
        let _ = part().await;
        pause(3_000..6_000).await;
    }
}

async fn pause(ms: Range<u64>) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(ms))).await;
}

fn one_in(count: u32) -> bool {
    fastrand::u32(..count) == 0
}
