//! RabbitMQ's dynamic shovels, as bridges.

use braidmq_model::subject::swapped;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::{Definition, Leg};

/// Older names of keys.
const ALIASES: [(&str, &str); 3] = [
    ("prefetch-count", "src-prefetch-count"),
    ("delete-after", "src-delete-after"),
    ("add-forward-headers", "dest-add-forward-headers"),
];

/// The keys that are yet to be read.
struct Keys(Map<String, Value>);

impl Keys {
    fn text(&mut self, key: &str) -> Result<Option<String>, String> {
        match self.0.remove(key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(format!("'{key}' must be text")),
        }
    }

    fn uris(&mut self, key: &str) -> Result<Vec<String>, String> {
        let uris = match self.0.remove(key).ok_or_else(|| format!("'{key}' is missing"))? {
            Value::String(one) => Some(vec![one]),
            list => serde_json::from_value(list).ok(),
        };
        uris.filter(|it| !it.is_empty())
            .ok_or_else(|| format!("'{key}' is a URI or a list of them"))
    }

    /// Says why each key that is left cannot be honoured.
    fn finish(self) -> Result<(), String> {
        let faults = self.0.into_iter().filter_map(|(key, value)| {
            let allowed = match key.as_str() {
                "reconnect-delay" if value == 0 => {
                    return Some(format!("'{key}' cannot be 0, since a bridge never gives up"));
                }
                "reconnect-delay" if value.is_u64() => return None,
                "reconnect-delay" => return Some(format!("'{key}' must be a number")),
                "ack-mode" => json!(["on-confirm", "on-publish", "no-ack"]),
                "src-protocol" | "dest-protocol" => json!(["amqp091"]),
                "src-delete-after" => json!(["never"]),
                "dest-add-forward-headers" | "dest-add-timestamp-header" => json!([false]),
                "src-predeclared" | "dest-predeclared" => json!([false]),
                "src-queue-args" | "dest-queue-args" | "src-consumer-args" => json!([{}]),
                _ => return Some(format!("'{key}' is not supported")),
            };
            let allowed = allowed.as_array()?;
            let words = || allowed.iter().map(Value::to_string).collect::<Vec<_>>().join(" or ");
            (!allowed.contains(&value)).then(|| format!("'{key}' is supported only as {}", words()))
        });
        let faults: Vec<_> = faults.collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }
}

/// The virtual host of a URI that has no host, and so stands for the shovel's own broker.
fn local_vhost(uris: &[String]) -> Option<String> {
    let [uri] = uris else { return None };
    let rest = uri.strip_prefix("amqp://")?;
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let vhost = percent_decode_str(if path.is_empty() { "/" } else { path }).decode_utf8_lossy();
    (authority.is_empty() || authority.ends_with('@')).then(|| vhost.into_owned())
}

fn filter_of(key: &str) -> Result<String, String> {
    let subject = swapped(key);
    if subject.split('/').any(|level| level == "+") {
        return Err("'src-exchange-key' cannot have + as a word".into());
    }
    let levels = subject.split('/').map(|level| if level == "*" { "+" } else { level });
    Ok(levels.collect::<Vec<_>>().join("/"))
}

fn leg(keys: &mut Keys) -> Result<Leg, String> {
    let mut leg = Leg { queue: keys.text("src-queue")?, ..Leg::default() };
    match (&leg.queue, keys.text("src-exchange")?, keys.text("src-exchange-key")?) {
        (Some(_), None, None) => {}
        (None, Some(exchange), key) => {
            leg.subjects = vec![filter_of(&key.unwrap_or_default())?];
            leg.exchange = Some(exchange);
        }
        _ => return Err("give 'src-queue', or 'src-exchange' with its key".into()),
    }
    match (keys.text("dest-queue")?, keys.text("dest-exchange")?, keys.text("dest-exchange-key")?) {
        (Some(queue), None, None) => leg.to_queue = Some(queue),
        (None, Some(exchange), Some(key)) if exchange.is_empty() => leg.to_queue = Some(key),
        (None, Some(exchange), key) if !exchange.is_empty() => {
            (leg.to_exchange, leg.to_subject) = (Some(exchange), key.as_deref().map(swapped));
        }
        _ => return Err("give 'dest-queue', or 'dest-exchange' and perhaps its key".into()),
    }
    Ok(leg)
}

/// The bridge for a shovel of `vhost`, and that shovel as JSON without passwords.
pub fn convert(vhost: &str, value: Value) -> Result<(Definition, String), String> {
    let Value::Object(fields) = value else { return Err("a shovel is a JSON object".into()) };
    let (mut shown, mut keys) = (fields.clone(), Keys(fields));
    for (old, new) in ALIASES {
        if let Some(value) = keys.0.remove(old) {
            keys.0.entry(new).or_insert(value);
        }
    }
    let (from, to) = (keys.uris("src-uri")?, keys.uris("dest-uri")?);
    let (local, remote, direction, [near, far]) = match (local_vhost(&from), local_vhost(&to)) {
        (Some(local), None) => (local, to, "out", ["src-uri", "dest-uri"]),
        (None, Some(local)) => (local, from, "in", ["dest-uri", "src-uri"]),
        (Some(_), Some(_)) => {
            return Err("'src-uri' and 'dest-uri' are both this broker; give one a host".into());
        }
        (None, None) => {
            return Err("one of 'src-uri' and 'dest-uri' must be this broker, written with no \
                        host, as amqp://"
                .into());
        }
    };
    if local != vhost {
        return Err(format!("'{near}' must name the shovel's own virtual host, as amqp:///VHOST"));
    }
    if !remote.iter().all(|uri| uri.starts_with("amqp://") || uri.starts_with("amqps://")) {
        return Err(format!("'{far}' must start with amqp:// or amqps://"));
    }
    let (leg, window) = (leg(&mut keys), keys.0.remove("src-prefetch-count"));
    keys.finish()?;
    let mut definition = json!({ "remote": remote, direction: leg? });
    if let Some(count) = window {
        let count = count.as_u64().ok_or("'src-prefetch-count' must be a number")?;
        // RabbitMQ's zero is no limit.
        let widest = u64::from(super::definition::WIDEST_WINDOW);
        definition["window"] = if count == 0 { widest } else { count.min(widest) }.into();
    }
    let definition = Definition::from_json(definition)
        .map_err(|fault| fault.replace("'remote'", &format!("'{far}'")))?;

    let mut addresses = definition.shown().remote;
    shown[far] = if shown[far].is_string() { addresses.remove(0).into() } else { addresses.into() };
    if shown[near].to_string().contains('@') {
        let vhost =
            percent_encoding::utf8_percent_encode(vhost, percent_encoding::NON_ALPHANUMERIC);
        shown[near] = format!("amqp:///{vhost}").into();
    }
    Ok((definition, Value::from(shown).to_string()))
}
