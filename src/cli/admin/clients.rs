//! `braidmq connections`, `sessions` and `retained`.

use clap::Subcommand;

use super::order::{Order, Run, Search};
use super::{Fallible, Verb};

#[derive(Subcommand)]
pub enum Connections {
    /// List connections
    List(Search),
    /// List their channels
    Channels(Search),
    /// List their consumers
    Consumers(Search),
    /// Close a connection, by its name in the list
    Close { connection: String },
}

impl Verb for Connections {
    fn order(self, vhost: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List(search) => {
                let columns = "name protocol user host=peer_host port=peer_port client_id channels \
                               connected_at";
                search.of(Order::list(["vhosts", vhost, "connections"], columns))
            }
            Self::Channels(search) => {
                let columns = "name user consumers=consumer_count prefetch=prefetch_count \
                               unacknowledged=messages_unacknowledged";
                search.of(Order::list(["vhosts", vhost, "channels"], columns))
            }
            Self::Consumers(search) => {
                let columns = "queue=queue.name group channel=channel_details.name active \
                               unacknowledged=messages_unacknowledged";
                search.of(Order::list(["consumers", vhost], columns))
            }
            Self::Close { connection } => Order::delete(["connections", &connection]),
        })
    }
}

#[derive(Subcommand)]
pub enum Sessions {
    /// List sessions
    List(Search),
    /// Show a session, with its subscriptions
    Show { client_id: String },
    /// End a session with its connection, its messages and its will
    Delete { client_id: String },
}

impl Verb for Sessions {
    fn order(self, vhost: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List(search) => {
                let columns = "client_id=name user connected ready=messages_ready \
                               unacknowledged=messages_unacknowledged disconnected_at";
                search.of(Order::list(["sessions", vhost], columns))
            }
            Self::Show { client_id } => Order::show(["sessions", vhost, &client_id]),
            Self::Delete { client_id } => Order::delete(["sessions", vhost, &client_id]),
        })
    }
}

#[derive(Subcommand)]
pub enum Retained {
    /// List retained messages
    List {
        /// An MQTT topic filter [default: #]
        filter: Option<String>,
        #[command(flatten)]
        run: Run,
    },
    /// Remove a subject's retained message
    Delete { subject: String },
}

impl Verb for Retained {
    fn order(self, vhost: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List { filter, run } => {
                let columns = "subject time qos bytes=payload_bytes payload";
                run.of(Order::list(["retained", vhost], columns)).with("filter", filter)
            }
            Self::Delete { subject } => Order::delete(["retained", vhost, &subject]),
        })
    }
}
