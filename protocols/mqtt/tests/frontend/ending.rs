//! How a connection ends: protocol errors, DISCONNECT, deadlines and interruptions.

use braidmq_model::*;

use crate::packets::*;
use crate::rig::*;

/// MQTT 5: 1.5.4-1, 1.5.4-2, 1.5.5-1, 1.5.7-1, 2.1.3-1, 2.2.1-3, 2.2.2-1, 3.1.0-2, 3.2.0-2
/// MQTT 5: 3.2.2-15, 3.2.2-17, 3.3.1-2, 3.3.1-4, 3.3.2-1, 3.3.2-2, 3.3.2-8, 3.3.2-9, 3.3.2-13
/// MQTT 5: 3.3.2-14, 3.3.2-19, 3.3.4-6, 3.6.1-1, 3.8.1-1, 3.8.3-1, 3.8.3-2, 3.8.3-5, 3.10.1-1
/// MQTT 5: 3.10.3-1, 3.10.3-2, 3.14.1-1, 3.14.2-1, 3.14.2-2, 3.15.1-1, 4.7.0-1, 4.7.1-1, 4.7.1-2
/// MQTT 5: 4.7.3-1, 4.7.3-2, 4.12.0-7, 4.13.1-1
#[test]
fn each_bad_packet_ends_the_connection_with_its_reason_code() {
    for (code, bytes, what) in [
        (0x82, "00 00", "reserved type"),
        (0x82, "0A C001", "reserved type, before its body"),
        (0x82, "0A C0", "reserved type, before its length"),
        (0x82, "90 04 0001 00 00", "SUBACK"),
        (0x81, "91 04 0001 00 00", "flags on SUBACK"),
        (0x82, "10 00", "second CONNECT"),
        (0x82, "20 03 000000", "CONNACK"),
        (0x82, "D0 00", "PINGRESP"),
        (0x82, "F0 00", "AUTH"),
        (0x81, "C1 00", "flags on PINGREQ"),
        (0x81, "C0 01 00", "body on PINGREQ"),
        (0x81, "C0 8000", "padded length"),
        (0x81, "30 80808080", "five-byte length"),
        (0x95, "30 FFFFFF7F", "oversized PUBLISH"),
        (0x95, "82 808040", "oversized SUBSCRIBE"),
        (0x81, "36 06 000174 0001 00", "QoS 3"),
        (0x81, "38 04 000174 00", "DUP at QoS 0"),
        (0x82, "32 06 000174 0000 00", "packet id 0"),
        (0x82, "30 03 0000 00", "no topic"),
        (0x81, "30 04 00012B 00", "wildcard"),
        (0x81, "30 04 000100 00", "NUL"),
        (0x81, "30 04 00010A 00", "control character"),
        (0x81, "30 06 0003EDA080 00", "surrogate"),
        (0x81, "30 06 0003EFBFBF 00", "non-character"),
        (0x81, "30 03 000574", "topic cut short"),
        (0x81, "30 04 000174 01", "properties cut short"),
        (0x81, "30 06 000174 02 2401", "property of another packet"),
        (0x82, "30 06 000174 02 0102", "payload format 2"),
        (0x82, "30 08 000174 04 01000100", "property twice"),
        (0x82, "30 06 000174 02 0B01", "subscription identifier"),
        (0x82, "30 08 000174 04 08000123", "wildcard in response topic"),
        (0x81, "30 0A 000174 06 260001FF0000", "user property not UTF-8"),
        (0x81, "30 0A 000174 06 2600000001FF", "its value not UTF-8"),
        (0x81, "30 08 000174 04 080001FF", "response topic not UTF-8"),
        (0x81, "30 08 000174 04 030001FF", "content type not UTF-8"),
        (0x81, "30 03 000174", "no property length"),
        (0x94, "30 07 000174 03 230000", "alias 0"),
        (0x94, "30 07 000174 03 230041", "alias too high"),
        (0x82, "30 06 0000 03 230001", "alias not set"),
        (0x82, "40 02 0000", "PUBACK of id 0"),
        (0x81, "40 01 00", "short PUBACK"),
        (0x81, "40 05 0001 00 00 00", "long PUBACK"),
        (0x82, "40 03 0001 92", "PUBACK with a code of PUBREL"),
        (0x81, "60 02 0001", "PUBREL without its flag"),
        (0x81, "80 07 0001 00 000174 00", "SUBSCRIBE without its flag"),
        (0x81, "A0 06 0001 00 000174", "UNSUBSCRIBE without its flag"),
        (0x81, "E1 00", "flags on DISCONNECT"),
        (0x81, "F1 00", "flags on AUTH"),
        (0x81, "11 00", "flags on a second CONNECT"),
        (0x81, "21 03 000000", "flags on CONNACK"),
        (0x81, "D1 00", "flags on PINGRESP"),
        (0x82, "82 07 0000 00 000174 00", "SUBSCRIBE of id 0"),
        (0x82, "A2 06 0000 00 000174", "UNSUBSCRIBE of id 0"),
        (0x81, "82 07 0001 00 0001FF 00", "filter not UTF-8"),
        (0x81, "A2 06 0001 00 0001FF", "filter to remove not UTF-8"),
        (0x81, "82 07 0001 00 000100 00", "NUL in a filter"),
        (0x81, "82 09 0001 00 0003232F61 00", "# before the last level"),
        (0x81, "82 08 0001 00 00026123 00", "# within a level"),
        (0x82, "82 03 0001 00", "no filter"),
        (0x81, "82 06 0001 00 0000 00", "empty filter"),
        (0x81, "82 08 0001 00 00022B61 00", "wildcard within a level"),
        (0x82, "82 07 0001 00 000174 03", "maximum QoS 3"),
        (0x82, "82 07 0001 00 000174 30", "retain handling 3"),
        (0x81, "82 07 0001 00 000174 40", "reserved option"),
        (0x82, "82 09 0001 020B00 000174 00", "subscription identifier 0"),
        (0x82, "A2 03 0001 00", "nothing to unsubscribe"),
        (0x82, "E0 07 00 05 1100000001", "expiry raised from zero"),
    ] {
        let mut rig = Rig::connected(5, &[]);
        let disconnect = only!(Disconnect, rig.exchange(&hex(bytes)));
        assert_eq!(disconnect.reason_code as u8, code, "{what}");
        assert_eq!(disconnect.properties.reason_string.as_deref(), Some(&*rig.farewell().reason));
        assert_eq!(disconnect.properties.session_expiry_interval, None);
        assert!(!rig.farewell().discard_will, "{what}");
        assert_eq!((rig.commands.list.len(), rig.commands.messages.len()), (1, 0), "{what}");
    }
}

/// MQTT 3.1.1: 1.5.3-1, 1.5.3-2, 2.2.2-1, 2.2.2-2, 2.3.1-1, 3.1.0-2, 3.3.1-2, 3.3.1-4, 3.3.2-1
/// MQTT 3.1.1: 3.3.2-2, 3.6.1-1, 3.8.1-1, 3.8.3-1, 3.8.3-3, 3.8.3-4, 3.10.1-1, 3.10.3-1, 3.10.3-2
/// MQTT 3.1.1: 3.14.1-1, 4.7.1-1, 4.7.1-2, 4.7.1-3, 4.7.3-1, 4.7.3-2, 4.8.0-1
#[test]
fn version_3_1_1_ends_without_a_word() {
    for (bytes, what) in [
        ("F0 00", "reserved type"),
        ("10 0C 00044D515454 04 02 0000 0000", "second CONNECT"),
        ("C1 00", "flags on PINGREQ"),
        ("60 02 0001", "PUBREL without its flag"),
        ("6A 02 0001", "DUP on PUBREL"),
        ("80 06 0001 000174 00", "SUBSCRIBE without its flag"),
        ("A0 05 0001 000174", "UNSUBSCRIBE without its flag"),
        ("E1 00", "flags on DISCONNECT"),
        ("E0 01 00", "body on DISCONNECT"),
        ("40 03 0001 00", "long PUBACK"),
        ("36 05 000174 0001", "QoS 3"),
        ("38 03 000174", "DUP at QoS 0"),
        ("32 05 000174 0000", "PUBLISH of id 0"),
        ("82 06 0000 000174 00", "SUBSCRIBE of id 0"),
        ("A2 05 0000 000174", "UNSUBSCRIBE of id 0"),
        ("30 02 0000", "no topic"),
        ("30 03 00012B", "+ in a topic"),
        ("30 03 000123", "# in a topic"),
        ("30 03 000100", "NUL"),
        ("30 05 0003EDA080", "surrogate"),
        ("82 02 0001", "no filter"),
        ("82 05 0001 0000 00", "empty filter"),
        ("82 06 0001 0001FF 00", "filter not UTF-8"),
        ("82 06 0001 000100 00", "NUL in a filter"),
        ("82 07 0001 00022B61 00", "+ within a level"),
        ("82 07 0001 00026123 00", "# within a level"),
        ("82 08 0001 0003232F61 00", "# before the last level"),
        ("82 06 0001 000174 03", "requested QoS 3"),
        ("82 06 0001 000174 04", "reserved option"),
        ("A2 02 0001", "nothing to unsubscribe"),
        ("A2 05 0001 0001FF", "filter to remove not UTF-8"),
    ] {
        let mut rig = Rig::connected(4, &[]);
        assert!(rig.exchange(&hex(bytes)).is_empty(), "{what}");
        assert_eq!(rig.commands.list.len(), 1, "{what}");
        assert!(!rig.farewell().discard_will, "{what}");
    }
}

#[test]
fn earlier_answers_precede_the_disconnect_and_later_packets_are_not_read() {
    let mut rig = Rig::connected(5, &hex("27 00000010"));
    let good = publish(5, 1, "t", &[], b"");
    rig.feed(&[&good, PING, &hex("F000"), &good].concat());
    assert!(rig.output.is_empty());
    assert_eq!(rig.serve(), hex("4002 0007  D000  E001 82"));
    rig.farewell();
}

/// MQTT 5: 3.14.4-3
/// MQTT 3.1.1: 3.14.4-3
#[test]
fn only_a_normal_disconnect_withdraws_the_will() {
    for (level, bytes, discard_will, expiry_s) in [
        (4, "E000", true, None),
        (5, "E000", true, None),
        (5, "E001 04", false, None),
        (5, "E001 80", false, None),
        (5, "E007 00 05 1100000009", true, Some(9)),
    ] {
        let mut rig = Rig::connected(level, &hex("11 00000001"));
        assert!(rig.exchange(&hex(bytes)).is_empty());
        let farewell = rig.farewell();
        assert_eq!((farewell.discard_will, farewell.session_expiry_s), (discard_will, expiry_s));
    }
}

#[test]
fn an_acknowledgement_that_the_engine_finds_unfit_is_a_protocol_error() {
    let mut rig = Rig::connected(5, &[]);
    assert!(rig.event(Event::Packet(Packet { id: 7, step: Step::Misfit })).is_empty());
    assert_eq!(only!(Disconnect, rig.serve()).reason_code as u8, 0x82);
    assert!(!rig.farewell().discard_will);
}

#[test]
fn takeover_is_announced() {
    let mut rig = Rig::connected(5, &[]);
    assert!(rig.event(Event::Evicted).is_empty());
    assert_eq!(only!(Disconnect, rig.serve()).reason_code as u8, 0x8E);
    assert!(!rig.farewell().discard_will);
}

/// MQTT 3.1.1: 3.1.2-24
#[test]
fn silence_ends_a_connection_only_at_its_deadline() {
    for (mut rig, deadline_ms) in [(Rig::new(), limits::LOGIN_MS), (Rig::connected(4, &[]), 15_000)]
    {
        for (after_ms, status) in
            [(deadline_ms - 1, Status::Reading), (deadline_ms, Status::Closing)]
        {
            rig.now = START.after(after_ms);
            rig.turn(|connection, turn| connection.tick(START, turn));
            assert_eq!(rig.status(), status);
        }
    }
}

#[test]
fn a_keep_alive_of_zero_never_runs_out_in_version_3_1_1() {
    let mut rig = Rig::new();
    rig.exchange(&packet(0x10, &[&counted("MQTT"), &[4, 2, 0, 0], &counted("me")]));
    rig.now = Timestamp::NEVER;
    rig.turn(|connection, turn| connection.tick(START, turn));
    assert_eq!(rig.status(), Status::Reading);
}

#[test]
fn the_first_interruption_decides_the_last_word() {
    use Interruption::*;
    for (why, code) in [(Lost, None), (Shutdown, Some(0x8B)), (Overdue, Some(0x97))] {
        let mut rig = Rig::connected(5, &[]);
        for why in [why, Shutdown, Lost] {
            rig.turn(|connection, turn| connection.interrupt(why, turn));
        }
        assert_eq!(rig.serve().get(2).copied(), code);
        assert_eq!(rig.farewell().broker_stops, code == Some(0x8B));
    }
}

/// MQTT 5: 3.2.0-1, 3.14.0-1
#[test]
fn a_shutdown_during_login_sends_the_connack_before_the_disconnect() {
    let mut rig = Rig::new();
    rig.feed(&connect(5, 2, &[], &[&counted("me")]));
    rig.turn(|connection, turn| connection.interrupt(Interruption::Shutdown, turn));
    use mqtt_proto::v5::Packet::{Connack, Disconnect};
    assert!(matches!(all_v5(&rig.serve())[..], [Connack(_), Disconnect(_)]));
    rig.farewell();
}

/// MQTT 3.1.1: 3.12.4-1
#[test]
fn a_flood_of_pings_is_paused_and_answered_in_full() {
    let mut rig = Rig::connected(4, &[]);
    rig.feed(&PING.repeat(1000));
    assert_eq!(rig.status(), Status::Paused);
    assert_eq!(rig.commands.list.len(), braidmq_mqtt::limits::UNANSWERED_REQUESTS);
    assert_eq!(rig.serve(), hex("D000").repeat(1000));
}

/// MQTT 5: 3.1.2-24, 3.2.2-19, 3.2.2-20, 3.4.2-1, 3.4.2-2, 3.4.2-3, 3.5.2-1, 3.5.2-2, 3.5.2-3
/// MQTT 5: 3.6.2-1, 3.6.2-2, 3.6.2-3, 3.7.2-1, 3.7.2-2, 3.7.2-3, 3.9.2-1, 3.9.2-2, 3.11.2-1
/// MQTT 5: 3.11.2-2, 3.11.3-2, 3.14.2-3, 3.14.2-4
#[test]
fn every_answer_fits_the_clients_maximum_packet_size_if_need_be_without_its_reason() {
    let answers_within = |most: u8| {
        let limit = [0x27, 0, 0, 0, most];
        let mut written = Rig::new().exchange(&connect(
            5,
            2,
            &[&limit[..], &hex("15 0000")].concat(),
            &[&counted("me")],
        ));
        let mut rig = Rig::connected(5, &limit);
        rig.request(&hex("A206 0001 00 000174"));
        written.extend(rig.reply(Err(Refusal::new(RefusalKind::Denied, "because of a rule"))));
        let refused = [1, 2].map(|qos| publish(5, qos, "$queue/", &[], b"")).concat();
        let rest =
            [refused, subscribe(5, &[], &[("$queue/#", 0)]), hex("5002 0001  6202 0001  F000")];
        written.extend(rig.exchange(&rest.concat()));

        let mut unread = &written[..];
        for expected in [0x20, 0xB0, 0x40, 0x50, 0x90, 0x62, 0x70, 0xE0] {
            let (first, body) = take_frame(&mut unread).unwrap();
            assert_eq!(first, expected);
            assert!(2 + body.len() <= most.into(), "{first:#x} is over {most}");
        }
        assert_eq!(all_v5(&written).len(), 8);
        written.len()
    };
    let sizes: Vec<_> = (13..128).map(answers_within).collect();
    assert!(sizes.is_sorted() && sizes.first() < sizes.last());
}
