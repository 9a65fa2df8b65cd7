//! gRPC's messages, into and out of HTTP bodies.

use std::convert::Infallible;

use braidmq_grpc::framing::{Incoming, prefix, respond, without_details};
use braidmq_grpc::protobuf::Frame;
use bytes::Bytes;
use http_body::Frame as Part;
use http_body_util::{BodyExt, StreamBody};
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, HeaderValue, Response};
use tonic::{Code, Status};

fn incoming(parts: Vec<Bytes>, limit_bytes: usize) -> Incoming {
    let parts = parts.into_iter().map(|data| Ok::<_, Infallible>(Part::data(data)));
    Incoming::new(Body::new(StreamBody::new(tokio_stream::iter(parts))), limit_bytes)
}

#[tokio::test]
async fn messages_come_whole_however_the_body_is_cut() {
    let mut random = fastrand::Rng::with_seed(1);
    let messages: Vec<_> =
        (0..=255).map(|byte| vec![byte; *random.choice(&[0, 1, 4, 300]).unwrap()]).collect();
    let framed = messages.iter().flat_map(|it| [&prefix(it.len())[..], it].concat());
    let (mut all, mut parts) = (Bytes::from_iter(framed), Vec::new());
    while !all.is_empty() {
        parts.push(all.split_to(random.usize(..20).min(all.len())));
    }
    let mut incoming = incoming(parts, 300);
    for message in messages {
        assert_eq!(incoming.message().await.unwrap(), Some(Frame(message.into())));
    }
    assert_eq!(incoming.message().await.unwrap(), None);
}

#[tokio::test]
async fn a_message_that_is_compressed_too_large_or_cut_short_is_an_error() {
    for (data, code) in [
        (&[1, 0, 0, 0, 0][..], Code::Unimplemented),
        (&[0, 0, 0, 0, 9], Code::OutOfRange),
        (&[0, 0, 0], Code::Internal),
        (&[0, 0, 0, 0, 8], Code::Internal),
    ] {
        let outcome = incoming(vec![Bytes::copy_from_slice(data)], 8).message().await;
        assert_eq!(outcome.unwrap_err().code(), code);
    }
}

#[tokio::test]
async fn a_large_message_passes_without_a_copy_and_before_the_status() {
    let large = Bytes::from(vec![7; 1 << 20]);
    let messages = [Ok(Frame(large.clone())), Err(Status::aborted("taken"))];
    let body = respond(tokio_stream::iter(messages)).into_body();
    let mut incoming = Incoming::new(body, large.len());
    assert_eq!(incoming.message().await.unwrap().unwrap().0.as_ptr(), large.as_ptr());
    assert_eq!(incoming.message().await.unwrap_err().message(), "taken");
}

#[tokio::test]
async fn a_malformed_trailer_is_at_worst_an_error() {
    for name in ["grpc-status", "grpc-message", "grpc-status-details-bin"] {
        for value in [&b"!"[..], b"", b"%", b"%ff", b"\xff", b"99999999999"] {
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", HeaderValue::from_static("10"));
            trailers.insert(name, HeaderValue::from_bytes(value).unwrap());
            let parts = [Ok::<_, Infallible>(Part::<Bytes>::trailers(trailers))];
            let body = Body::new(StreamBody::new(tokio_stream::iter(parts)));
            assert!(Incoming::new(body, 8).message().await.is_err(), "{name}: {value:?}");
        }
    }
}

#[tokio::test]
async fn tonic_reads_a_status_whose_details_were_malformed() {
    let mut status = HeaderMap::new();
    status.insert("grpc-status", HeaderValue::from_static("10"));
    status.insert("grpc-status-details-bin", HeaderValue::from_static("!"));
    let parts = [Ok::<_, Infallible>(Part::<Bytes>::trailers(status.clone()))];
    let mut response = Response::new(Body::new(StreamBody::new(tokio_stream::iter(parts))));
    *response.headers_mut() = status;
    let (head, body) = without_details(response).into_parts();
    for status in [&head.headers, body.collect().await.unwrap().trailers().unwrap()] {
        assert_eq!(Status::from_header_map(status).unwrap().code(), Code::Aborted);
    }
}
