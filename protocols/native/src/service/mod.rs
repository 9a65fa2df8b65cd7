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

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

pub use braidmq_grpc::{Engine, Link, Node};
use braidmq_model::limits::LOGIN_MS;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic::transport::Server;
use tower::util::MapRequest;

use self::budget::Budget;
pub use self::consume::Member;
pub use self::produce::Producer;
pub use self::stream::Conversation;
use crate::v1::admin_server::AdminServer;
use crate::v1::messaging_server;
use crate::{CONSUME_PATH, PRODUCE_PATH, limits};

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
    reporter.set_serving::<Messaging>().await;
    reporter.set_serving::<AdminServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let admin = AdminServer::new(Service { engine: engine.clone() });
    Routes::new(Messaging(engine))
        .add_service(admin.max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(health)
        .add_service(reflection().build_v1().expect("the build made the descriptors"))
        .add_service(reflection().build_v1alpha().expect("the build made the descriptors"))
}

/// The unary calls.
struct Service {
    engine: Arc<dyn Engine>,
}

/// The two streams, which do their own [framing](crate::wire::framing).
#[derive(Clone)]
struct Messaging(Arc<dyn Engine>);

impl NamedService for Messaging {
    const NAME: &str = messaging_server::SERVICE_NAME;
}

impl tower::Service<Call> for Messaging {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Self::Future {
        let response = match call.uri().path() {
            PRODUCE_PATH => stream::start::<Producer>(&self.0, call, limits::BATCH_BYTES),
            CONSUME_PATH => stream::start::<Member>(&self.0, call, limits::REQUEST_BYTES),
            _ => Err(Status::unimplemented("Messaging has only the calls Produce and Consume")),
        };
        ready(Ok(response.unwrap_or_else(Status::into_http)))
    }
}
