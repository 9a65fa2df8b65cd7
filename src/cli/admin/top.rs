//! `braidmq top`: the broker's traffic, drawn again and again.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use rustix::termios::tcgetwinsize;
use serde_json::{Value, json};

use super::http::Target;
use super::order::Order;
use super::{Fallible, table};
use crate::cli::units;

const ROWS: usize = 5;
const CHART_SECONDS: usize = 40;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const HOME_AND_CLEAR: &str = "\x1b[H\x1b[J";

#[derive(Args)]
pub struct Flags {
    /// The time between two frames
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = units::duration)]
    interval: Duration,
    /// End after so many frames [default: at Ctrl-C]
    #[arg(long, short = 'n', value_name = "COUNT")]
    count: Option<u64>,
    #[command(flatten)]
    target: Target,
}

pub fn run(Flags { interval, count, target }: Flags) -> Fallible {
    let mut earlier = Value::Null;
    for number in 0..count.unwrap_or(u64::MAX) {
        if number > 0 {
            std::thread::sleep(interval);
        }
        let rates = target.send(&Order::show(["rates"]))?;
        let frame = match target.json {
            true => table::json_line(&rates),
            false => fit(&frame(&target, &rates, &mut earlier)?),
        };
        match io::stdout().write_all(frame.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
    }
    Ok(())
}

/// `earlier` is the report that the last frame had.
fn frame(target: &Target, rates: &Value, earlier: &mut Value) -> Fallible<String> {
    let mut parts = vec![overview(rates["samples"].as_array().map_or(&[], Vec::as_slice))];
    match target.send(&Order::show(["reports", "hour", "now"])) {
        Ok(report) => {
            if earlier["start"] != report["start"] {
                *earlier = Value::Null;
            }
            for (section, kind) in [("topics", "by"), ("clients", "protocol")] {
                let columns = format!("{kind} vhost name in/s=published out/s=delivered");
                parts.push(table::rows(&busiest(&report, earlier, section, kind), &columns));
            }
            *earlier = report;
        }
        Err(error) => parts.push(format!("{error}\n")),
    }
    for (list, field, columns) in [
        ("queues", "messages", "queue=name vhost messages ready=messages_ready consumers"),
        ("groups", "lag", "group=name topic vhost lag dead_letters"),
    ] {
        let order = Order::show([list]).with("sort", Some(field)).with("sort_reverse", Some(true));
        let page = target.send(&order.with("page", Some(1)).with("page_size", Some(ROWS)))?;
        parts.push(table::rows(&page["items"], columns));
    }
    Ok(parts.join("\n"))
}

fn overview(samples: &[Value]) -> String {
    let Some(last) = samples.last() else { return "The first second is not over.\n".into() };
    let size = |name: &str| ByteSize(last[name].as_f64().unwrap_or(0.0) as u64).to_string();
    let mut facts = last.clone();
    for name in ["published_bytes", "delivered_bytes", "disk_free_bytes"] {
        facts[name] = size(name).into();
    }
    let columns = "time connections sessions in/s=published_bytes out/s=delivered_bytes \
                   sync_p99_ms delivery_p99_ms disk_free=disk_free_bytes";
    let recent = &samples[samples.len().saturating_sub(CHART_SECONDS)..];
    let lines = ["published", "delivered", "acknowledged", "dropped"].map(|name| {
        let values = || recent.iter().map(|sample| sample[name].as_f64().unwrap_or(0.0));
        let step = values().fold(f64::MIN_POSITIVE, f64::max) / (BARS.len() - 1) as f64;
        let bar = |value: f64| BARS[((value / step).ceil() as usize).min(BARS.len() - 1)];
        let rate = values().next_back().unwrap_or(0.0);
        format!("{name:<13}{rate:>9.0}/s  {}\n", String::from_iter(values().map(bar)))
    });
    format!("{}\n{}", table::rows(&json!([facts]), columns), lines.concat())
}

/// The rows that have gained most since the `earlier` report, with what they gained per second.
fn busiest(report: &Value, earlier: &Value, section: &str, kind: &str) -> Value {
    let gain = |now: &Value, then: &Value| {
        now.as_u64().unwrap_or(0).saturating_sub(then.as_u64().unwrap_or(0))
    };
    let elapsed_ms = gain(&report["totals"]["covered_ms"], &earlier["totals"]["covered_ms"]).max(1);
    let rows = report[section].as_array().into_iter().flatten().map(|row| {
        let is_same = |it: &&Value| [kind, "vhost", "name"].iter().all(|&key| it[key] == row[key]);
        let then = earlier[section].as_array().into_iter().flatten().find(is_same);
        let (then, mut row, mut sum) = (then.unwrap_or(&Value::Null), row.clone(), 0);
        for field in ["published", "delivered"] {
            let gained = gain(&row[field], &then[field]);
            (row[field], sum) = ((gained * 1000).div_ceil(elapsed_ms).into(), sum + gained);
        }
        (sum, row)
    });
    let mut rows: Vec<_> = rows.filter(|&(sum, _)| sum > 0).collect();
    rows.sort_by_key(|&(sum, _)| Reverse(sum));
    rows.into_iter().take(ROWS).map(|(_, row)| row).collect()
}

/// A terminal gets as much as it has room for, in the place of the last frame.
fn fit(frame: &str) -> String {
    let Some(size) = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 1) else {
        return format!("{frame}\n");
    };
    let lines = frame.lines().take(usize::from(size.ws_row) - 1);
    let cut = lines.flat_map(|line| line.chars().take(size.ws_col.into()).chain(['\n']));
    HOME_AND_CLEAR.chars().chain(cut).collect()
}
