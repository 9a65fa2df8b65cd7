//! What a connection allocates and holds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use braidmq_model::*;

use crate::frames::*;
use crate::rig::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static FREED_BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller meets the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREED_BYTES.set(FREED_BYTES.get() + layout.size());
        // SAFETY: the caller meets the same contract, and `pointer` came from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn publishes_deliveries_acks_and_confirms_allocate_nothing() {
    let rich = headers(&[
        ("CC", array(&[text("a.b"), text("c")])),
        ("nested", table(&[("list", array(&[1.into(), AMQPValue::Void]))]).into()),
        ("x-delay", 5.into()),
        ("x-key", text("k")),
        ("x-reply-to-topic", text("r.s")),
    ])
    .with_correlation_id("amq.base64._w".into())
    .with_expiration("60000".into())
    .with_user_id("guest".into());
    for (properties, body_bytes) in [(plain(), 0), (plain(), 9000), (rich, 128)] {
        let mut rig = Rig::open().consuming();
        rig.call(method!(confirm::Select));
        let frames = publish("amq.topic", "a.é", properties, &vec![0; body_bytes]);
        let own = rig.store(&frames);
        let envelope = Envelope { sender: b"me", ttl_ms: Some(9), ..foreign(b"a/b") };
        let other = message(envelope, &[Property::new(Key::ReplySubject, Value::text("r"))], b"x");
        let input = [frames, on(1, method!(basic::Ack { delivery_tag: 1 }))].concat();
        let deliveries = [&own, &other].map(|it| (batch(it), delivery(it, Delivery::default())));
        let mut round = |token| {
            let before = ALLOCATIONS.get();
            rig.commands.list.clear();
            rig.commands.messages.clear();
            rig.output.clear();
            rig.turn(|connection, turn| {
                assert_eq!(connection.receive(&input, turn), input.len());
                for (events, delivery) in &deliveries {
                    connection.handle(delivery, events, turn);
                }
                connection.handle(&receipt(ONE, token, Outcome::Accepted), &deliveries[0].0, turn);
                connection.flush(turn);
            });
            ALLOCATIONS.get() - before
        };
        assert!(round(1) > 0, "the first round grows the buffers");
        assert_eq!(round(2), 0, "{body_bytes}");
    }
}

#[test]
fn an_idle_connection_keeps_nothing_of_a_large_message() {
    let mut rig = Rig::open().consuming();
    publish("", "q", plain(), &[0; 100_000]).chunks(5000).for_each(|part| rig.feed(part));
    rig.serve();
    let before = FREED_BYTES.get();
    drop(rig.connection);
    assert!(FREED_BYTES.get() - before < 1024);
}
