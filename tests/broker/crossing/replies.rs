//! Request and reply.

use lapin::BasicProperties;
use lapin::message::Delivery;
use mqtt_proto::v5::Publish;

use super::Backend;
use crate::amqp::client::{self as amqp, header, headers};
use crate::harness::Broker;
use crate::harness::mqtt::*;

fn request(response_topic: &str, correlation: &[u8]) -> Publish {
    let mut request = message("rpc", "question", 1);
    request.properties.response_topic = Some(response_topic.try_into().unwrap());
    request.properties.correlation_data = Some(correlation.to_vec().into());
    request
}

/// What every AMQP RPC worker does.
fn work(worker: &Backend, request: &Delivery) {
    let correlation_id = request.properties.correlation_id().clone().unwrap();
    let properties = BasicProperties::default().with_correlation_id(correlation_id);
    let reply_to = request.properties.reply_to().as_ref().unwrap();
    assert!(worker.send("", reply_to.as_str(), "answer", properties));
}

#[test]
fn a_stock_worker_answers_a_device() {
    let broker = Broker::start();
    let worker = Backend::connect(&broker);
    let mut requests = worker.subscribe("rpc");
    let mut device = Client::subscriber(&broker, "reply/v1.2", 1);
    for correlation in [&b"plain"[..], &[0, 255, 128], b"amq.base64.AA"] {
        device.publish_with(request("reply/v1.2", correlation));
        work(&worker, &worker.next(&mut requests));
        let reply = device.take();
        assert_eq!(text(&reply), "answer");
        assert_eq!(reply.properties.correlation_data.unwrap(), correlation);
    }
}

#[test]
fn a_device_answers_a_stock_caller() {
    let broker = Broker::start();
    let caller = Backend::connect(&broker);
    let mut device = Client::subscriber(&broker, "rpc", 1);
    caller.declare("replies/#1");
    for queue in ["replies/#1", "amq.rabbitmq.reply-to"] {
        let mut replies = caller.consume(queue);
        let properties = BasicProperties::default().with_reply_to(queue.into());
        caller.publish_with("rpc", "question", properties.with_correlation_id("42".into()));
        let asked = device.take().properties;
        let mut reply = message(&asked.response_topic.unwrap(), "answer", 1);
        reply.properties.correlation_data = asked.correlation_data;
        device.publish_with(reply);
        let reply = caller.next(&mut replies);
        assert_eq!(reply.data, b"answer");
        assert_eq!(*reply.properties.correlation_id(), Some("42".into()));
    }
}

#[test]
fn a_device_cannot_aim_a_worker_at_a_queue() {
    let broker = Broker::start();
    let worker = Backend::connect(&broker);
    worker.declare("payments");
    let mut requests = worker.subscribe("rpc");
    let mut device = Client::connect(&broker, "device");
    for response_topic in ["payments", "$queue/payments", "$delayed/0/$queue/payments"] {
        device.publish_with(request(response_topic, b"1"));
        work(&worker, &worker.next(&mut requests));
    }
    assert_eq!(worker.declare("payments"), 0);
}

#[test]
fn rabbitmqs_reply_headers_work_in_both_directions() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    let mut requests = backend.subscribe("rpc");
    let mut device = Client::subscriber(&broker, "cmd", 1);
    device.publish_with(request("reply/7", b"1"));
    assert_eq!(
        header(&backend.next(&mut requests), "x-reply-to-topic"),
        Some(&amqp::text("reply.7"))
    );

    let correlation = lapin::types::AMQPValue::ByteArray(vec![0, 255].into());
    let fields = [("x-reply-to-topic", amqp::text("reply.8")), ("x-correlation-id", correlation)];
    backend.publish_with("cmd", "", headers(&fields));
    let got = device.take().properties;
    assert_eq!(got.response_topic.as_deref(), Some("reply/8"));
    assert_eq!(got.correlation_data.unwrap(), [0, 255][..]);
}
