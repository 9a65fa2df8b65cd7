//! Bounds the memory of requests that have arrived in part, over all streams and calls.
//!
//! A request beyond the budget is refused rather than made to wait: its stream would use up the
//! window that it shares with the very streams that it waits for.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::time::Sleep;
use tonic::Status;

use crate::v1::{Error, ErrorKind};
use crate::wire::framing::PREFIX_BYTES;

const BUDGET_BYTES: usize = 256 << 20;
/// What any request may hold when the budget is spent, and what must arrive within [`STEP`].
const STEP_BYTES: usize = 16 << 10;
const STEP: Duration = Duration::from_secs(30);

/// The bytes that all unfinished requests hold. Its clones share them.
#[derive(Clone, Default)]
pub(super) struct Budget(Arc<AtomicUsize>);

impl Budget {
    pub(super) fn watch(&self, body: tonic::body::Body) -> tonic::body::Body {
        tonic::body::Body::new(Watched { body, share: self.share(), deadline: None })
    }

    fn share(&self) -> Share {
        Share { budget: self.clone(), held: 0, length: 0 }
    }
}

/// One stream's unfinished request.
struct Share {
    budget: Budget,
    /// How much of it has arrived, with its prefix.
    held: usize,
    /// Its length, once the prefix has arrived.
    length: u32,
}

impl Share {
    fn receive(&mut self, mut data: &[u8]) -> Result<(), Error> {
        let before = self.held;
        while let [first, ..] = *data {
            let taken = if self.held < PREFIX_BYTES {
                self.length = (self.length << 8) | u32::from(first);
                1
            } else {
                data.len().min(PREFIX_BYTES + self.length as usize - self.held)
            };
            (self.held, data) = (self.held + taken, &data[taken..]);
            if self.held == PREFIX_BYTES + self.length as usize {
                self.held = 0;
            }
        }
        self.budget.0.fetch_sub(before, Relaxed);
        let all = self.budget.0.fetch_add(self.held, Relaxed) + self.held;
        if all > BUDGET_BYTES && self.held > STEP_BYTES {
            let text = format!("unfinished requests take over {} MiB", BUDGET_BYTES >> 20);
            return Err(Error::new(ErrorKind::Limit, text));
        }
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.held, Relaxed);
    }
}

struct Watched {
    body: tonic::body::Body,
    share: Share,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl Body for Watched {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { body, share, deadline } = self.get_mut();
        let polled = Pin::new(body).poll_frame(context);
        if let Poll::Ready(Some(Ok(frame))) = &polled
            && let Some(data) = frame.data_ref()
        {
            let before = share.held;
            if let Err(error) = share.receive(data) {
                return Poll::Ready(Some(Err(error.into())));
            }
            if share.held < before + data.len() || share.held / STEP_BYTES > before / STEP_BYTES {
                *deadline = None;
            }
        } else if polled.is_pending() && share.held > 0 {
            let deadline = deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(STEP)));
            ready!(deadline.as_mut().poll(context));
            let text = format!("the rest of a request did not come within {STEP:?}");
            return Poll::Ready(Some(Err(Error::new(ErrorKind::Unavailable, text).into())));
        }
        polled
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::framing::prefix;

    #[test]
    fn only_the_unfinished_request_is_charged_however_the_stream_is_cut() {
        let (mut random, budget) = (fastrand::Rng::with_seed(1), Budget::default());
        let (mut stream, mut ends) = (Vec::new(), vec![0]);
        for _ in 0..500 {
            let length = *random.choice(&[0, 1, 4, 300]).unwrap();
            stream.extend([&prefix(length)[..], &vec![0xFF; length]].concat());
            ends.push(stream.len());
        }
        let (mut share, mut start) = (budget.share(), 0);
        while start < stream.len() {
            let end = stream.len().min(start + random.usize(..20));
            share.receive(&stream[start..end]).unwrap();
            let finished = ends.iter().rfind(|&&finished| finished <= end).unwrap();
            assert_eq!(budget.0.load(Relaxed), end - finished);
            start = end;
        }
    }

    #[test]
    fn a_spent_budget_refuses_large_requests_until_a_holder_goes() {
        let budget = Budget::default();
        let begin = |bytes: usize| {
            let mut share = budget.share();
            share.receive(&prefix(bytes + 1))?;
            share.receive(&vec![0; bytes]).map(|()| share)
        };
        let large = BUDGET_BYTES / 8 - PREFIX_BYTES;
        let mut holders: Vec<_> = (0..8).map(|_| begin(large).unwrap()).collect();
        assert!(begin(large).is_err_and(|error| error.retryable));
        assert!(begin(100).is_ok());
        holders.pop();
        assert!(begin(large).is_ok());
    }
}
