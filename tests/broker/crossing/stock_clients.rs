//! `lapin` and `rumqttc`, talking to each other.

use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Packet, Publish, PublishProperties};
use rumqttc::v5::{AsyncClient, Event, EventLoop, MqttOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::amqp::client::*;
use crate::harness::{Broker, PATIENCE};

/// The MQTT 5 client `device`, with a lasting session.
struct Device {
    client: AsyncClient,
    events: EventLoop,
}

impl Device {
    fn new(broker: &Broker) -> Self {
        let mut options =
            MqttOptions::new("device", broker.mqtt.ip().to_string(), broker.mqtt.port());
        options.set_clean_start(false).set_session_expiry_interval(Some(3600));
        options.set_connection_timeout(PATIENCE.as_secs());
        let (client, events) = AsyncClient::new(options, 10);
        Self { client, events }
    }

    async fn wait<T>(&mut self, pick: impl Fn(Packet) -> Option<T>) -> T {
        loop {
            if let Event::Incoming(packet) = self.events.poll().await.unwrap()
                && let Some(picked) = pick(packet)
            {
                return picked;
            }
        }
    }

    async fn subscribe(&mut self, filter: &str) {
        self.client.subscribe(filter, QoS::AtLeastOnce).await.unwrap();
        self.wait(|packet| matches!(packet, Packet::SubAck(_)).then_some(())).await;
    }

    async fn publish(&mut self, topic: &str, properties: PublishProperties, body: &'static str) {
        let sent =
            self.client.publish_with_properties(topic, QoS::AtLeastOnce, false, body, properties);
        sent.await.unwrap();
        self.wait(|packet| matches!(packet, Packet::PubAck(_)).then_some(())).await;
    }

    async fn receive(&mut self) -> Publish {
        self.wait(|packet| if let Packet::Publish(publish) = packet { Some(publish) } else { None })
            .await
    }
}

#[test]
fn a_devices_message_reaches_a_bound_queue() {
    run(async |broker, client| {
        client.bound_queue("q", "amq.topic", "fw.*.status").await;
        let properties = PublishProperties {
            content_type: Some("text/plain".into()),
            user_properties: vec![("unit".into(), "C".into())],
            ..Default::default()
        };
        Device::new(broker).publish("fw/1.2.3/status", properties, "up").await;
        let delivery = client.take("q").await;
        assert_eq!((delivery.routing_key.as_str(), body(&delivery)), ("fw.1/2/3.status", "up"));
        let expected = headers(&[("unit", text("C")), ("x-mqtt-client-id", text("device"))]);
        assert_eq!(
            delivery.properties,
            expected.with_content_type("text/plain".into()).with_delivery_mode(2)
        );
    });
}

#[test]
fn a_command_waits_for_an_offline_device_across_a_restart() {
    run(async |broker, client| {
        Device::new(broker).subscribe("cmd/+").await;
        let properties = headers(&[("tries", 3.into())]).with_expiration("600000".into());
        client.publish("amq.topic", "cmd.v1/2", properties, "reboot").await;
        broker.restart();
        let publish = Device::new(broker).receive().await;
        assert_eq!((&*publish.topic, &*publish.payload), (&b"cmd/v1.2"[..], &b"reboot"[..]));
        let properties = publish.properties.unwrap();
        assert_eq!(properties.user_properties, [("tries".to_owned(), "3".to_owned())]);
        assert!(matches!(properties.message_expiry_interval, Some(1..=600)));
    });
}

#[test]
fn a_brief_expiration_does_not_harm_a_subscriber() {
    run(async |broker, client| {
        let mut device = Device::new(broker);
        device.subscribe("t").await;
        for ms in [0, 300, 10_000] {
            client.publish("amq.topic", "t", expiring(ms), "brief").await;
        }
        client.publish("amq.topic", "t", plain(), "last").await;
        loop {
            let publish = device.receive().await;
            if publish.payload == "last" {
                break;
            }
            assert!(matches!(publish.properties.unwrap().message_expiry_interval, Some(0..=10)));
        }
    });
}

#[test]
fn a_worker_answers_a_device_whose_response_topic_is_the_name_of_its_queue() {
    run(async |broker, worker| {
        worker.queue("work", &[]).await;
        let mut device = Device::new(broker);
        device.subscribe("work").await;
        let correlation_data = Some(vec![0, 255, 7].into());
        let properties = PublishProperties {
            response_topic: Some("work".into()),
            correlation_data: correlation_data.clone(),
            ..Default::default()
        };
        device.publish("$queue/work", properties, "ping").await;

        let request = worker.take("work").await.properties;
        let answer = plain().with_correlation_id(request.correlation_id().clone().unwrap());
        worker.publish("", request.reply_to().as_ref().unwrap().as_str(), answer, "pong").await;
        assert_eq!(device.receive().await.properties.unwrap().correlation_data, correlation_data);
        assert_eq!(worker.count("work").await, 0, "a Response Topic never names a queue");
    });
}

#[test]
fn a_leading_wildcard_skips_dollar_topics_and_a_bad_topic_poisons_no_queue() {
    run(async |broker, client| {
        client.bound_queue("q", "amq.topic", "#").await;
        let mut socket = TcpStream::connect(broker.mqtt).await.unwrap();
        socket
            .write_all(b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01x\x30\x05\0\x02\xff\xfe!")
            .await
            .unwrap();
        socket.read_to_end(&mut Vec::new()).await.unwrap();
        let mut device = Device::new(broker);
        device.publish("$private/a", Default::default(), "hidden").await;
        device.publish("a", Default::default(), "good").await;
        assert_eq!(client.drain("q").await, ["good"]);
    });
}
