//! An MQTT 5 broker that answers each PUBLISH as a test says.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use mqtt_proto::QosPid;
use mqtt_proto::v5::Packet;

use crate::harness::mqtt::{Client, text};

/// The Maximum Packet Size in its CONNACK.
pub const PACKET_BYTES: usize = 4096;

pub enum Answer {
    Puback(u8),
    Disconnect(u8),
    HangUp,
}

pub struct Mock {
    pub address: SocketAddr,
    taken: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// It sends `greeting` after its first SUBACK, and serves at most 200 connections.
    pub fn start(
        mut greeting: &'static [u8],
        answer: impl Fn(&str) -> Answer + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: listener.local_addr().unwrap(), taken: Arc::default() };
        let taken = mock.taken.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().take(200).flatten() {
                socket.set_nodelay(true).unwrap();
                let mut bridge = Client::over(socket);
                while let Some(frame) = bridge.frame() {
                    match Packet::decode(&frame).unwrap().unwrap() {
                        Packet::Connect(_) => {
                            bridge.send_bytes(&[0x20, 8, 0, 0, 5, 0x27, 0, 0, 0x10, 0])
                        }
                        Packet::Subscribe(subscribe) => {
                            let [high, low] = subscribe.pid.value().to_be_bytes();
                            bridge.send_bytes(&[0x90, 4, high, low, 0, 1]);
                            bridge.send_bytes(std::mem::take(&mut greeting));
                        }
                        Packet::Puback(puback) => {
                            taken.lock().unwrap().push(format!("PUBACK {}", puback.pid.value()));
                        }
                        Packet::Publish(publish) => {
                            let QosPid::Level1(id) = publish.qos_pid else { panic!("{publish:?}") };
                            let [high, low] = id.value().to_be_bytes();
                            match answer(text(&publish)) {
                                Answer::Puback(code) => {
                                    taken
                                        .lock()
                                        .unwrap()
                                        .extend((code == 0).then(|| text(&publish).into()));
                                    bridge.send_bytes(&[0x40, 3, high, low, code]);
                                }
                                Answer::Disconnect(code) => {
                                    bridge.send_bytes(&[0xE0, 1, code]);
                                    while bridge.frame().is_some() {}
                                }
                                Answer::HangUp => break,
                            }
                        }
                        _ => {}
                    }
                }
            }
        });
        mock
    }

    /// The payloads that it accepted, and the PUBACKs that it got.
    pub fn taken(&self) -> Vec<String> {
        self.taken.lock().unwrap().clone()
    }
}
