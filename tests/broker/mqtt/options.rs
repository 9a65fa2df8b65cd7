//! Subscription options, identifiers, and filters that overlap.

use mqtt_proto::v5::*;

use super::RESTARTS;
use crate::harness::Broker;
use crate::harness::mqtt::*;

fn identified(identifier: u32) -> SubscribeProperties {
    let subscription_id = Some(identifier.try_into().unwrap());
    SubscribeProperties { subscription_id, ..SubscribeProperties::default() }
}

/// MQTT 5: 3.8.3-3
#[test]
fn no_local_leaves_out_only_the_clients_own_messages() {
    let broker = Broker::start();
    let mut other = Client::subscriber(&broker, "t", 2);
    let mut client = Client::connect(&broker, "me");
    client.subscribe_with("t", SubscriptionOptions { no_local: true, ..options(2) }, identified(1));
    for level in 0..3 {
        client.publish("t", "mine", level);
        other.publish("t", "theirs", level);
        assert_eq!(other.take_texts(2), ["mine", "theirs"]);
        assert_eq!(text(&client.take()), "theirs");
    }
    client.assert_quiet();
}

#[test]
fn no_local_on_one_filter_does_not_hide_a_message_from_another() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker, "me");
    client.subscribe_with(
        "#",
        SubscriptionOptions { no_local: true, ..options(1) },
        Default::default(),
    );
    client.subscribe("t", 1);
    for level in 0..2 {
        client.publish("t", "mine", level);
        assert_eq!(text(&client.take()), "mine");
    }
}

/// MQTT 5: 3.3.1-12, 3.3.1-13
#[test]
fn a_live_message_keeps_its_retain_flag_only_on_request() {
    let broker = Broker::start();
    let mut plain = Client::subscriber(&broker, "t", 1);
    let mut faithful = Client::connect(&broker, "faithful");
    let as_published = SubscriptionOptions { retain_as_published: true, ..options(1) };
    faithful.subscribe_with("t", as_published, SubscribeProperties::default());
    for (level, retain) in [(0, true), (0, false), (1, true), (1, false)] {
        plain.publish_with(Publish { retain, ..message("t", "x", level) });
        assert_eq!((plain.take().retain, faithful.take().retain), (false, retain));
    }
}

/// MQTT 5: 3.3.1-9, 3.3.1-10, 3.3.1-11, 3.8.4-4
#[test]
fn retain_handling_decides_which_subscribes_get_retained_messages() {
    let broker = Broker::start();
    Client::connect(&broker, "p").publish_with(retained("t", "kept", 1));
    for (retain_handling, expected) in [
        (RetainHandling::SendAtSubscribe, [1, 1]),
        (RetainHandling::SendAtSubscribeIfNotExist, [1, 0]),
        (RetainHandling::DoNotSend, [0, 0]),
    ] {
        let mut client = Client::connect(&broker, "s");
        for count in expected {
            let options = SubscriptionOptions { retain_handling, ..options(1) };
            client.subscribe_with("t", options, SubscribeProperties::default());
            assert_eq!(client.take_texts(count), vec!["kept"; count]);
            client.assert_quiet();
        }
    }
}

#[test]
fn an_identifier_marks_retained_live_and_resent_messages_until_it_is_replaced() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let mut device = Client::resume(&broker, "device");
        device.publish_with(retained("t", "kept", 1));
        device.subscribe_with("t", options(1), identified(268_435_455));
        let expected = identified(268_435_455).subscription_id;
        assert_eq!(device.take().properties.subscription_id, expected);
        for level in [0, 1] {
            device.publish("t", "live", level);
            assert_eq!(device.hold().properties.subscription_id, expected);
        }
        restart(&mut broker);
        let mut device = Client::resume(&broker, "device");
        assert_eq!(device.take().properties.subscription_id, expected);
        device.subscribe("t", 1);
        device.publish("t", "plain", 1);
        assert_eq!([(); 2].map(|()| device.take().properties.subscription_id), [None; 2]);
    }
}

/// MQTT 5: 3.3.4-2, 3.3.4-3, 3.3.4-4
#[test]
fn overlapping_filters_give_one_copy_at_the_highest_qos_with_all_identifiers() {
    let broker = Broker::start();
    let mut device = Client::connect(&broker, "device");
    for (identifier, (filter, level)) in (1..).zip([("a/#", 0), ("a/+", 2), ("a/b", 1)]) {
        device.subscribe_with(filter, options(level), identified(identifier));
    }
    let mut publisher = Client::connect(&broker, "p");
    for level in 0..3 {
        publisher.publish("a/b", "", level);
        // `mqtt-proto` reads only one identifier, so the packet is taken apart here.
        let frame = device.frame().unwrap();
        assert_eq!(frame[0], 0x30 | level << 1);
        let mut properties: Vec<_> = frame[frame.len() - 6..].chunks(2).collect();
        properties.sort();
        assert_eq!(properties, [[0x0B, 1], [0x0B, 2], [0x0B, 3]], "{frame:02x?}");
        device.assert_quiet();
    }
}

#[test]
fn a_condition_picks_messages_by_their_properties() {
    let broker = Broker::start();
    let mut device = Client::connect(&broker, "device");
    let user_properties = vec![property("x-filter", "region = 'north'")];
    device.subscribe_with(
        "t",
        options(1),
        SubscribeProperties { user_properties, subscription_id: None },
    );
    for level in [0, 1] {
        for region in ["south", "north"] {
            let mut publish = message("t", region, level);
            publish.properties.user_properties = vec![property("region", region)];
            device.publish_with(publish);
        }
        assert_eq!(text(&device.take()), "north");
    }
}

/// MQTT 5: 3.3.4-5, 4.8.2-3
#[test]
fn the_copy_for_a_shared_subscription_has_an_identifier_and_a_qos_of_its_own() {
    let broker = Broker::start();
    let mut device = Client::connect(&broker, "device");
    device.subscribe_with("t", options(2), identified(2));
    device.subscribe_with("$share/g/t", options(1), identified(1));
    Client::connect(&broker, "p").publish("t", "", 2);
    let mut got = [(); 2].map(|()| device.hold());
    got.sort_by_key(qos);
    let got = got.map(|copy| (qos(&copy), copy.properties.subscription_id));
    assert_eq!(got, [1, 2].map(|it| (it, identified(it.into()).subscription_id)));
}

/// MQTT 5: 3.8.4-3, 3.8.4-5, 3.10.4-1, 3.10.4-2, 3.10.4-6
#[test]
fn each_filter_of_a_packet_counts_by_itself_and_only_its_exact_name_removes_it() {
    let broker = Broker::start();
    let mut device = Client::connect(&broker, "device");
    let asked = [("a", 1), ("b/+", 1), ("c/1", 2), ("d", 1), ("c/1", 0)];
    let asked = asked.map(|(filter, level)| (filter.try_into().unwrap(), options(level)));
    device.send(Subscribe::new(Default::default(), asked.into()));
    assert!(answer!(device, Suback).topics.iter().map(|&code| code as u8).eq([1, 1, 2, 1, 0]));
    let names = ["a", "c/+", "b/+", "a"].map(|filter| filter.try_into().unwrap());
    device.send(Unsubscribe::new(Default::default(), names.into()));
    assert!(answer!(device, Unsuback).topics.iter().map(|&code| code as u8).eq([0, 17, 0, 17]));
    let all = ["a", "b/1", "c/1", "d"].map(|topic| message(topic, topic, 1));
    Client::connect(&broker, "p").publish_all(all);
    for expected in [("c/1", 0), ("d", 1)] {
        let got = device.take();
        assert_eq!((text(&got), qos(&got)), expected);
    }
    device.assert_quiet();
}
