//! The native protocol: its rate, transactions, filters and timers.

use braidmq::cli::bench::Result;

use crate::broker::Broker;
use crate::figures::{self, many, mib, spread};
use crate::load::WIDE_OPEN;
use crate::setup::Setup;

pub async fn rate(setup: &Setup) -> Result<String> {
    let options = format!("--in native {WIDE_OPEN} {}", setup.lasting(5));
    let report = Broker::start(setup)?.load(&options).await?;
    Ok(format!("{} published, consumed and acknowledged", figures::rate(report.delivered)?))
}

pub async fn transactions(setup: &Setup) -> Result<String> {
    let options =
        format!("--in native --transaction 1 --window 4000 --prefetch 30000 {}", setup.lasting(5));
    let report = Broker::start(setup)?.load(&options).await?;
    Ok(format!("{} prepared, committed and consumed", figures::rate(report.transactions)?))
}

pub async fn filter_by_tag(setup: &Setup) -> Result<String> {
    filter(setup, "tags").await
}

pub async fn filter_by_sql(setup: &Setup) -> Result<String> {
    filter(setup, "sql").await
}

/// The backlog is far larger than the part of the log that stays in memory.
async fn filter(setup: &Setup, kind: &str) -> Result<String> {
    let (broker, count) = (Broker::start(setup)?, setup.count(5_000_000, 1000));
    let options = format!("--in native {WIDE_OPEN} --filter {kind} --matching 1 --count {count}");
    broker.load(&format!("{options} --phase fill")).await?;
    let report = broker.load(&format!("{options} --phase drain")).await?;
    Ok(format!("{} scanned, of {} with 1% matching", figures::rate(report.scanned)?, many(count)))
}

pub async fn timers(setup: &Setup) -> Result<String> {
    let (broker, pending) = (Broker::start(setup)?, setup.count(10_000_000, 1000));
    let far = "--name far --subscribers 0 --delay 1h --phase fill";
    broker.load(&format!("--in native {WIDE_OPEN} {far} --count {pending}")).await?;
    let heap = mib(broker.heap_bytes()?);
    // The last checkpoints end, and the allocator returns what they freed.
    tokio::time::sleep(setup.duration(10)).await;
    let at_rest = mib(broker.heap_bytes()?);
    let firings = setup.count(50_000, 500);
    let near = format!("--rate {firings} --delay 1s {}", setup.lasting(3));
    let report = broker.load(&format!("--in native {WIDE_OPEN} {near}")).await?;
    Ok(format!(
        "{} pending in {heap} of heap, and {at_rest} at rest; late at {} firings/s: {}",
        many(pending),
        many(firings),
        spread(report.lateness_ms)?
    ))
}
