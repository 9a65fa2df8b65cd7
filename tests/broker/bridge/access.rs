//! Secrets, and what a bridge's owner may do.

use serde_json::json;

use super::rig::*;

#[test]
fn a_wrong_login_or_address_is_the_state_and_no_secret_shows() {
    let pair = Pair::start();
    let (api, root) = (&pair.api, Api::root(&pair.far));
    for (over, words) in [(Over::Amqp, "403"), (Over::Mqtt5, "BadUser"), (Over::Mqtt3, "BadUser")] {
        let address = over.listener(&pair.far);
        let out = json!({ "out": subjects("t") });
        api.put(BRIDGE, over.to(format!("root:wrong-secret@{address}"), out.clone())).is(201);
        await_error(api, words);
        assert_eq!(api.read(BRIDGE)["status"]["state"], "connecting");

        let mut definition = over.to(format!("root@{address}"), out.clone());
        definition["password"] = "root-secret".into();
        start(api, definition);
        // What a GET gave can be changed and PUT, and the password stays.
        let mut shown = api.read(BRIDGE);
        shown["window"] = 10.into();
        start(api, shown);
        for path in [BRIDGE, "/api/bridges", "/api/audit", "/api/definitions", "/metrics"] {
            assert!(!api.get(path).text.contains("-secret"), "{path}");
        }
        // It does not follow the bridge to another address.
        let link = Link::to(address);
        api.put(BRIDGE, over.to(format!("root@{}", link.0.address), out.clone())).is(204);
        await_error(api, words);
        api.put(BRIDGE, over.to(format!("root:root-secret@{}", pair.far.http), out)).is(204);
        await_error(api, &pair.far.http.to_string());
        api.delete(BRIDGE).is(204);
    }
    assert!(!pair.near.log().contains("-secret"));
    wait_until("no connection is left", || root.read("/api/connections") == json!([]));
}

#[test]
fn only_an_administrator_changes_bridges() {
    let pair = Pair::start();
    let root = Api::root(&pair.near);
    let definition = Over::Mqtt5.to(pair.far.mqtt, json!({ "out": subjects("t") }));
    start(&root, definition.clone());
    for (name, tag, look) in [("ann", "policymaker", 403), ("bob", "monitoring", 200)] {
        let user = root.user(name, tag);
        root.permit(name, "%2F", ".*");
        assert_eq!(user.get(BRIDGE).status, look);
        user.put(BRIDGE, definition.clone()).fails(403, "administrator");
        user.post(&format!("{BRIDGE}/pause"), json!({})).fails(403, "administrator");
        user.put("/api/parameters/shovel/%2F/s", json!({ "value": {} }))
            .fails(403, "administrator");
        user.delete(BRIDGE).fails(403, "administrator");
    }
}

#[test]
fn a_bridge_has_its_owners_permissions_and_loses_them_too() {
    let pair = Pair::start();
    let (root, far) = (Api::root(&pair.near), Api::of(&pair.far));
    let ann = root.user("ann", "administrator");
    root.permit("ann", "%2F", r"^(bridge\.|ann|amq\.topic$)");
    let rules =
        json!({ "rules": [{ "allow": true, "read": true, "write": true, "filter": "ann/#" }] });
    root.put("/api/subject-rules/%2F/ann", rules).is(201);
    declare(&root, "private", json!({}));
    let over = |definition| Over::Amqp.to(pair.far.amqp, definition);
    for denied in [
        json!({ "out": { "queue": "private" } }),
        json!({ "out": { "topic": "private" } }),
        json!({ "out": subjects("#") }),
        json!({ "in": { "queue": "q", "to_queue": "private" } }),
        json!({ "in": { "queue": "q", "to_exchange": "amq.direct" } }),
    ] {
        ann.put(BRIDGE, over(denied)).is(403);
    }
    assert_eq!(root.column("/api/queues", "name"), json!(["private"]));

    start(&ann, over(json!({ "out": subjects("ann/up"), "in": subjects("+/down") })));
    assert_eq!(root.read(BRIDGE)["owner"], "ann");
    publish(&pair.far, "bob/down", numbers(0..1));
    publish(&pair.far, "ann/down", numbers(1..2));
    assert_dead(&root, "0", "bob/down", "refused for user 'ann'");
    await_status(&root, "/in/forwarded", 1);

    let narrow = json!({ "configure": "^bridge", "write": "^bridge", "read": "^bridge" });
    root.put("/api/permissions/%2F/ann", narrow).is(204);
    await_error(&root, "amq.topic");
    wait_until("it has left", || far.read("/api/connections") == json!([]));
    root.delete("/api/users/ann").is(204);
    await_error(&root, "access to vhost '/' refused");
}
