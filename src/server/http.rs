//! The HTTP listener.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use braidmq_model::limits::{LOGIN_BYTES, LOGIN_MS};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::Desk;
use super::listener::Seats;

const MOST_CONNECTIONS: usize = 128;

/// Serves HTTP clients on `listener` until this is dropped.
pub async fn serve(listener: TcpListener, desk: Desk) {
    let router: Router = Router::new().route("/healthz", get(async || "ok\n")).with_state(desk);
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(Duration::from_millis(LOGIN_MS));
    builder.max_buf_size(LOGIN_BYTES);
    let mut seats = Seats::new(MOST_CONNECTIONS);
    let mut connections = JoinSet::new();
    loop {
        let (socket, _, seat) = seats.accept(&listener).await;
        let service = TowerToHyperService::new(router.clone());
        let connection = builder.serve_connection(TokioIo::new(socket), service);
        connections.spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "an HTTP connection failed");
            }
            drop(seat);
        });
        while connections.try_join_next().is_some() {}
    }
}
