//! Queues of the type `stream`.

use super::client::*;

async fn stream(client: &Client) {
    client.queue("s", &[("x-queue-type", text("stream"))]).await;
    client.prefetch(100).await;
}

#[test]
fn each_consumer_replays_from_its_own_offset() {
    run(async |_, client| {
        stream(&client).await;
        client.fill("s", 3).await;
        let mut consumers = vec![(client.consume("s", &[]).await, 3)];
        for (start, first) in [
            (text("first"), 0),
            (text("last"), 2),
            (text("next"), 3),
            (1.into(), 1),
            (text("1h"), 0),
            (AMQPValue::Timestamp(1), 0),
        ] {
            consumers.push((client.consume("s", &[("x-stream-offset", start)]).await, first));
        }
        client.send("s", "3").await;
        for (mut consumer, first) in consumers {
            for offset in first..=3i64 {
                let delivery = next(&mut consumer).await;
                assert_eq!(body(&delivery), offset.to_string());
                assert_eq!(header(&delivery, "x-stream-offset"), Some(&offset.into()));
                client.ack(&delivery).await;
            }
        }
    });
}

#[test]
fn a_stream_keeps_what_was_read_across_a_restart() {
    run(async |broker, client| {
        stream(&client).await;
        client.send("s", "a b").await;
        let first = [("x-stream-offset", text("first"))];
        let mut consumer = client.consume("s", &first).await;
        client.ack(&next(&mut consumer).await).await;
        client.leave().await;
        broker.restart();
        let client = Client::connect(broker).await;
        assert_eq!(bodies(&mut client.consume("s", &first).await, 2).await, ["a", "b"]);
    });
}

#[test]
fn a_filter_picks_a_streams_messages() {
    run(async |_, client| {
        stream(&client).await;
        for size in [1, 7, 3, 9] {
            client.publish("", "s", headers(&[("size", size.into())]), &size.to_string()).await;
        }
        let arguments = [("x-stream-offset", text("first")), ("x-filter", text("size > 5"))];
        assert_eq!(bodies(&mut client.consume("s", &arguments).await, 2).await, ["7", "9"]);
    });
}

#[test]
fn a_stream_captures_no_subjects_and_takes_no_get() {
    run(async |_, client| {
        stream(&client).await;
        assert!(
            client.offer("amq.topic", "s.a", plain(), "").await.unwrap().take_message().is_some()
        );
        let error = client.basic_get("s".into(), Default::default()).await.unwrap_err();
        assert_error(&error, 540, "stream");
    });
}
