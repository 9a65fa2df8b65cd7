//! `--durability async`.

use crate::harness::{Broker, mqtt};

#[test]
fn async_loses_only_an_end_in_a_crash_and_nothing_in_a_stop() {
    let mut broker = Broker::start_with(&["--durability", "async"]);
    let mut device = mqtt::Client::resume(&broker, "device");
    device.subscribe("n", 1);
    device.leave();
    let publish = |broker: &Broker, numbers| {
        let mut sender = mqtt::Client::connect(broker, "sender");
        mqtt::numbers(numbers).into_iter().for_each(|number| sender.publish("n", number, 1));
    };
    publish(&broker, 0..200);
    broker.restart();
    publish(&broker, 200..400);
    broker.kill();
    broker.restart();
    mqtt::Client::connect(&broker, "sender").publish("n", "end", 1);

    let mut device = mqtt::Client::resume(&broker, "device");
    let texts = std::iter::repeat_with(|| mqtt::text(&device.take()).to_owned());
    let found: Vec<_> = texts.take_while(|text| text != "end").collect();
    assert_eq!(found, mqtt::numbers(0..found.len().max(200)));
}
