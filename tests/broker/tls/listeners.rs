//! Each protocol over TLS, beside plain clients.

use std::io::{Read, Write};

use braidmq_client::{ConsumerOptions, Message, ProducerOptions};
use mqtt_proto::v5::Packet;
use rumqttc::{Event, Incoming, MqttOptions, QoS, TlsConfiguration, Transport};
use rustls::HandshakeKind;
use tungstenite::{ClientRequestBuilder, Message as Frame};

use super::rig::*;
use crate::harness::mqtt::{Client, assert_serves, be_patient, bytes, clean, socket};
use crate::harness::{PATIENCE, Process, braidmq};

fn body(length: usize) -> Vec<u8> {
    let mut body = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut body);
    body
}

#[test]
fn rumqttc_carries_messages_of_any_size_in_both_versions_of_tls() {
    let authority = Authority::new();
    let broker = authority.broker(&[]);
    let sizes = [0, 1, 16_370, 16_384, 150_000, 2_000_000, 7];
    for version in rustls::ALL_VERSIONS {
        let mut options = MqttOptions::new("c", "127.0.0.1", broker.address("mqtt-tls").port());
        let config = TlsConfiguration::Rustls(authority.config_for(&[version], None));
        options.set_transport(Transport::Tls(config)).set_max_packet_size(1 << 22, 1 << 22);
        let (client, mut connection) = rumqttc::Client::new(options, 10);
        be_patient(&mut connection.eventloop);
        client.subscribe("t", QoS::AtLeastOnce).unwrap();
        for size in sizes {
            client.publish("t", QoS::AtLeastOnce, false, body(size)).unwrap();
        }
        let events = std::iter::repeat_with(|| connection.recv_timeout(PATIENCE).unwrap().unwrap());
        let payloads = events.filter_map(|event| match event {
            Event::Incoming(Incoming::Publish(publish)) => Some(publish.payload),
            _ => None,
        });
        assert!(payloads.take(sizes.len()).eq(sizes.map(body)));
    }
}

#[tokio::test]
async fn lapin_and_the_sdk_meet_plain_clients_on_ports_of_their_own_or_shared_ones() {
    let authority = Authority::new();
    for address in ["127.0.0.1:0", "same"] {
        let broker = authority.broker_at(address, &["--mqtt-ws", "127.0.0.1:0"]);
        assert_eq!(broker.address("native-tls") == broker.native, address == "same");
        let secure = authority.native(&broker, None).await.unwrap();
        let plain = braidmq_client::Client::connect(broker.native).await.unwrap();
        let mut consumer = secure.consumer(ConsumerOptions::new("t", "g")).await.unwrap();
        let producer = plain.producer(ProducerOptions::default()).await.unwrap();
        producer.send(Message::new("t", "plain")).await.unwrap();
        Client::connect(&broker, "c").publish("t", "mqtt", 1);
        let connection = authority.amqp(&broker, None).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        let (large, usual) = (body(300_000), Default::default());
        let sent = channel.basic_publish(
            "amq.topic".into(),
            "t".into(),
            usual,
            &large,
            Default::default(),
        );
        sent.await.unwrap();
        let mut wanted = vec![b"plain".to_vec(), b"mqtt".to_vec(), large];
        while !wanted.is_empty() {
            let delivery = consumer.receive().await.unwrap();
            wanted.remove(wanted.iter().position(|it| it == delivery.message().body).unwrap());
            delivery.acknowledge();
        }
        let status = format!("status --http {} --tls-ca ca.crt", broker.address("http-tls"));
        assert!(authority.run(&status).is_ok());
        assert!(authority.run(&format!("status --http {}", broker.http)).is_ok());
    }
}

#[test]
fn a_proxy_header_comes_before_tls_and_a_websocket_after_it() {
    let authority = Authority::new();
    let broker = authority.broker(&["--proxy-protocol", "mqtt-wss"]);
    let mut socket = socket(broker.address("mqtt-wss"));
    socket.write_all(b"PROXY TCP4 192.0.2.1 192.0.2.2 50000 1883\r\n").unwrap();
    let request = ClientRequestBuilder::new("wss://localhost/mqtt".parse().unwrap());
    let stream = secure(socket, authority.config(None));
    let (mut page, _) = tungstenite::client(request.with_sub_protocol("mqtt"), stream).unwrap();
    page.send(Frame::Ping("there?".into())).unwrap();
    assert_eq!(page.read().unwrap(), Frame::Pong("there?".into()));
    let connect = crate::harness::mqtt::as_user("admin", "wrong", clean("c"));
    page.send(Frame::binary(bytes(connect))).unwrap();
    let answer = packet(&mut &page.read().unwrap().into_data()[..]).unwrap();
    assert!(matches!(answer, Packet::Connack(it) if it.reason_code as u8 == 0x86));
    assert!(page.read().unwrap().is_close());
    broker.wait_for_log("192.0.2.1:50000");
}

#[test]
fn the_commands_trust_a_given_authority_and_no_other() {
    let authority = Authority::new();
    let broker = authority.broker(&[]);
    authority
        .write("other.crt", &std::fs::read_to_string(Authority::new().path("ca.crt")).unwrap());
    let [mqtt, _, amqp, native, http] = LISTENERS.map(|listener| broker.address(listener));
    let bench =
        format!("bench --count 3000 --size 2000 --mqtt {mqtt} --amqp {amqp} --native {native}");
    for line in [
        format!("publish t hello --native {native}"),
        format!("consume t --count 1 --native {native}"),
        format!("topics list --http {http}"),
        format!("{bench} --in mqtt --out amqp"),
        format!("{bench} --in native --out mqtt"),
    ] {
        authority.run(&format!("{line} --tls-ca ca.crt")).unwrap();
        let error = authority.run(&format!("{line} --tls-ca other.crt")).unwrap_err();
        assert!(error.contains("UnknownIssuer"), "{error}");
    }
    let mut status = braidmq();
    status.args(["status", "--tls", "--http", &http.to_string()]);
    assert!(
        status.env("SSL_CERT_FILE", authority.path("ca.crt")).output().unwrap().status.success()
    );
}

#[test]
fn clients_that_stall_or_speak_no_tls_hold_up_nobody_and_a_stop_ends_tls_properly() {
    let authority = Authority::new();
    let mut broker = authority.broker(&[]);
    let mut stalled = Vec::new();
    for address in LISTENERS.map(|listener| broker.address(listener)) {
        for start in [&b""[..], b"\x16\x03", b"\x16\x03\x01\x10\x00"] {
            stalled.push(socket(address));
            stalled.last().unwrap().write_all(start).unwrap();
        }
        for wrong in [&bytes(clean("c"))[..], b"\x16\x03\x01\x00\x04\x63\0\0\0"] {
            let (mut socket, mut answer) = (socket(address), Vec::new());
            socket.write_all(wrong).unwrap();
            drop(socket.read_to_end(&mut answer));
            assert!(matches!(answer[..], [] | [21, ..]), "nothing but an alert");
        }
    }
    let mut stream = authority.stream(broker.address("mqtt-tls"), None);
    assert_eq!(connack(&mut stream, clean("c")).unwrap(), 0);
    assert!(
        authority
            .run(&format!("status --tls-ca ca.crt --http {}", broker.address("http-tls")))
            .is_ok()
    );
    assert_serves(&broker);
    broker.stop();
    assert!(matches!(packet(&mut stream).unwrap(), Packet::Disconnect(_)));
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_returning_client_resumes_unless_clients_may_have_certificates() {
    let authority = Authority::new();
    let with_clients = ["--tls-client-ca", &authority.path("ca.crt")];
    for (flags, kind) in [(&[][..], HandshakeKind::Resumed), (&with_clients, HandshakeKind::Full)] {
        let (broker, config) = (authority.broker(flags), authority.config(None));
        let kinds = [(); 2].map(|()| {
            let mut stream = secure(socket(broker.address("mqtt-tls")), config.clone());
            connack(&mut stream, clean("c")).unwrap();
            stream.conn.handshake_kind().unwrap()
        });
        assert_eq!(kinds, [HandshakeKind::Full, kind]);
    }
}

#[test]
fn a_broker_runs_with_any_listeners_off() {
    let authority = Authority::new();
    let pair = authority.issue(&named("broker"));
    authority.write("both.pem", &format!("\u{feff}{}{}", pair.key, pair.certificate));
    let mut command = braidmq();
    command.args(["serve", "--data-dir", &authority.path("data"), "--http-tls", "127.0.0.1:0"]);
    command.args(["mqtt", "amqp", "native", "http"].map(|listener| format!("--{listener}=off")));
    command.args(["--tls-cert", &authority.path("both.pem")]);
    let process = Process::start(command);
    assert_eq!(Vec::from_iter(process.addresses.keys()), ["http-tls"]);
    let line = format!("queues declare q --tls-ca ca.crt --http {}", process.addresses["http-tls"]);
    authority.run(&line).unwrap();
}

#[test]
fn config_check_names_what_is_wrong_with_the_files_or_the_options() {
    let authority = Authority::new();
    authority.install("old", &authority.issue(&expired(named("broker"))));
    authority.write("locked.key", "-----BEGIN ENCRYPTED PRIVATE KEY-----\n");
    let check = |flags: &str| authority.run(&format!("config check --mqtt-tls same {flags}"));
    check("--tls-cert broker.crt --tls-key broker.key").unwrap();
    for (flags, words) in [
        ("--cores 1", "--mqtt-tls needs --tls-cert"),
        ("--mqtt-tls off --tls-cert broker.crt", "no TLS listener"),
        ("--mqtt off", "--mqtt is off"),
        ("--proxy-protocol mqtt", "both or neither"),
        ("--tls-cert gone.crt", "cannot use gone.crt"),
        ("--tls-cert broker.key", "no CERTIFICATE"),
        ("--tls-cert broker.crt", "no whole PRIVATE KEY"),
        ("--tls-cert broker.crt --tls-key locked.key", "encrypted"),
        ("--tls-cert broker.crt --tls-key old.key", "not the key of"),
        ("--tls-cert old.crt --tls-key old.key", "expired at 2001-01-01"),
        ("--tls-cert broker.crt --tls-client-ca broker.key", "broker.key: it holds no CERT"),
        ("--tls-cert broker.crt --tls-require-client-cert true", "needs --tls-client-ca"),
    ] {
        let error = check(flags).unwrap_err();
        assert!(error.contains(words), "{flags}: {error}");
    }
}
