//! The command line: which broker is measured, where, and at what size.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use braidmq::cli::bench::Result;
use braidmq::cli::units;
use clap::{Parser, value_parser};

/// Benchmarks of single features.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench scenarios --")]
pub struct Setup {
    /// Run only the scenarios whose names start with one of these
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// The broker to start [default: the one that cargo has built]
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_braidmq"))]
    #[arg(hide_default_value = true)]
    pub binary: PathBuf,
    /// Where its data folders are made
    #[arg(long, value_name = "DIR", default_value = env!("CARGO_TARGET_TMPDIR"))]
    pub scratch: PathBuf,
    /// Multiplies all sizes and durations, such as by 0.001 for a quick check
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = factor)]
    scale: f64,
    /// Measure the running MQTT broker at this address instead
    #[arg(long, value_name = "HOST:PORT")]
    pub mqtt: Option<String>,
    /// Measure the running AMQP broker at this address instead
    #[arg(long, value_name = "HOST:PORT")]
    pub amqp: Option<String>,
    /// That AMQP broker's management API, for its shovel
    #[arg(long, value_name = "HOST:PORT", requires = "amqp")]
    pub http: Option<String>,
    /// A second running AMQP broker, where that shovel leads
    #[arg(long, value_name = "HOST:PORT", requires = "http")]
    pub far_amqp: Option<String>,
    /// The processes of those two brokers, for their share of the processor
    #[arg(long, value_name = "PID[,PID]", value_delimiter = ',', requires = "amqp")]
    pub pids: Vec<u32>,
    /// That running broker speaks TLS, with a certificate of the authority in this file
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// How many devices of access-logins have Argon2 hashes, and so are timed cold
    #[arg(long, value_name = "N", default_value_t = 400)]
    pub cold_sample: u32,
    /// The cores for the broker, as `taskset` lists them
    #[arg(long, value_name = "LIST", default_value = "0")]
    pub broker_cores: String,
    /// The cores for the load
    #[arg(long, value_name = "LIST", default_value = "1")]
    pub load_cores: String,
    /// The longest that one scenario may take
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = units::duration)]
    pub limit: Duration,
    /// How long `soak` lasts
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = value_parser!(u32).range(1..=10_080))]
    minutes: u32,
    /// Be the empty gRPC handler that a scenario measures beside the broker.
    #[arg(long, hide = true)]
    pub serve_empty: bool,
    /// `cargo bench` passes this.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

/// The kind of broker that a scenario can measure.
#[derive(Clone, Copy)]
pub enum Needs {
    /// One that it has started itself.
    BraidMq,
    AnyMqtt,
    AnyAmqp,
    TwoAmqp,
    TlsMqtt,
    TlsAmqp,
}

impl Setup {
    pub fn starts_broker(&self) -> bool {
        self.mqtt.is_none() && self.amqp.is_none()
    }

    pub fn has(&self, needs: Needs) -> bool {
        self.starts_broker()
            || match needs {
                Needs::BraidMq => false,
                Needs::AnyMqtt => self.mqtt.is_some() && self.tls_ca.is_none(),
                Needs::AnyAmqp => self.amqp.is_some() && self.tls_ca.is_none(),
                Needs::TwoAmqp => self.far_amqp.is_some() && self.tls_ca.is_none(),
                Needs::TlsMqtt => self.mqtt.is_some() && self.tls_ca.is_some(),
                Needs::TlsAmqp => self.amqp.is_some() && self.tls_ca.is_some(),
            }
    }

    /// A number that is `full` at full scale, but never below `least`.
    pub fn count(&self, full: u32, least: u32) -> u32 {
        least.max((f64::from(full) * self.scale) as u32)
    }

    /// A duration that is `full_s` seconds at full scale.
    pub fn duration(&self, full_s: u32) -> Duration {
        Duration::from_millis(self.count(full_s * 1000, 500).into())
    }

    pub fn soak_time(&self) -> Duration {
        self.duration(self.minutes * 60)
    }

    /// The load tool's option for such a duration.
    pub fn lasting(&self, full_s: u32) -> String {
        format!("--duration {}ms", self.duration(full_s).as_millis())
    }

    pub fn pin_this_process(&self) -> Result {
        pin("-apc", &self.load_cores, &std::process::id().to_string())
    }
}

/// Moves a thread to `cores`, or with the option `a` its whole process.
pub fn pin(options: &str, cores: &str, id: &str) -> Result {
    let output = Command::new("taskset").args([options, cores, id]).output();
    match output.map_err(|error| format!("cannot run taskset: {error}"))? {
        output if output.status.success() => Ok(()),
        output => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
    }
}

fn factor(text: &str) -> std::result::Result<f64, &'static str> {
    let factor = text.parse().ok().filter(|&factor| factor > 0.0 && factor <= 1.0);
    factor.ok_or("expected a number above 0 and up to 1")
}
