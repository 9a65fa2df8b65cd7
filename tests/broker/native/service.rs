//! The gRPC service as a generated client sees it.

use braidmq_client::v1::{self, error::Refused, messaging_client::MessagingClient};
use braidmq_client::{Error, ErrorKind};
use braidmq_native::PRODUCE_PATH;
use braidmq_native::wire::Frame;
use braidmq_native::wire::framing::{Incoming, prefix};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message as _;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use super::rig::*;
use crate::admin::http::Api;

async fn channel(rig: &Rig) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{}", rig.broker.native));
    endpoint.unwrap().connect().await.unwrap()
}

fn batch(topics: &[&str]) -> v1::ProduceRequest {
    let message = |topic: &&str| v1::Message { topic: (*topic).into(), ..Default::default() };
    v1::ProduceRequest { messages: topics.iter().map(message).collect(), ..Default::default() }
}

/// Sends the requests and ends the stream. Returns all answers as one, and the last status.
async fn produce(rig: &Rig, requests: Vec<Frame>) -> (v1::ProduceResponse, Option<Status>) {
    let mut client = MessagingClient::new(channel(rig).await);
    let mut responses = client.produce(stream::iter(requests)).await.unwrap().into_inner();
    let mut all = v1::ProduceResponse::default();
    loop {
        match soon(responses.message()).await {
            Ok(Some(Frame(response))) => all.merge(response).unwrap(),
            ending => return (all, ending.err()),
        }
    }
}

#[tokio::test]
async fn health_reports_both_services() {
    let rig = Rig::start().await;
    let mut health = HealthClient::new(channel(&rig).await);
    for service in ["", "braidmq.v1.Messaging", "braidmq.v1.Admin"] {
        let response = health.check(HealthCheckRequest { service: service.into() }).await.unwrap();
        assert_eq!(response.into_inner().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn reflection_lists_the_services_and_gives_the_real_schema() {
    let rig = Rig::start().await;
    let mut client = ServerReflectionClient::new(channel(&rig).await);
    let mut ask = async |question| {
        let request = ServerReflectionRequest { message_request: Some(question), host: "".into() };
        let answers = client.server_reflection_info(stream::iter([request])).await.unwrap();
        answers.into_inner().message().await.unwrap().unwrap().message_response.unwrap()
    };
    let listed = ask(MessageRequest::ListServices(String::new())).await;
    let MessageResponse::ListServicesResponse(list) = listed else { panic!("{listed:?}") };
    for name in ["braidmq.v1.Messaging", "braidmq.v1.Admin", "grpc.health.v1.Health"] {
        assert!(list.service.iter().any(|service| service.name == name), "{name}");
    }
    let found = ask(MessageRequest::FileContainingSymbol("braidmq.v1.Messaging".into())).await;
    let MessageResponse::FileDescriptorResponse(files) = found else { panic!("{found:?}") };
    let file = String::from_utf8_lossy(&files.file_descriptor_proto[0]);
    assert!(file.contains(".braidmq.v1.ProduceRequest") && !file.contains("Frame"));
}

#[tokio::test]
async fn a_stream_that_ends_while_it_is_paced_is_answered_in_full_and_told_why() {
    let rig = Rig::start().await;
    let limit = serde_json::json!({ "value": 20, "burst": 1 });
    Api::of(&rig.broker).put("/api/vhost-limits/%2F/max-message-rate", limit).is(204);
    for last in [vec![], vec![Frame(vec![0xFF].into())]] {
        let is_faulty = !last.is_empty();
        let requests = [Frame::of(&batch(&["a"; 4]))].into_iter().chain(last).collect();
        let (all, status) = produce(&rig, requests).await;
        assert_eq!((all.receipts.len(), status.is_some()), (4, is_faulty));
        assert!(all.holds[0].reason.contains("max-message-rate") && all.holds[1].reason.is_empty());
    }
}

#[tokio::test]
async fn a_stream_that_the_client_ends_is_answered_in_full() {
    let rig = Rig::start().await;
    let requests = vec![Frame::of(&batch(&["a", "b"])), Frame::of(&batch(&["a"]))];
    let (answers, status) = produce(&rig, requests).await;
    assert!(status.is_none() && answers.opened.unwrap().window_entries > 0);
    assert!(answers.receipts.iter().map(|receipt| receipt.sequence).eq(1..=3));
}

#[tokio::test]
async fn a_refusal_comes_after_all_earlier_receipts_and_voids_what_follows() {
    let rig = Rig::start().await;
    for (round, bad) in [(1, ""), (2, "$dead/a/b")] {
        let requests = vec![Frame::of(&batch(&["a", bad, "a"])), Frame::of(&batch(&["a"]))];
        let (answers, status) = produce(&rig, requests).await;
        assert_eq!((answers.receipts.len(), rig.count("a").await), (1, round));
        assert_eq!(Error::from(status.unwrap()).refused, Some(Refused::Sequence(2)));
    }
}

#[tokio::test]
async fn malformed_and_oversized_batches_are_refused_whole() {
    let rig = Rig::start().await;
    let cut_short = Frame(Frame::of(&batch(&["a", "a"])).0.slice(..8));
    let too_many = Frame::of(&batch(&["a"; 16_385]));
    for (request, words) in [(cut_short, "malformed"), (too_many, "16384 entries")] {
        let status = produce(&rig, vec![request]).await.1.unwrap();
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(status.message().contains(words), "{status}");
    }
    assert_eq!(rig.count("a").await, 0);
}

#[tokio::test]
async fn large_batches_pass_between_the_broker_and_a_generated_client() {
    let rig = Rig::start().await;
    let bodies = [20_000, 3, 40_000, 40_000, 1_500_000].map(|size| vec![size as u8; size]);
    let requests = bodies.iter().map(|body| {
        let mut request = batch(&["orders"]);
        request.messages[0].body = body.clone();
        Frame::of(&request)
    });
    assert_eq!(produce(&rig, requests.collect()).await.0.receipts.len(), bodies.len());

    let join = v1::Join { topic: "orders".into(), group: "g".into(), ..Default::default() };
    let join = Frame::of(&v1::ConsumeRequest { join: Some(join), ..Default::default() });
    let mut client = MessagingClient::new(channel(&rig).await);
    let requests = stream::iter([join]).chain(stream::pending());
    let mut responses = client.consume(requests).await.unwrap().into_inner();
    let mut heard = v1::ConsumeResponse::default();
    while heard.deliveries.len() < bodies.len() {
        heard.merge(soon(responses.message()).await.unwrap().unwrap().0).unwrap();
    }
    assert!(heard.deliveries.into_iter().map(|it| it.message.unwrap().body).eq(bodies));
}

#[tokio::test]
async fn unfinished_requests_share_one_budget_across_connections() {
    let rig = Rig::start().await;
    let mebibyte = Bytes::from(vec![0; 1 << 20]);
    let mut endings = stream::FuturesUnordered::new();
    for _ in 0..5 {
        let start = stream::iter([Bytes::copy_from_slice(&prefix(64 << 20))]);
        let parts = start.chain(stream::repeat(mebibyte.clone()).take(52)).chain(stream::pending());
        let body = Body::new(axum::body::Body::from_stream(parts.map(Ok::<_, Status>)));
        let call = http::Request::post(PRODUCE_PATH).header("content-type", "application/grpc");
        let mut channel = channel(&rig).await;
        std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
        let response = channel.call(call.body(body).unwrap()).await.unwrap();
        endings.push(async { Incoming::new(response.into_body(), 0).message().await });
    }
    let first = async { Ok(endings.next().await.unwrap()?) };
    refused(first, ErrorKind::Limit, "unfinished requests take over 256 MiB").await;
}

#[tokio::test]
async fn a_range_of_every_lease_settles_just_those_that_were_given() {
    let rig = Rig::start().await;
    rig.fill("orders", 0..3).await;
    let mut client = MessagingClient::new(channel(&rig).await);
    let join = v1::Join { topic: "orders".into(), group: "g".into(), ..Default::default() };
    let join = v1::ConsumeRequest { join: Some(join), prefetch: 2, ..Default::default() };
    let acknowledge = vec![v1::Leases { first: 0, last: u64::MAX }];
    let settle = v1::ConsumeRequest { acknowledge, barrier: 1, ..Default::default() };
    let (requests, outgoing) = tokio::sync::mpsc::unbounded_channel();
    let outgoing = stream::unfold(outgoing, async |mut it| Some((it.recv().await?, it)));
    let mut responses = client.consume(outgoing.fuse()).await.unwrap().into_inner();
    let mut heard = v1::ConsumeResponse::default();
    requests.send(Frame::of(&join)).unwrap();
    while heard.deliveries.len() < 2 {
        heard.merge(soon(responses.message()).await.unwrap().unwrap().0).unwrap();
    }
    requests.send(Frame::of(&settle)).unwrap();
    while heard.barrier == 0 {
        heard.merge(soon(responses.message()).await.unwrap().unwrap().0).unwrap();
    }
    assert_eq!(rig.admin.group("orders", "g").await.unwrap().lag, 1);
}

#[tokio::test]
async fn a_stop_ends_open_streams_with_a_retryable_status() {
    let mut rig = Rig::start().await;
    let mut client = MessagingClient::new(channel(&rig).await);
    let requests = stream::iter([Frame::of(&batch(&[]))]).chain(stream::pending());
    let mut responses = client.produce(requests).await.unwrap().into_inner();
    soon(responses.message()).await.unwrap();
    rig.broker.stop();
    refused(async { Ok(responses.message().await?) }, ErrorKind::Unavailable, "").await;
}

#[tokio::test]
async fn a_connection_beyond_the_limit_waits_until_another_ends() {
    let broker = crate::harness::Broker::start_with(&["--max-connections", "1"]);
    let first = tokio::net::TcpStream::connect(broker.native).await.unwrap();
    let call =
        async { braidmq_client::Client::connect(broker.native).await?.admin().topics().await };
    let mut call = std::pin::pin!(call);
    assert!(tokio::time::timeout(ms(300), &mut call).await.is_err());
    drop(first);
    assert_eq!(soon(call).await, Ok(vec![]));
}
