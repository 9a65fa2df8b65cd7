//! Three nodes, which share the broker's cores and one disk.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use braidmq::cli::bench::Result;
use braidmq::cli::bench::mqtt::{self, Session};
use braidmq_client::Client;

use crate::broker::Broker;
use crate::figures::{rate, spread};
use crate::load::PATIENCE;
use crate::setup::Setup;

const QUORUM: &str = "--in amqp --persistent --queue-type quorum";
const FAILOVERS: u32 = 10;

fn start(setup: &Setup) -> Result<Vec<Broker<'_>>> {
    // On 127.0.0.1, a node's other listeners could take one of these ports before its owner does.
    let free =
        (0..3).map(|_| TcpListener::bind("127.0.0.2:0")).collect::<std::io::Result<Vec<_>>>()?;
    let addresses = free.into_iter().map(|socket| Ok(socket.local_addr()?.to_string()));
    let addresses = addresses.collect::<Result<Vec<_>>>()?;
    let (peers, secret) = (addresses.join(","), format!("{:032x}", fastrand::u128(..)));
    let flags = |own| {
        ["--cluster", own, "--peers", &peers, "--cluster-secret", &secret, "--log-level=error"]
    };
    std::thread::scope(|scope| {
        let start = |own| scope.spawn(move || Broker::start_with(setup, &flags(own)));
        let starting: Vec<_> = addresses.iter().map(String::as_str).map(start).collect();
        starting.into_iter().map(|node| node.join().expect("no start panics")).collect()
    })
}

async fn leader(nodes: &[Broker<'_>]) -> Result<usize> {
    let all = nodes.iter().map(|node| node.listener("native")).collect::<Result<Vec<_>>>()?;
    let told = Client::connect(all.join(",")).await?.admin().nodes().await?;
    let leads = |address: &&str| told.iter().any(|node| node.is_leader && node.address == *address);
    Ok(all.iter().position(leads).ok_or("there is no leader")?)
}

/// With `--amqp`, the one node that is named stands for the leader.
pub async fn rate_and_latency(setup: &Setup) -> Result<String> {
    let measure = async |node: &Broker<'_>| -> Result<String> {
        let pairs =
            format!("{QUORUM} --topics 8 --publishers 8 --subscribers 8 {}", setup.lasting(10));
        let (busy, paced) =
            (node.load(&pairs).await?, node.load(&format!("{pairs} --rate 1000")).await?);
        Ok(format!(
            "{} in 8 pairs, and at 1,000 a second {}",
            rate(busy.delivered)?,
            spread(paced.latency_ms)?
        ))
    };
    if !setup.starts_broker() {
        return measure(&Broker::start(setup)?).await;
    }
    let nodes = start(setup)?;
    let leader = leader(&nodes).await?;
    let (direct, linked) =
        (measure(&nodes[leader]).await?, measure(&nodes[(leader + 1) % 3]).await?);
    Ok(format!("at the leader {direct}; at another node {linked}"))
}

pub async fn failover(setup: &Setup) -> Result<String> {
    let (mut nodes, mut times) = (start(setup)?, Vec::new());
    for _ in 0..setup.count(FAILOVERS, 1) {
        let old = leader(&nodes).await?;
        nodes[old].load(&format!("{QUORUM} --count 100000")).await?;
        let (plan, began) = (nodes[(old + 1) % 3].plan("")?, Instant::now());
        nodes[old].kill();
        // A session that outlives its connection is accepted only once a majority has synced it.
        while let Err(error) = mqtt::connect(&plan, "device".into(), Session::Kept).await {
            if began.elapsed() > PATIENCE {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        times.push(began.elapsed().as_secs_f64());
        nodes[old].crash()?;
    }
    times.sort_by(f64::total_cmp);
    let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
    Ok(format!(
        "writes resume {median:.2} s after a leader's SIGKILL, and at worst after {longest:.2} s"
    ))
}
