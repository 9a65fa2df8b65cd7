//! Prometheus metrics. They are read from the engine at each scrape, so no message pays for them,
//! and each scrape has a recorder of its own, so no series outlives what it is about.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use metrics::{counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;

use super::api::overview::Census;
use super::aside;
use super::call::{Call, Tag};
use super::fault::Outcome;
use super::output::Text;
use super::routes::Routes;
use crate::bridge::{self, State};
use crate::cluster::Status;
use crate::engine::inspect::{BridgeFacts, GroupFacts, QueueFacts, Vitals};
use crate::engine::{DropReason, Shortage};

/// How many queues, and how many groups, get series of their own.
const MOST_NAMED: usize = 200;

/// The items with the largest backlogs, by backlog and name.
struct Largest<T>(BTreeMap<(Reverse<u64>, [String; 3]), T>);

impl<T> Largest<T> {
    fn offer(&mut self, backlog: u64, names: [&str; 3], item: T) {
        self.0.insert((Reverse(backlog), names.map(String::from)), item);
        if self.0.len() > MOST_NAMED {
            self.0.pop_last();
        }
    }
}

pub fn add(routes: &mut Routes) {
    routes.tag = Tag::Monitoring;
    routes.add("GET /metrics", "Metrics in Prometheus's text format", scrape);
}

async fn scrape(mut call: Call) -> Outcome<Text> {
    let scope = call.scope().await?;
    let census = Census::take(&call, &scope).await?;
    let note_queue = |largest: &mut Largest<_>, queue: QueueFacts| {
        let figures = [queue.ready, queue.unacknowledged, queue.consumers];
        largest.offer(queue.ready + queue.unacknowledged, [&queue.vhost, &queue.name, ""], figures);
    };
    let note_group = |largest: &mut Largest<_>, group: GroupFacts| {
        let GroupFacts { vhost, info, dead_letters, .. } = group;
        let figures = [info.lag, info.retrying, dead_letters, info.members.into()];
        largest.offer(
            info.lag + dead_letters,
            [&vhost, &info.name.topic, &info.name.group],
            figures,
        );
    };
    let queues = call.fold(&scope, Largest(BTreeMap::new()), note_queue).await?;
    let groups = call.fold(&scope, Largest(BTreeMap::new()), note_group).await?;
    let bridges = call.collect::<BridgeFacts>(&scope).await?.into_iter();
    let bridges: Vec<_> = bridges.map(|it| (call.admin.bridges.status(&it), it)).collect();
    let vitals = call.admin.look(|inspector| inspector.vitals()).await?;
    let status = call.admin.cluster.as_ref().map(|cluster| cluster.status());
    let reports = call.admin.look(|inspector| inspector.reports()).await?;
    Ok(aside(move || {
        render(|| {
            status.iter().for_each(record_cluster);
            record_counters(&vitals);
            let faults = reports.map_or(0, |reports| reports.fault_count());
            count("report_faults", "Reports that were lost, or not stored or read.", &[], faults);
            record_totals(&vitals, &census);
            record_holds(&vitals);
            record_named(&queues, &groups);
            bridges.iter().for_each(record_bridge);
        })
    })
    .await)
}

/// The metrics of a node that does not lead. Those of the engine would be the leader's over again.
pub fn of_follower(status: &Status) -> Text {
    render(|| record_cluster(status))
}

fn render(record: impl FnOnce()) -> Text {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, record);
    Text(recorder.handle().render())
}

fn record_cluster(status: &Status) {
    let leads = status.leader.as_ref() == Some(&status.node);
    level("cluster_leader", "1 on the node that leads.", &[], leads.into());
    level("cluster_term", "Rises with each election.", &[], status.term);
    for node in status.nodes.iter().filter(|_| leads) {
        let labels = &[("node", label(&node.address)), ("role", node.role.name().into())];
        level("cluster_node_up", "1 if the leader hears from a node.", labels, node.is_live.into());
        if let Some(lag) = node.lag_bytes {
            level("cluster_node_lag_bytes", "The committed log that a node lacks.", labels, lag);
        }
    }
}

fn count(name: &str, help: &'static str, labels: &[(&'static str, String)], value: u64) {
    let name = format!("braidmq_{name}_total");
    describe_counter!(name.clone(), help);
    counter!(name, labels).absolute(value);
}

fn level(name: &str, help: &'static str, labels: &[(&'static str, String)], value: u64) {
    let name = format!("braidmq_{name}");
    describe_gauge!(name.clone(), help);
    gauge!(name, labels).set(value as f64);
}

fn record_counters(vitals: &Vitals) {
    let counters = &vitals.counters;
    for (name, help, value) in [
        ("messages_received", "Messages from clients.", counters.received),
        ("received_bytes", "The stored size of messages from clients.", counters.received_bytes),
        ("messages_sent", "Deliveries to clients.", counters.sent),
        ("sent_bytes", "The stored size of deliveries.", counters.sent_bytes),
        ("log_synced_bytes", "All that the commit log has ever synced.", vitals.synced_bytes),
    ] {
        count(name, help, &[], value);
    }
    for (reason, name) in DropReason::ALL {
        let labels = [("reason", name.to_owned())];
        count("messages_dropped", "Messages that were dropped.", &labels, counters.dropped(reason));
    }
}

fn record_totals(vitals: &Vitals, census: &Census) {
    let version = [("version", env!("CARGO_PKG_VERSION").to_owned())];
    level("build_info", "Always 1.", &version, 1);
    for (protocol, count) in ["mqtt", "amqp", "native"].into_iter().zip(census.connections) {
        level(
            "connections",
            "Clients that have logged in.",
            &[("protocol", protocol.into())],
            count,
        );
    }
    for (name, help, value) in [
        ("start_time_seconds", "When the broker started.", vitals.started.0 / 1000),
        ("log_unsynced_bytes", "What waits for a sync.", vitals.unsynced_bytes),
        ("disk_free_bytes", "The room that is left on the disk.", vitals.free_bytes),
        ("disk_alarm", "1 while publishers are held back for room.", vitals.disk_alarm.into()),
        ("channels", "Open AMQP channels and gRPC streams.", census.channels),
        ("consumers", "AMQP and gRPC consumers.", census.consumers),
        ("exchanges", "Exchanges.", census.exchanges),
        ("queues", "AMQP queues and streams.", census.queues),
        ("messages_ready", "Messages that wait in all AMQP queues.", census.ready),
        ("messages_unacknowledged", "Messages that AMQP queues have lent.", census.unacknowledged),
        ("topics", "Native topics and streams.", census.topics),
        ("topic_bytes", "The size of the bodies that all topics hold.", census.topic_bytes),
        ("groups", "Consumer groups.", census.groups),
        ("lag", "Messages that all groups have yet to settle.", census.lag),
        ("dead_letters", "The dead letters of all groups.", census.dead_letters),
        ("sessions", "MQTT sessions, connected or not.", vitals.sessions),
        ("subscriptions", "MQTT subscriptions.", vitals.subscriptions),
        ("retained_messages", "Retained messages.", vitals.retained),
        ("open_transactions", "Undecided transactions.", vitals.transactions),
    ] {
        level(name, help, &[], value);
    }
}

fn record_holds(vitals: &Vitals) {
    let memory = &vitals.memory;
    for (name, help, value) in [
        ("memory_used_bytes", "The resident size of the process.", memory.used_bytes),
        ("memory_budget_bytes", "What it may use.", memory.budget_bytes),
        ("memory_alarm", "1 while growth is held back for memory.", memory.alarm.into()),
        ("held_bytes", "The size of the input that is held back.", vitals.held_bytes),
    ] {
        level(name, help, &[], value);
    }
    for (cause, held) in Shortage::NAMES.into_iter().zip(vitals.held_connections) {
        level(
            "held_connections",
            "Clients whose publishes wait.",
            &[("cause", cause.into())],
            held,
        );
    }
    for (&(on, limit, refuses), &hits) in &vitals.counters.limit_hits {
        let excess = if refuses { "refuse" } else { "pace" };
        let labels = [("on", on.into()), ("limit", limit.to_string()), ("excess", excess.into())];
        count("limit_hits", "How often a limit made something wait or refused it.", &labels, hits);
    }
}

fn record_named(queues: &Largest<[u64; 3]>, groups: &Largest<[u64; 4]>) {
    for ((_, [vhost, queue, _]), &[ready, unacknowledged, consumers]) in &queues.0 {
        let labels = &[("vhost", label(vhost)), ("queue", label(queue))];
        level("queue_messages_ready", "Messages that wait in a queue.", labels, ready);
        level(
            "queue_messages_unacknowledged",
            "Messages that a queue has lent.",
            labels,
            unacknowledged,
        );
        level("queue_consumers", "A queue's consumers.", labels, consumers);
    }
    for ((_, [vhost, topic, group]), &[lag, retrying, dead_letters, members]) in &groups.0 {
        let labels = &[("vhost", label(vhost)), ("topic", label(topic)), ("group", label(group))];
        level("group_lag", "Messages that a group has yet to settle.", labels, lag);
        level("group_retrying", "A group's messages that wait for a retry.", labels, retrying);
        level("group_dead_letters", "A group's dead letters.", labels, dead_letters);
        level("group_members", "A group's connected members.", labels, members);
    }
}

fn record_bridge((status, facts): &(bridge::Status, BridgeFacts)) {
    let names = [("vhost", label(&facts.vhost)), ("bridge", label(&facts.name))];
    let is_up = matches!(status.state, State::Running | State::Blocked);
    level("bridge_up", "1 while a bridge is connected.", &names, is_up.into());
    let is_blocked = status.state == State::Blocked;
    level("bridge_blocked", "1 while a side takes no messages.", &names, is_blocked.into());
    count("bridge_connects", "How often a bridge has connected.", &names, status.connects);
    for (direction, figures) in [("out", status.out), ("in", status.inward)] {
        let Some(bridge::Figures { lag, forwarded, skipped, dead_lettered }) = figures else {
            continue;
        };
        let labels = [&names[..], &[("direction", direction.into())]].concat();
        level("bridge_lag", "Messages that a bridge has yet to move.", &labels, lag);
        for (outcome, value) in
            [("forwarded", forwarded), ("skipped", skipped), ("dead_lettered", dead_lettered)]
        {
            let labels = [&labels[..], &[("outcome", outcome.into())]].concat();
            count("bridge_messages", "Messages that a bridge is done with.", &labels, value);
        }
    }
}

/// The exporter takes two backslashes for one that was escaped already. Two names could then become
/// one series, which fails the whole scrape.
fn label(name: &str) -> String {
    name.replace('\\', "\\\\")
}
