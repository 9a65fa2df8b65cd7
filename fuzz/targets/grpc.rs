//! The body of a gRPC stream. The result is the same however it is cut, and is that of `tonic`.

use std::convert::Infallible;

use braidmq_grpc::framing::{Incoming, prefix};
use braidmq_grpc::protobuf::Frame;
use bytes::Bytes;
use fastrand::Rng;
use futures_util::{FutureExt, stream};
use http_body_util::StreamBody;
use tonic::Streaming;
use tonic::body::Body;
use tonic_prost::ProstDecoder;

use crate::pieces;

const LIMIT_BYTES: usize = 300;

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let lengths = (0..5).map(|_| rng.choice([0, 1, 9, LIMIT_BYTES]).unwrap());
    lengths.flat_map(|length| [&prefix(length)[..], &vec![1; length]].concat()).collect()
}

fn body<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Body {
    let part = |piece| Ok::<_, Infallible>(http_body::Frame::data(Bytes::copy_from_slice(piece)));
    Body::new(StreamBody::new(stream::iter(Vec::from_iter(pieces.into_iter().map(part)))))
}

/// The messages, and whether the stream ended well.
fn outcome<E>(mut next: impl FnMut() -> Option<Result<Option<Frame>, E>>) -> (Vec<Frame>, bool) {
    let mut messages = Vec::new();
    loop {
        match next().expect("all of the body is there") {
            Ok(Some(message)) => messages.push(message),
            end => return (messages, end.is_ok()),
        }
    }
}

fn ours(body: Body) -> (Vec<Frame>, bool) {
    let mut incoming = Incoming::new(body, LIMIT_BYTES);
    outcome(|| incoming.message().now_or_never())
}

pub fn check(input: &[u8]) {
    let (messages, ended_well) = ours(body([input]));
    assert_eq!(ours(body(pieces(input))), (messages.clone(), ended_well));
    let framed_bytes: usize = messages.iter().map(|it| prefix(0).len() + it.0.len()).sum();
    assert_eq!(ended_well, framed_bytes == input.len());

    let decoder = ProstDecoder::<Frame>::new(Default::default());
    let mut theirs = Streaming::new_request(decoder, body([input]), None, Some(LIMIT_BYTES));
    assert_eq!(outcome(|| theirs.message().now_or_never()).0, messages);
}
