//! What a consumer reads, and how.

use braidmq_model::{
    Consume, ConsumerRequest, QueueSettings, Request, Source, Start, TopologyRequest,
};

use super::reading::{Intake, Reading};
use super::{Ask, CHANNEL, CONSUMER};
use crate::catalogue::{self, Readable, TOPICS};
use crate::clients::operator::binding;
use crate::ledger::Traits;
use crate::letter::{Pattern, Selection};
use crate::network::Link;
use crate::scene::Scene;

pub fn plainly(mut link: Link<Ask>, readable: Readable, scene: &mut Scene) -> (Link<Ask>, Reading) {
    let reading = Reading::new(&readable);
    consume(&mut link, &reading, &readable, Selection::All, scene);
    (link, reading)
}

pub fn at_random(mut link: Link<Ask>, scene: &mut Scene) -> (Link<Ask>, Reading) {
    let (kind, mut selection) = (scene.rng.u8(..12), Selection::All);
    let readable = match kind {
        0 => own_queue(&mut link, scene),
        1 => {
            selection = scene.pick(&[Selection::All, Selection::TagX, Selection::HighDigits]);
            own_cursor(selection, scene)
        }
        _ => scene.pick(&scene.catalogue.readables()),
    };
    let mut reading = Reading::new(&readable);
    reading.owns_sink = kind < 2;
    reading.transactional = scene.one_in(4);
    reading.no_ack = scene.ledger[readable.sink].traits.lossy && scene.one_in(3);
    reading.prefetch = scene.pick(&[0, 1, 3, 10]);
    if !reading.owns_sink && matches!(readable.source, Source::Queue(_)) && scene.one_in(4) {
        reading.intake = Intake::Pull;
    } else {
        consume(&mut link, &reading, &readable, selection, scene);
    }
    (link, reading)
}

fn consume(
    link: &mut Link<Ask>,
    reading: &Reading,
    readable: &Readable,
    selection: Selection,
    scene: &mut Scene,
) {
    let prefetch = ConsumerRequest::Prefetch { count: reading.prefetch, shared: scene.rng.bool() };
    link.tell(&mut scene.network, CHANNEL, Request::Consumer(prefetch));
    let consume = ConsumerRequest::Consume(Consume {
        id: CONSUMER,
        source: readable.source.clone(),
        no_ack: reading.no_ack,
        exclusive: false,
        priority: scene.pick(&[0, 0, 0, 1]),
        filter: selection.filter(),
        start: scene.pick(&[None, None, Some(Start::First), Some(Start::Newest)]),
    });
    link.ask(&mut scene.network, CHANNEL, Request::Consumer(consume), Ask::Route(readable.route));
}

/// A queue that ends with its connection or its consumer.
fn own_queue(link: &mut Link<Ask>, scene: &mut Scene) -> Readable {
    let (name, exclusive) = (scene.catalogue.fresh_name("own"), scene.rng.bool());
    let settings = QueueSettings { exclusive, auto_delete: !exclusive, ..QueueSettings::default() };
    let readable =
        catalogue::queue(&mut scene.ledger, name.clone(), settings.clone()).readables.remove(0);
    let pattern = catalogue::random_binding(scene);
    let bind = TopologyRequest::Bind(binding(&name, &pattern));
    let declare =
        TopologyRequest::DeclareQueue { name, generated: false, settings: Some(settings) };
    link.tell(&mut scene.network, CHANNEL, Request::Topology(declare));
    let route = scene.ledger.add_route(readable.sink, pattern);
    link.ask(&mut scene.network, CHANNEL, Request::Topology(bind), Ask::Route(route));
    readable
}

/// A topic, read as a stream.
fn own_cursor(selection: Selection, scene: &mut Scene) -> Readable {
    let topic = scene.pick(&TOPICS);
    let name = scene.catalogue.fresh_name("cursor");
    let traits = Traits { durable: true, lossy: topic == "c", ..Traits::default() };
    let sink = scene.ledger.add_sink(name, traits);
    let route = scene.ledger.add_reader(sink, Pattern::subjects(format!("{topic}/#"), selection));
    Readable { source: Source::Queue(topic.into()), sink, route }
}
