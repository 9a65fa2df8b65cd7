//! Dead-lettering, and the headers that tell of it.

use super::client::*;

/// The entries of `x-death`, each without its time.
fn deaths(delivery: &Delivery) -> Vec<FieldTable> {
    let entries = header(delivery, "x-death").unwrap().as_array().unwrap().as_slice();
    let timeless = |entry: &AMQPValue| {
        let mut fields = entry.as_field_table().unwrap().inner().clone();
        assert!(matches!(
            fields.remove("time"),
            Some(AMQPValue::Timestamp(1_600_000_000..9_000_000_000))
        ));
        fields.into()
    };
    entries.iter().map(timeless).collect()
}

fn death(count: i64, reason: &str, queue: &str, exchange: &str, keys: &[&str]) -> FieldTable {
    table(&[
        ("count", count.into()),
        ("reason", text(reason)),
        ("queue", text(queue)),
        ("exchange", text(exchange)),
        ("routing-keys", array(&keys.iter().copied().map(text).collect::<Vec<_>>())),
    ])
}

#[test]
fn a_rejected_message_carries_rabbitmqs_headers_and_loses_its_expiration() {
    run(async |_, client| {
        client.bound_queue("dead", "amq.fanout", "").await;
        client.queue("work", &[("x-dead-letter-exchange", text("amq.fanout"))]).await;
        client.bind("work", "amq.topic", "a.*", &[]).await.unwrap();
        let fields =
            [("CC", array(&[text("c.1")])), ("BCC", array(&[text("b")])), ("own", 1.into())];
        let properties = headers(&fields).with_expiration("600000".into()).with_app_id("a".into());
        client.publish("amq.topic", "a.b/c", properties, "body").await;
        client.reject(&client.take("work").await, false).await;

        let dead = client.take("dead").await;
        assert_eq!((dead.exchange.as_str(), dead.routing_key.as_str()), ("amq.fanout", "a.b/c"));
        assert_eq!((body(&dead), dead.redelivered), ("body", false));
        assert_eq!(
            (dead.properties.expiration(), dead.properties.app_id()),
            (&None, &Some("a".into()))
        );
        assert_eq!((header(&dead, "own"), header(&dead, "BCC")), (Some(&1.into()), None));
        let mut expected = death(1, "rejected", "work", "amq.topic", &["a.b/c", "c.1"]);
        expected.insert("original-expiration".into(), text("600000"));
        assert_eq!(deaths(&dead), [expected]);
        for end in ["first", "last"] {
            for (part, value) in
                [("exchange", "amq.topic"), ("queue", "work"), ("reason", "rejected")]
            {
                assert_eq!(header(&dead, &format!("x-{end}-death-{part}")), Some(&text(value)));
            }
        }
        assert_eq!(client.count("work").await, 0);
    });
}

#[test]
fn a_retry_loop_with_a_rejection_goes_round_and_counts() {
    run(async |_, client| {
        client.queue("work", &dead_letters_to("wait")).await;
        client
            .queue(
                "wait",
                &[&dead_letters_to("work")[..], &[("x-message-ttl", 10.into())]].concat(),
            )
            .await;
        client.send("work", "a").await;
        let mut delivery = client.take("work").await;
        for round in 1..=5 {
            client.reject(&delivery, false).await;
            delivery = client.take("work").await;
            let expected = [
                death(round, "expired", "wait", "", &["wait"]),
                death(round, "rejected", "work", "", &["work"]),
            ];
            assert_eq!(deaths(&delivery), expected);
        }
        assert_eq!(header(&delivery, "x-first-death-queue"), Some(&text("work")));
        assert_eq!(header(&delivery, "x-last-death-queue"), Some(&text("wait")));
    });
}

#[test]
fn a_circle_without_a_rejection_is_broken() {
    run(async |_, client| {
        client.bound_queue("witness", "amq.fanout", "").await;
        let arguments =
            [("x-dead-letter-exchange", text("amq.fanout")), ("x-message-ttl", 10.into())];
        client.queue("q", &arguments).await;
        client.bind("q", "amq.fanout", "", &[]).await.unwrap();
        for body in ["a", "b"] {
            client.send("q", body).await;
            assert_eq!(client.take("witness").await.data, body.as_bytes());
            sleep_ms(100).await;
        }
        assert_eq!((client.count("q").await, client.count("witness").await), (0, 0));
    });
}

#[test]
fn a_publishers_own_x_death_is_not_continued() {
    run(async |_, client| {
        client.mortal_queue("q", &[]).await;
        let forged = array(&[death(5, "rejected", "q", "", &["q"]).into()]);
        client.publish("", "q", headers(&[("x-death", forged)]), "").await;
        client.reject(&client.take("q").await, false).await;
        assert_eq!(deaths(&client.take("dead").await), [death(1, "rejected", "q", "", &["q"])]);
    });
}

#[test]
fn a_delivery_limit_ends_the_returns() {
    run(async |_, client| {
        client
            .mortal_queue("q", &[("x-queue-type", text("quorum")), ("x-delivery-limit", 2.into())])
            .await;
        client.send("q", "a").await;
        for count in [None, Some(1i64), Some(2)] {
            let delivery = client.take("q").await;
            assert_eq!(header(&delivery, "x-delivery-count"), count.map(Into::into).as_ref());
            client.reject(&delivery, true).await;
        }
        assert_eq!(
            deaths(&client.take("dead").await),
            [death(1, "delivery_limit", "q", "", &["q"])]
        );
        assert_eq!(client.count("q").await, 0);
    });
}

#[test]
fn a_missing_dead_letter_exchange_disturbs_nobody() {
    run(async |_, client| {
        client.queue("q", &[("x-dead-letter-exchange", text("later"))]).await;
        client.send("q", "a b").await;
        client.reject(&client.take("q").await, false).await;
        assert_eq!(client.drain("q").await, ["b"]);
    });
}

#[test]
fn a_dead_letter_with_a_new_key_keeps_its_cc_header_and_is_not_routed_by_it() {
    run(async |_, client| {
        client.mortal_queue("q", &[]).await;
        client.queue("copy", &[]).await;
        let copies = array(&[text("copy")]);
        client.publish("", "q", headers(&[("CC", copies.clone())]), "a").await;
        client.reject(&client.take("q").await, false).await;
        assert_eq!(header(&client.take("dead").await, "CC"), Some(&copies));
        assert_eq!(client.count("copy").await, 1);
    });
}
