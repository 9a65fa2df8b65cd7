//! What a member has to tell the broker. It gathers until the transport asks for it, with
//! neighbouring leases merged into runs.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use braidmq_native::limits::BATCH_ENTRIES;
use braidmq_native::v1::{ConsumeRequest, Extension, Join, Leases};
use braidmq_native::wire::Frame;
use tokio_stream::Stream;

#[derive(Debug)]
pub(super) struct Settlements {
    pub(super) join: Join,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    unsent: VecDeque<ConsumeRequest>,
    last_barrier: u64,
    /// The first barrier that follows all settlements so far.
    needed_barrier: u64,
    ended: bool,
    waker: Option<Waker>,
}

impl State {
    /// The request that takes the next entry.
    #[inline]
    fn open(&mut self) -> &mut ConsumeRequest {
        self.wake();
        let entries = |request: &ConsumeRequest| {
            let ConsumeRequest { extend, retry, reject, acknowledge, .. } = request;
            extend.len() + retry.len() + reject.len() + acknowledge.len()
        };
        if self.unsent.back().is_none_or(|request| entries(request) >= BATCH_ENTRIES) {
            self.unsent.push_back(ConsumeRequest::default());
        }
        self.unsent.back_mut().expect("there is a request")
    }

    #[inline]
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Settlements {
    pub(super) fn new(join: Join, prefetch: u32) -> Self {
        let first = ConsumeRequest { join: Some(join.clone()), prefetch, ..Default::default() };
        Self { join, state: Mutex::new(State { unsent: [first].into(), ..State::default() }) }
    }

    #[inline]
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the settlements panics")
    }

    #[inline]
    pub(super) fn settle(&self, lease: u64, verdict: fn(&mut ConsumeRequest) -> &mut Vec<Leases>) {
        let mut state = self.state();
        state.needed_barrier = state.last_barrier + 1;
        let runs = verdict(state.open());
        match runs.last_mut() {
            Some(run) if run.last + 1 == lease => run.last = lease,
            _ => runs.push(Leases { first: lease, last: lease }),
        }
    }

    pub(super) fn extend(&self, extension: Extension) {
        let mut state = self.state();
        if !state.ended {
            state.open().extend.push(extension);
        }
    }

    /// Asks for a barrier after all that is here, and returns its number.
    pub(super) fn raise_barrier(&self) -> u64 {
        let mut state = self.state();
        let barrier = state.last_barrier + 1;
        (state.last_barrier, state.open().barrier) = (barrier, barrier);
        barrier
    }

    /// Whether anything was settled after `barrier` was raised.
    pub(super) fn is_ahead_of(&self, barrier: u64) -> bool {
        self.state().needed_barrier > barrier
    }

    /// Ends the client's side of the stream, after what is here.
    pub(super) fn end(&self) {
        let mut state = self.state();
        state.ended = true;
        state.wake();
    }
}

/// The requests of one stream.
pub(super) struct Requests(pub(super) Arc<Settlements>);

impl Stream for Requests {
    type Item = Frame;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Frame>> {
        let mut state = self.0.state();
        match state.unsent.pop_front() {
            Some(request) => Poll::Ready(Some(Frame::of(&request))),
            None if state.ended => Poll::Ready(None),
            None => {
                state.waker = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }
}
