//! How one task learns which of its many sockets woke it.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Wake, Waker};

/// The slots whose wakers have fired. A slot may appear twice, or after its connection has gone.
#[derive(Default)]
pub struct ReadyList(Mutex<State>);

#[derive(Default)]
struct State {
    slots: Vec<usize>,
    task: Option<Waker>,
}

impl ReadyList {
    /// A waker that puts `slot` on the list.
    pub fn waker(self: &Arc<Self>, slot: usize) -> Waker {
        Arc::new(SlotWaker { list: self.clone(), slot }).into()
    }

    /// Swaps the list with the empty `slots`. The next slot to come wakes `task`.
    pub fn take(&self, slots: &mut Vec<usize>, task: &Waker) {
        let mut state = self.lock();
        std::mem::swap(&mut state.slots, slots);
        state.task.get_or_insert_with(|| task.clone());
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder of the ready list panics")
    }
}

struct SlotWaker {
    list: Arc<ReadyList>,
    slot: usize,
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        let mut state = self.list.lock();
        state.slots.push(self.slot);
        if let Some(task) = state.task.take() {
            task.wake();
        }
    }
}

/// Wakes `waker` once the runtime has asked the system about all other sockets.
///
/// Unlike awaiting `yield_now`, this is not cut short when the engine wakes the same task.
pub fn wake_after_io(waker: &Waker) {
    let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(waker));
}
