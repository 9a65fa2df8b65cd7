//! QoS 2, with a break at each step.

use mqtt_proto::v5::*;
use mqtt_proto::{Pid, QosPid};

use super::{crash, park, with_receive_maximum};
use crate::harness::Broker;
use crate::harness::mqtt::*;

/// What may come between two connections of a client.
const BREAKS: [fn(&mut Broker); 3] = [|_| {}, Broker::restart, crash];

/// MQTT 5: 4.3.3-8, 4.3.3-10, 4.3.3-11, 4.3.3-12
#[test]
fn a_publish_that_is_sent_three_times_is_delivered_once() {
    for pause in BREAKS {
        let mut broker = Broker::start();
        park(&broker, lasting("s", 600), "t", 2);
        for dup in [false, true, true] {
            let mut publisher = Client::resume(&broker, "p");
            publisher.send(Publish { dup, ..message("t", "once", 2) });
            assert_eq!(answer!(publisher, Pubrec), Pubrec::new_success(Pid::default()));
            drop(publisher);
            pause(&mut broker);
        }
        let mut publisher = Client::resume(&broker, "p");
        publisher.send(Pubrel::new_success(Pid::default()));
        assert_eq!(answer!(publisher, Pubcomp), Pubcomp::new_success(Pid::default()));
        pause(&mut broker);
        Client::resume(&broker, "p").publish("t", "the id is free again", 2);
        assert_eq!(Client::resume(&broker, "s").take_texts(2), ["once", "the id is free again"]);
    }
}

#[test]
fn copies_on_one_connection_are_each_answered_and_delivered_once() {
    let broker = Broker::start();
    let mut subscriber = Client::subscriber(&broker, "t", 2);
    let mut publisher = Client::connect(&broker, "p");
    for dup in [false, true, true] {
        publisher.send(Publish { dup, ..message("t", "once", 2) });
        assert_eq!(answer!(publisher, Pubrec), Pubrec::new_success(Pid::default()));
    }
    for _ in 0..2 {
        publisher.send(Pubrel::new_success(Pid::default()));
        assert_eq!(answer!(publisher, Pubcomp).pid, Pid::default());
    }
    assert_eq!(text(&subscriber.take()), "once");
    subscriber.assert_quiet();
}

#[test]
fn a_publish_released_after_a_break_keeps_its_qos_and_is_retained() {
    for pause in BREAKS {
        let mut broker = Broker::start();
        park(&broker, lasting("s", 600), "t", 2);
        let mut publisher = Client::resume(&broker, "p");
        publisher.send(retained("t", "kept", 2));
        let id = answer!(publisher, Pubrec).pid;
        drop(publisher);
        pause(&mut broker);
        let mut publisher = Client::resume(&broker, "p");
        publisher.send(Pubrel::new_success(id));
        answer!(publisher, Pubcomp);
        let live = Client::resume(&broker, "s").take();
        let late = Client::subscriber(&broker, "t", 2).take();
        assert_eq!(
            [&live, &late].map(|it| (text(it), qos(it), it.retain)),
            [("kept", 2, false), ("kept", 2, true)]
        );
    }
}

/// MQTT 5: 2.2.1-5, 4.3.3-3, 4.3.3-4, 4.3.3-5, 4.3.3-6, 4.4.0-1
#[test]
fn a_delivery_resumes_at_the_step_that_it_had_reached() {
    for pause in BREAKS {
        let mut broker = Broker::start();
        let mut subscriber = Client::resume(&broker, "s");
        subscriber.subscribe("t", 2);
        Client::connect(&broker, "p").publish("t", "once", 2);
        let first = subscriber.hold();
        let id = first.qos_pid.pid().unwrap();
        pause(&mut broker);

        let mut subscriber = Client::resume(&broker, "s");
        assert_eq!(subscriber.hold(), Publish { dup: true, ..first });
        subscriber.send(Pubrec::new_success(id));
        answer!(subscriber, Pubrel);
        pause(&mut broker);

        let mut subscriber = Client::resume(&broker, "s");
        assert_eq!(subscriber.packet(), Pubrel::new_success(id).into());
        subscriber.send(Pubcomp::new_success(id));
        subscriber.assert_quiet();
        pause(&mut broker);
        Client::resume(&broker, "s").assert_quiet();
    }
}

/// MQTT 5: 4.4.0-2
#[test]
fn a_pubrec_with_an_error_ends_the_delivery() {
    let broker = Broker::start();
    let mut subscriber = Client::resume(&broker, "s");
    subscriber.subscribe("t", 2);
    subscriber.publish("t", "unwanted", 2);
    let id = subscriber.hold().qos_pid.pid().unwrap();
    subscriber.send(Pubrec::new(id, PubrecReasonCode::UnspecifiedError));
    subscriber.ping();
    Client::resume(&broker, "s").assert_quiet();
}

#[test]
fn an_acknowledgement_of_the_wrong_kind_ends_the_connection_and_settles_nothing() {
    let broker = Broker::start();
    let puback: fn(Pid) -> Packet = |id| Puback::new_success(id).into();
    let pubrec: fn(Pid) -> Packet = |id| Pubrec::new_success(id).into();
    let pubcomp: fn(Pid) -> Packet = |id| Pubcomp::new_success(id).into();
    for filter in ["t", "$share/g/t"] {
        for (level, wrong) in [(1, pubrec), (1, pubcomp), (2, puback), (2, pubcomp)] {
            let mut subscriber = Client::resume(&broker, "s");
            subscriber.subscribe(filter, level);
            Client::connect(&broker, "p").publish("t", "kept", level);
            let id = subscriber.hold().qos_pid.pid().unwrap();
            subscriber.send(wrong(id));
            subscriber.assert_dismissed(DisconnectReasonCode::ProtocolError);

            let mut subscriber = Client::resume(&broker, "s");
            assert_eq!(text(&subscriber.take()), "kept");
            assert!(subscriber.unsubscribe(filter));
        }
    }
}

#[test]
fn a_clean_start_forgets_the_ids_in_use() {
    let broker = Broker::start();
    let mut subscriber = Client::subscriber(&broker, "t", 2);
    let mut publisher = Client::resume(&broker, "p");
    publisher.send(message("t", "first", 2));
    answer!(publisher, Pubrec);
    Client::connect(&broker, "p").publish("t", "second", 2);
    assert_eq!(subscriber.take_texts(2), ["first", "second"]);
}

#[test]
fn one_publish_beyond_the_receive_maximum_ends_the_connection() {
    let broker = Broker::start();
    let mut publisher = Client::connect(&broker, "p");
    let ids: Vec<_> = (1..=publisher.connack.properties.receive_max.unwrap_or(u16::MAX)).collect();
    for some in ids.chunks(1_000) {
        let qos_pids = some.iter().map(|&id| QosPid::Level2(Pid::try_from(id).unwrap()));
        let all = qos_pids.flat_map(|qos_pid| bytes(Publish { qos_pid, ..message("t", "", 2) }));
        publisher.send_bytes(&all.collect::<Vec<_>>());
        some.iter().for_each(|&id| assert_eq!(answer!(publisher, Pubrec).pid.value(), id));
    }
    publisher.send(message("t", "one more", 1));
    publisher.assert_dismissed(DisconnectReasonCode::ReceiveMaximumExceeded);
}

/// MQTT 5: 3.3.4-10, 4.3.3-1
#[test]
fn a_full_window_does_not_hold_back_the_pubrels_of_an_earlier_connection() {
    let broker = Broker::start();
    let mut first = Client::resume(&broker, "s");
    first.subscribe("t", 2);
    let mut publisher = Client::connect(&broker, "p");
    [1, 1, 2, 2].into_iter().for_each(|level| publisher.publish("t", "", level));
    let ids = [(); 4].map(|()| first.hold().qos_pid.pid().unwrap());
    for &id in &ids[2..] {
        first.send(Pubrec::new_success(id));
        answer!(first, Pubrel);
    }
    let mut second = Client::with(&broker, with_receive_maximum(lasting("s", 600), 1));
    assert_eq!([(); 2].map(|()| answer!(second, Pubrel).pid), ids[2..]);
    assert_eq!(second.hold().qos_pid, QosPid::Level1(ids[0]));
    second.assert_quiet();
}

/// MQTT 5: 4.3.3-9
#[test]
fn the_id_of_a_refused_publish_is_free_at_once() {
    let broker = Broker::start();
    let mut subscriber = Client::subscriber(&broker, "t", 2);
    let mut publisher = Client::connect(&broker, "p");
    publisher.send(message("$SYS/t", "refused", 2));
    assert_eq!(answer!(publisher, Pubrec).reason_code, PubrecReasonCode::NotAuthorized);
    publisher.publish("t", "new", 2);
    assert_eq!(text(&subscriber.take()), "new");
}
