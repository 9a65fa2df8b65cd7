//! Bridges that come with imported definitions.

use std::io::Write;

use serde_json::json;

use super::rig::*;
use crate::harness::mqtt::socket;

#[test]
fn an_import_whose_caller_leaves_ends_whole_and_starts_its_bridges() {
    let pair = Pair::start();
    let bridge = Over::Mqtt5.to(pair.far.mqtt, json!({ "name": "b", "out": subjects("t") }));
    // These follow the bridge and take a sync each, so the caller leaves in their midst.
    let policy = |name| json!({ "vhost": "z", "name": name, "pattern": "^a", "definition": {} });
    let policies = Vec::from_iter(numbers(0..100).into_iter().map(policy));
    let body = json!({ "vhosts": [{ "name": "z" }], "bridges": [bridge], "policies": policies });
    let (mut caller, body) = (socket(pair.near.http), body.to_string());
    let head =
        "POST /api/definitions HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json";
    write!(caller, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    wait_until("the bridge is stored", || pair.api.get(BRIDGE).status == 200);
    drop(caller);

    await_status(&pair.api, "/state", "running");
    wait_until("the last policy is there", || pair.api.get("/api/policies/z/99").status == 200);
}
