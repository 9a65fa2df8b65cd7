//! What a bridge's owner must be allowed: all that a client would need to do the bridge's work.

use braidmq_model::{Refusal, subject};

use crate::access::Action::{Configure, Read, Write};
use crate::bridge::{self, Definition, Leg, Target};
use crate::engine::Core;
use crate::engine::answer::Caller;
use crate::engine::bridges::{bindings, source_queue};

impl Core {
    /// Each message that comes in is still judged by itself, as the subject rules may deny it.
    pub fn authorize_bridge(
        &mut self,
        caller: Caller,
        name: &str,
        definition: &Definition,
    ) -> Result<(), Refusal> {
        self.judge(caller, |core, rights| {
            let may_have = |queue: &str| {
                let exists = core.state.vhosts[caller.vhost].topics.contains_key(queue);
                if exists { Ok(()) } else { rights.on(Configure, "queue", queue) }
            };
            let dead_letters = bridge::dead_letter_name(name);
            may_have(&dead_letters).and(rights.on(Write, "topic", &dead_letters))?;
            if let Some(queue) = source_queue(name, definition) {
                may_have(&queue).and(rights.on(Read, "queue", &queue))?;
            }
            for binding in bindings(name, definition) {
                rights.on(Write, "queue", &bridge::buffer_name(name))?;
                rights.draw_from(&binding.source, &binding.key)?;
            }
            if let Some(topic) = definition.out.as_ref().and_then(|leg| leg.topic.as_ref()) {
                rights.on(Read, "topic", topic).and(rights.on(Configure, "topic", topic))?;
                core.may_use_topic(rights, caller.vhost, topic)?;
            }
            match definition.inward.as_ref().map(Leg::target) {
                None => Ok(()),
                Some(Target::Subjects) => rights.on(Write, "exchange", subject::EXCHANGE),
                Some(Target::Exchange(exchange)) => rights.on(Write, "exchange", exchange),
                Some(Target::Queue(queue)) => {
                    let writes =
                        rights.on(Write, "exchange", "").or(rights.on(Write, "queue", queue));
                    may_have(queue).and(writes)
                }
            }
        })
    }
}
