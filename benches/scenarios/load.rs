//! Runs the load tool against a broker, with options as on its command line.

use std::sync::Arc;
use std::time::{Duration, Instant};

use braidmq::cli::bench::{self, Percentiles, Plan, Report, Result};
use clap::Parser;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::sync::Notify;

use crate::broker::Broker;
use crate::figures::measured;

/// Enough in flight that neither side waits for a sync.
pub const WIDE_OPEN: &str = "--window 30000 --prefetch 30000";

/// Sixteen MQTT publishers at QoS 1, each with a subscriber of its own.
pub const PAIRS: &str = "--topics 16 --publishers 16 --subscribers 16";

/// How long to wait for something that is owed.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// How many clients connect at once, which fits Mosquitto's backlog of connections.
const CONNECTING: usize = 100;

/// How long live traffic flows before the work that it is to feel.
const HEAD_START: Duration = Duration::from_millis(500);

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true)]
struct Options {
    #[command(flatten)]
    plan: Plan,
}

impl Broker<'_> {
    pub fn plan(&self, options: &str) -> Result<Plan> {
        let listeners = self.listeners.iter().map(|(name, at)| format!("--{name}={at}"));
        let usual =
            listeners.chain([format!("--name={}", self.name), format!("--timeout={PATIENCE:?}")]);
        let usual = usual.chain(self.load_flags.iter().cloned());
        Ok(Options::try_parse_from(usual.chain(options.split_whitespace().map(Into::into)))?.plan)
    }

    pub async fn load(&self, options: &str) -> Result<Report> {
        lossless(self.plan(options)?, &Notify::new()).await
    }

    /// The broker's processor time for each message of a load, in nanoseconds.
    pub async fn cost_ns(&self, options: &str) -> Result<f64> {
        let before = self.processor_time()?;
        let published = measured(self.load(options).await?.published)?;
        Ok((self.processor_time()? - before).as_nanos() as f64 / published.count as f64)
    }

    /// Does `work`, and measures the latency of 1,000 AMQP messages a second meanwhile. They have
    /// a thread of their own, so that they do not wait for the turns of `work` in this process.
    pub async fn with_live_traffic<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Option<Percentiles>)> {
        let plan = self.plan("--in amqp --persistent --name live --rate 1000 --duration 1day")?;
        let done = Arc::new(Notify::new());
        let interrupts = done.clone();
        let live = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(lossless(plan, &interrupts))
        });
        tokio::time::sleep(HEAD_START).await;
        let outcome = work.await;
        done.notify_one();
        let live = live.await?;
        Ok((outcome?, live?.latency_ms))
    }

    /// The latency of that traffic with no work beside it.
    pub async fn live_traffic_alone(&self) -> Result<Option<Percentiles>> {
        let rest = async {
            tokio::time::sleep(self.setup.duration(2)).await;
            Ok(())
        };
        Ok(self.with_live_traffic(rest).await?.1)
    }
}

async fn lossless(plan: Plan, interrupts: &Notify) -> Result<Report> {
    let report = bench::measure(plan, interrupts).await?;
    report.verdict().map(|()| report)
}

/// Plays so many clients, each with its number, a crowd at a time.
pub async fn crowd<T>(clients: u32, client: impl AsyncFn(u32) -> Result<T>) -> Result<Vec<T>> {
    stream::iter(0..clients)
        .map(|number| client(number))
        .buffer_unordered(CONNECTING)
        .try_collect()
        .await
}

/// Returns once `condition` holds or `longest` has passed.
pub async fn wait_until(longest: Duration, condition: impl Fn() -> Result<bool>) -> Result {
    let began = Instant::now();
    while !condition()? && began.elapsed() < longest {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
