//! `braidmq report`.

use std::time::SystemTime;

use clap::Args;
use serde_json::{Value, json};

use super::http::Target;
use super::order::Order;
use super::{Fallible, print, table};

const SECTIONS: [&str; 6] = ["slots", "latencies", "events", "problems", "topics", "clients"];
/// How many rows of each section the summary has.
const SUMMARY_ROWS: usize = 10;
const TOTALS: &str = "published delivered acknowledged dropped problems \
                      sync_p99_ms=sync.p99_ms delivery_p99_ms=delivery.p99_ms";

#[derive(Args)]
pub struct Flags {
    /// `now`, `last`, or a time in UTC within the period, such as 2027-01-04T03:00:00Z
    #[arg(value_name = "TIME", default_value = "now", value_parser = time)]
    at: String,
    /// How long the period is
    #[arg(long, default_value = "hour", value_parser = ["hour", "day", "week"])]
    span: String,
    /// Show all of one section [default: the top of each]
    #[arg(long, value_parser = SECTIONS)]
    section: Option<String>,
    /// Print a section as CSV
    #[arg(long, requires = "section", conflicts_with = "json")]
    csv: bool,
    /// List the periods that have a report
    #[arg(long, conflicts_with_all = ["at", "section"])]
    list: bool,
    #[command(flatten)]
    target: Target,
}

fn time(text: &str) -> Result<String, humantime::TimestampError> {
    if matches!(text, "now" | "last") {
        return Ok(text.into());
    }
    let since = humantime::parse_rfc3339_weak(text)?.duration_since(SystemTime::UNIX_EPOCH);
    Ok(since.unwrap_or_default().as_millis().to_string())
}

pub fn run(Flags { at, span, section, csv, list, target }: Flags) -> Fallible {
    let answer = target.send(&match (list, csv) {
        (true, _) => Order::show(["reports"]).with("span", Some(&span)),
        (_, true) => Order::show(["reports", &span, &at, "csv"]).with("section", section.as_ref()),
        _ => Order::show(["reports", &span, &at]),
    })?;
    for fault in answer["faults"].as_array().into_iter().flatten() {
        eprintln!("warning: {}", table::cell(fault));
    }
    print(&match (&answer, section) {
        (Value::String(table), _) => table.clone(),
        _ if target.json => table::json_line(&answer),
        _ if list => table::rows(&answer["periods"], "start open published delivered problems"),
        (_, Some(section)) => rows(&answer, &section, usize::MAX),
        (_, None) => summary(&answer),
    })
}

fn rows(report: &Value, section: &str, most: usize) -> String {
    let columns = match section {
        "slots" => &format!("start {TOTALS} connections=health.connections"),
        "latencies" => "stage by vhost name count failures p50_ms p90_ms p99_ms max_ms",
        "events" => "kind reason count",
        "problems" => "kind vhost name count first last samples",
        "topics" => "by vhost name published delivered published_bytes",
        _ => "protocol vhost name published delivered published_bytes",
    };
    // The broker was not running in the slots that are left out.
    let all = report[section].as_array().into_iter().flatten().filter(|it| it["covered_ms"] != 0);
    table::rows(&all.take(most).cloned().collect(), columns)
}

fn summary(report: &Value) -> String {
    let mut report = report.clone();
    let mut totals = report["totals"].take();
    for field in ["end", "open"] {
        totals[field] = report[field].clone();
    }
    if let Some(latencies) = report["latencies"].as_array_mut() {
        latencies.retain(|row| row["by"] == "protocol");
    }
    if let Some(problems) = report["problems"].as_array_mut() {
        problems.sort_by_key(|row| std::cmp::Reverse(row["count"].as_u64()));
    }
    let mut text = table::rows(&json!([totals]), &format!("start end open {TOTALS}"));
    for section in SECTIONS[1..].iter().filter(|&&section| !report[section][0].is_null()) {
        let most =
            if matches!(*section, "latencies" | "events") { usize::MAX } else { SUMMARY_ROWS };
        text += &format!("\n{section}\n{}", rows(&report, section, most));
    }
    text
}
