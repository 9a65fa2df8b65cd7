//! The gRPC service: from each call to its handler, and from what that comes to, to an answer.

use std::pin::Pin;
use std::sync::Arc;

use braidmq_grpc::Engine;
use braidmq_grpc::protobuf::Frame;
use braidmq_model::Timestamp;
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::codegen::http;
use tonic::{Request, Response, Streaming};

use crate::caller::Caller;
use crate::limits::SEND_BYTES;
use crate::sessions::{Session, Sessions};
use crate::shortcut::Shortcut;
use crate::status::{Outcome, decode};
use crate::v2::assignment_answer::Assignment;
use crate::v2::messaging_service_server::{MessagingService, MessagingServiceServer};
use crate::v2::queue::{Broker, Permission};
use crate::v2::{
    AckAnswer, Answer, AssignmentAnswer, AssignmentRequest, Code, HideAnswer, HideRequest,
    MessageType, Queue, RecallAnswer, ReceiveAnswer, Resource, RouteAnswer, RouteRequest,
    SendAnswer, Signal, Status, Time,
};
use crate::{names, producing, receiving, telemetry};

type Answered<T> = Result<Response<T>, tonic::Status>;
type Answers<T> = Pin<Box<dyn Stream<Item = Result<T, tonic::Status>> + Send>>;

/// `apache.rocketmq.v2.MessagingService`.
#[derive(Clone)]
pub struct Service(Arc<Sessions>);

impl Service {
    /// The service of the broker behind `engine`.
    pub fn new(engine: Arc<dyn Engine>) -> Self {
        Self(Sessions::new(engine))
    }

    /// What is added to a gRPC server's routes.
    pub fn route(&self) -> MessagingServiceServer<Self> {
        MessagingServiceServer::new(self.clone()).max_decoding_message_size(SEND_BYTES)
    }

    /// Puts the short way for sends in front of those routes.
    pub fn before<S>(&self, routes: S) -> Shortcut<S> {
        Shortcut { sessions: self.0.clone(), usual: routes }
    }

    /// The caller's session, its request, and the time.
    async fn enter<T>(&self, call: Request<T>) -> Outcome<(Arc<Session>, T, Timestamp)> {
        let (metadata, extensions, request) = call.into_parts();
        let mut head = http::Request::new(());
        (*head.headers_mut(), *head.extensions_mut()) = (metadata.into_headers(), extensions);
        let (session, now) = self.0.enter(Caller::of(&head)?).await?;
        Ok((session, request, now))
    }
}

/// The answer of a call that may have failed, in which case it has only its status.
macro_rules! answer {
    ($kind:ident, $handler:block) => {{
        let outcome: Outcome<$kind> = async { $handler }.await;
        Ok(Response::new(outcome.unwrap_or_else(|status| {
            let mut answer = $kind::default();
            answer.status = Some(status);
            answer
        })))
    }};
}

fn done() -> Answer {
    Answer { status: Some(Status::ok()) }
}

fn unserved(call: &str) -> Answer {
    let text =
        format!("{call} is not served: use a producer, a simple consumer or a push consumer");
    Answer { status: Some(Status::new(Code::NotImplemented, text)) }
}

/// The one queue that stands for all of a topic, at the addresses by which the client came. Those
/// hold through proxies and port mappings, and any node serves any topic.
fn queue(topic: Option<Resource>, endpoints: Bytes) -> Outcome<Queue> {
    use MessageType::{Delay, Fifo, Normal, Transaction};
    names::topic(names::written(&topic))?;
    if endpoints.is_empty() {
        return Err(Status::new(Code::IllegalAccessPoint, "the request names no endpoints"));
    }
    Ok(Queue {
        topic,
        permission: Permission::ReadWrite.into(),
        broker: Some(Broker { name: "braidmq".into(), endpoints }),
        accepted_types: [Normal, Fifo, Delay, Transaction].map(Into::into).into(),
    })
}

#[tonic::async_trait]
impl MessagingService for Service {
    type TelemetryStream = ReceiverStream<Result<Signal, tonic::Status>>;
    type ReceiveMessageStream = Answers<ReceiveAnswer>;
    type PullMessageStream = Answers<Answer>;

    async fn query_route(&self, call: Request<Frame>) -> Answered<RouteAnswer> {
        answer!(RouteAnswer, {
            let (session, request, _) = self.enter(call).await?;
            let RouteRequest { topic, endpoints } = decode(request)?;
            session.state().has_asked_for_route = true;
            Ok(RouteAnswer { status: Some(Status::ok()), queues: vec![queue(topic, endpoints)?] })
        })
    }

    async fn query_assignment(&self, call: Request<Frame>) -> Answered<AssignmentAnswer> {
        answer!(AssignmentAnswer, {
            let AssignmentRequest { topic, group, endpoints } = decode(self.enter(call).await?.1)?;
            names::group(names::written(&group))?;
            let assignments = vec![Assignment { queue: Some(queue(topic, endpoints)?) }];
            Ok(AssignmentAnswer { status: Some(Status::ok()), assignments })
        })
    }

    async fn telemetry(&self, call: Request<Streaming<Frame>>) -> Answered<Self::TelemetryStream> {
        let (entered, sessions) = (self.enter(call).await, self.0.clone());
        let (signals, stream) = mpsc::channel(1);
        tokio::spawn(async move {
            let served = match entered {
                Ok((session, requests, _)) => {
                    telemetry::run(sessions, session, requests, signals.clone()).await
                }
                Err(status) => Err(status),
            };
            if let Err(status) = served {
                _ = signals.send(Ok(Signal { status: Some(status), ..Signal::default() })).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn heartbeat(&self, call: Request<Frame>) -> Answered<Answer> {
        answer!(Answer, { self.enter(call).await.map(|_| done()) })
    }

    async fn notify_client_termination(&self, call: Request<Frame>) -> Answered<Answer> {
        answer!(Answer, {
            let (session, _, now) = self.enter(call).await?;
            session.terminate(now);
            Ok(done())
        })
    }

    async fn send_message(&self, call: Request<Frame>) -> Answered<SendAnswer> {
        answer!(SendAnswer, {
            let (session, Frame(request), now) = self.enter(call).await?;
            Ok(producing::send(&session, &request, now).await)
        })
    }

    async fn end_transaction(&self, call: Request<Frame>) -> Answered<Answer> {
        answer!(Answer, {
            let (session, request, _) = self.enter(call).await?;
            producing::decide(&session, decode(request)?).await.map(|()| done())
        })
    }

    async fn recall_message(&self, call: Request<Frame>) -> Answered<RecallAnswer> {
        answer!(RecallAnswer, {
            let (session, request, _) = self.enter(call).await?;
            let message_id = producing::recall(&session, decode(request)?).await?;
            Ok(RecallAnswer { status: Some(Status::ok()), message_id })
        })
    }

    /// The SDKs hand nothing over until the stream has ended, so it ends with its one batch.
    async fn receive_message(&self, call: Request<Frame>) -> Answered<Self::ReceiveMessageStream> {
        let received: Outcome<_> = async {
            let (session, request, _) = self.enter(call).await?;
            receiving::receive(&*self.0.engine, &session, decode(request)?).await
        }
        .await;
        let (status, messages, credit) = match received {
            Ok((messages, credit)) => (Status::ok(), messages, Some(credit)),
            Err(status) => (status, Vec::new(), None),
        };
        let part = |status, message, sent| ReceiveAnswer { status, message, sent };
        let parts = [part(Some(status), None, None)]
            .into_iter()
            .chain(messages.into_iter().map(move |message| part(None, Some(message), None)))
            .chain([part(None, None, Some(Time::of(self.0.engine.now().0)))]);
        Ok(Response::new(Box::pin(tokio_stream::iter(parts).map(move |part| {
            // The stream owns the credit, which so goes back once the transport has taken all.
            let _ = &credit;
            Ok(part)
        }))))
    }

    async fn ack_message(&self, call: Request<Frame>) -> Answered<AckAnswer> {
        answer!(AckAnswer, {
            let (session, request, now) = self.enter(call).await?;
            receiving::acknowledge(&session, decode(request)?, now).await
        })
    }

    /// Python takes the answer's handle even if the call fails, so it is always the request's.
    async fn change_invisible_duration(&self, call: Request<Frame>) -> Answered<HideAnswer> {
        let request = decode::<HideRequest>(call.get_ref().clone());
        let hidden: Outcome = async {
            let (session, _, now) = self.enter(call).await?;
            receiving::hide(&session, request.as_ref().map_err(Status::clone)?, now).await
        }
        .await;
        let receipt_handle = request.unwrap_or_default().receipt_handle;
        Ok(Response::new(HideAnswer { status: Some(Status::of(hidden)), receipt_handle }))
    }

    async fn forward_message_to_dead_letter_queue(&self, call: Request<Frame>) -> Answered<Answer> {
        answer!(Answer, {
            let (session, request, now) = self.enter(call).await?;
            Ok(Answer { status: Some(receiving::reject(&session, decode(request)?, now).await?) })
        })
    }

    async fn pull_message(&self, _: Request<Frame>) -> Answered<Self::PullMessageStream> {
        Ok(Response::new(Box::pin(tokio_stream::once(Ok(unserved("PullMessage"))))))
    }

    async fn update_offset(&self, _: Request<Frame>) -> Answered<Answer> {
        Ok(Response::new(unserved("UpdateOffset")))
    }

    async fn get_offset(&self, _: Request<Frame>) -> Answered<Answer> {
        Ok(Response::new(unserved("GetOffset")))
    }

    async fn query_offset(&self, _: Request<Frame>) -> Answered<Answer> {
        Ok(Response::new(unserved("QueryOffset")))
    }

    async fn sync_lite_subscription(&self, _: Request<Frame>) -> Answered<Answer> {
        Ok(Response::new(unserved("SyncLiteSubscription")))
    }
}
