//! Runs the `braidmq` binary on a loopback host of its own, with its data in a temporary folder.

pub mod mqtt;

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

/// How long a test waits for something that must happen. It is no measure of speed.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How long a whole test may take before it counts as hung.
pub const WHOLE_TEST: Duration = Duration::from_secs(300);

/// A running broker, which is killed when this is dropped. Its log goes to the test's output.
pub struct Broker {
    /// The MQTT listener.
    pub mqtt: SocketAddr,
    /// The AMQP listener.
    pub amqp: SocketAddr,
    /// The gRPC listener.
    pub native: SocketAddr,
    /// The HTTP listener.
    pub http: SocketAddr,
    /// What a restart gives to `braidmq serve`.
    pub arguments: Vec<String>,
    process: Process,
    folder: TempDir,
}

impl Broker {
    /// Starts a broker with the default settings, and waits until it is ready.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a broker that waits for no sync, for a test whose steps must beat a timer of the
    /// broker's. On a busy disk one sync can take seconds.
    pub fn start_unsynced() -> Self {
        Self::start_with(&["--durability", "async"])
    }

    /// Starts a broker with more arguments for `braidmq serve`.
    pub fn start_with(arguments: &[&str]) -> Self {
        Self::launch(arguments, |command| command)
    }

    /// Like [`start_with`](Self::start_with), but `wrap` may change or replace the command.
    /// A restart uses the plain command.
    pub fn launch(arguments: &[&str], wrap: impl FnOnce(Command) -> Command) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.to_owned()).collect();
        let process = Process::start(wrap(serve_command(&folder.path().join("data"), &arguments)));
        let [mqtt, amqp, native, http] = process.usual_addresses();
        Self { mqtt, amqp, native, http, process, arguments, folder }
    }

    /// Starts the broker again on the same data, after [`stop`](Self::stop) if it still runs.
    /// Its addresses change.
    pub fn restart(&mut self) {
        if self.is_running() {
            self.stop();
        }
        self.process = Process::start(serve_command(&self.data_dir(), &self.arguments));
        [self.mqtt, self.amqp, self.native, self.http] = self.process.usual_addresses();
    }

    /// Ends the broker with SIGKILL.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
    }

    /// Ends the broker with SIGTERM, and asserts that it exits with 0.
    pub fn stop(&mut self) {
        let status = self.signal(Signal::TERM);
        assert!(status.success(), "the broker ended with {status}");
    }

    /// Sends a signal, and waits for the broker to exit.
    pub fn signal(&mut self, signal: Signal) -> ExitStatus {
        self.notify(signal);
        wait_until("the broker exits", || !self.is_running());
        self.process.child.wait().unwrap()
    }

    /// Sends a signal. After SIGSTOP it waits until every thread has stopped.
    pub fn notify(&mut self, signal: Signal) {
        assert!(self.is_running(), "the broker had ended already");
        let pid = Pid::from_child(&self.process.child);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            let until = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(pid), until).unwrap();
        }
    }

    /// Whether the process is alive.
    pub fn is_running(&mut self) -> bool {
        self.process.child.try_wait().unwrap().is_none()
    }

    /// The id of the process.
    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// The address of any listener, by the name of its flag: `mqtt-ws`.
    pub fn address(&self, listener: &str) -> SocketAddr {
        self.process.addresses[listener]
    }

    /// The URL for AMQP clients.
    pub fn amqp_url(&self) -> String {
        format!("amqp://guest:guest@{}/%2f", self.amqp)
    }

    /// The password of the user `admin`, which a broker that others can reach makes for itself.
    pub fn admin_password(&self) -> String {
        std::fs::read_to_string(self.data_dir().join("admin-password")).unwrap().trim().to_owned()
    }

    /// What it has logged since its last start, as far as that has been read.
    pub fn log(&self) -> String {
        self.process.log.lock().unwrap().clone()
    }

    /// Waits until the log has `words`.
    pub fn wait_for_log(&self, words: &str) {
        wait_until(&format!("the log has {words:?}"), || self.log().contains(words));
    }

    /// The data folder.
    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }
}

const USUAL_LISTENERS: [&str; 4] = ["mqtt", "amqp", "native", "http"];

/// The binary.
pub fn braidmq() -> Command {
    Command::new(env!("CARGO_BIN_EXE_braidmq"))
}

/// What a command has printed, followed by its complaint if it has failed.
pub fn outcome(output: Output) -> Result<String, String> {
    let [out, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if output.status.success() { Ok(out) } else { Err(out + &error) }
}

/// Any port of a loopback host that no other test has. So a client that goes on dialling a dead
/// broker reaches no other, and nobody takes a port that a broker has given up.
pub fn unused_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    // Only Linux has more than one loopback host.
    if cfg!(not(target_os = "linux")) {
        return (Ipv4Addr::LOCALHOST, 0).into();
    }
    let [high, low] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    ([127, (std::process::id() % 254) as u8 + 1, high, low], 0).into()
}

/// `braidmq serve`, with a free port for each usual listener that `arguments` does not place.
pub fn serve_command(data_dir: &Path, arguments: &[impl AsRef<str>]) -> Command {
    let arguments: Vec<_> = arguments.iter().map(AsRef::as_ref).collect();
    let (mut command, address) = (braidmq(), unused_address().to_string());
    command.arg("serve").arg("--data-dir").arg(data_dir).args(&arguments);
    for flag in USUAL_LISTENERS.map(|listener| format!("--{listener}")) {
        if !arguments.contains(&flag.as_str()) {
            command.args([&flag, &address]);
        }
    }
    command
}

/// Waits for `condition`, and fails the test if it does not come within [`PATIENCE`].
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A broker's process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    /// Its listeners, by the names of their flags.
    pub addresses: HashMap<String, SocketAddr>,
    log: Arc<Mutex<String>>,
}

impl Process {
    /// Waits until the broker is ready, whatever listeners it has.
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let mut process = Self { child, addresses: HashMap::new(), log: Arc::default() };
        let (log, id) = (process.log.clone(), process.child.id());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        std::thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                eprintln!("broker {id}: {line}");
                log.lock().unwrap().push_str(&(line + "\n"));
            }
        });
        loop {
            let line = lines.recv_timeout(PATIENCE).expect("the broker starts");
            if line == "ready" {
                return process;
            }
            let (listener, address) = line.split_once(" listening on ").expect("a listener's line");
            process.addresses.insert(listener.to_owned(), address.parse().unwrap());
        }
    }

    fn usual_addresses(&self) -> [SocketAddr; 4] {
        USUAL_LISTENERS.map(|listener| self.addresses[listener])
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
