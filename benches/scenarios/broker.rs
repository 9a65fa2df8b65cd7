//! The broker under measurement, and what Linux tells of its process and its folder.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use braidmq::cli::bench::Result;
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

use crate::setup::Setup;

/// The unit of times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub struct Broker<'a> {
    /// The name of each listener, and its address.
    pub listeners: Vec<(String, String)>,
    /// Starts the names of all that a scenario makes, since a running broker may have others.
    pub name: String,
    /// The address of its HTTP listener.
    pub http: String,
    /// What every load needs to get in.
    pub load_flags: Vec<String>,
    pub setup: &'a Setup,
    flags: Vec<String>,
    cores: &'a str,
    process: Option<Process>,
    /// The process of a broker that others have started, if the flags name it.
    others_pid: Option<u32>,
    folder: TempDir,
}

/// A child that ends when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn processor_time(&self) -> Result<Duration> {
        processor_time(self.0.id())
    }
}

fn processor_time(pid: u32) -> Result<Duration> {
    Ok(name_and_time(&fs::read_to_string(format!("/proc/{pid}/stat"))?)?.1)
}

/// The name and the processor time of each thread of a process.
pub fn thread_times(pid: u32) -> Result<Vec<(String, Duration)>> {
    // A thread may end between the listing and the look at it.
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
    stats.map(|stat| name_and_time(&stat)).collect()
}

fn name_and_time(stat: &str) -> Result<(String, Duration)> {
    // `utime` and `stime` are fields 14 and 15, and the name is field 2.
    let parts = stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')'));
    let (name, rest) = parts.ok_or("no name in stat")?;
    let ticks = rest.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
    Ok((name.into(), TICK * ticks.sum::<std::result::Result<u32, _>>()?))
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl<'a> Broker<'a> {
    /// A new broker with an empty folder, or else the running one that the flags name.
    pub fn start(setup: &'a Setup) -> Result<Self> {
        Self::start_with(setup, &[])
    }

    /// The same, with more flags for a new one.
    pub fn start_with(setup: &'a Setup, flags: &[&str]) -> Result<Self> {
        let mut broker = Self::named_by_flags(setup)?;
        broker.flags = flags.iter().map(|&flag| flag.into()).collect();
        if setup.starts_broker() {
            broker.launch()?;
        }
        Ok(broker)
    }

    /// A new broker whatever the flags name, on the cores of the load, with the names of `first`.
    pub fn start_beside_load(setup: &'a Setup, first: &Self) -> Result<Self> {
        let (name, cores) = (first.name.clone(), setup.load_cores.as_str());
        let mut broker = Self { name, cores, ..Self::named_by_flags(setup)? };
        broker.launch()?;
        Ok(broker)
    }

    /// The second running broker that the flags name, with the names of `first`.
    pub fn far(setup: &'a Setup, first: &Self) -> Result<Self> {
        Ok(Self {
            listeners: vec![("amqp".into(), setup.far_amqp.clone().ok_or("no --far-amqp")?)],
            name: first.name.clone(),
            http: String::new(),
            others_pid: setup.pids.get(1).copied(),
            ..Self::named_by_flags(setup)?
        })
    }

    fn named_by_flags(setup: &'a Setup) -> Result<Self> {
        let given = [("mqtt", &setup.mqtt), ("amqp", &setup.amqp)];
        let given = given.into_iter().filter_map(|(name, at)| Some((name.into(), at.clone()?)));
        let folder = tempfile::tempdir_in(&setup.scratch)
            .map_err(|error| format!("cannot make a data folder: {error}"))?;
        let name = format!("bench-{:06x}", fastrand::u32(..1 << 24));
        Ok(Self {
            listeners: given.collect(),
            name,
            http: setup.http.clone().unwrap_or_default(),
            load_flags: Vec::new(),
            setup,
            flags: Vec::new(),
            cores: &setup.broker_cores,
            process: None,
            others_pid: setup.pids.first().copied(),
            folder,
        })
    }

    /// Whether this program has started it.
    pub fn is_own(&self) -> bool {
        self.process.is_some()
    }

    /// The address of one of its listeners.
    pub fn listener(&self, name: &str) -> Result<&str> {
        let found = self.listeners.iter().find(|it| it.0 == name);
        Ok(&found.ok_or(format!("the broker has no {name} listener"))?.1)
    }

    /// Ends the broker with SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Ends the broker with SIGKILL, takes its files out of the page cache, and starts it again.
    /// Returns how long the start took.
    pub fn crash(&mut self) -> Result<Duration> {
        self.kill();
        for path in self.files()? {
            let file = File::open(path)?;
            // Dirty pages would stay.
            file.sync_data()?;
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
        let began = Instant::now();
        self.launch()?;
        Ok(began.elapsed())
    }

    fn launch(&mut self) -> Result {
        let mut command = Command::new("taskset");
        command.args(["-c", self.cores]).arg(&self.setup.binary);
        command.args(["serve", "--log-level", "warn", "--data-dir"]).arg(self.folder.path());
        command
            .args(["mqtt", "amqp", "native", "http"].map(|name| format!("--{name}=127.0.0.1:0")));
        command.args(&self.flags);
        let Process(child) = self.process.insert(Process(command.stdout(Stdio::piped()).spawn()?));
        self.listeners.clear();
        for line in BufReader::new(child.stdout.take().expect("it is piped")).lines() {
            match line?.split_once(" listening on ") {
                Some(("http", address)) => self.http = address.into(),
                Some((name, _)) if name.ends_with("-tls") => {}
                Some((name, address)) => self.listeners.push((name.into(), address.into())),
                None => return Ok(()),
            }
        }
        Err("the broker did not start".into())
    }

    /// Its resident memory that no file backs: the heap with the allocator's slack, and stacks.
    pub fn heap_bytes(&self) -> Result<u64> {
        self.status_bytes("RssAnon:")
    }

    /// All of its resident memory.
    pub fn resident_bytes(&self) -> Result<u64> {
        self.status_bytes("VmRSS:")
    }

    fn status_bytes(&self, label: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()?))?;
        let line = status.lines().find_map(|line| line.strip_prefix(label));
        Ok(line.ok_or(format!("no {label}"))?.trim_end_matches("kB").trim().parse::<u64>()? << 10)
    }

    /// How many files and sockets it has open.
    pub fn descriptors(&self) -> Result<u64> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.pid()?))?.count() as u64)
    }

    /// The processor time that all its threads have used, the kernel's part included.
    pub fn processor_time(&self) -> Result<Duration> {
        processor_time(self.pid()?)
    }

    /// The room that its files take on the disk.
    pub fn folder_bytes(&self) -> Result<u64> {
        // A file may go between the listing and the look at it.
        let files = self.files()?.into_iter().filter_map(|path| path.metadata().ok());
        Ok(files.map(|file| file.blocks() * 512).sum())
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let paths = fs::read_dir(self.folder.path())?.map(|entry| Ok(entry?.path()));
        paths.filter(|path| !path.as_ref().is_ok_and(|path: &PathBuf| path.is_dir())).collect()
    }

    pub fn pid(&self) -> Result<u32> {
        let own = self.process.as_ref().map(|Process(child)| child.id());
        Ok(own.or(self.others_pid).ok_or("the broker was started by others")?)
    }
}
