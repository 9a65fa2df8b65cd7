//! Logins, permissions and the HTTP API, and what they do to traffic.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use braidmq::cli::bench::mqtt::{self, Session};
use braidmq::cli::bench::{Plan, Result};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::figures::{many, mib, spread};
use crate::http::fetch;
use crate::load::{PAIRS, crowd};
use crate::setup::Setup;

/// The first user.
pub const ROOT: &str = "root";

fn password(user: &str) -> String {
    format!("{user}-secret")
}

impl Broker<'_> {
    /// Runs a command of the HTTP API, and returns what it printed.
    pub fn command(&self, line: &str, input: &str) -> Result<Vec<u8>> {
        let mut command = Command::new(&self.setup.binary);
        command.args(line.split(' ')).args(["--http", &self.http]);
        command.env("BRAIDMQ_PASSWORD", password(ROOT));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        child.stdin.take().expect("it is piped").write_all(input.as_bytes())?;
        let output = child.wait_with_output()?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(format!("`{line}` failed").into())
        }
    }

    /// Ends open mode, and has the load log in.
    pub fn end_open_mode(&mut self) -> Result {
        let first = format!("users set {ROOT} --tags administrator --password-stdin");
        self.command(&first, &password(ROOT))?;
        self.command(&format!("permissions set {ROOT} .* .* .* --user {ROOT}"), "")?;
        self.load_flags = vec![format!("--user={ROOT}"), format!("--password={}", password(ROOT))];
        Ok(())
    }
}

/// Compares the cost of a message in open mode and under subject rules.
pub async fn rules(setup: &Setup) -> Result<String> {
    let load = format!("{PAIRS} --count {}", setup.count(8_000_000, 20_000));
    let open = Broker::start(setup)?.cost_ns(&load).await?;
    let mut broker = Broker::start(setup)?;
    broker.end_open_mode()?;
    let rules = "--write of/${client_id}/# --read of/${username}/# --write + --read + --deny a/b/#";
    broker.command(&format!("subject-rules set {ROOT} {rules} --user {ROOT}"), "")?;
    // From now on the login takes no hashing.
    broker.load("--count 1").await?;
    let ruled = broker.cost_ns(&load).await?;
    Ok(format!(
        "a message costs {open:.0} ns in open mode, {ruled:.0} ns under five rules: {:.2}x",
        ruled / open
    ))
}

/// Each device is a user. Those of the sample have Argon2 hashes, and the others RabbitMQ's, which
/// are quick to make; once a login is remembered, its kind of hash makes no difference.
pub async fn logins(setup: &Setup) -> Result<String> {
    let (mut broker, count) = (Broker::start(setup)?, setup.count(15_000, 100));
    let sample = setup.count(setup.cold_sample, 5).min(count);
    let names: Vec<_> = (0..count).map(|device| format!("device-{device}")).collect();
    broker.end_open_mode()?;
    broker.command(&format!("import /dev/stdin --user {ROOT}"), &fleet(&names).to_string())?;
    for name in &names[..sample as usize] {
        let line = format!("users set {name} --password-stdin --user {ROOT}");
        broker.command(&line, &password(name))?;
    }
    broker.crash()?;
    let login = |name| broker.plan(&format!("--user {name} --password {}", password(name)));
    let plans = names.iter().map(|name| login(name)).collect::<Result<Vec<_>>>()?;
    let (cold, live_cold) = broker.with_live_traffic(reconnect(&plans[..sample as usize])).await?;
    reconnect(&plans).await?;
    let (warm, live_warm) = broker.with_live_traffic(reconnect(&plans)).await?;
    Ok(format!(
        "{} warm in {warm:.2?}, live traffic: {}; {} cold in {cold:.2?}, so all in {:.0?}, live \
         traffic: {}",
        many(count),
        spread(live_warm)?,
        many(sample),
        cold * count / sample,
        spread(live_cold)?
    ))
}

fn fleet(names: &[String]) -> Value {
    const SUBJECTS: &str = r"^amq\.topic$";
    let users = names.iter().map(|name| {
        let salt = fastrand::u32(..).to_be_bytes();
        let hash = digest(&SHA256, &[&salt, password(name).as_bytes()].concat());
        json!({
            "name": name,
            "password_hash": BASE64_STANDARD.encode([&salt, hash.as_ref()].concat()),
            "hashing_algorithm": "rabbit_password_hashing_sha256",
        })
    });
    let permissions = names.iter().map(|name| {
        json!({ "user": name, "vhost": "/", "configure": "", "write": SUBJECTS, "read": SUBJECTS })
    });
    json!({ "users": Value::from_iter(users), "permissions": Value::from_iter(permissions) })
}

/// How long it takes until all are connected to their sessions.
async fn reconnect(plans: &[Plan]) -> Result<Duration> {
    let began = Instant::now();
    let mut wires = crowd(plans.len() as u32, async |device| {
        let plan = &plans[device as usize];
        Ok(mqtt::connect(plan, plan.subscriber_name(device), Session::Kept).await?.0)
    })
    .await?;
    let time = began.elapsed();
    while let Some(wire) = wires.pop() {
        mqtt::disconnect(wire).await?;
    }
    Ok(time)
}

/// Takes the whole list, and a page of it sorted by depth, five times each.
pub async fn listing(setup: &Setup) -> Result<String> {
    const ROUNDS: u32 = 5;
    let (broker, count) = (Broker::start(setup)?, setup.count(100_000, 100));
    crate::amqp::make_queues(&broker, count).await?;
    let quiet = broker.live_traffic_alone().await?;
    let lists = async {
        let (mut whole, mut page, mut bytes) = (Duration::ZERO, Duration::ZERO, 0);
        for _ in 0..ROUNDS {
            let began = Instant::now();
            bytes = fetch(&broker, "/api/queues").await?;
            whole += began.elapsed();
            let began = Instant::now();
            fetch(&broker, "/api/queues?page=1&sort=messages").await?;
            page += began.elapsed();
        }
        Ok((whole / ROUNDS, page / ROUNDS, bytes))
    };
    let ((whole, page, bytes), live) = broker.with_live_traffic(lists).await?;
    Ok(format!(
        "{} queues: all ({}) in {whole:.2?}, a sorted page in {page:.2?}; live traffic: {}; \
         without lists: {}",
        many(count),
        mib(bytes),
        spread(live)?,
        spread(quiet)?
    ))
}
