//! The memory budget.

use std::sync::atomic::Ordering;

use braidmq_model::*;
use serde_json::json;

use super::rig::*;
use crate::admin::http::{Api, assert_has};
use crate::harness::mqtt::{self, Client};
use crate::harness::{Broker, wait_until};

fn retained(subject: &str) -> Envelope<'_> {
    Envelope { subject: subject.as_bytes(), retain: true, ..Envelope::default() }
}

fn delayed() -> Envelope<'static> {
    Envelope { delay_ms: 1 << 34, ..to("a") }
}

/// Makes retained messages the one large user of memory, and returns a subject of theirs.
fn pile_up(rig: &mut Rig) -> String {
    let (id, subjects) = (rig.client(), ["x", "y", "z"].map(|it| it.repeat(30_000)));
    subjects.iter().for_each(|subject| rig.publish(id, retained(subject), 0..1));
    subjects[0].clone()
}

fn connect(rig: &mut Rig, client_id: &str, session_expiry_s: u32) -> Result<Reply, Refusal> {
    let (id, vhost, client_id) = (rig.inside.arrive(None), "/".into(), client_id.into());
    let connect = Connect { vhost, client_id, session_expiry_s, ..Connect::default() };
    rig.inside.ask(id, Request::Connect(connect))
}

#[test]
fn the_largest_user_is_named_early_and_held_first_and_plain_traffic_never() {
    let mut rig = Rig::new();
    let known = pile_up(&mut rig);
    let (hog, other) = (rig.client(), rig.client());
    rig.use_memory(70);
    let memory = rig.inside.engine.inspect().vitals().memory;
    assert_eq!(
        (memory.alarm, &*memory.users[0].0),
        (false, r#"the retained messages in vhost "/""#)
    );

    rig.use_memory(85);
    rig.publish(hog, retained("new"), 0..1);
    assert!(matches!(&rig.heard(hog)[..], [it] if it.contains("retained messages in vhost")));
    rig.publish(other, delayed(), 0..1);
    rig.declare("c").unwrap();

    rig.use_memory(100);
    rig.publish(other, to("a"), 1..2);
    rig.publish(other, retained(&known), 2..3);
    rig.publish(other, delayed(), 3..4);
    let held = "held: the memory budget is used up, so no delayed messages are added";
    assert_eq!(rig.heard(other), ["0", "1", "2", held]);

    rig.use_memory(82);
    assert_eq!(rig.heard(other), ["3", "released"]);
    assert_eq!(rig.heard(hog), [""; 0]);
    rig.use_memory(79);
    assert_eq!(rig.heard(hog), ["0", "released"]);
}

#[test]
fn a_shortage_that_lasts_refuses_so_that_what_waited_behind_goes_on() {
    let mut rig = Rig::new();
    let id = rig.client();
    rig.use_memory(100);
    rig.publish(id, delayed(), 0..1);
    rig.publish(id, to("a"), 1..2);
    rig.wait(58_000);
    assert_eq!(rig.receipts(id), [0; 0]);
    rig.wait(3_000);
    let refused = "refused: the memory budget is used up, so no delayed messages are added";
    assert_eq!(rig.heard(id), [refused, "1", "released"]);
}

#[test]
fn with_no_memory_left_nothing_lasting_is_made_but_consumers_get_in() {
    let mut rig = Rig::new();
    connect(&mut rig, "old", 60).unwrap();
    rig.use_memory(120);
    assert_eq!(rig.declare("c").unwrap_err().kind, RefusalKind::Limit);
    assert!(connect(&mut rig, "new", 60).unwrap_err().text.contains("lasting sessions"));
    rig.declare("a").unwrap();
    connect(&mut rig, "old", 60).unwrap();
    connect(&mut rig, "new", 0).unwrap();
}

#[test]
fn a_crowd_that_takes_the_memory_stops_growing() {
    let mut rig = Rig::new();
    (0..40).for_each(|number| drop(connect(&mut rig, &number.to_string(), 0).unwrap()));
    rig.use_memory(90);
    assert!(connect(&mut rig, "more", 0).unwrap_err().text.contains("connections"));
    connect(&mut rig, "7", 0).unwrap();
}

#[test]
fn an_open_transaction_goes_on_to_its_commit_while_new_ones_wait() {
    let mut rig = Rig::new();
    let (open, late) = (rig.client(), rig.client());
    let staged = Publish { staged: true, ..Publish::default() };
    rig.send(open, to("a"), staged, 0..1500);
    rig.use_memory(100);
    rig.send(late, to("a"), staged, 0..1);
    assert!(rig.heard(late)[0].contains("uncommitted transactions"));
    rig.send(open, to("a"), staged, 0..1);
    rig.inside.ask(open, Request::Transaction(TransactionRequest::Commit)).unwrap();
    rig.wait(2000);
    assert_eq!(rig.heard(late), ["released"]);
}

#[test]
fn freed_memory_goes_back_once_commands_stop() {
    let mut rig = Rig::with_budget(1 << 30);
    let id = rig.client();
    rig.dial.freed_percent.store(1000, Ordering::Relaxed);
    for token in 0..30 {
        rig.publish(id, to("a"), token..token + 1);
        rig.wait(100);
    }
    assert_eq!(rig.dial.freed_percent.load(Ordering::Relaxed), 1000);
    rig.wait(2000);
    assert_eq!(rig.dial.freed_percent.load(Ordering::Relaxed), 0);

    // What is freed later does not make the process any larger.
    rig.use_memory(1000);
    rig.wait(7000);
    rig.publish(id, to("a"), 30..31);
    rig.dial.percent.store(0, Ordering::Relaxed);
    rig.dial.freed_percent.store(1000, Ordering::Relaxed);
    rig.wait(7000);
    assert_eq!(rig.dial.freed_percent.load(Ordering::Relaxed), 0);
}

#[test]
fn memory_that_is_merely_not_given_back_holds_nobody() {
    let mut rig = Rig::new();
    let id = rig.client();
    rig.dial.freed_percent.store(100, Ordering::Relaxed);
    rig.use_memory(20);
    rig.publish(id, delayed(), 0..1);
    assert_eq!(rig.heard(id), ["0"]);
}

#[test]
fn a_real_budget_fills_is_told_of_everywhere_and_is_seen_to_be_freed() {
    let broker = Broker::start_with(&["--memory-budget", "128MiB"]);
    let api = Api::of(&broker);
    api.put("/api/queues/%2F/jobs", json!({})).is(201);
    let mut watcher = Client::subscriber(&broker, "$SYS/events/held/hog", 0);
    let (mut hog, mut other) = (Client::connect(&broker, "hog"), Client::connect(&broker, "other"));
    let subject = |number: usize| format!("{number:060000}");
    let is_held = || api.read("/api/overview")["held_connections"]["memory"] == 1;
    let mut sent = 0;
    while !is_held() {
        assert!(sent < 4000, "{}", broker.log());
        (sent..sent + 20).for_each(|number| hog.send(mqtt::retained(&subject(number), "x", 1)));
        sent += 20;
    }
    assert!(mqtt::text(&watcher.take()).contains("memory"));
    broker.wait_for_log("the largest are: the retained messages");
    api.get("/api/health/checks/alarms").fails(503, "memory is short");
    assert_has(&api.read("/api/nodes")[0], json!({ "mem_alarm": true, "mem_limit": 128 << 20 }));
    assert_metric(&api, "braidmq_held_connections{cause=\"memory\"} 1");
    other.publish("$queue/jobs", "plain", 1);
    assert_eq!(Client::subscriber(&broker, "$queue/jobs", 1).take_texts(1), ["plain"]);

    other.publish_all((0..sent).map(|number| mqtt::retained(&subject(number), "", 1)));
    let answers: Vec<_> = (0..sent).map(|_| puback(&mut hog)).collect();
    assert!(answers.iter().all(|(code, _)| *code < 0x80));
    assert!(answers.iter().any(|(_, reason)| reason.starts_with("held back: ")));
    wait_until("the alarm ends", || api.get("/api/health/checks/alarms").status == 200);
}

#[test]
fn the_default_budget_is_a_part_of_what_there_is() {
    let broker = Broker::start();
    let node = &Api::of(&broker).read("/api/nodes")[0];
    let [used, budget] = ["mem_used", "mem_limit"].map(|field| node[field].as_u64().unwrap());
    assert!(0 < used && used < budget, "{node}");
}
