//! The engine on its faulty disk, and the ways in which it stops and starts.

use std::sync::Arc;

use braidmq::engine::{Engine, Settings};
use braidmq::store::{FaultyDisk, Runner, StoreError};
use braidmq_model::Timestamp;
use fastrand::Rng;

pub struct Machine {
    pub disk: FaultyDisk,
    settings: Settings,
    engine: Option<Engine>,
    /// Whether the disk was told to fail. Otherwise no error is excused.
    sabotaged: bool,
}

impl Machine {
    pub fn new(seed: u64, settings: Settings) -> Self {
        Self { disk: FaultyDisk::new(seed), settings, engine: None, sabotaged: false }
    }

    pub fn engine(&mut self) -> &mut Engine {
        self.engine.as_mut().expect("a running engine")
    }

    pub fn is_sabotaged(&self) -> bool {
        self.sabotaged
    }

    /// Makes one of the next `calls` to the disk fail, and perhaps all after it.
    pub fn sabotage(&mut self, rng: &mut Rng, calls: u64) {
        self.sabotaged = true;
        match rng.bool() {
            true => self.disk.fail_from(rng.u64(..calls)),
            false => self.disk.fail_once(rng.u64(..calls)),
        }
    }

    /// Tells whether the engine can go on.
    pub fn turn(&mut self, now: Timestamp) -> bool {
        let result = self.engine().turn(now);
        self.excuse(result).is_some()
    }

    /// Tells whether the engine got to the end of it.
    pub fn shut_down(&mut self, now: Timestamp) -> bool {
        let result = self.engine().shut_down(now);
        self.excuse(result).is_some()
    }

    /// Ends the process, mostly with the power, and starts it. With `faults`, starts fail too.
    pub fn restart(&mut self, rng: &mut Rng, now: Timestamp, faults: bool) {
        self.engine = None;
        while self.engine.is_none() {
            match rng.u8(..4) {
                0 => self.disk.heal(),
                _ => self.disk.power_cut(),
            }
            self.sabotaged = false;
            if faults && rng.u8(..3) == 0 {
                self.sabotage(rng, 60);
            }
            let disk = Arc::new(self.disk.clone());
            let result = Engine::open(disk, Runner::Manual, self.settings.clone(), now);
            self.engine = self.excuse(result);
        }
    }

    fn excuse<T>(&self, result: Result<T, StoreError>) -> Option<T> {
        let excuse = |error: &StoreError| {
            assert!(self.sabotaged && !error.is_damage(), "the store failed: {error}");
        };
        result.inspect_err(excuse).ok()
    }
}
