//! `braidmq import`: another broker's files, sent as definitions.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::Value;

use super::http::Target;
use super::order::Order;
use super::{Fallible, mosquitto, print, table};

const FILE_BYTES: u64 = 32 << 20;

#[derive(Args)]
pub struct Flags {
    /// What RabbitMQ or `braidmq export` wrote. One virtual host's goes into --vhost
    #[arg(value_name = "DEFINITIONS", required_unless_present = "mosquitto_passwords")]
    definitions: Option<PathBuf>,
    /// Mosquitto's password_file. Its users are let into --vhost
    #[arg(long, value_name = "FILE", conflicts_with = "definitions")]
    mosquitto_passwords: Option<PathBuf>,
    /// Mosquitto's acl_file [default: its users may use every subject]
    #[arg(long, value_name = "FILE", requires = "mosquitto_passwords")]
    mosquitto_acl: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

fn parse<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, String> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(FILE_BYTES + 1).read_to_string(&mut text));
    let parsed = match read {
        Err(error) => Err(error.to_string()),
        Ok(bytes) if bytes as u64 > FILE_BYTES => {
            Err(format!("it has over {} MiB", FILE_BYTES >> 20))
        }
        Ok(_) => parse(text.strip_prefix('\u{feff}').unwrap_or(&text)),
    };
    parsed.map_err(|cause| format!("{}: {cause}", path.display()))
}

fn definitions(text: &str) -> Result<Value, String> {
    let parsed: Value =
        serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
    if parsed.is_object() { Ok(parsed) } else { Err("it is not a JSON object".into()) }
}

/// Succeeds only if all was carried over.
pub fn run(flags: &Flags) -> Fallible {
    let (target, mut skipped) = (&flags.target, Vec::new());
    let mut definitions =
        flags.definitions.as_deref().map(|it| parse(it, definitions)).transpose()?;
    if let Some(path) = &flags.mosquitto_passwords {
        let users = parse(path, mosquitto::users)?;
        let acl = flags.mosquitto_acl.as_deref().map(|it| parse(it, mosquitto::acl)).transpose()?;
        let mut made = mosquitto::definitions(&users, acl.as_ref(), &target.vhost, &mut skipped);
        let known = target.send(&Order::show(["users"]))?;
        mosquitto::spare_operators(&mut made, &known, &mut skipped);
        definitions = Some(made);
    }
    let definitions = definitions.unwrap_or_default();
    let is_whole =
        ["vhosts", "users", "permissions"].iter().any(|it| definitions.get(it).is_some());
    let is_single = definitions["rabbitmq_definition_format"] == "single_virtual_host";
    let names_vhosts = ["queues", "exchanges", "policies", "parameters"]
        .iter()
        .any(|it| definitions[it][0].get("vhost").is_some());
    let into = Some(target.vhost.as_str()).filter(|_| is_single || !(is_whole || names_vhosts));
    let mut report =
        target.send(&Order::post(["definitions"].into_iter().chain(into), definitions))?;

    let by_broker = report["skipped"].as_array().into_iter().flatten().cloned();
    let skipped: Vec<_> = skipped.into_iter().map(Value::from).chain(by_broker).collect();
    if target.json {
        report["skipped"] = skipped.clone().into();
        print(&table::json_line(&report))?;
    } else {
        let lines = skipped.iter().map(|what| format!("skipped {}\n", table::cell(what)));
        print(&format!("imported {}\n{}", report["imported"], String::from_iter(lines)))?;
    }
    match skipped.len() {
        0 => Ok(()),
        count => Err(format!("{count} could not be carried over").into()),
    }
}
