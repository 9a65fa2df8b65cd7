//! A short way for the usual send, since the SDKs make one call for each message.
//!
//! It spares the router, the codec's buffers and several boxes, which together cost more than
//! storing the message. It takes a send only from a client whose signature is verified, and only if
//! it has arrived whole, in one frame. All else goes the usual way, which so gives every transport error.

use std::convert::Infallible;
use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use braidmq_grpc::framing::{PREFIX_BYTES, prefix};
use bytes::Bytes;
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use prost::Message;
use tokio_stream::StreamExt;
use tonic::body::Body;
use tonic::codegen::http::header::CONTENT_TYPE;
use tonic::codegen::http::{HeaderMap, HeaderValue, Request, Response};
use tonic::codegen::{BoxFuture, Service, StdError};
use tonic::metadata::GRPC_CONTENT_TYPE;

use crate::caller::Caller;
use crate::producing;
use crate::sessions::Sessions;
use crate::v2::SendAnswer;

const SEND: &str = "/apache.rocketmq.v2.MessagingService/SendMessage";

/// Answers the usual send itself, and passes any other call to the service within.
#[derive(Clone)]
pub struct Shortcut<S> {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) usual: S,
}

type Answered = BoxFuture<Response<Body>, Infallible>;

impl<S, B> Shortcut<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<StdError>> + Send + 'static,
{
    fn pass_on(usual: &mut S, call: Request<Body>) -> Answered {
        let answer = usual.call(call);
        Box::pin(async { Ok(answer.await?.map(Body::new)) })
    }
}

impl<S, B> Service<Request<Body>> for Shortcut<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<StdError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Answered;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.usual.poll_ready(context)
    }

    fn call(&mut self, mut call: Request<Body>) -> Answered {
        let caller = (call.uri().path() == SEND).then(|| Caller::of(&call).ok()).flatten();
        let Some((session, now)) = caller.and_then(|caller| self.sessions.admitting(&caller))
        else {
            return Self::pass_on(&mut self.usual, call);
        };
        let Poll::Ready(Some(first)) = next_frame(call.body_mut()) else {
            return Self::pass_on(&mut self.usual, call);
        };
        let request = first.as_ref().ok().and_then(Frame::data_ref).and_then(whole_message);
        let second = match request.map(|request| (request, next_frame(call.body_mut()))) {
            Some((request, Poll::Ready(None))) => {
                let answer = producing::send(&session, &request, now);
                return Box::pin(async { Ok(respond(&answer.await)) });
            }
            Some((_, Poll::Ready(second))) => second,
            Some((_, Poll::Pending)) | None => None,
        };
        let taken = tokio_stream::iter([first].into_iter().chain(second));
        let call = call.map(|rest| Body::new(StreamBody::new(taken.chain(BodyStream::new(rest)))));
        Self::pass_on(&mut self.usual, call)
    }
}

/// What has arrived already. Whoever waits for more polls again, with a waker that works.
fn next_frame(body: &mut Body) -> Poll<Option<Result<Frame<Bytes>, tonic::Status>>> {
    http_body::Body::poll_frame(Pin::new(body), &mut Context::from_waker(Waker::noop()))
}

/// The message, if `data` is just one that is not compressed.
fn whole_message(data: &Bytes) -> Option<Bytes> {
    let (found, message) = data.split_first_chunk()?;
    (*found == prefix(message.len())).then(|| data.slice_ref(message))
}

fn respond(answer: &SendAnswer) -> Response<Body> {
    let length = answer.encoded_len();
    let mut data = Vec::with_capacity(PREFIX_BYTES + length);
    data.extend(prefix(length));
    answer.encode_raw(&mut data);
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(tonic::Status::GRPC_STATUS, HeaderValue::from_static("0"));
    let body = Full::new(Bytes::from(data)).with_trailers(ready(Some(Ok(trailers))));
    let mut response = Response::new(Body::new(body));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}
