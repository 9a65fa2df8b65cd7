//! `braidmq trace` and `braidmq history`.

use clap::Args;
use serde_json::{Value, json};

use super::http::Target;
use super::order::{Order, Search};
use super::{Fallible, carry_out, print, table};

#[derive(Args)]
pub struct Trace {
    /// The message's id
    #[arg(required_unless_present = "key", conflicts_with_all = ["key", "topic", "limit"])]
    id: Option<u64>,
    /// Trace the newest messages with this key
    #[arg(long)]
    key: Option<String>,
    /// Look for the key in this topic only
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// The most messages [default: 20]
    #[arg(long, short = 'n', value_name = "COUNT")]
    limit: Option<u32>,
    #[command(flatten)]
    target: Target,
}

impl Trace {
    pub fn run(self) -> Fallible {
        let order = Order::show(["trace", &self.target.vhost]).with("id", self.id);
        let order = order.with("key", self.key).with("topic", self.topic).with("limit", self.limit);
        let answer = self.target.send(&order)?;
        if self.target.json {
            return print(&table::json_line(&answer));
        }
        let traces = answer["items"].as_array().into_iter().flatten();
        let mut parts: Vec<_> = traces.map(show).collect();
        if parts.is_empty() {
            parts.push("No message has this key.\n".into());
        }
        print(&(parts.join("\n") + &notes(&answer)))
    }
}

fn show(trace: &Value) -> String {
    let mut facts = json!({ "id": trace["id"] });
    for name in ["time", "protocol", "sender", "subject", "key", "payload_bytes", "traceparent"] {
        if !trace["message"][name].is_null() {
            facts[name] = trace["message"][name].clone();
        }
    }
    let mut text = table::fields(&facts);
    if !trace["places"][0].is_null() {
        let columns = "kind name reader state attempts offset until holder detail";
        text += &format!("\n{}", table::rows(&trace["places"], columns));
    }
    text + &notes(trace)
}

fn notes(of: &Value) -> String {
    let notes = of["notes"].as_array().into_iter().flatten();
    notes.map(|note| format!("note: {}\n", table::cell(note))).collect()
}

#[derive(Args)]
pub struct History {
    /// An MQTT client id, or USER@HOST [default: all clients, each with its latest event]
    #[arg(conflicts_with_all = ["name", "top", "page"])]
    client: Option<String>,
    #[command(flatten)]
    search: Search,
    #[command(flatten)]
    target: Target,
}

impl History {
    pub fn run(self) -> Fallible {
        let Self { client, search, target } = self;
        let Some(client) = client else {
            let columns =
                "name protocol connects event=last.event time=last.time reason=last.reason";
            return carry_out(&target, search.of(Order::list(["history", &target.vhost], columns)));
        };
        let answer = target.send(&Order::show(["history", &target.vhost, &client]))?;
        print(&match target.json {
            true => table::json_line(&answer),
            false => table::rows(&answer["entries"], "time event user address connected_ms reason"),
        })
    }
}
