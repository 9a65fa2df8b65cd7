//! What connected clients see when an administrator takes their access away.

use braidmq_client::{ConsumerOptions, ErrorKind};
use futures_util::StreamExt;
use mqtt_proto::QoS;
use mqtt_proto::v5::{Connect, DisconnectReasonCode, LastWill};
use serde_json::json;

use super::rig::*;
use crate::admin::http::Api;
use crate::amqp::client::assert_error;
use crate::harness::mqtt::*;
use crate::harness::{Broker, PATIENCE};

#[tokio::test]
async fn every_protocol_tells_its_client_why_the_connection_ends() {
    let nothing = json!({ "configure": "", "write": "", "read": "" });
    for (path, change, kind, why) in [
        ("/api/users/ann", None, ErrorKind::Unauthenticated, "user was deleted"),
        (
            "/api/users/ann",
            Some(json!({ "password": "new" })),
            ErrorKind::Unauthenticated,
            "password",
        ),
        ("/api/permissions/%2F/ann", None, ErrorKind::Denied, "withdrawn"),
        ("/api/permissions/%2F/ann", Some(nothing), ErrorKind::Denied, "withdrawn"),
    ] {
        let broker = Broker::start();
        let root = Api::root(&broker);
        root.user("ann", "");
        root.permit("ann", "%2F", ".*");
        let mut bystander = mqtt(&broker, "root", "bystander");
        bystander.subscribe("will", 1);

        let will = LastWill::new(QoS::Level1, "will".try_into().unwrap(), "gone".into());
        let connect = Connect { last_will: Some(will), ..by("ann", clean("c")) };
        let mut by_mqtt = Client::with(&broker, connect);
        by_mqtt.subscribe("a", 1);
        let by_amqp = amqp(&broker, "ann").await;
        by_amqp.queue("q", &[]).await;
        let _consumer = by_amqp.consume("q", &[]).await;
        let mut events = Box::pin(by_amqp.connection.events_listener());
        let joining = ConsumerOptions::new("t", "g");
        let mut by_native = native(&broker, "ann").await.consumer(joining).await.unwrap();

        let keeps_the_will = change.as_ref().is_some_and(|it| it.get("password").is_some());
        change.map_or_else(|| root.delete(path), |body| root.put(path, body)).is(204);

        by_mqtt.assert_dismissed(DisconnectReasonCode::NotAuthorized);
        let others = async {
            let error = by_native.receive().await.unwrap_err();
            assert!(error.kind() == kind && error.text.contains(why), "{error:?}");
            loop {
                if let lapin::Event::Error(error) = events.next().await.unwrap() {
                    return assert_error(&error, 320, why);
                }
            }
        };
        tokio::time::timeout(PATIENCE, others).await.unwrap();
        if keeps_the_will {
            assert_eq!(text(&bystander.take()), "gone");
            assert_eq!(connack(&broker, by("ann", clean("c"))), 0x86);
        }
        bystander.assert_quiet();
    }
}
