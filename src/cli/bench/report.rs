//! What a run tells its user: a line of progress, then a table or JSON.

use std::fmt;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::plan::Phase;
use super::run::{Flow, Run, Tally, Times};
use super::{Plan, Result};

const CLEAR_LINE: &str = "\r\x1b[K";

/// The results. What a run does not measure is left out.
#[derive(Serialize)]
pub struct Report {
    /// Messages that the broker acknowledged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<Rate>,
    /// Transactions that it committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transactions: Option<Rate>,
    /// First deliveries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivered: Option<Rate>,
    /// The messages that filters had to judge, wanted or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scanned: Option<Rate>,
    #[serde(flatten)]
    faults: Option<Faults>,
    #[serde(skip_serializing_if = "Option::is_none")]
    send_lag_ms: Option<Percentiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    acknowledgement_ms: Option<Percentiles>,
    /// From when a message was due to be sent until it arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<Percentiles>,
    /// From the end of its delay until it arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lateness_ms: Option<Percentiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_busy_percent: Option<u32>,
    #[serde(skip)]
    may_lose: bool,
}

/// How fast something happened.
#[derive(Clone, Copy, Serialize)]
pub struct Rate {
    /// How many times it happened.
    pub count: u64,
    /// From the start of the run to the last time.
    pub seconds: f64,
    /// The one divided by the other.
    pub per_second: u64,
}

impl Rate {
    fn of(flow: Flow) -> Self {
        let seconds = Duration::from_nanos(flow.last_ns).as_secs_f64();
        Self { count: flow.messages, seconds, per_second: (flow.messages as f64 / seconds) as u64 }
    }
}

#[derive(Serialize)]
struct Faults {
    lost: u64,
    duplicates: u64,
    out_of_order: u64,
    unexpected: u64,
    early: u64,
}

/// The spread of a time, in milliseconds.
#[derive(Clone, Copy, Serialize)]
pub struct Percentiles {
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p99_9: f64,
    /// The longest.
    pub max: f64,
}

impl Percentiles {
    fn of(Times(times): &Times) -> Option<Self> {
        let [p50, p90, p99, p99_9, max] = [0.5, 0.9, 0.99, 0.999, 1.0]
            .map(|quantile| (times.value_at_quantile(quantile) / 1000) as f64 / 1000.0);
        (!times.is_empty()).then_some(Self { p50, p90, p99, p99_9, max })
    }
}

impl Report {
    pub(super) fn new(plan: &Plan, tally: &Tally) -> Self {
        let publishes = plan.phase != Some(Phase::Drain);
        let consumes = plan.phase != Some(Phase::Fill) && plan.subscribers > 0;
        let commits = Flow { messages: tally.published.messages / plan.burst(), ..tally.published };
        let judged = Flow { messages: plan.count.unwrap_or(tally.sent), ..tally.delivered };
        let scans = plan.filter.is_some() && !publishes && tally.delivered.messages > 0;
        let delayed = plan.delay_ms().is_some();
        Self {
            published: publishes.then(|| Rate::of(tally.published)),
            transactions: plan.transaction.filter(|_| publishes).map(|_| Rate::of(commits)),
            delivered: consumes.then(|| Rate::of(tally.delivered)),
            scanned: scans.then(|| Rate::of(judged)),
            faults: consumes.then_some(Faults {
                lost: tally.expected.saturating_sub(tally.delivered.messages),
                duplicates: tally.duplicates,
                out_of_order: tally.out_of_order,
                unexpected: tally.unexpected,
                early: tally.early,
            }),
            send_lag_ms: Percentiles::of(&tally.send_lag),
            acknowledgement_ms: Percentiles::of(&tally.acknowledgement),
            latency_ms: Percentiles::of(&tally.delivery).filter(|_| !delayed),
            lateness_ms: Percentiles::of(&tally.delivery).filter(|_| delayed),
            tool_busy_percent: tally.busy.map(|share| (share * 100.0).round() as u32),
            may_lose: plan.qos == 0,
        }
    }

    /// An error if messages were lost that the broker had taken responsibility for.
    pub fn verdict(&self) -> Result {
        match self.faults {
            Some(Faults { lost: lost @ 1.., .. }) if !self.may_lose => {
                Err(format!("acknowledged messages were not delivered: {lost} lost").into())
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rates = [
            ("published", &self.published),
            ("transactions", &self.transactions),
            ("delivered", &self.delivered),
            ("scanned", &self.scanned),
        ];
        for (name, rate) in rates {
            if let Some(Rate { count, seconds, per_second }) = rate {
                let (count, per_second) = (grouped(*count), grouped(*per_second));
                writeln!(out, "{name:<16}{per_second:>10}/s   {count} in {seconds:.2} s")?;
            }
        }
        if let Some(Faults { lost, duplicates, out_of_order, unexpected, early }) = self.faults {
            write!(out, "lost {lost}, duplicates {duplicates}, out of order {out_of_order}, ")?;
            writeln!(out, "unexpected {unexpected}, early {early}")?;
        }
        if let Some(percent) = self.tool_busy_percent {
            writeln!(out, "this tool took {percent}% of a core")?;
        }
        let times = [
            ("send lag", &self.send_lag_ms),
            ("acknowledgement", &self.acknowledgement_ms),
            ("latency", &self.latency_ms),
            ("lateness", &self.lateness_ms),
        ];
        let mut heading = "\nmilliseconds           p50       p90       p99     p99.9       max\n";
        for (name, times) in times {
            if let Some(Percentiles { p50, p90, p99, p99_9, max }) = times {
                write!(out, "{}{name:<16}", std::mem::take(&mut heading))?;
                writeln!(out, "{p50:>10.3}{p90:>10.3}{p99:>10.3}{p99_9:>10.3}{max:>10.3}")?;
            }
        }
        Ok(())
    }
}

/// A line on standard error, if that is a terminal, with the rates of the last second.
pub(super) struct Progress {
    shown_at: Instant,
    counts: [u64; 2],
}

impl Default for Progress {
    fn default() -> Self {
        Self { shown_at: Instant::now(), counts: [0; 2] }
    }
}

impl Progress {
    pub fn show(&mut self, run: &Run, tally: &Tally) {
        let interval_s = self.shown_at.elapsed().as_secs_f64();
        if interval_s < 1.0 {
            return;
        }
        let counts = [tally.published.messages, tally.delivered.messages];
        let [published, delivered] = [0, 1]
            .map(|flow| grouped(((counts[flow] - self.counts[flow]) as f64 / interval_s) as u64));
        *self = Self { shown_at: Instant::now(), counts };
        let mut line = format!("{} clients connected", tally.ready);
        if tally.sent > 0 || counts != [0; 2] {
            let elapsed_s = run.start.get().elapsed().as_secs();
            line = format!("{elapsed_s} s   published {published}/s   delivered {delivered}/s");
        }
        if let Some(Percentiles { p99, .. }) = Percentiles::of(&tally.delivery) {
            line += &format!("   p99 {p99:.3} ms");
        }
        replace_line(&line);
    }

    pub fn clear(&self) {
        replace_line("");
    }
}

fn replace_line(line: &str) {
    let mut terminal = std::io::stderr();
    if terminal.is_terminal() {
        // A terminal that has gone is no reason to end the run.
        let _ = write!(terminal, "{CLEAR_LINE}{line}");
    }
}

/// A number with commas between its thousands.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
