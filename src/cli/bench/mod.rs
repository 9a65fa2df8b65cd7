//! `braidmq bench`: a load tool for MQTT, AMQP and native clients of this broker or any other.
//!
//! - Every body starts with a stamp, from which subscribers tell latency, loss,
//!   duplicates and disorder, whatever protocols the message crossed.
//! - What to send and what it means when it arrives is decided once, by `Source` and `Sink`.
//!   A `Client` only moves the bytes.
//! - All connections share one thread, so the tool takes one core and needs no locks. The clock is
//!   read once for each batch.
//!
//! What is public here serves `benches/scenarios`.

pub mod amqp;
mod conductor;
pub mod mqtt;
mod native;
mod pace;
mod plan;
mod report;
mod run;
mod seen;
mod sink;
mod source;
mod stamp;
mod websocket;
mod wire;

use std::io::Write;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::LocalSet;

pub use self::plan::Plan;
pub use self::report::{Percentiles, Rate, Report, grouped};
use self::run::Run;
use self::sink::Sink;
use self::source::Source;
pub use self::wire::Wire;

/// Why a run failed, in words for its user.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
/// The result of anything that the tool does.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// A protocol, as the tool speaks it.
trait Client {
    /// Connects, and sends what `source` yields until it is done.
    async fn publish(plan: &Plan, source: &mut Source) -> Result;

    /// Connects, subscribes, and gives `sink` what arrives until it is stopped.
    async fn subscribe(plan: &Plan, sink: &mut Sink) -> Result;

    /// Deletes whatever the run made that would outlive its connections.
    async fn clean_up(run: &Run) -> Result;
}

/// Carries out `plan` and prints its report. It is an error if the broker broke its promise.
pub(super) fn run(plan: Plan) -> Result {
    allow_many_connections();
    let (json, interrupts) = (plan.json, Notify::new());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let report = runtime.block_on(async {
        let mut signals = signal(SignalKind::interrupt())?;
        let mut measuring = std::pin::pin!(measure(plan, &interrupts));
        loop {
            tokio::select! {
                report = &mut measuring => return report,
                _ = signals.recv() => interrupts.notify_one(),
            }
        }
    })?;
    let text =
        if json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
    std::io::stdout().write_all(text.as_bytes())?;
    report.verdict()
}

/// Carries out `plan`. An interrupt ends the publishing early; at any other time it is an error.
pub async fn measure(plan: Plan, interrupts: &Notify) -> Result<Report> {
    LocalSet::new().run_until(conductor::conduct(plan.checked()?, interrupts)).await
}

/// Raises the limit on open files as far as it goes.
pub fn allow_many_connections() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If the limit stays too low, the connection that passes it says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
