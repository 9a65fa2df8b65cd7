//! Serves `braidmq.v1`, with reflection and health.
//!
//! Each stream and each call is a connection of its own to the engine, and runs as a task that
//! always ends that connection, whatever the client does.

mod admin;
mod budget;
mod caller;
mod consume;
mod inbound;
mod leases;
mod outbound;
mod produce;
mod settings;
mod stream;

use std::sync::Arc;
use std::time::Duration;

pub use braidmq_grpc::{Engine, Link, Node};
use braidmq_model::limits::LOGIN_MS;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::{Request, Response, Status, Streaming};
use tower::util::MapRequest;

use self::budget::Budget;
pub use self::consume::Member;
pub use self::produce::Producer;
pub use self::stream::Conversation;
use crate::limits;
use crate::v1::admin_server::AdminServer;
use crate::v1::messaging_server::{Messaging, MessagingServer};
use crate::wire::Frame;

const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
const STREAMS_PER_CONNECTION: u32 = 1024;
const PING_INTERVAL: Duration = Duration::from_secs(30);

type Call = http::Request<Body>;

/// An HTTP/2 server that is tuned for the streams, and that finds dead clients by pinging them.
pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(limits::HTTP2_WINDOW_BYTES)
        .initial_connection_window_size(4 * limits::HTTP2_WINDOW_BYTES)
        .max_frame_size(limits::HTTP2_FRAME_BYTES)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(Duration::from_millis(LOGIN_MS)))
}

/// Bounds the memory and the time that requests for `routes` take while they arrive.
pub fn bounded<S>(
    routes: S,
) -> MapRequest<S, impl Fn(Call) -> Call + Clone + Send + Sync + use<S>> {
    let budget = Budget::default();
    MapRequest::new(routes, move |call: Call| call.map(|body| budget.watch(body)))
}

/// All of the protocol's services. Other gRPC services on the port can be added to them.
pub async fn routes(engine: Arc<dyn Engine>) -> Routes {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<MessagingServer<Service>>().await;
    reporter.set_serving::<AdminServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let service = Service { engine };
    let messaging = MessagingServer::new(service.clone());
    Routes::new(messaging.max_decoding_message_size(limits::BATCH_BYTES))
        .add_service(AdminServer::new(service).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(health)
        .add_service(reflection().build_v1().expect("the build made the descriptors"))
        .add_service(reflection().build_v1alpha().expect("the build made the descriptors"))
}

#[derive(Clone)]
struct Service {
    engine: Arc<dyn Engine>,
}

#[tonic::async_trait]
impl Messaging for Service {
    type ProduceStream = stream::Responses;
    type ConsumeStream = stream::Responses;

    async fn produce(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<stream::Responses>, Status> {
        stream::start::<produce::Producer>(&self.engine, request)
    }

    async fn consume(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<stream::Responses>, Status> {
        stream::start::<consume::Member>(&self.engine, request)
    }
}
