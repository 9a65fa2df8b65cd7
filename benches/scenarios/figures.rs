//! How figures are written.

use std::time::Duration;

use braidmq::cli::bench::{Percentiles, Rate, Result, grouped};

/// A number of things.
pub fn many(count: impl Into<u64>) -> String {
    grouped(count.into())
}

/// A rate from the load tool's report.
pub fn rate(rate: Option<Rate>) -> Result<String> {
    Ok(format!("{}/s", grouped(measured(rate)?.per_second)))
}

pub fn rate_of(count: impl Into<u64>, time: Duration) -> String {
    format!("{}/s", grouped((count.into() as f64 / time.as_secs_f64()) as u64))
}

/// A time from the load tool's report.
pub fn spread(times: Option<Percentiles>) -> Result<String> {
    let Percentiles { p50, p99, max, .. } = measured(times)?;
    Ok(format!("p50 {p50:.2} ms, p99 {p99:.2} ms, max {max:.1} ms"))
}

pub fn mib(bytes: u64) -> String {
    format!("{} MiB", grouped(bytes.div_ceil(1 << 20)))
}

pub fn measured<T>(figure: Option<T>) -> Result<T> {
    Ok(figure.ok_or("the run did not measure its figure")?)
}
