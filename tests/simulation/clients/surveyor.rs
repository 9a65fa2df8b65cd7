//! Reads all retained messages at the end of a calm.

use braidmq_model::{
    ChannelId, Command, Connect, Event, Events, Farewell, Feed, Packet, Qos, Request, SendRetained,
    Step, Subscribe, SubscriptionOptions,
};

use super::Client;
use crate::letter::Serial;
use crate::network::Link;
use crate::scene::Scene;

pub struct Surveyor {
    link: Option<Link<()>>,
    found: Vec<Serial>,
}

impl Surveyor {
    pub fn new(index: usize, scene: &mut Scene) -> Self {
        let connect = Connect {
            vhost: "/".into(),
            client_id: "surveyor".into(),
            clean_start: true,
            receive_maximum: 3,
            ..Connect::default()
        };
        let subscribe = Subscribe {
            name: "#".into(),
            feed: Feed::Subjects,
            options: SubscriptionOptions { qos: Qos::AtLeastOnce, ..Default::default() },
            retained: SendRetained::Always,
            selector: None,
        };
        let mut link = scene.network.dial(index);
        for request in [Request::Connect(connect), Request::Subscribe(vec![subscribe])] {
            link.tell(&mut scene.network, ChannelId::CONNECTION, request);
        }
        Self { link: Some(link), found: Vec::new() }
    }
}

impl Client for Surveyor {
    fn act(&mut self, _: &mut Scene) {
        unreachable!("a surveyor leaves with the calm");
    }

    fn hear(&mut self, event: &Event, events: &Events, scene: &mut Scene) {
        let link = self.link.as_mut().unwrap();
        match event {
            Event::Reply(channel, reply) if reply.is_ok() => link.answered(*channel),
            Event::Delivery(delivery) if delivery.retain => {
                self.found.push(scene.recognize(events.message(delivery.message)));
                if delivery.qos > Qos::AtMostOnce {
                    let packet = Packet { id: delivery.tag as u16, step: Step::Acknowledge };
                    link.send(&mut scene.network, Command::Packet(packet));
                }
            }
            other => panic!("a new subscriber to a quiet broker hears {other:?}"),
        }
    }

    fn hang_up(&mut self, scene: &mut Scene) {
        self.link.take().unwrap().hang_up(&mut scene.network, Farewell::default());
    }

    fn cut_off(&mut self, _: &mut Scene) {
        unreachable!("a calm has no faults");
    }

    fn catch_up(&mut self, _: &mut Scene) {}

    fn conclude(&mut self, scene: &mut Scene) {
        scene.ledger.check_retained(&self.found);
    }
}
