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

/// Waits until a stream holds `count` messages, and returns a consumer from its first.
async fn trimmed(client: &Client, count: u32) -> Consumer {
    while client.count("s").await != count {
        pause().await;
    }
    client.consume("s", &[("x-stream-offset", text("first"))]).await
}

#[test]
fn a_stream_over_its_size_loses_its_oldest_messages_and_keeps_its_offsets() {
    run(async |broker, client| {
        client
            .queue("s", &[("x-queue-type", text("stream")), ("x-max-length-bytes", 4.into())])
            .await;
        client.send("s", "aa bb cc dd").await;
        assert_eq!(bodies(&mut trimmed(&client, 2).await, 2).await, ["cc", "dd"]);
        client.leave().await;
        broker.restart();
        let client = Client::connect(broker).await;
        client.send("s", "eee").await;
        let first = next(&mut trimmed(&client, 1).await).await;
        assert_eq!((body(&first), header(&first, "x-stream-offset")), ("eee", Some(&4i64.into())));
    });
}

#[test]
fn a_stream_loses_messages_past_its_age_though_nobody_read_them() {
    run(async |_, client| {
        client.queue("s", &[("x-queue-type", text("stream")), ("x-max-age", text("1s"))]).await;
        client.send("s", "old").await;
        let mut consumer = trimmed(&client, 0).await;
        client.send("s", "new").await;
        assert_eq!(bodies(&mut consumer, 1).await, ["new"]);
    });
}

#[test]
fn a_redeclare_of_a_stream_must_repeat_its_retention() {
    run(async |_, mut client| {
        let aged = |age| [("x-queue-type", text("stream")), ("x-max-age", text(age))];
        client.queue("s", &aged("1h")).await;
        client.queue("s", &aged("1h")).await;
        let (other, durable) = (aged("2h"), QueueDeclareOptions::durable());
        client.refuses(406, "x-max-age", async |it| it.declare("s", durable, &other).await).await;
    });
}
