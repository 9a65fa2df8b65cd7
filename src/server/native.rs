//! The gRPC listener.

use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::EnginePort;

/// Serves gRPC clients on `listener` until `stop` is true.
pub async fn serve(listener: TcpListener, _port: EnginePort, mut stop: watch::Receiver<bool>) {
    let (_reporter, health) = tonic_health::server::health_reporter();
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    tokio::select! {
        Err(error) = Server::builder().serve_with_incoming(health, incoming) => {
            tracing::error!(%error, "the gRPC listener failed");
        }
        _ = stop.wait_for(|&stop| stop) => {}
    }
}
