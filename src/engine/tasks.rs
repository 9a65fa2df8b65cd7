//! Work that no command waits for: deliveries, expiry, timers and look-ups.
//!
//! A task looks at the state and does what it can, within a slice. Running one needlessly is
//! harmless, so its id may be stale. A task that meets a message that is not in memory asks the
//! store for it and for those that follow, and runs again when they have come.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::state::{GroupId, QueueId, Role, SessionId, TopicId, VhostId};
use super::{Core, Stored};
use crate::store::{Location, Log};

const LOADS: usize = 32;
const READ_AHEAD_MESSAGES: usize = 8192;
/// Fewer if all are to be delivered, since they then go out in one turn, while other clients wait.
const DELIVERED_MESSAGES: usize = 2048;
const READ_AHEAD_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Session(SessionId),
    Group(GroupId),
    Timers(VhostId),
    /// Holds a subscription's backlog to its limit.
    Backlog(QueueId),
    Retention(TopicId),
    Errand(u64),
    /// Carries changes of policy on.
    Sweep,
    /// Follows a load that nothing waits for yet.
    Nothing,
}

/// Keeps a task from being queued twice, or from running while it waits for the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    Idle,
    Runnable,
    Loading,
}

#[derive(Default)]
pub struct Tasks {
    runnable: VecDeque<Task>,
    /// Those that have used their slice in this turn.
    postponed: Vec<Task>,
    loading: HashMap<u64, Task>,
    waiting_loads: VecDeque<(Task, Vec<Location>)>,
    last_token: u64,
    loaded: Vec<u64>,
}

impl Tasks {
    pub fn is_waiting(&self) -> bool {
        !self.runnable.is_empty() || !self.postponed.is_empty()
    }
}

/// A miss searches all that is loaded, so the messages that follow one are read with no look.
const PRESUMED_COLD: u8 = 31;

/// The messages for one load.
#[derive(Default)]
pub struct ReadAhead {
    cold: Vec<Location>,
    /// How many more are taken to be cold with no look.
    presumed_cold: u8,
    messages: usize,
    bytes: usize,
    is_delivered: bool,
}

impl ReadAhead {
    /// For messages that are all sent to a client as soon as they have come.
    pub fn for_delivery() -> Self {
        Self { is_delivered: true, ..Self::default() }
    }

    /// Adds a message that will be needed, and tells whether there is room for more.
    pub fn add(&mut self, log: &Log, message: Location, overlay: Location) -> bool {
        let parts = [message, overlay].into_iter().filter(|part| part.length > 0);
        if self.presumed_cold > 0 {
            self.presumed_cold -= 1;
            self.cold.extend(parts);
        } else if parts.clone().any(|part| log.view(part).is_none()) {
            self.presumed_cold = PRESUMED_COLD;
            self.cold.extend(parts);
        }
        self.messages += 1;
        self.bytes += (message.length + overlay.length) as usize;
        let most = if self.is_delivered { DELIVERED_MESSAGES } else { READ_AHEAD_MESSAGES };
        self.messages < most && self.bytes < READ_AHEAD_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.cold.is_empty()
    }
}

impl Core {
    #[inline]
    fn activity(&mut self, task: Task) -> Option<&mut Activity> {
        match task {
            Task::Session(id) => {
                Some(&mut self.state.sessions.get_mut(id)?.link.as_mut()?.activity)
            }
            Task::Group(id) => Some(&mut self.state.groups.get_mut(id)?.live.activity),
            Task::Timers(id) => Some(&mut self.state.vhosts.get_mut(id)?.timers.activity),
            Task::Backlog(_)
            | Task::Retention(_)
            | Task::Errand(_)
            | Task::Sweep
            | Task::Nothing => None,
        }
    }

    /// Changes a task's activity if it is `from`. A task that keeps none always changes.
    #[inline]
    fn shift(&mut self, task: Task, from: Activity, to: Activity) -> bool {
        self.activity(task).is_none_or(|activity| {
            let shifts = *activity == from;
            if shifts {
                *activity = to;
            }
            shifts
        })
    }

    #[inline]
    pub fn wake(&mut self, task: Task) {
        if self.shift(task, Activity::Idle, Activity::Runnable) {
            self.tasks.runnable.push_back(task);
        }
    }

    #[inline]
    pub fn wake_group(&mut self, id: GroupId) {
        self.wake(Task::Group(id));
    }

    /// Runs a task again in the next turn.
    pub fn postpone(&mut self, task: Task) {
        if self.shift(task, Activity::Idle, Activity::Runnable) {
            self.tasks.postponed.push(task);
        }
    }

    /// Runs a task again once the messages are in memory.
    pub fn load(&mut self, task: Task, wanted: ReadAhead) {
        if let Some(activity) = self.activity(task)
            && std::mem::replace(activity, Activity::Loading) == Activity::Loading
        {
            return;
        }
        self.tasks.waiting_loads.push_back((task, wanted.cold));
        self.start_loads();
    }

    fn start_loads(&mut self) {
        let tasks = &mut self.tasks;
        while tasks.loading.len() < LOADS
            && let Some((task, locations)) = tasks.waiting_loads.pop_front()
        {
            tasks.last_token += 1;
            tasks.loading.insert(tasks.last_token, task);
            self.store.log.load(locations, tasks.last_token);
        }
    }

    pub fn poll_store(&mut self) -> Stored {
        self.store.poll(&mut self.tasks.loaded)?;
        self.outbox.release(self.store.log.committed());
        while let Some(token) = self.tasks.loaded.pop() {
            let task = self.tasks.loading.remove(&token).expect("a load that was asked for");
            // First in line: the store may drop the messages again at its next poll.
            if self.shift(task, Activity::Loading, Activity::Runnable) {
                self.tasks.runnable.push_front(task);
            }
        }
        self.start_loads();
        Ok(())
    }

    pub fn resume_tasks(&mut self) -> Stored {
        let tasks = &mut self.tasks;
        tasks.runnable.extend(tasks.postponed.drain(..));
        self.run_tasks()
    }

    pub fn run_tasks(&mut self) -> Stored {
        loop {
            self.flush_direct();
            self.flush_settles()?;
            // A session merges its queues by age, so it must know of all that have grown.
            while let Some(queue) = self.state.grown.pop() {
                self.announce_growth(queue)?;
            }
            if !self.runs_tasks() {
                return Ok(());
            }
            let Some(task) = self.tasks.runnable.pop_front() else { return Ok(()) };
            if !self.shift(task, Activity::Runnable, Activity::Idle) {
                continue;
            }
            match task {
                Task::Session(id) => self.serve_session(id)?,
                Task::Group(id) => self.serve_group(id)?,
                Task::Timers(id) => self.fire_timers(id)?,
                Task::Backlog(id) => self.limit_backlog(id)?,
                Task::Retention(id) => self.apply_retention(id)?,
                Task::Errand(id) => self.resume_errand(id)?,
                Task::Sweep => self.sweep_slice()?,
                Task::Nothing => {}
            }
        }
    }

    /// Wakes the readers of a queue that has new entries.
    fn announce_growth(&mut self, id: QueueId) -> Stored {
        let Some(queue) = self.state.queues.get_mut(id) else { return Ok(()) };
        queue.grown = false;
        let topic = queue.topic;
        match &self.state.topics[topic].role {
            Role::Filter(filter) => {
                match filter.share {
                    Some(group) => self.wake_group(group),
                    None => self.alert_watchers(id)?,
                }
                if self.settings.largest_subscription_backlog.is_some() {
                    self.wake(Task::Backlog(id));
                }
            }
            Role::Work(work) => self.wake_group(work.group),
            Role::Stream(stream) => {
                for group in stream.all_groups() {
                    if !self.state.groups[group].live.ready.is_empty() {
                        self.wake_group(group);
                    }
                }
                self.watch_retention(topic);
            }
        }
        Ok(())
    }
}
