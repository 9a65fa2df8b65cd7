//! Confirms, returns, properties and large bodies.

use super::client::*;

#[test]
fn every_property_arrives_as_it_was_sent() {
    run(async |_, client| {
        let fields = [
            ("bytes", AMQPValue::ByteArray(vec![0, 255].into())),
            ("empty", table(&[]).into()),
            ("list", array(&[AMQPValue::Void, 1.5.into(), true.into()])),
            ("time", AMQPValue::Timestamp(7)),
        ];
        let properties = headers(&fields)
            .with_content_type("text/plain".into())
            .with_content_encoding("utf-8".into())
            .with_delivery_mode(1)
            .with_priority(3)
            .with_correlation_id("c".into())
            .with_reply_to("r".into())
            .with_expiration(HOUR_MS.to_string().into())
            .with_message_id("m".into())
            .with_timestamp(9)
            .with_type("t".into())
            .with_user_id("guest".into())
            .with_app_id("a".into());
        client.queue("q", &[]).await;
        client.publish("", "q", properties.clone(), "").await;
        assert_eq!(client.take("q").await.properties, properties);
    });
}

#[test]
fn pipelined_publishes_are_all_confirmed_and_arrive_in_order() {
    run(async |_, client| {
        client.queue("q", &[]).await;
        let mut consumer = client.consume("q", &[]).await;
        client.fill("q", 5000).await;
        assert_eq!(bodies(&mut consumer, 5000).await, numbers(5000));
    });
}

#[test]
fn bodies_of_many_frames_arrive_whole() {
    run(async |_, client| {
        client.queue("q", &[]).await;
        let mut consumer = client.consume("q", &[]).await;
        for size in [131_064, 131_065, 3 << 20, 64 << 20] {
            let mut sent = "0123456789a".repeat(size / 11 + 1);
            sent.truncate(size);
            client.publish("", "q", plain(), &sent).await;
            assert!(next(&mut consumer).await.data == sent.as_bytes(), "{size} bytes");
        }
    });
}

#[test]
fn an_unroutable_mandatory_message_comes_back_and_is_confirmed() {
    run(async |_, client| {
        for exchange in ["", "amq.direct", "amq.topic"] {
            let confirmation =
                client.offer(exchange, "no.one", expiring(HOUR_MS), "a").await.unwrap();
            assert!(confirmation.is_ack());
            let returned = confirmation.take_message().unwrap();
            assert_eq!((returned.reply_code, returned.reply_text.as_str()), (312, "NO_ROUTE"));
            let message = returned.delivery;
            assert_eq!(
                (message.exchange.as_str(), message.routing_key.as_str()),
                (exchange, "no.one")
            );
            assert_eq!((body(&message), &message.properties), ("a", &expiring(HOUR_MS)));
        }
    });
}

#[test]
fn a_refused_message_closes_only_its_channel() {
    run(async |_, mut client| {
        client.queue("q", &[]).await;
        let forged = plain().with_user_id("bob".into());
        client.refuses(406, "bob", async |it| it.offer("", "q", forged, "forged").await).await;
        client
            .refuses(406, "expiration", async |it| it.offer("", "q", expiring(-1), "").await)
            .await;
        client
            .refuses(403, "$SYS", async |it| it.offer("amq.topic", "$SYS.a", plain(), "").await)
            .await;
        client.send("q", "a").await;
        assert_eq!(client.drain("q").await, ["a"]);
    });
}

#[test]
fn direct_reply_to_carries_an_answer_back_to_its_caller() {
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    run(async |broker, mut worker| {
        worker.queue("work", &[]).await;
        let caller = Client::connect(broker).await;
        assert_eq!(caller.inspect(REPLY_TO).await.unwrap().consumer_count(), 1);
        let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let mut replies = caller.try_consume(REPLY_TO, no_ack, &[]).await.unwrap();
        caller.publish("", "work", plain().with_reply_to(REPLY_TO.into()), "ping").await;

        let address = worker.take("work").await.properties.reply_to().clone().unwrap();
        worker.inspect(address.as_str()).await.unwrap();
        worker.send(address.as_str(), "pong").await;
        assert_eq!(bodies(&mut replies, 1).await, ["pong"]);
        caller.cancel(&replies).await;
        worker.await_deletion(address.as_str()).await;
    });
}
