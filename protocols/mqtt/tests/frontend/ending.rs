//! How a connection ends: protocol errors, DISCONNECT, deadlines and interruptions.

use braidmq_model::*;

use crate::packets::*;
use crate::rig::*;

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
        (0x94, "30 07 000174 03 230000", "alias 0"),
        (0x94, "30 07 000174 03 230041", "alias too high"),
        (0x82, "30 06 0000 03 230001", "alias not set"),
        (0x82, "40 02 0000", "PUBACK of id 0"),
        (0x81, "40 01 00", "short PUBACK"),
        (0x81, "40 05 0001 00 00 00", "long PUBACK"),
        (0x82, "40 03 0001 92", "PUBACK with a code of PUBREL"),
        (0x81, "60 02 0001", "PUBREL without its flag"),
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
        assert!(!rig.farewell().discard_will, "{what}");
        assert_eq!((rig.commands.list.len(), rig.commands.messages.len()), (1, 0), "{what}");
    }
}

#[test]
fn version_3_1_1_ends_without_a_word() {
    for bytes in ["F000", "4003 000100", "8206 0001 000174 04", "6A02 0001", "E001 00"] {
        let mut rig = Rig::connected(4, &[]);
        assert!(rig.exchange(&hex(bytes)).is_empty());
        assert!(!rig.farewell().discard_will);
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
        rig.farewell();
    }
}

#[test]
fn a_shutdown_during_login_sends_the_connack_before_the_disconnect() {
    let mut rig = Rig::new();
    rig.feed(&connect(5, 2, &[], &[&counted("me")]));
    rig.turn(|connection, turn| connection.interrupt(Interruption::Shutdown, turn));
    use mqtt_proto::v5::Packet::{Connack, Disconnect};
    assert!(matches!(all_v5(&rig.serve())[..], [Connack(_), Disconnect(_)]));
    rig.farewell();
}

#[test]
fn a_flood_of_pings_is_paused_and_answered_in_full() {
    let mut rig = Rig::connected(4, &[]);
    rig.feed(&PING.repeat(1000));
    assert_eq!(rig.status(), Status::Paused);
    assert_eq!(rig.commands.list.len(), braidmq_mqtt::limits::UNANSWERED_REQUESTS);
    assert_eq!(rig.serve(), hex("D000").repeat(1000));
}
