//! How much memory the broker may use, and how much it does.

use std::sync::{Arc, Mutex};

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::engine::{MemoryBudget, MemoryGauge};

/// The part of the machine or its cgroup that is the default budget. The rest is for checkpoints,
/// bursts of traffic, and the system's buffers for sockets and files.
const DEFAULT_PERCENT: u64 = 60;

/// Reads the resident size of this process, which is what the system would kill it for.
#[derive(Debug)]
struct Resident {
    system: Mutex<System>,
    pid: Pid,
}

impl Resident {
    fn read<T>(&self, read: impl FnOnce(&Process) -> Option<T>) -> Option<T> {
        let mut system = self.system.lock().expect("no reader panics");
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[self.pid]), false, wanted);
        system.process(self.pid).and_then(read)
    }
}

impl MemoryGauge for Resident {
    fn used_bytes(&self) -> u64 {
        self.read(|process| Some(process.memory())).unwrap_or(0)
    }

    /// mimalloc returns freed pages only in the course of later work, of which a broker that is idle
    /// or holds its publishers back may have none.
    fn give_back(&self) {
        mimalloc::collect(true);
    }
}

/// A budget of `bytes`, or by default one that fits the machine and the process's cgroup. There is
/// none if the system does not tell what the process uses.
pub fn memory_budget(bytes: Option<u64>) -> Option<MemoryBudget> {
    let budget = find_budget(bytes);
    if budget.is_none() {
        tracing::warn!("the system does not tell how much memory is used, so there is no budget");
    }
    budget
}

fn find_budget(bytes: Option<u64>) -> Option<MemoryBudget> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let machine = system.total_memory();
    let gauge = Resident { system: Mutex::new(system), pid: sysinfo::get_current_pid().ok()? };
    let cgroup = gauge.read(|process| Some(process.cgroup_limits()))?;
    let whole = cgroup.map_or(machine, |limits| limits.total_memory.min(machine));
    let bytes = bytes.unwrap_or(whole / 100 * DEFAULT_PERCENT);
    (bytes > 0).then(|| MemoryBudget { bytes, gauge: Arc::new(gauge) })
}
