//! Logins, tags, permissions, secrets, and other web pages.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::net::{self, AddressFamily, SocketType};
use serde_json::json;

use super::http::*;
use crate::harness::{Broker, PATIENCE, wait_until};

/// Each operation in the OpenAPI document: its method, a path for it, and its description.
fn operations(api: &Api) -> Vec<(String, String, serde_json::Value)> {
    let document = api.read("/api/openapi.json");
    let paths = document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        let path = path.replace("{vhost}", "%2F").replace(['{', '}'], "");
        let methods = methods.as_object().unwrap().iter();
        methods.map(move |(method, operation)| {
            (method.to_uppercase(), path.clone(), operation.clone())
        })
    });
    paths.collect()
}

#[test]
fn every_path_but_health_needs_a_login_and_its_tag() {
    let broker = Broker::start();
    let root = Api::root(&broker);
    let ranked =
        ["", "management", "monitoring"].map(|tag| (tag, root.user(&format!("u{tag}"), tag)));
    let operations = operations(&root);
    assert!(operations.len() > 100);
    for (method, path, operation) in operations {
        let anonymous = Api::of(&broker).send(&method, &path, "");
        if path.contains("health") || path == "/readyz" {
            anonymous.fails(200, "ok");
            continue;
        }
        assert!(anonymous.head.contains("www-authenticate: Basic"), "{method} {path}");
        anonymous.fails(401, "not_authorized");
        let needs = operation["description"].as_str().unwrap();
        for (_, user) in ranked.iter().take_while(|(tag, _)| !needs.contains(&format!("`{tag}`"))) {
            user.send(&method, &path, "").fails(403, "needs the tag");
        }
    }
    let [_, (_, management), (_, monitoring)] = ranked;
    management.get("/metrics").fails(403, "monitoring");
    for path in ["/api/users", "/api/permissions", "/api/definitions"] {
        monitoring.get(path).fails(403, "administrator");
    }
    root.as_user("nobody").get("/api/whoami").fails(401, "password is wrong");
}

#[test]
fn the_openapi_document_defines_every_schema_that_it_names() {
    let broker = Broker::start();
    let answer = Api::of(&broker).get("/api/openapi.json");
    let (document, mut references) =
        (answer.json(), answer.text.split("\"$ref\":\"#").skip(1).peekable());
    assert!(references.peek().is_some());
    for reference in references {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}

#[test]
fn a_user_sees_its_own_virtual_hosts_and_acts_by_its_permissions() {
    let broker = Broker::start();
    let root = Api::root(&broker);
    root.put("/api/vhosts/other", json!({})).is(201);
    for queue in ["%2F/ann-1", "%2F/bob-1", "other/ann-2"] {
        root.put(&format!("/api/queues/{queue}"), json!({})).is(201);
    }
    root.publish("bob-1", "private");
    let (ann, watcher) = (root.user("ann", "management"), root.user("watcher", "monitoring"));
    root.permit("ann", "%2F", "^ann-");

    assert_eq!(ann.column("/api/queues", "name"), json!(["ann-1", "bob-1"]));
    assert_eq!(ann.read("/api/overview")["object_totals"]["queues"], 2);
    ann.get("/api/queues/other/ann-2").fails(404, "no vhost");
    ann.get("/api/queues/%2F/ann-1/messages").is(200);
    assert_eq!(watcher.column("/api/queues", "name"), json!(["ann-1", "bob-1", "ann-2"]));
    for user in [&ann, &watcher] {
        let message = json!({ "routing_key": "bob-1", "payload": "" });
        for answer in [
            user.get("/api/queues/%2F/bob-1/messages"),
            user.get("/api/topics/%2F/bob-1/messages"),
            user.post("/api/queues/%2F/bob-1/get", json!({ "count": 1 })),
            user.post(
                "/api/queues/%2F/bob-1/get",
                json!({ "count": 1, "ackmode": "ack_requeue_false" }),
            ),
            user.post("/api/exchanges/%2F/amq.default/publish", message),
            user.delete("/api/queues/%2F/bob-1/contents"),
            user.delete("/api/queues/%2F/bob-1"),
            user.get("/api/retained/%2F"),
            user.get("/api/timers/%2F"),
            user.get("/api/transactions/%2F"),
        ] {
            answer.fails(403, "refused for user");
        }
    }
    assert_eq!(root.read("/api/queues/%2F/bob-1")["messages"], 1);
}

#[test]
fn no_reply_holds_a_password_or_a_hash() {
    let broker = Broker::start();
    let root = Api::root(&broker);
    let mut answers =
        Vec::from(["/api/users", "/api/users/root", "/api/definitions"].map(|it| root.get(it)));
    for secret in [json!(987_654_321), json!(["987654321"])] {
        answers.push(root.put("/api/users/a", json!({ "password": secret })));
        answers.push(
            root.post(
                "/api/definitions",
                json!({ "users": [{ "name": "a", "password": secret }] }),
            ),
        );
    }
    answers.push(root.put("/api/users/a", json!({ "password_hash": "987654321" })));
    for answer in answers {
        let leaks = ["root-secret", "argon2", "987654321", "\"password_hash\""];
        assert!(!leaks.iter().any(|it| answer.text.contains(it)), "{answer:?}");
    }
    root.get("/api/users/a").is(404);
}

#[test]
fn a_change_of_tags_keeps_the_password_and_the_reverse() {
    let broker = Broker::start();
    let root = Api::root(&broker);
    let ann = root.user("ann", "management");
    root.put("/api/users/ann", json!({ "tags": ["monitoring"] })).is(204);
    root.put("/api/users/ann", json!({ "password": "ann-secret" })).is(204);
    assert_eq!(ann.read("/api/whoami"), json!({ "name": "ann", "tags": ["monitoring"] }));
    root.delete("/api/users/ann").is(204);
    ann.get("/api/whoami").is(401);
    root.delete("/api/users/root").fails(400, "last administrator");
}

#[test]
fn another_web_page_cannot_use_an_open_broker() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let rebound = format!("rebound.example:{}", broker.http.port());
    for page in [
        api.with("origin", "https://other.example"),
        api.with("origin", "http://127.0.0.1:1"),
        api.with("origin", "null"),
        api.with("sec-fetch-site", "cross-site"),
        api.with("sec-fetch-site", "same-site"),
        api.with("host", &rebound),
        api.with("host", &rebound).with("origin", &format!("http://{rebound}")),
    ] {
        for path in ["/api/overview", "/metrics"] {
            page.get(path).is(403);
        }
        page.send("PUT", "/api/queues/%2F/q", "").is(403);
    }
    for kind in ["text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"]
    {
        api.with("content-type", kind).send("POST", "/api/definitions", "").is(415);
    }
    let preflight =
        api.with("origin", "https://other.example").send("OPTIONS", "/api/queues/%2F/q", "");
    assert!(preflight.status == 405 && !preflight.head.contains("access-control"), "{preflight:?}");

    let own = api
        .with("origin", &format!("http://{}", broker.http))
        .with("sec-fetch-site", "same-origin");
    let answer = own.get("/api/queues");
    assert!(answer.head.contains("nosniff") && answer.head.contains("no-store"));
    assert_eq!(answer.is(200), json!([]));
    Api::root(&broker).with("host", &rebound).read("/api/overview");
}

#[tokio::test]
async fn a_web_page_cannot_post_a_grpc_call() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put("/api/topics/%2F/t", json!({})).is(201);
    let socket = TokioIo::new(tokio::net::TcpStream::connect(broker.native).await.unwrap());
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    tokio::spawn(connection);
    let url = format!("http://{}/braidmq.v1.Admin/DeleteTopic", broker.native);
    for (kind, status) in [(None, 200), (Some("text/plain"), 200), (Some("application/grpc"), 404)]
    {
        let mut call = hyper::Request::post(&url);
        if let Some(kind) = kind {
            call = call.header("content-type", kind);
        }
        let body = axum::body::Body::from(&b"\0\0\0\0\x03\x0a\x01t"[..]);
        sender.send_request(call.body(body).unwrap()).await.unwrap();
        api.get("/api/topics/%2F/t").is(status);
    }
}

#[test]
fn a_user_that_could_not_log_in_as_meant_is_refused() {
    let broker = Broker::start();
    let put = |name: &str, password: &str, algorithm: Option<&str>| {
        let user = json!({ "tags": "administrator", "password": password, "hashing_algorithm": algorithm });
        Api::of(&broker).put(&format!("/api/users/{name}"), user)
    };
    put("a:b", "secret", None).fails(400, "no colon");
    put("a", &"x".repeat(20_000), None).fails(400, "at most");
    put("a", "secret", Some("scram-sha256")).fails(400, "scram-sha-256");
    put("a", "secret", Some("rabbit_password_hashing_sha256")).is(201);
}

/// A broker whose limit on open files gives HTTP 64 seats.
fn with_few_seats() -> Broker {
    Broker::launch(&[], |serve| {
        let mut limited = Command::new("prlimit");
        limited.arg("--nofile=256").arg(serve.get_program()).args(serve.get_args());
        limited
    })
}

fn connect_from(machine: u8, broker: &Broker) -> TcpStream {
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::bind(&socket, &SocketAddr::from(([127, 0, 0, machine], 0))).unwrap();
    net::connect(&socket, &broker.http).unwrap();
    let socket = TcpStream::from(socket);
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Asks for the broker's health, and returns whether the connection is kept alive.
fn poll(mut socket: &TcpStream) -> bool {
    socket.write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    let lines = BufReader::new(socket).lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    assert_eq!(head[0], "HTTP/1.1 200 OK");
    !head.contains(&"connection: close".to_owned())
}

#[test]
fn clients_that_keep_their_connections_leave_a_seat_for_the_next() {
    let broker = with_few_seats();
    let mut pollers = Vec::new();
    for (machine, expected) in [(2, 16), (3, 16), (4, 16), (5, 8)] {
        let sockets = (0..expected).map(|_| connect_from(machine, &broker));
        pollers.extend(sockets.inspect(|socket| assert!(poll(socket))));
    }
    assert!(!poll(&connect_from(2, &broker)), "its machine has a quarter of the seats");
    let sockets = (0..8).map(|_| connect_from(6, &broker));
    let last = Vec::from_iter(sockets.map(|socket| (poll(&socket), socket)));
    assert!(last[0].0 && last.iter().any(|(is_kept, _)| !is_kept));
    Api::of(&broker).get("/readyz").is(200);
}

#[test]
fn one_address_cannot_take_all_seats() {
    let broker = with_few_seats();
    let mut silent = Vec::from_iter((0..70).map(|_| connect_from(2, &broker)));
    Api::of(&broker).get("/readyz").is(200);
    // The last was closed at once, and the first was not: no timeout has made the room.
    assert_eq!(silent[69].read(&mut [0]).unwrap(), 0);
    poll(&silent[0]);
    wait_until("a warning", || broker.log().contains("connections of 127.0.0.2 beyond its 32"));
}
