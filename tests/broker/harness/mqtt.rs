//! A blocking MQTT 5 client on `mqtt-proto`, for tests in which each packet matters.

use std::collections::VecDeque;
use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use mqtt_proto::v5::*;
use mqtt_proto::{Pid, QoS, QosPid};

use super::{Broker, PATIENCE};

/// A CONNECT with Clean Start, for a session that ends with the connection.
pub fn clean(client_id: &str) -> Connect {
    Connect { clean_start: true, ..Connect::new(client_id.into(), 0) }
}

/// A CONNECT that resumes a session, which outlives the connection by `expiry_s`.
pub fn lasting(client_id: &str, expiry_s: u32) -> Connect {
    let mut connect = Connect { clean_start: false, ..clean(client_id) };
    connect.properties.session_expiry_interval = Some(expiry_s);
    connect
}

/// The same CONNECT with a login.
pub fn as_user(user: &str, password: &str, connect: Connect) -> Connect {
    let (username, password) = (Some(user.into()), Some(password.as_bytes().to_vec().into()));
    Connect { username, password, ..connect }
}

/// A PUBLISH, with packet id 1 if it needs one.
pub fn message(topic: &str, payload: impl AsRef<[u8]>, qos: u8) -> Publish {
    let id = Pid::default();
    let qos_pid = [QosPid::Level0, QosPid::Level1(id), QosPid::Level2(id)][usize::from(qos)];
    Publish::new(qos_pid, topic.try_into().unwrap(), payload.as_ref().to_vec().into())
}

/// The same, with RETAIN.
pub fn retained(topic: &str, payload: impl AsRef<[u8]>, qos: u8) -> Publish {
    Publish { retain: true, ..message(topic, payload, qos) }
}

/// The options of a plain subscription.
pub fn options(qos: u8) -> SubscriptionOptions {
    let plain = SubscriptionOptions::new(QoS::from_u8(qos).unwrap());
    SubscriptionOptions { retain_as_published: false, ..plain }
}

/// A user property.
pub fn property(name: &str, value: &str) -> UserProperty {
    UserProperty { name: name.into(), value: value.into() }
}

/// The payload as text.
pub fn text(publish: &Publish) -> &str {
    str::from_utf8(&publish.payload).unwrap()
}

/// The QoS as a number.
pub fn qos(publish: &Publish) -> u8 {
    publish.qos_pid.qos() as u8
}

/// The bytes of a packet.
pub fn bytes(packet: impl Into<Packet>) -> Vec<u8> {
    packet.into().encode().unwrap().as_ref().to_vec()
}

/// A socket on which no read or write waits for ever.
pub fn socket(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Without this, `rumqttc` gives up on a CONNACK or a write after five seconds.
pub fn be_patient(events: &mut rumqttc::EventLoop) {
    events.network_options.set_connection_timeout(PATIENCE.as_secs());
}

/// The next packet that is no PUBLISH, which must be of the given type.
macro_rules! answer {
    ($client:expr, $type:ident) => {
        match $client.answer() {
            mqtt_proto::v5::Packet::$type(packet) => packet,
            other => panic!("expected a {}, got {other:?}", stringify!($type)),
        }
    };
}
pub(crate) use answer;

/// One connection. Dropping it closes the socket without a DISCONNECT.
pub struct Client {
    socket: BufReader<TcpStream>,
    /// Messages that came while an answer was awaited, and the reverse.
    messages: VecDeque<Publish>,
    answers: VecDeque<Packet>,
    /// What the broker said to the CONNECT.
    pub connack: Connack,
}

impl Client {
    /// Connects with a [`clean`] session.
    pub fn connect(broker: &Broker, client_id: &str) -> Self {
        Self::with(broker, clean(client_id))
    }

    /// Connects with a session that is [`lasting`] for an hour.
    pub fn resume(broker: &Broker, client_id: &str) -> Self {
        Self::with(broker, lasting(client_id, 3600))
    }

    /// Connects with a [`clean`] session, and subscribes.
    pub fn subscriber(broker: &Broker, filter: &str, qos: u8) -> Self {
        let mut client = Self::connect(broker, "");
        client.subscribe(filter, qos);
        client
    }

    /// Connects, and asserts that the broker accepts.
    pub fn with(broker: &Broker, connect: Connect) -> Self {
        let mut client = Self::over(socket(broker.mqtt));
        client.send(connect);
        client.connack = answer!(client, Connack);
        assert_eq!(client.connack.reason_code, ConnectReasonCode::Success);
        client
    }

    /// A client that has sent nothing yet.
    pub fn over(socket: TcpStream) -> Self {
        let connack = Connack::new(false, ConnectReasonCode::UnspecifiedError);
        let (messages, answers) = Default::default();
        Self { socket: BufReader::new(socket), messages, answers, connack }
    }

    /// Sends a packet.
    pub fn send(&mut self, packet: impl Into<Packet>) {
        self.send_bytes(&bytes(packet));
    }

    /// Sends anything.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.socket.get_mut().write_all(bytes).unwrap();
    }

    /// The bytes of the next packet on the wire, of any version, or `None` at its end.
    pub fn frame(&mut self) -> Option<Vec<u8>> {
        let mut frame = vec![0];
        match self.socket.read_exact(&mut frame).map_err(|error| error.kind()) {
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return None,
            other => other.expect("a packet comes"),
        }
        let mut length = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.socket.by_ref().bytes().next().unwrap().unwrap();
            frame.push(byte);
            length |= usize::from(byte & 127) << shift;
            if byte < 128 {
                break;
            }
        }
        let start = frame.len();
        frame.extend(vec![0; length]);
        self.socket.read_exact(&mut frame[start..]).unwrap();
        Some(frame)
    }

    /// The next packet on the wire.
    pub fn packet(&mut self) -> Packet {
        let Some(frame) = self.frame() else { panic!("closed after {:?}", self.answers) };
        Packet::decode(&frame).unwrap().unwrap()
    }

    fn read(&mut self) {
        match self.packet() {
            Packet::Publish(publish) => self.messages.push_back(publish),
            answer => self.answers.push_back(answer),
        }
    }

    /// The next packet that is no PUBLISH.
    pub fn answer(&mut self) -> Packet {
        while self.answers.is_empty() {
            self.read();
        }
        self.answers.pop_front().unwrap()
    }

    /// The next PUBLISH, which is left unacknowledged.
    pub fn hold(&mut self) -> Publish {
        while self.messages.is_empty() {
            self.read();
        }
        self.messages.pop_front().unwrap()
    }

    /// Completes the exchange for a message that was received.
    pub fn acknowledge(&mut self, publish: &Publish) {
        match publish.qos_pid {
            QosPid::Level0 => {}
            QosPid::Level1(id) => self.send(Puback::new_success(id)),
            QosPid::Level2(id) => {
                self.send(Pubrec::new_success(id));
                assert_eq!(answer!(self, Pubrel), Pubrel::new_success(id));
                self.send(Pubcomp::new_success(id));
            }
        }
    }

    /// The next PUBLISH, acknowledged.
    pub fn take(&mut self) -> Publish {
        let publish = self.hold();
        self.acknowledge(&publish);
        publish
    }

    /// The payloads of the next `count` messages, acknowledged.
    pub fn take_texts(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| text(&self.take()).to_owned()).collect()
    }

    /// Publishes a plain message.
    pub fn publish(&mut self, topic: &str, payload: impl AsRef<[u8]>, qos: u8) {
        self.publish_with(message(topic, payload, qos));
    }

    /// Publishes, and waits until the broker has accepted the message.
    pub fn publish_with(&mut self, publish: Publish) {
        let qos_pid = publish.qos_pid;
        self.send(publish);
        match qos_pid {
            QosPid::Level0 => self.ping(),
            QosPid::Level1(_) => assert!((answer!(self, Puback).reason_code as u8) < 0x80),
            QosPid::Level2(id) => {
                assert!((answer!(self, Pubrec).reason_code as u8) < 0x80);
                self.send(Pubrel::new_success(id));
                assert_eq!(answer!(self, Pubcomp), Pubcomp::new_success(id));
            }
        }
    }

    /// Publishes many messages at QoS 1, several hundred at a time.
    pub fn publish_all(&mut self, all: impl IntoIterator<Item = Publish>) {
        for some in all.into_iter().collect::<Vec<_>>().chunks(500) {
            for (id, publish) in (1..).zip(some) {
                let qos_pid = QosPid::Level1(Pid::try_from(id).unwrap());
                self.send(Publish { qos_pid, ..publish.clone() });
            }
            some.iter().for_each(|_| assert!((answer!(self, Puback).reason_code as u8) < 0x80));
        }
    }

    /// Makes a plain subscription.
    pub fn subscribe(&mut self, filter: &str, qos: u8) {
        self.subscribe_with(filter, options(qos), SubscribeProperties::default());
    }

    /// Subscribes, and asserts that the QoS is granted.
    pub fn subscribe_with(
        &mut self,
        filter: &str,
        options: SubscriptionOptions,
        properties: SubscribeProperties,
    ) {
        let topics = vec![(filter.try_into().unwrap(), options)];
        self.send(Subscribe { pid: Pid::default(), properties, topics });
        let suback = answer!(self, Suback);
        assert_eq!(suback.topics[0] as u8, options.max_qos as u8, "{suback:?}");
    }

    /// Unsubscribes, and returns whether there was such a subscription.
    pub fn unsubscribe(&mut self, filter: &str) -> bool {
        self.send(Unsubscribe::new(Pid::default(), vec![filter.try_into().unwrap()]));
        answer!(self, Unsuback).topics == [UnsubscribeReasonCode::Success]
    }

    /// Waits until the broker has handled all that was sent, and asserts that no answer is left.
    pub fn ping(&mut self) {
        self.send(Packet::Pingreq);
        assert_eq!(self.answer(), Packet::Pingresp);
    }

    /// Asserts that nothing has come, after giving the broker a moment to send it.
    pub fn assert_quiet(&mut self) {
        self.ping();
        std::thread::sleep(Duration::from_millis(100));
        self.ping();
        assert_eq!(self.messages, []);
    }

    /// Sends a normal DISCONNECT, and waits for the broker to close.
    pub fn leave(self) {
        self.leave_with(Disconnect::new_normal());
    }

    /// Sends `disconnect`, and waits for the broker to close.
    pub fn leave_with(mut self, disconnect: Disconnect) {
        self.send(disconnect);
        while self.frame().is_some() {}
    }

    /// Asserts that the broker sends a DISCONNECT with `code` and a reason, and closes.
    pub fn assert_dismissed(mut self, code: DisconnectReasonCode) {
        let disconnect = answer!(self, Disconnect);
        assert_eq!(disconnect.reason_code, code, "{disconnect:?}");
        assert!(disconnect.properties.reason_string.is_some());
        assert_eq!(self.frame(), None);
    }
}

/// Asserts that a message gets from one new client to another.
pub fn assert_serves(broker: &Broker) {
    let mut subscriber = Client::subscriber(broker, "probe", 1);
    Client::connect(broker, "").publish("probe", "alive", 1);
    assert_eq!(text(&subscriber.take()), "alive");
}

/// The numbers in `range`, as the payloads that tests use.
pub fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}
