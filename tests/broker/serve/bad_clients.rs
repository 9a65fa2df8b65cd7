//! Faulty and slow clients end or wait alone.

use std::io::{Read, Write};

use mqtt_proto::Pid;
use mqtt_proto::v5::DisconnectReasonCode::*;
use mqtt_proto::v5::Subscribe;

use crate::harness::Broker;
use crate::harness::mqtt::*;

/// MQTT 5: 3.14.4-2, 4.13.1-1, 4.13.2-1
#[test]
fn a_bad_packet_ends_its_own_connection_with_its_code() {
    let broker = Broker::start();
    let mut bystander = Client::subscriber(&broker, "#", 1);
    let cases: [(&[u8], _); 8] = [
        (b"\x30\xFF\xFF\xFF\xFF\x01", MalformedPacket), // a length of five bytes
        (b"\x36\x06\x00\x01t\x00\x01\x00", MalformedPacket), // QoS 3
        (b"\x30\x04\x00\x01\xFF\x00", MalformedPacket), // a topic that is not UTF-8
        (b"\x30\x03\x00\x09t", MalformedPacket),        // a topic longer than its packet
        (b"\x20\x03\x00\x00\x00", ProtocolError),       // a CONNACK
        (&bytes(clean("again")), ProtocolError),
        (b"\x30\xFF\xFF\xFF\x7F", PacketTooLarge), // 256 MiB
        (b"\x82\x80\x80\x80\x01", PacketTooLarge), // a SUBSCRIBE of 2 MiB
    ];
    for (packet, code) in cases {
        let mut client = Client::connect(&broker, "bad");
        client.send_bytes(&[&bytes(message("t", "before", 1)), packet].concat());
        answer!(client, Puback);
        client.assert_dismissed(code);
        assert_eq!(text(&bystander.take()), "before");
    }
    bystander.assert_quiet();
}

#[test]
fn the_reason_reaches_a_client_that_goes_on_sending() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker, "bad");
    client.send_bytes(&[&b"\x30\xFF\xFF\xFF\x7F"[..], &vec![0; 8 << 20]].concat());
    client.assert_dismissed(PacketTooLarge);
}

#[test]
fn noise_on_any_port_disturbs_nobody() {
    let broker = Broker::start_with(&["--mqtt-ws", "127.0.0.1:0"]);
    let mut bystander = Client::connect(&broker, "bystander");
    let openings = [
        (broker.mqtt, Vec::new()),
        (broker.mqtt, bytes(clean(""))),
        (broker.amqp, b"AMQP\x00\x00\x09\x01".to_vec()),
        (broker.address("mqtt-ws"), b"GET / HTTP/1.1\r\n".to_vec()),
        (broker.native, Vec::new()),
        (broker.http, Vec::new()),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (address, opening) in openings.iter().cycle().take(300) {
        let mut noise = vec![0; random.usize(..300)];
        random.fill(&mut noise);
        socket(*address).write_all(&[&opening[..], &noise].concat()).unwrap();
    }
    bystander.ping();
    assert_serves(&broker);
}

#[test]
fn a_client_that_never_logs_in_is_closed_on_every_listener() {
    let broker = Broker::start_with(&["--mqtt-ws", "127.0.0.1:0"]);
    let openings: [(_, &[u8]); 5] = [
        (broker.mqtt, b""),
        (broker.mqtt, b"\x10\x20\x00\x04MQ"),
        (broker.amqp, b"AMQP"),
        (broker.address("mqtt-ws"), b"GET / HT"),
        (broker.http, b"GET / HT"),
    ];
    let sockets = openings.map(|(address, opening)| {
        let mut socket = socket(address);
        socket.write_all(opening).unwrap();
        socket
    });
    assert_serves(&broker);
    for mut socket in sockets {
        socket.read_to_end(&mut Vec::new()).expect("the broker closes it");
    }
}

#[test]
fn a_packet_that_is_never_finished_ends_its_connection() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker, "stuck");
    client.send_bytes(&bytes(message("t", vec![0; 1 << 20], 1))[..500_000]);
    assert_serves(&broker);
    client.assert_dismissed(QuotaExceeded);
}

#[test]
fn packets_may_come_a_byte_at_a_time() {
    let broker = Broker::start();
    let mut subscriber = Client::subscriber(&broker, "t", 1);
    let mut client = Client::over(socket(broker.mqtt));
    for byte in [bytes(clean("slow")), bytes(message("t", "drip", 1))].concat() {
        client.send_bytes(&[byte]);
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    assert_eq!(text(&subscriber.take()), "drip");
}

#[test]
fn a_client_that_does_not_read_holds_nobody_back_and_misses_nothing_at_qos_1() {
    let broker = Broker::start();
    let mut deaf = Client::subscriber(&broker, "t", 1);
    let mut keen = Client::subscriber(&broker, "t", 1);
    let mut publisher = Client::connect(&broker, "p");
    let payload = |number: u8| vec![number; 200_000];
    for number in 0..200 {
        publisher.publish("t", payload(number), 1);
        assert!(keen.take().payload == payload(number));
    }
    (0..200).for_each(|number| assert!(deaf.take().payload == payload(number)));
}

#[test]
fn qos_0_for_a_client_that_does_not_read_is_dropped_and_not_hoarded() {
    let broker = Broker::start();
    let mut deaf = Client::subscriber(&broker, "t", 0);
    let mut publisher = Client::connect(&broker, "p");
    (0..100).for_each(|number| publisher.publish("t", vec![number; 1 << 20], 0));
    assert_serves(&broker);
    deaf.send(mqtt_proto::v5::Packet::Pingreq);
    let frames = std::iter::from_fn(|| deaf.frame().filter(|frame| frame[0] == 0x30));
    let received: Vec<_> = frames.map(|frame| frame[frame.len() - 1]).collect();
    assert!(received.is_sorted() && (1..60).contains(&received.len()), "{received:?}");
}

#[test]
fn clients_that_together_spend_the_output_budget_still_get_everything() {
    let broker = Broker::start_with(&["--cores", "1"]);
    let mut deaf: Vec<_> = (0..24).map(|_| Client::subscriber(&broker, "t", 1)).collect();
    let payloads = [vec![1; 16 << 20], vec![2; 10]];
    let mut publisher = Client::connect(&broker, "p");
    payloads.iter().for_each(|payload| publisher.publish("t", payload, 1));
    assert_serves(&broker);
    for client in &mut deaf {
        payloads.iter().for_each(|payload| assert!(client.take().payload == payload));
    }
}

#[test]
fn large_packets_that_together_spend_the_input_budget_all_arrive() {
    let broker = Broker::start_with(&["--cores", "1"]);
    let packet = bytes(message("t", vec![0; 40 << 20], 1));
    let clients: Vec<_> = (0..8).map(|_| Client::connect(&broker, "")).collect();
    std::thread::scope(|scope| {
        for mut client in clients {
            let packet = &packet;
            scope.spawn(move || {
                client.send_bytes(packet);
                assert!((answer!(client, Puback).reason_code as u8) < 0x80);
            });
        }
        assert_serves(&broker);
    });
}

#[test]
fn the_largest_message_passes_and_one_byte_more_is_refused() {
    let broker = Broker::start();
    let mut subscriber = Client::subscriber(&broker, "t", 1);
    let mut publisher = Client::connect(&broker, "p");
    publisher.send(message("t", vec![7; (64 << 20) + 1], 1));
    assert_eq!(answer!(publisher, Puback).reason_code as u8, 0x97);
    publisher.publish("t", vec![8; 64 << 20], 1);
    assert!(subscriber.take().payload == vec![8; 64 << 20]);
}

#[test]
fn thousands_of_filters_are_served_up_to_the_limit_of_a_packet() {
    let broker = Broker::start();
    let subscribe = |count| {
        let filter = |number| format!("f/{number}").as_str().try_into().unwrap();
        Subscribe::new(Pid::default(), (0..count).map(|it| (filter(it), options(1))).collect())
    };
    let mut client = Client::connect(&broker, "greedy");
    client.send(subscribe(10_000));
    assert!(answer!(client, Suback).topics.iter().all(|&code| code as u8 == 1));
    client.publish("f/9999", "last", 1);
    assert_eq!(text(&client.take()), "last");
    client.send(subscribe(10_001));
    client.assert_dismissed(QuotaExceeded);
    assert_serves(&broker);
}

#[test]
fn a_sessions_filters_are_limited_in_number_and_in_size_also_after_a_restart() {
    let mut broker = Broker::start();
    for (client_id, count, width) in [("many", 10_000, 8), ("long", 128, 32_768)] {
        let filter = |number: usize| format!("{number:0width$}");
        let ask = |client: &mut Client, numbers: &[usize]| {
            let each = |&number| (filter(number).as_str().try_into().unwrap(), options(1));
            client.send(Subscribe::new(Pid::default(), numbers.iter().map(each).collect()));
            answer!(client, Suback).topics.iter().map(|&code| code as u8).collect::<Vec<_>>()
        };
        let mut client = Client::resume(&broker, client_id);
        for some in (0..count).collect::<Vec<_>>().chunks(800_000 / width) {
            assert!(ask(&mut client, some).iter().all(|&code| code == 1));
        }
        broker.restart();
        let mut client = Client::resume(&broker, client_id);
        assert_eq!(ask(&mut client, &[count, 0]), [0x97, 1]);
        assert!(client.unsubscribe(&filter(0)));
        assert_eq!(ask(&mut client, &[count]), [1]);
    }
}

#[test]
fn a_storm_of_clients_is_admitted_while_connected_ones_are_served() {
    let broker = Broker::start();
    let mut resident = Client::subscriber(&broker, "t", 1);
    let mut storm: Vec<_> = (0..300).map(|_| Client::over(socket(broker.mqtt))).collect();
    for (client_id, client) in numbers(0..300).iter().zip(&mut storm) {
        client.send(lasting(client_id, 60));
    }
    resident.publish("t", "meanwhile", 1);
    assert_eq!(text(&resident.take()), "meanwhile");
    for client in &mut storm {
        assert_eq!(answer!(client, Connack).reason_code as u8, 0);
    }
}
