//! Declaring, binding and deleting exchanges and queues.

mod exchanges;
mod queues;

use std::fmt::Debug;

use braidmq_model::{RefusalKind, TopologyRequest};

use super::Core;
use super::answer::{Answer, Caller, Refusable, refuse};

/// Names that only the broker gives.
const RESERVED_PREFIX: &str = "amq.";

impl Core {
    pub fn topology_request(
        &mut self,
        caller: Caller,
        request: &TopologyRequest,
    ) -> Refusable<Answer> {
        match request {
            TopologyRequest::DeclareExchange { name, settings } => {
                self.declare_exchange(caller.vhost, name, settings.as_ref())
            }
            TopologyRequest::DeleteExchange { name, if_unused } => {
                self.delete_exchange(caller.vhost, name, *if_unused)
            }
            TopologyRequest::DeclareQueue { name, generated, settings } => {
                self.declare_queue(caller, name, *generated, settings.as_ref())
            }
            TopologyRequest::DeleteQueue { name, if_unused, if_empty } => {
                self.delete_queue(caller, name, *if_unused, *if_empty)
            }
            TopologyRequest::Purge { name } => self.purge(caller, name),
            TopologyRequest::Bind(binding) => self.bind(caller, binding),
            TopologyRequest::Unbind(binding) => self.unbind(caller, binding),
        }
    }
}

pub fn check_unreserved(kind: &str, name: &str) -> Refusable {
    if name.starts_with(RESERVED_PREFIX) {
        let text = format!("{kind} name '{name}' contains reserved prefix '{RESERVED_PREFIX}*'");
        return refuse(RefusalKind::Denied, text);
    }
    Ok(())
}

/// Compares a redeclaration with what exists. It holds the object's description.
struct Comparison<F>(F);

impl<F: Fn() -> String> Comparison<F> {
    fn same<T: PartialEq + Debug>(&self, argument: &str, received: &T, current: &T) -> Refusable {
        self.same_optional(argument, &Some(received), &Some(current))
    }

    fn same_optional<T: PartialEq + Debug>(
        &self,
        argument: &str,
        received: &Option<T>,
        current: &Option<T>,
    ) -> Refusable {
        if received == current {
            return Ok(());
        }
        let [received, current] = [received, current].map(|value| match value {
            Some(value) => format!("'{}'", format!("{value:?}").trim_matches('"')),
            None => "none".to_owned(),
        });
        let object = self.0();
        refuse(
            RefusalKind::Conflict,
            format!(
                "inequivalent arg '{argument}' for {object}: received {received} but current is {current}"
            ),
        )
    }
}
