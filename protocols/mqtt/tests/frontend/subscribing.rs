//! SUBSCRIBE and UNSUBSCRIBE.

use braidmq_model::*;
use braidmq_mqtt::limits::{FILTERS, LEVELS};

use crate::packets::*;
use crate::rig::*;

fn asked(rig: &mut Rig, packet: &[u8]) -> Vec<Subscribe> {
    match rig.request(packet) {
        Request::Subscribe(all) => all,
        other => panic!("{other:?}"),
    }
}

#[test]
fn options_identifier_and_selector_reach_the_engine() {
    let properties = [hex("0B 8001"), user("x-filter", "a > 1")].concat();
    let all = asked(&mut Rig::connected(5, &[]), &subscribe(5, &properties, &[("a/+/#", 0x1E)]));
    let expected = Subscribe {
        name: "a/+/#".into(),
        feed: Feed::Subjects,
        options: SubscriptionOptions {
            qos: Qos::ExactlyOnce,
            no_local: true,
            retain_as_published: true,
            identifier: 128,
        },
        retained: SendRetained::IfNew,
        selector: Some("a > 1".into()),
    };
    assert_eq!(all, [expected]);
}

#[test]
fn a_prefix_picks_the_feed_in_every_version() {
    for level in [3, 4, 5] {
        for (name, feed) in [
            ("$share/g//#", Feed::Shared { filter: "/#".into() }),
            ("$queue/a.b/%23", Feed::Queue("a.b/#".into())),
            ("$group/a%2Fb/t", Feed::Group { topic: "t".into(), group: "a/b".into() }),
            ("$SYS/#", Feed::Subjects),
        ] {
            let all = asked(&mut Rig::connected(level, &[]), &subscribe(level, &[], &[(name, 1)]));
            assert_eq!((&*all[0].name, &all[0].feed), (name, &feed));
        }
    }
}

/// MQTT 5: 2.2.1-6, 3.1.2-29, 3.8.4-1, 3.8.4-2, 3.8.4-6, 3.8.4-7, 3.9.3-1, 3.9.3-2
/// MQTT 3.1.1: 2.3.1-7, 3.8.4-1, 3.8.4-2, 3.8.4-5, 3.9.3-1, 3.9.3-2
#[test]
fn codes_keep_the_order_of_the_filters_whoever_refused() {
    let filters = [("$queue/#", 0), ("a", 1), ("$group/g", 0), ("$queue/q", 1), ("b", 2)];
    for (level, expected) in [(5, "9008 0009 00 8F018F8702"), (4, "9007 0009 8001808002")] {
        let mut rig = Rig::connected(level, &hex("17 00"));
        assert_eq!(asked(&mut rig, &subscribe(level, &[], &filters)).len(), 3);
        let results = vec![Ok(()), Err(Refusal::new(RefusalKind::Locked, "taken")), Ok(())];
        assert_eq!(rig.reply(Ok(Reply::Subscribed(results))), hex(expected));
    }
}

#[test]
fn a_wholly_refused_subscribe_waits_its_turn_and_says_why() {
    let twice = user("x-filter", "a").repeat(2);
    for (code, properties, filter) in
        [(0x8F, &[][..], ("$queue/%FF", 0)), (0x83, &[], ("$queue/q", 4)), (0x83, &twice, ("a", 0))]
    {
        let mut rig = Rig::connected(5, &[]);
        assert_eq!(rig.request(&subscribe(5, properties, &[filter])), Request::Barrier);
        let suback = only!(Suback, rig.reply(Ok(Reply::Done)));
        assert_eq!(suback.topics[0] as u8, code);
        assert!(suback.properties.reason_string.unwrap().starts_with("filter 1: "));
    }
}

/// MQTT 5: 3.8.3-4, 4.8.2-1, 4.8.2-2
#[test]
fn a_packet_that_breaks_a_rule_or_a_limit_subscribes_to_nothing() {
    let deep = "/".repeat(LEVELS);
    for (code, filters) in [
        (0x82, vec![("$share/g", 0)]),
        (0x82, vec![("$share/g/", 0)]),
        (0x82, vec![("$share//t", 0)]),
        (0x82, vec![("$share/+/t", 0)]),
        (0x82, vec![("$share/g/t", 4)]),
        (0x8F, vec![(&*deep, 0)]),
        (0x97, vec![("t", 0); FILTERS]),
    ] {
        let mut rig = Rig::connected(5, &[]);
        let written = rig.exchange(&subscribe(5, &[], &[vec![("good", 0)], filters].concat()));
        assert_eq!(only!(Disconnect, written).reason_code as u8, code);
        assert_eq!(rig.commands.list.len(), 1);
    }
}

#[test]
fn a_long_selector_is_not_copied_without_bound() {
    let packet = subscribe(5, &user("x-filter", &"a".repeat(50_000)), &[("t", 0); 100]);
    let suback = only!(Suback, Rig::connected(5, &[]).exchange(&packet));
    let codes: Vec<u8> = suback.topics.iter().map(|&code| code as u8).collect();
    assert_eq!(codes, [vec![0; 20], vec![0x97; 80]].concat());
}

#[test]
fn a_mosquitto_bridge_gets_no_echo_and_keeps_retain_flags() {
    let options = asked(&mut Rig::connected(0x84, &[]), &subscribe(4, &[], &[("#", 0)]))[0].options;
    assert!(options.no_local && options.retain_as_published);
}

/// MQTT 5: 2.2.1-6, 2.2.2-1, 3.10.4-4, 3.10.4-5, 3.11.3-1, 3.11.3-2
/// MQTT 3.1.1: 2.3.1-7
#[test]
fn unsuback_says_what_existed_in_version_5() {
    for (level, bytes, expected) in [
        (5, "A209 0009 00 000161 000162", "B005 0009 00 0011"),
        (4, "A208 0009 000161 000162", "B002 0009"),
    ] {
        let mut rig = Rig::connected(level, &[]);
        assert_eq!(rig.request(&hex(bytes)), Request::Unsubscribe(vec!["a".into(), "b".into()]));
        assert_eq!(rig.reply(Ok(Reply::Unsubscribed(vec![true, false]))), hex(expected));
    }
}
