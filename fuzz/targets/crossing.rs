//! Any protocol in, any protocol out: what one front-end accepts, every one delivers, in a form
//! that another project's decoder takes, and with the same body.

use std::cell::RefCell;

use braidmq_model::{Address, Command, Commands, Delivery, Key, Kind, Message, Origin, Request};
use braidmq_native::service::{Conversation, Member};
use braidmq_native::v1;
use braidmq_rig::amqp::{self, frames};
use braidmq_rig::mqtt::{self, packets};
use mqtt_proto::v3;
use prost::Message as _;

use crate::native::turn;

const FRAME_BYTES: [u32; 2] = [4096, 131_072];

thread_local! {
    /// A delivery leaves nothing behind in them that changes the next.
    static READERS: RefCell<([mqtt::Rig; 2], [amqp::Rig; 2])> = RefCell::new((
        [4, 5].map(|level| mqtt::Rig::connected(level, &[])),
        FRAME_BYTES.map(|bytes| amqp::Rig::tuned(0, bytes, 0).consuming()),
    ));
}

/// Checks the messages and wills that a front-end has passed on.
pub fn check(commands: &Commands) {
    for (_, command) in &commands.list {
        match command {
            Command::Publish(publish) => {
                deliver(&commands.messages[publish.start as usize..][..publish.length as usize]);
            }
            Command::Request(_, request) => {
                if let Request::Connect(connect) = &**request {
                    connect.will.iter().for_each(|will| deliver(&will.message));
                }
            }
            _ => {}
        }
    }
}

/// Checks one stored message.
pub fn deliver(stored: &[u8]) {
    let message = Message::new(stored);
    if let Address::Exchange(exchange) = message.address()
        && str::from_utf8(if exchange.is_empty() { message.subject() } else { exchange }).is_err()
    {
        // No exchange or queue has such a name, so the message goes nowhere.
        return;
    }
    // AMQP's own correlation id may hold any bytes, which `amq-protocol` does not read.
    let correlation = message.properties().get(Key::Correlation).filter(|it| it.kind == Kind::Text);
    let is_raw =
        message.origin() == Origin::Amqp && correlation.is_some_and(|it| it.to_text().is_none());
    let mut rewritten = Vec::new();
    for property in message.properties() {
        assert_eq!(property.value.validate(), Ok(()), "{property:?}");
        property.put(&mut rewritten);
    }
    assert_eq!(rewritten, message.properties().as_bytes(), "the properties are read to their end");

    READERS.with_borrow_mut(|([old, new], amqp)| {
        match &packets::all_v3(&old.show(stored))[..] {
            [v3::Packet::Publish(publish)] => assert_eq!(publish.payload, message.body()),
            other => panic!("MQTT 3.1.1 gets {other:?}"),
        }
        assert_eq!(packets::only!(Publish, new.show(stored)).payload, message.body());
        for rig in amqp.iter_mut().filter(|_| !is_raw) {
            let (_, body) = frames::content(&rig.deliver(stored, Delivery::default()));
            assert_eq!(body, message.body());
            rig.take_commands();
        }
    });

    let (events, event) = mqtt::batch(stored, Delivery { tag: 1, ..Delivery::default() }, &[]);
    let (result, written) = turn(|turn| Member::default().handle(&event, &events, turn));
    result.expect("a delivery never fails");
    let response = v1::ConsumeResponse::decode(&written.output[..]).expect("the schema is kept");
    assert_eq!(
        response.deliveries[0].message.as_ref().map_or(&[][..], |it| &it.body),
        message.body()
    );
    let delivered = braidmq_rocketmq::delivered(&stored.to_vec().into(), Default::default(), "t");
    assert_eq!(delivered.body, message.body());
}
