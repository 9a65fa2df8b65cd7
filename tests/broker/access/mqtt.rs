//! What an MQTT client may do.

use braidmq_model::AccessRequest;
use mqtt_proto::QoS;
use mqtt_proto::v5::{Connect, DisconnectReasonCode, LastWill};

use super::rig::*;
use crate::harness::Broker;
use crate::harness::mqtt::*;

const DEVICE: [&str; 5] = [
    "allow rw devices/${client_id}/#",
    "allow w users/${username}",
    "allow r news/#",
    "deny r news/secret/#",
    "deny w devices/+/firmware",
];

fn fleet() -> Broker {
    broker_with(&[
        ruled_user("device", [".*"; 3], &DEVICE),
        user("writer", ["", SUBJECTS, ""]),
        user("reader", ["", "", SUBJECTS]),
        user("worker", ["", "^jobs$", "^(jobs|orders|absent)$"]),
        ruled_user("ruled-worker", ["", "^jobs$", "^(jobs|orders)$"], &["allow rw $queue/jobs"]),
        user("nobody", [""; 3]),
    ])
}

fn with_will(topic: &str, connect: Connect) -> Connect {
    let will = LastWill::new(QoS::Level1, topic.try_into().unwrap(), "gone".into());
    Connect { last_will: Some(will), ..connect }
}

const USERS: [&str; 6] = ["device", "writer", "reader", "worker", "ruled-worker", "nobody"];

#[tokio::test]
async fn publishes_and_wills_reach_only_what_is_allowed_by_any_way() {
    let broker = fleet();
    let root = amqp(&broker, "root").await;
    root.queue("jobs", &[]).await;
    root.queue("private", &[]).await;
    root.bound_queue("all", "amq.topic", "#").await;
    for (topic, allowed) in [
        ("devices/d1/heat", &["device", "writer"][..]),
        ("users/device", &["device", "writer"]),
        ("devices/d2/heat", &["writer"]),
        ("devices/d1/firmware", &["writer"]),
        ("news/today", &["writer"]),
        ("$delayed/3600/devices/d1/heat", &["device", "writer"]),
        ("$delayed/3600/news/today", &["writer"]),
        ("$queue/jobs", &["worker", "ruled-worker"]),
        ("$queue/private", &[]),
        ("$queue/priv%61te", &[]),
        ("$delayed/3600/$queue/private", &[]),
    ] {
        for user in USERS {
            let (expected, case) = (allowed.contains(&user), format!("{user} to {topic}"));
            let mut client = mqtt(&broker, user, "d1");
            // The second meets what the first has left in any cache.
            for publish in [message(topic, "x", 1), retained(topic, "", 1)] {
                assert_eq!(may_publish(&mut client, publish), expected, "{case}");
            }
            if !expected {
                let before = (root.count("all").await, root.count("private").await);
                client.send(message(topic, "x", 0));
                client.ping();
                assert_eq!(
                    (root.count("all").await, root.count("private").await),
                    before,
                    "{case}"
                );
            }
            client.leave();
            let mut client = Client::over(socket(broker.mqtt));
            client.send(with_will(topic, by(user, clean("d1"))));
            let code = answer!(client, Connack).reason_code as u8;
            assert_eq!(code, if expected { 0 } else { 0x87 }, "the will of {case}");
            if expected {
                client.leave();
            }
        }
    }
    assert_eq!(root.count("private").await, 0);
}

#[tokio::test]
async fn a_subscription_must_lie_wholly_within_what_is_allowed() {
    let broker = fleet();
    let root = amqp(&broker, "root").await;
    root.queue("jobs", &[]).await;
    root.queue("private", &[]).await;
    native(&broker, "root").await.admin().put_topic("orders", Default::default()).await.unwrap();
    for (filter, allowed) in [
        ("devices/d1/#", &["device", "reader"][..]),
        ("news/today/+", &["device", "reader"]),
        ("devices/+/heat", &["reader"]),
        ("news/#", &["reader"]),
        ("news/+/plans", &["reader"]),
        ("users/device", &["reader"]),
        ("#", &["reader"]),
        ("$SYS/#", &["reader"]),
        ("$share/g/devices/d1/#", &["device", "reader"]),
        ("$share/g/devices/#", &["reader"]),
        ("$queue/jobs", &["worker", "ruled-worker"]),
        ("$queue/private", &[]),
        ("$group/g/orders", &["worker"]),
        ("$group/g/absent", &[]),
    ] {
        for user in USERS {
            let mut client = mqtt(&broker, user, "d1");
            assert_eq!(
                may_subscribe(&mut client, filter),
                allowed.contains(&user),
                "{user}, {filter}"
            );
            client.leave();
        }
    }
}

#[test]
fn a_client_id_cannot_widen_a_rule() {
    let broker = fleet();
    for (client_id, filter) in
        [("+", "devices/+/heat"), ("#", "devices/#"), ("d1/x", "devices/d1/x/y")]
    {
        assert!(!may_subscribe(&mut mqtt(&broker, "device", client_id), filter), "{client_id}");
    }
}

#[test]
fn a_request_cannot_aim_its_reply_at_a_forbidden_subject() {
    let broker = fleet();
    let mut device = mqtt(&broker, "device", "d1");
    for (reply_to, allowed) in
        [("devices/d1/answer", true), ("devices/d2/open", false), ("$queue/jobs", false)]
    {
        let mut request = message("devices/d1/ask", "x", 1);
        request.properties.response_topic = Some(reply_to.try_into().unwrap());
        assert_eq!(may_publish(&mut device, request), allowed, "{reply_to}");
    }
}

#[test]
fn a_session_is_its_users_own_while_connected_offline_and_across_a_crash() {
    let mut broker = fleet();
    let mut first = Client::with(&broker, by("reader", lasting("mine", 3600)));
    first.subscribe("a", 1);
    let assert_safe = |broker: &Broker| {
        for connect in [clean("mine"), lasting("mine", 3600)] {
            assert_eq!(connack(broker, by("root", connect)), 0x87);
        }
    };
    assert_safe(&broker);
    let second = Client::with(&broker, by("reader", lasting("mine", 3600)));
    first.assert_dismissed(DisconnectReasonCode::SessionTakenOver);
    second.leave();
    assert_safe(&broker);
    broker.kill();
    broker.restart();
    assert_safe(&broker);
    assert!(Client::with(&broker, by("reader", lasting("mine", 3600))).connack.session_present);

    reconfigure(&mut broker, &[vec![AccessRequest::DeleteUser("reader".into())]]);
    assert!(!Client::with(&broker, by("root", lasting("mine", 3600))).connack.session_present);
}

#[test]
fn a_resumed_session_loses_what_it_may_no_longer_read() {
    let mut broker = fleet();
    let mut reader = Client::with(&broker, by("reader", lasting("r", 3600)));
    for filter in ["kept", "lost", "$share/g/shared"] {
        reader.subscribe(filter, 1);
    }
    reader.leave();
    reconfigure(&mut broker, &[vec![rules("reader", &["allow r kept"])]]);
    let mut root = mqtt(&broker, "root", "");
    for topic in ["lost", "shared", "kept"] {
        root.publish(topic, topic, 1);
    }
    let mut reader = Client::with(&broker, by("reader", lasting("r", 3600)));
    assert_eq!(text(&reader.take()), "kept");
    reader.assert_quiet();
}

#[test]
fn a_will_is_judged_again_when_it_falls_due() {
    let mut broker = broker_with(&[user("kept", [".*"; 3]), user("lost", [".*"; 3])]);
    let mut root = Client::with(&broker, by("root", lasting("root", 3600)));
    root.subscribe("wills/#", 1);
    root.leave();
    let devices = ["lost", "kept"].map(|name| {
        Client::with(&broker, with_will(&format!("wills/{name}"), by(name, clean(name))))
    });
    reconfigure(&mut broker, &[vec![rules("lost", &[])]]);
    drop(devices);
    let mut root = Client::with(&broker, by("root", lasting("root", 3600)));
    assert_eq!(root.take().topic_name.to_string(), "wills/kept");
    root.assert_quiet();
}
