//! A client that makes the calls of RocketMQ's SDKs.

use std::time::{Duration, SystemTime};

use braidmq::access::signature;
use braidmq_rocketmq::Frame;
use braidmq_rocketmq::v2::messaging_service_client::MessagingServiceClient;
use braidmq_rocketmq::v2::receive_request::Filter;
use braidmq_rocketmq::v2::receive_request::filter::Language;
use braidmq_rocketmq::v2::*;
use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;
use tonic::transport::Channel;
use tonic::{Request, Streaming};

use crate::harness::Broker;
use crate::native::rig::soon;

/// The topic and the group of a test that needs one of each.
pub const TOPIC: &str = "orders";
pub const GROUP: &str = "kitchen";
pub const GROUP_PATH: &str = "/api/groups/%2F/orders/kitchen";

#[derive(Clone)]
pub struct Sdk {
    channel: Channel,
    headers: Vec<(&'static str, String)>,
}

impl Sdk {
    pub fn of(broker: &Broker) -> Self {
        let channel = Channel::from_shared(format!("http://{}", broker.native)).unwrap();
        Self { channel: channel.connect_lazy(), headers: Vec::new() }.with("x-mq-client-id", "one")
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut sdk = self.clone();
        sdk.headers.retain(|header| header.0 != name);
        sdk.headers.push((name, value.into()));
        sdk
    }

    /// The client with a signature that is `age_s` seconds old.
    pub fn signed(&self, key: &str, secret: &str, age_s: u64) -> Self {
        let time =
            humantime::format_rfc3339_seconds(SystemTime::now() - Duration::from_secs(age_s));
        let time = time.to_string().replace(['-', ':'], "");
        let digest = signature::sign(secret, &time);
        let header = format!(
            "MQv2-HMAC-SHA1 Credential={key}, SignedHeaders=x-mq-date-time, Signature={digest}"
        );
        self.with("x-mq-date-time", &time).with("authorization", &header)
    }

    pub fn stub(&self) -> MessagingServiceClient<Channel> {
        MessagingServiceClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    fn wrap<T>(&self, request: T) -> Request<T> {
        let mut request = Request::new(request);
        for (name, value) in &self.headers {
            request.metadata_mut().insert(*name, value.parse().unwrap());
        }
        request
    }

    pub fn call(&self, request: impl prost::Message) -> Request<Frame> {
        self.wrap(Frame::of(&request))
    }

    pub async fn offer(&self, messages: impl Into<Vec<Message>>) -> SendAnswer {
        let call = self.call(SendRequest { messages: messages.into() });
        soon(self.stub().send_message(call)).await.unwrap().into_inner()
    }

    /// A send whose request is any number of gRPC messages.
    pub async fn send_frames(
        &self,
        frames: impl futures_util::Stream<Item = Frame> + Send + 'static,
    ) -> Result<SendAnswer, tonic::Status> {
        let mut client = tonic::client::Grpc::new(self.channel.clone());
        client.ready().await.unwrap();
        let path = "/apache.rocketmq.v2.MessagingService/SendMessage".parse().unwrap();
        let codec = tonic_prost::ProstCodec::default();
        Ok(soon(client.client_streaming(self.wrap(frames), path, codec)).await?.into_inner())
    }

    pub async fn send(&self, message: Message) -> send_answer::Entry {
        let mut answer = self.offer([message]).await;
        assert_status(&answer.status, Code::Ok, "");
        answer.entries.pop().unwrap()
    }

    pub async fn decide(
        &self,
        id: &str,
        resolution: decision_request::Resolution,
    ) -> Option<Status> {
        let call =
            self.call(DecisionRequest { transaction_id: id.into(), resolution: resolution.into() });
        soon(self.stub().end_transaction(call)).await.unwrap().into_inner().status
    }

    pub async fn poll(&self, request: ReceiveRequest) -> (Option<Status>, Vec<Message>) {
        let answers = soon(self.stub().receive_message(self.call(request))).await.unwrap();
        let parts: Vec<_> = answers.into_inner().map(Result::unwrap).collect().await;
        (parts[0].status.clone(), parts.into_iter().filter_map(|part| part.message).collect())
    }

    /// The one message that a receive gets.
    pub async fn take(&self, request: ReceiveRequest) -> Message {
        let (status, mut messages) = self.poll(request).await;
        assert_status(&status, Code::Ok, "");
        assert_eq!(messages.len(), 1);
        messages.pop().unwrap()
    }

    pub async fn assert_quiet(&self, request: ReceiveRequest) {
        let (status, _) = self.poll(ReceiveRequest { wait: Some(Time::of(300)), ..request }).await;
        assert_status(&status, Code::MessageNotFound, "no message");
    }

    pub async fn ack(&self, message: &Message) -> Option<Status> {
        let entry = ack_request::Entry { receipt_handle: handle(message), ..Default::default() };
        let call = self.call(AckRequest { entries: vec![entry] });
        soon(self.stub().ack_message(call)).await.unwrap().into_inner().status
    }

    pub async fn hide(&self, message: &Message, ms: u64) -> Option<Status> {
        let call = self
            .call(HideRequest { receipt_handle: handle(message), invisible: Some(Time::of(ms)) });
        let answer = soon(self.stub().change_invisible_duration(call)).await.unwrap().into_inner();
        assert_eq!(answer.receipt_handle, handle(message));
        answer.status
    }

    pub async fn reject(&self, message: &Message) -> Option<Status> {
        let call = self.call(RejectRequest { receipt_handle: handle(message) });
        let answer = soon(self.stub().forward_message_to_dead_letter_queue(call)).await;
        answer.unwrap().into_inner().status
    }

    /// Opens a telemetry stream, and returns it with its first signal.
    pub async fn telemetry(&self, client: settings::Client) -> (Telemetry, Signal) {
        let publishing =
            settings::Publishing { topics: Vec::from_iter(named(TOPIC)), body_bytes: 0 };
        let settings =
            Settings { client: client.into(), publishing: Some(publishing), ..Default::default() };
        let first = Frame::of(&Signal { settings: Some(settings), ..Signal::default() });
        let (_open, dropped) = oneshot::channel();
        let end = stream::once(dropped).flat_map(|_| stream::empty());
        let call = self.wrap(stream::iter([first]).chain(end));
        let signals = soon(self.stub().telemetry(call)).await.unwrap().into_inner();
        let mut signals = Telemetry { signals, _open };
        let first = next(&mut signals).await;
        (signals, first)
    }
}

/// A telemetry stream, which the client ends when this is dropped.
pub struct Telemetry {
    pub signals: Streaming<Signal>,
    _open: oneshot::Sender<()>,
}

pub async fn next(telemetry: &mut Telemetry) -> Signal {
    soon(telemetry.signals.message()).await.unwrap().unwrap()
}

pub fn named(name: &str) -> Option<Resource> {
    Some(Resource { name: name.into(), ..Resource::default() })
}

/// A message for [`TOPIC`], whose id is its body unless `system` has one.
pub fn message(body: &str, mut system: System) -> Message {
    if system.id.is_empty() {
        system.id = body.into();
    }
    Message {
        topic: named(TOPIC),
        system: Some(system),
        body: body.to_owned().into(),
        ..Default::default()
    }
}

pub fn plain(body: &str) -> Message {
    message(body, System::default())
}

pub fn due_in(ms: u64) -> Option<Time> {
    Some(Time::of(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + ms))
}

/// A simple consumer's receive of one message, which waits long and hides it for long.
pub fn simple() -> ReceiveRequest {
    from(TOPIC)
}

pub fn from(topic: &str) -> ReceiveRequest {
    ReceiveRequest {
        group: named(GROUP),
        queue: Some(Queue { topic: named(topic), ..Queue::default() }),
        batch_size: 1,
        invisible: Some(Time::of(600_000)),
        wait: Some(Time::of(50_000)),
        ..ReceiveRequest::default()
    }
}

pub fn push(attempt_id: &str) -> ReceiveRequest {
    ReceiveRequest { auto_renew: true, invisible: None, attempt_id: attempt_id.into(), ..simple() }
}

pub fn sql(condition: &str) -> ReceiveRequest {
    let filter = Filter { language: Language::Sql.into(), text: condition.into() };
    ReceiveRequest { filter: Some(filter), ..simple() }
}

pub fn system(message: &Message) -> &System {
    message.system.as_ref().unwrap()
}

fn handle(message: &Message) -> String {
    system(message).receipt_handle().into()
}

/// Its body, and the how-manieth delivery it is.
pub fn seen(message: &Message) -> (&str, i32) {
    (str::from_utf8(&message.body).unwrap(), system(message).attempt())
}

#[track_caller]
pub fn assert_status(status: &Option<Status>, code: Code, words: &str) {
    let status = status.as_ref().unwrap();
    assert!(status.code() == code && status.text.contains(words), "{status:?}");
}
