//! The limits on how many things there are.

use braidmq_client::{ErrorKind, Message, ProducerOptions};
use mqtt_proto::Pid;
use mqtt_proto::v5::Subscribe;
use serde_json::json;

use super::rig::*;
use crate::access::rig::connack;
use crate::admin::http::Api;
use crate::amqp::client::*;
use crate::harness::Broker;
use crate::harness::mqtt::{self, Client as Device, answer};

#[test]
fn connections_of_all_protocols_share_a_quota_that_keeps_no_operator_out() {
    run(async |broker, first| {
        let api = Api::of(broker);
        set(&api, "vhost-limits/%2F/max-connections", json!({ "value": 3 }));
        let _device = Device::connect(broker, "device");
        let native = braidmq_client::Client::connect(broker.native).await.unwrap();
        let _producer = native.producer(ProducerOptions::default()).await.unwrap();

        assert_eq!(connack(broker, mqtt::clean("more")), 0x97);
        let refused = Client::at(&broker.amqp_url()).await.err().unwrap();
        assert_error(&refused, 530, "max-connections of 3");
        let refused = native.producer(ProducerOptions::default()).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Limit);
        let _successor = Device::connect(broker, "device");
        api.put("/api/queues/%2F/q", json!({})).is(201);

        first.leave().await;
        let _next = Device::connect(broker, "next");
        assert_eq!(connack(broker, mqtt::clean("more")), 0x97);
    });
}

#[test]
fn a_user_has_so_many_connections_and_channels_in_all() {
    run(async |broker, _| {
        let root = Api::root(broker);
        set(&root, "user-limits/root/max-connections", json!({ "value": 2 }));
        set(&root, "user-limits/root/max-channels", json!({ "value": 2 }));
        let url = format!("amqp://root:root-secret@{}/%2f", broker.amqp);
        let (one, mut two) = (Client::at(&url).await.unwrap(), Client::at(&url).await.unwrap());
        assert_eq!(connack(broker, mqtt::as_user("root", "root-secret", mqtt::clean("d"))), 0x97);
        two.refuses(404, "no queue", async |client| client.inspect("none").await).await;

        let refused = one.connection.create_channel().await.unwrap_err();
        assert_error(&refused, 530, "max-channels of 2");
        two.leave().await;
    });
}

#[test]
fn queues_and_topics_share_a_quota_that_spares_those_that_exist() {
    run(async |broker, mut client| {
        set(&Api::of(broker), "vhost-limits/%2F/max-queues", json!({ "value": 1 }));
        client.queue("one", &[]).await;
        client.queue("one", &[]).await;
        let declare = async |it: &Client| it.declare("two", Default::default(), &[]).await;
        client.refuses(406, "max-queues of 1", declare).await;
        let native = braidmq_client::Client::connect(broker.native).await.unwrap();
        let producer = native.producer(ProducerOptions::default()).await.unwrap();
        let refused = producer.send(Message::new("two", b"")).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Limit);
        client.queue_delete("one".into(), Default::default()).await.unwrap();
        producer.send(Message::new("two", b"")).await.unwrap();
    });
}

#[test]
fn sessions_count_while_they_are_away_and_each_has_so_many_subscriptions() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    set(&api, "vhost-limits/%2F/max-sessions", json!({ "value": 1 }));
    set(&api, "client-limits/%2F/*/max-subscriptions", json!({ "value": 1 }));
    Device::resume(&broker, "away").leave();
    assert_eq!(connack(&broker, mqtt::clean("more")), 0x97);

    let mut device = Device::resume(&broker, "away");
    device.subscribe("a", 1);
    device.subscribe("a", 0);
    device.send(Subscribe::new(Pid::default(), vec![("b".try_into().unwrap(), mqtt::options(1))]));
    assert_eq!(answer!(device, Suback).topics[0] as u8, 0x97);
    device.unsubscribe("a");
    device.subscribe("b", 1);
}

#[test]
fn no_topic_takes_a_name_that_quotas_or_permissions_treat_as_the_brokers() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    set(&api, "vhost-limits/%2F/max-queues", json!({ "value": 0 }));
    for name in ["amq.rabbitmq.reply-to.1", "amq.topic"] {
        api.put(&format!("/api/topics/%2F/{name}"), json!({})).fails(403, "reserved prefix");
    }
}
