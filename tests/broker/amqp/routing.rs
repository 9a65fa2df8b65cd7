//! Which queues a message reaches.

use super::client::*;

#[test]
fn direct_and_fanout_exchanges_follow_their_bindings() {
    run(async |_, client| {
        client.bound_queue("a.b/c", "amq.direct", "k.1/2").await;
        client.bound_queue("all", "amq.fanout", "ignored").await;
        client.publish("amq.direct", "k.1/2", plain(), "direct").await;
        client.publish("amq.direct", "k/1.2", plain(), "other key").await;
        client.publish("amq.fanout", "any", plain(), "fanout").await;
        client.send("a.b/c", "default").await;
        client
            .queue_unbind("a.b/c".into(), "amq.direct".into(), "k.1/2".into(), table(&[]))
            .await
            .unwrap();
        client.publish("amq.direct", "k.1/2", plain(), "unbound").await;

        let first = client.take("a.b/c").await;
        assert_eq!((first.exchange.as_str(), first.routing_key.as_str()), ("amq.direct", "k.1/2"));
        assert_eq!(client.drain("a.b/c").await, ["default"]);
        assert_eq!(client.drain("all").await, ["fanout"]);
    });
}

#[test]
fn topic_wildcards_match_whole_words() {
    let keys = ["", "x", "x.y", "x.y.z", "x.y.z.w", "x..z", "z", "x.+"];
    let patterns: [(&str, &[&str]); 8] = [
        ("x.*.z.#", &["x.y.z", "x.y.z.w", "x..z"]),
        ("x.*", &["x.y", "x.+"]),
        ("#", &keys),
        ("*", &["x", "z"]),
        ("#.z", &["x.y.z", "x..z", "z"]),
        ("x.#.#.z", &["x.y.z", "x..z"]),
        ("x.+", &["x.+"]),
        ("", &[""]),
    ];
    run(async |_, client| {
        client.exchange("own", "topic", &[]).await;
        for exchange in ["own", "amq.topic"] {
            for (pattern, _) in patterns {
                client.bound_queue(&format!("q {pattern}"), exchange, pattern).await;
            }
            for key in keys {
                client.publish(exchange, key, plain(), key).await;
            }
            for (pattern, expected) in patterns {
                let seen = client.drain(&format!("q {pattern}")).await;
                assert_eq!(seen, expected, "'{pattern}' on {exchange}");
            }
        }
    });
}

#[test]
fn a_headers_exchange_matches_all_or_any() {
    run(async |_, client| {
        let wanted = [("a", 1.into()), ("b", text("x")), ("x-c", true.into())];
        let modes: [(&str, &[&str]); 4] = [
            ("all", &["ab", "abc"]),
            ("any", &["a", "ab", "abc"]),
            ("all-with-x", &["abc"]),
            ("any-with-x", &["a", "ab", "abc", "c"]),
        ];
        for (mode, _) in modes {
            client.queue(mode, &[]).await;
            let arguments = [&wanted[..], &[("x-match", text(mode))]].concat();
            client.bind(mode, "amq.headers", "", &arguments).await.unwrap();
        }
        for (body, fields) in [
            ("a", &[("a", 1i64.into())][..]),
            ("ab", &wanted[..2]),
            ("abc", &wanted),
            ("c", &wanted[2..]),
            ("wrong", &[("a", 2.into())]),
        ] {
            client.publish("amq.headers", "", headers(fields), body).await;
        }
        for (mode, expected) in modes {
            assert_eq!(client.drain(mode).await, expected, "{mode}");
        }
    });
}

#[test]
fn a_message_enters_a_queue_once_through_a_circle_of_exchanges() {
    run(async |_, mut client| {
        let internal = ExchangeDeclareOptions { internal: true, ..Default::default() };
        client.exchange("front", "topic", &[]).await;
        client.declare_exchange("back", "fanout", internal, &[]).await.unwrap();
        client.bind_exchange("back", "front", "a.*").await;
        client.bind_exchange("front", "back", "").await;
        client.bound_queue("q", "back", "").await;
        client.bind("q", "front", "*.b", &[]).await.unwrap();
        client.publish("front", "a.b", plain(), "twice").await;
        client.publish("front", "a.c", plain(), "behind").await;
        client
            .exchange_unbind(
                "back".into(),
                "front".into(),
                "a.*".into(),
                Default::default(),
                table(&[]),
            )
            .await
            .unwrap();
        client.publish("front", "a.c", plain(), "unbound").await;
        assert_eq!(client.drain("q").await, ["twice", "behind"]);
        client.refuses(403, "internal", async |it| it.offer("back", "", plain(), "").await).await;
    });
}

#[test]
fn an_alternate_exchange_gets_what_is_not_routed() {
    run(async |_, client| {
        client.exchange("x", "direct", &[("alternate-exchange", text("amq.fanout"))]).await;
        client.bound_queue("q", "x", "k").await;
        client.bound_queue("rest", "amq.fanout", "").await;
        client.publish("x", "k", plain(), "routed").await;
        assert_eq!(
            client.offer("x", "other", plain(), "stray").await.unwrap(),
            Confirmation::Ack(None)
        );
        assert_eq!(client.drain("q").await, ["routed"]);
        assert_eq!(client.drain("rest").await, ["stray"]);
    });
}

#[test]
fn a_consistent_hash_keeps_keys_in_place_when_a_queue_joins() {
    run(async |_, client| {
        client.exchange("x", "x-consistent-hash", &[]).await;
        let spread = async || {
            for key in numbers(60) {
                client.publish("x", &key, plain(), &key).await;
            }
            [client.drain("a").await, client.drain("b").await]
        };
        client.bound_queue("a", "x", "10").await;
        client.bound_queue("b", "x", "10").await;
        let before = spread().await;
        assert_eq!(before[0].len() + before[1].len(), 60);
        client.bound_queue("c", "x", "10").await;
        for (after, before) in spread().await.iter().zip(&before) {
            assert!(!after.is_empty() && after.iter().all(|key| before.contains(key)));
        }
        assert!(client.count("c").await > 0);
    });
}

#[test]
fn a_consistent_hash_can_go_by_a_header() {
    run(async |_, client| {
        client.exchange("x", "x-consistent-hash", &[("hash-header", text("user"))]).await;
        client.bound_queue("a", "x", "1").await;
        client.bound_queue("b", "x", "1").await;
        for key in numbers(20) {
            client.publish("x", &key, headers(&[("user", text("u"))]), "").await;
        }
        assert!(matches!((client.count("a").await, client.count("b").await), (20, 0) | (0, 20)));
    });
}

#[test]
fn cc_and_bcc_add_routing_keys_and_bcc_stays_hidden() {
    run(async |_, client| {
        let cc = ("CC", array(&[text("c.c"), text("to")]));
        let properties = headers(&[cc.clone(), ("BCC", array(&[text("bcc")]))]);
        for exchange in ["", "amq.direct", "amq.topic"] {
            for queue in ["to", "c.c", "bcc"] {
                client.bound_queue(queue, "amq.direct", queue).await;
                client.bind(queue, "amq.topic", queue, &[]).await.unwrap();
            }
            client.publish(exchange, "to", properties.clone(), "").await;
            for queue in ["to", "c.c", "bcc"] {
                assert_eq!(client.count(queue).await, 1, "{queue} through '{exchange}'");
                assert_eq!(client.take(queue).await.properties, headers(std::slice::from_ref(&cc)));
            }
        }
    });
}

#[test]
fn a_delayed_message_is_routed_when_due_and_is_not_delayed_again() {
    run(async |_, client| {
        client.exchange("x", "x-delayed-message", &[("x-delayed-type", text("direct"))]).await;
        client.bound_queue("q", "x", "k").await;
        client.publish("x", "k", headers(&[("x-delay", HOUR_MS.into())]), "late").await;
        client.publish("x", "k", headers(&[("x-delay", 100.into())]), "soon").await;
        let soon = client.take("q").await;
        assert_eq!((body(&soon), header(&soon, "x-delay")), ("soon", Some(&(-100).into())));
        client.publish("x", "k", soon.properties, "again").await;
        assert_eq!(client.drain("q").await, ["again"]);
    });
}

#[test]
fn only_a_headers_exchange_minds_a_bad_x_match() {
    run(async |_, mut client| {
        client.queue("q", &[]).await;
        let bad = [("x-match", text("some"))];
        client.bind("q", "amq.direct", "k", &bad).await.unwrap();
        let words = "'some' for exchange 'amq.headers'";
        client.refuses(406, words, async |it| it.bind("q", "amq.headers", "", &bad).await).await;
    });
}

#[test]
fn a_stranger_cannot_unbind_an_exclusive_queue_but_may_unbind_nothing() {
    run(async |broker, owner| {
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        owner.declare("q", exclusive, &[]).await.unwrap();
        owner.bind("q", "amq.direct", "bound", &[]).await.unwrap();
        let stranger = Client::connect(broker).await;
        let unbind = |key: &str| {
            stranger.queue_unbind("q".into(), "amq.direct".into(), key.into(), table(&[]))
        };
        unbind("other").await.unwrap();
        assert_error(&unbind("bound").await.unwrap_err(), 405, "'q'");
    });
}
