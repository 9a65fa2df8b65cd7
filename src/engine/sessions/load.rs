//! Moving averages of the counters, as rates per minute.

use crate::engine::Counters;

const SPANS_MINUTES: [u8; 3] = [1, 5, 15];
const RATES: usize = 8;

fn totals(counters: &Counters) -> [(&'static str, u64); RATES] {
    [
        ("messages/received", counters.received),
        ("messages/sent", counters.sent),
        ("publish/received", counters.received),
        ("publish/sent", counters.sent),
        ("publish/dropped", counters.all_dropped()),
        ("bytes/received", counters.received_bytes),
        ("bytes/sent", counters.sent_bytes),
        ("connections", counters.connects),
    ]
}

#[derive(Default)]
pub struct Load {
    sampled_ms: u64,
    /// Each total at the last sample, and its averages.
    rates: [(u64, [f64; SPANS_MINUTES.len()]); RATES],
}

impl Load {
    /// Takes in what was counted since the last sample. What is one span old weighs 1/e.
    pub fn sample(&mut self, counters: &Counters, uptime_ms: u64) {
        if uptime_ms <= self.sampled_ms {
            return;
        }
        let minutes = (uptime_ms - self.sampled_ms) as f64 / 60_000.0;
        self.sampled_ms = uptime_ms;
        for ((last, averages), (_, total)) in self.rates.iter_mut().zip(totals(counters)) {
            let rate = (total - std::mem::replace(last, total)) as f64 / minutes;
            for (average, span) in averages.iter_mut().zip(SPANS_MINUTES) {
                *average = rate + (*average - rate) * (-minutes / f64::from(span)).exp();
            }
        }
    }

    /// The averages as text, under names such as `load/bytes/sent/5min`.
    pub fn figures(&self) -> impl Iterator<Item = (String, String)> {
        let names = totals(&Counters::default()).map(|(name, _)| name);
        names.into_iter().zip(self.rates).flat_map(|(name, (_, averages))| {
            let spans = SPANS_MINUTES.into_iter().zip(averages);
            spans.map(move |(span, rate)| (format!("load/{name}/{span}min"), format!("{rate:.2}")))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_is_approached_at_the_pace_of_each_span() {
        let (mut load, mut counters) = (Load::default(), Counters::default());
        for step in 0..=6 {
            counters.connects = 100 * step;
            load.sample(&counters, 10_000 * step);
        }
        let moved: Vec<_> = load.figures().filter(|(_, text)| text != "0.00").collect();
        let expected = [("1min", "379.27"), ("5min", "108.76"), ("15min", "38.70")];
        assert_eq!(
            moved,
            expected.map(|(span, text)| (format!("load/connections/{span}"), text.to_owned()))
        );
    }
}
