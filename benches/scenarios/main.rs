//! Benchmarks of single features, each of which prints one line of figures. See `docs/bench.md`.
//!
//! A scenario starts its own broker, so none sees what another left. It fails if a message is lost.

mod access;
mod amqp;
mod bridge;
mod broker;
mod cluster;
mod console;
mod engine;
mod figures;
mod http;
mod load;
mod mqtt;
mod native;
mod rocketmq;
mod setup;
mod soak;
mod store;
mod tls;

use std::process::ExitCode;
use std::time::Instant;

use braidmq::cli::bench::{self, Result};
use clap::Parser;
use futures_util::future::LocalBoxFuture;

use self::setup::{Needs, Setup};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Scenario {
    name: &'static str,
    needs: Needs,
    run: fn(&Setup) -> LocalBoxFuture<'_, Result<String>>,
}

macro_rules! scenarios {
    ($($name:literal $needs:ident $function:path,)*) => {
        &[$(Scenario { name: $name, needs: Needs::$needs, run: |setup| Box::pin($function(setup)) }),*]
    };
}

const SCENARIOS: &[Scenario] = scenarios! {
    "engine-alone" BraidMq engine::alone,
    "engine-share-mqtt" BraidMq engine::share_in_mqtt,
    "engine-share-amqp" BraidMq engine::share_in_amqp,
    "native-rate" BraidMq native::rate,
    "native-transactions" BraidMq native::transactions,
    "native-filter-tags" BraidMq native::filter_by_tag,
    "native-filter-sql" BraidMq native::filter_by_sql,
    "native-timers" BraidMq native::timers,
    "rocketmq-send" BraidMq rocketmq::send,
    "mqtt-sessions" BraidMq mqtt::sessions,
    "mqtt-offline" BraidMq mqtt::offline,
    "mqtt-matching" BraidMq mqtt::matching,
    "mqtt-reconnect" AnyMqtt mqtt::reconnect,
    "mqtt-qos2" AnyMqtt mqtt::qos2,
    "amqp-queues" BraidMq amqp::queues,
    "amqp-churn" AnyAmqp amqp::churn,
    "amqp-priority" AnyAmqp amqp::priority,
    "amqp-tx" AnyAmqp amqp::tx,
    "amqp-rpc" AnyAmqp amqp::rpc,
    "amqp-routing" AnyAmqp amqp::routing,
    "amqp-large" BraidMq amqp::large,
    "tls-mqtt" TlsMqtt tls::mqtt_pairs,
    "tls-amqp" TlsAmqp tls::amqp_durable,
    "tls-connections" BraidMq tls::connections,
    "access-logins" BraidMq access::logins,
    "access-rules" BraidMq access::rules,
    "access-listing" BraidMq access::listing,
    "console-pages" BraidMq console::pages,
    "cluster-rate" AnyAmqp cluster::rate_and_latency,
    "cluster-failover" BraidMq cluster::failover,
    "bridge-drain" AnyAmqp bridge::drain,
    "bridge-forward" TwoAmqp bridge::forward,
    "store-backlog" BraidMq store::backlog,
    "store-checkpoints" BraidMq store::checkpoints,
    "store-compaction" BraidMq store::compaction,
    "soak" BraidMq soak::soak,
};

/// It runs only when it is named, and its own time comes on top of the limit.
const SOAK: &str = "soak";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // Leaving by this way, and not by the signal's, removes the broker and its folder.
    let outcome = tokio::select! {
        outcome = run(Setup::parse()) => outcome,
        _ = tokio::signal::ctrl_c() => Err("interrupted".into()),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(setup: Setup) -> Result {
    if setup.serve_empty {
        return rocketmq::serve_empty().await;
    }
    let chosen = choose(&setup)?;
    setup.pin_this_process()?;
    bench::allow_many_connections();
    let mut failures = 0;
    for Scenario { name, run, .. } in chosen {
        let began = Instant::now();
        let limit = if *name == SOAK { setup.limit + setup.soak_time() } else { setup.limit };
        let outcome = tokio::time::timeout(limit, run(&setup)).await;
        let line =
            outcome.unwrap_or(Err("it took longer than --limit".into())).unwrap_or_else(|error| {
                failures += 1;
                format!("FAILED: {error}")
            });
        println!("{name:<21}{line}  [{:.0} s]", began.elapsed().as_secs_f64());
    }
    if failures == 0 { Ok(()) } else { Err(format!("{failures} failed").into()) }
}

/// The scenarios that the broker can play, and that start with one of the names if there are any.
fn choose(setup: &Setup) -> Result<Vec<&'static Scenario>> {
    let mut chosen: Vec<_> = SCENARIOS.iter().filter(|it| setup.has(it.needs)).collect();
    let is_known = |name: &&String| chosen.iter().any(|it| it.name.starts_with(*name));
    if let Some(unknown) = setup.names.iter().find(|name| !is_known(name)) {
        let known: Vec<_> = chosen.iter().map(|it| it.name).collect();
        return Err(format!("{unknown:?} starts none of {}", known.join(", ")).into());
    }
    if setup.names.is_empty() {
        chosen.retain(|it| it.name != SOAK);
    } else {
        chosen.retain(|it| setup.names.iter().any(|name| it.name.starts_with(name)));
    }
    Ok(chosen)
}
