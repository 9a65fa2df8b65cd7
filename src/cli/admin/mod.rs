//! The commands that use the HTTP API. `docs/cli.md` is the manual.
//!
//! Each turns its arguments into one [`Order`], which says what to send and how to show the answer.

mod access;
mod audit;
mod bridges;
mod clients;
mod cluster;
pub(super) mod http;
mod import;
mod limits;
pub mod mosquitto;
mod order;
mod policies;
mod queues;
mod report;
mod table;
mod top;
mod topics;
mod trace;

use clap::{Args, Subcommand};
use serde_json::Value;

use self::http::Target;
use self::order::{Order, View};
use super::{Fallible, print};

#[derive(Subcommand)]
pub enum Command {
    /// Show the broker's totals
    Status(Target),
    /// Watch rates, the busiest topics and clients, and the largest backlogs
    Top(top::Flags),
    /// Show what happened in an hour, a day or a week
    Report(report::Flags),
    /// Show where a message is, by its id or key
    Trace(trace::Trace),
    /// Show when clients connected and disconnected, and why
    History(trace::History),
    /// List, declare, look into, purge and delete AMQP queues
    Queues(Noun<queues::Queues>),
    /// List, declare, publish to and delete exchanges
    Exchanges(Noun<queues::Exchanges>),
    /// List, add and remove bindings
    Bindings(Noun<queues::Bindings>),
    /// List, set, look into and delete native topics
    Topics(Noun<topics::Topics>),
    /// Show consumer groups with their lag; set, move and delete them
    Groups(Noun<topics::Groups>),
    /// List a group's dead letters, or send them back
    DeadLetters(Noun<topics::DeadLetters>),
    /// List or cancel delayed messages
    Timers(Noun<topics::Timers>),
    /// List or decide open transactions
    Transactions(Noun<topics::Transactions>),
    /// List or close connections; list their channels and consumers
    Connections(Noun<clients::Connections>),
    /// List or end MQTT sessions
    Sessions(Noun<clients::Sessions>),
    /// List or remove retained messages
    Retained(Noun<clients::Retained>),
    /// List, set and delete the policies that give settings by pattern
    Policies(Noun<policies::Policies>),
    /// List, set, pause and delete bridges to other brokers
    Bridges(Noun<bridges::Bridges>),
    /// List, set and delete users
    Users(Noun<access::Users>),
    /// List, add and delete the keys with which RocketMQ's SDKs log in
    AccessKeys(Noun<access::AccessKeys>),
    /// List, add and delete virtual hosts
    Vhosts(Noun<access::Vhosts>),
    /// List, set and clear what users may do in a virtual host
    Permissions(Noun<access::Permissions>),
    /// List, set and clear the rules that limit users to some subjects
    SubjectRules(Noun<access::SubjectRules>),
    /// Show the nodes of a cluster; add, promote and remove them, or have the leader hand over
    Cluster(Noun<cluster::Cluster>),
    /// Show who changed what, newest first
    Audit(audit::Flags),
    /// List, set and clear rate limits and quotas
    Limits(Noun<limits::Limits>),
    /// Print all definitions as JSON, without passwords
    Export(Target),
    /// Take over RabbitMQ's definitions, or Mosquitto's users and ACL
    Import(import::Flags),
}

/// What can be done to one kind of thing.
pub trait Verb: Subcommand {
    fn order(self, vhost: &str) -> Fallible<Order>;
}

#[derive(Args)]
pub struct Noun<V: Verb> {
    #[command(subcommand)]
    verb: V,
    #[command(flatten)]
    target: Target,
}

impl<V: Verb> Noun<V> {
    fn run(self) -> Fallible {
        carry_out(&self.target, self.verb.order(&self.target.vhost)?)
    }
}

pub fn run(command: Command) -> Fallible {
    match command {
        Command::Status(target) => carry_out(&target, Order::show(["overview"])),
        Command::Top(flags) => top::run(flags),
        Command::Report(flags) => report::run(flags),
        Command::Trace(trace) => trace.run(),
        Command::History(history) => history.run(),
        Command::Queues(noun) => noun.run(),
        Command::Exchanges(noun) => noun.run(),
        Command::Bindings(noun) => noun.run(),
        Command::Topics(noun) => noun.run(),
        Command::Groups(noun) => noun.run(),
        Command::DeadLetters(noun) => noun.run(),
        Command::Timers(noun) => noun.run(),
        Command::Transactions(noun) => noun.run(),
        Command::Connections(noun) => noun.run(),
        Command::Sessions(noun) => noun.run(),
        Command::Retained(noun) => noun.run(),
        Command::Policies(noun) => noun.run(),
        Command::Bridges(noun) => noun.run(),
        Command::Users(noun) => noun.run(),
        Command::AccessKeys(noun) => noun.run(),
        Command::Vhosts(noun) => noun.run(),
        Command::Permissions(noun) => noun.run(),
        Command::SubjectRules(noun) => noun.run(),
        Command::Cluster(noun) => noun.run(),
        Command::Audit(flags) => audit::run(flags),
        Command::Limits(noun) => noun.run(),
        Command::Export(target) => {
            print(&format!("{:#}\n", target.send(&Order::show(["definitions"]))?))
        }
        Command::Import(flags) => import::run(&flags),
    }
}

fn carry_out(target: &Target, order: Order) -> Fallible {
    let answer = target.send(&order)?;
    print(&match order.view {
        _ if answer.is_null() => return Ok(()),
        _ if target.json => table::json_line(&answer),
        View::Fields => table::fields(&answer),
        View::Table(columns) => {
            table::rows(answer.get("items").or(answer.get("nodes")).unwrap_or(&answer), columns)
        }
    })?;
    if let Some(next @ Value::String(_)) = answer.get("next").filter(|_| !target.json) {
        eprintln!("There may be more: go on with --after {}", table::cell(next));
    }
    Ok(())
}
