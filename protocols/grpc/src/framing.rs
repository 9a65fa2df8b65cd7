//! gRPC's messages in HTTP bodies: each is a flag, its length in four big-endian bytes, and itself.
//!
//! tonic's codec copies every message on its way in and on its way out, and keeps buffers as large
//! as the largest for as long as the stream lasts. Here a large message is sent as it is, and is
//! copied on arrival only if it comes in parts. An idle stream owns no buffer.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as _, Frame as Part};
use http_body_util::BodyExt;
use sync_wrapper::SyncWrapper;
use tokio_stream::{Stream, StreamExt};
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::header::{CONTENT_TYPE, TE};
use tonic::codegen::http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::protobuf::Frame;

/// The size of the flag and the length.
pub const PREFIX_BYTES: usize = 5;

/// Below this size, a copy costs less than an HTTP/2 frame for the prefix alone.
const COPIED_BYTES: usize = 16 << 10;

/// What precedes a message of `length` bytes that is not compressed.
pub fn prefix(length: usize) -> [u8; PREFIX_BYTES] {
    let [a, b, c, d] = u32::try_from(length).expect("a message is below 4 GiB").to_be_bytes();
    [0, a, b, c, d]
}

/// The answer to a streaming call. The first error among `messages` ends it.
pub fn respond(
    messages: impl Stream<Item = Result<Frame, Status>> + Unpin + Send + 'static,
) -> Response<Body> {
    let body = Outgoing { messages: Some(messages), rest: None, has_trailers: true };
    let mut response = Response::new(Body::new(body));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response.headers_mut().insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    response
}

/// Makes a streaming call, whose responses may each take `limit_bytes`.
pub async fn call(
    mut channel: Channel,
    path: &'static str,
    call: tonic::Request<impl Stream<Item = Frame> + Unpin + Send + 'static>,
    limit_bytes: usize,
) -> Result<Incoming, Status> {
    let (metadata, _, messages) = call.into_parts();
    let body = Outgoing { messages: Some(messages.map(Ok)), rest: None, has_trailers: false };
    let mut request = Request::new(Body::new(body));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = Uri::from_static(path);
    *request.headers_mut() = metadata.into_headers();
    request.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    request.headers_mut().insert(TE, HeaderValue::from_static("trailers"));

    let broken = |error: tonic::transport::Error| Status::from_error(error.into());
    poll_fn(|context| channel.poll_ready(context)).await.map_err(broken)?;
    let response = channel.call(request).await.map_err(broken)?;
    check_status(response.headers())?;
    if !response.status().is_success() {
        // A proxy's answer, by gRPC's table of HTTP's statuses.
        let code = match response.status().as_u16() {
            400 => Code::Internal,
            401 => Code::Unauthenticated,
            403 => Code::PermissionDenied,
            404 => Code::Unimplemented,
            429 | 502..=504 => Code::Unavailable,
            _ => Code::Unknown,
        };
        return Err(Status::new(code, format!("the answer is HTTP's {}", response.status())));
    }
    Ok(Incoming::new(response.into_body(), limit_bytes))
}

/// Makes an answer safe for a client that tonic has generated.
pub fn without_details(mut response: Response<Body>) -> Response<Body> {
    remove_details(response.headers_mut());
    response.map(|body| {
        Body::new(body.map_frame(|mut part| {
            part.trailers_mut().map(remove_details);
            part
        }))
    })
}

/// Nothing here uses a status's details, and tonic panics if they are not base64.
fn remove_details(headers: &mut HeaderMap) {
    headers.remove(Status::GRPC_STATUS_DETAILS);
}

fn check_status(headers: &HeaderMap) -> Result<(), Status> {
    let mut headers = headers.clone();
    remove_details(&mut headers);
    Status::from_header_map(&headers).filter(|status| status.code() != Code::Ok).map_or(Ok(()), Err)
}

/// The messages of a request or a response.
#[derive(Debug)]
pub struct Incoming {
    body: SyncWrapper<Body>,
    limit_bytes: usize,
    /// What is left of the body's latest part.
    data: Bytes,
    /// The start of a prefix or a message that spans parts.
    gathered: Vec<u8>,
    /// The length of the message that is arriving, once its prefix has.
    length: Option<usize>,
}

impl Incoming {
    /// The messages in `body`, which may each take `limit_bytes`.
    pub fn new(body: Body, limit_bytes: usize) -> Self {
        let (data, gathered, length) = Default::default();
        Self { body: SyncWrapper::new(body), limit_bytes, data, gathered, length }
    }

    /// The next message, or `None` after the last. Safe to cancel.
    pub async fn message(&mut self) -> Result<Option<Frame>, Status> {
        loop {
            if let Some(message) = self.arrived()? {
                return Ok(Some(Frame(message)));
            }
            let part = poll_fn(|context| Pin::new(self.body.get_mut()).poll_frame(context)).await;
            match part.transpose()?.map(Part::into_data) {
                Some(Ok(data)) => self.data = data,
                Some(Err(other)) => other.trailers_ref().map_or(Ok(()), check_status)?,
                None if self.length.is_none() && self.gathered.is_empty() => return Ok(None),
                None => return Err(Status::internal("the stream ended within a message")),
            }
        }
    }

    fn arrived(&mut self) -> Result<Option<Bytes>, Status> {
        let length = match self.length {
            Some(length) => length,
            None => match self.take(PREFIX_BYTES) {
                Some(prefix) => self.length_in(&prefix)?,
                None => return Ok(None),
            },
        };
        let message = self.take(length);
        self.length = message.is_none().then_some(length);
        Ok(message)
    }

    fn length_in(&self, prefix: &[u8]) -> Result<usize, Status> {
        let &[0, a, b, c, d] = prefix else {
            return Err(Status::unimplemented("a gRPC message must not be compressed"));
        };
        let (length, limit) = (u32::from_be_bytes([a, b, c, d]) as usize, self.limit_bytes);
        if length > limit {
            let text = format!("a gRPC message takes {length} bytes, and the limit is {limit}");
            return Err(Status::out_of_range(text));
        }
        Ok(length)
    }

    /// The next `count` bytes, once all of them have come.
    fn take(&mut self, count: usize) -> Option<Bytes> {
        if self.gathered.is_empty() && self.data.len() >= count {
            return Some(self.data.split_to(count));
        }
        if !self.data.is_empty() {
            let missing = count - self.gathered.len();
            self.gathered.reserve_exact(missing);
            self.gathered.extend_from_slice(&self.data.split_to(missing.min(self.data.len())));
        }
        (self.gathered.len() == count).then(|| mem::take(&mut self.gathered).into())
    }
}

struct Outgoing<S> {
    /// `None` once they have ended.
    messages: Option<S>,
    /// A message whose prefix has gone ahead.
    rest: Option<Bytes>,
    has_trailers: bool,
}

impl<S: Stream<Item = Result<Frame, Status>> + Unpin> http_body::Body for Outgoing<S> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Part<Bytes>, Status>>> {
        let this = self.get_mut();
        let data = |bytes| Poll::Ready(Some(Ok(Part::data(bytes))));
        if let Some(message) = this.rest.take() {
            return data(message);
        }
        let Some(messages) = &mut this.messages else { return Poll::Ready(None) };
        let status = match ready!(Pin::new(messages).poll_next(context)) {
            Some(Ok(Frame(message))) if message.len() < COPIED_BYTES => {
                return data([&prefix(message.len())[..], &message].concat().into());
            }
            Some(Ok(Frame(message))) => {
                return data(Bytes::copy_from_slice(&prefix(this.rest.insert(message).len())));
            }
            Some(Err(status)) => status,
            None => Status::ok(""),
        };
        this.messages = None;
        Poll::Ready(this.has_trailers.then(|| {
            let mut trailers = HeaderMap::new();
            status.add_header(&mut trailers).map(|()| Part::trailers(trailers))
        }))
    }
}
