//! The HTTP listener.

use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Request, header};
use braidmq_model::Peer;
use braidmq_model::limits::{LOGIN_BYTES, LOGIN_MS};
use futures_util::{StreamExt, TryFutureExt};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use super::listener::{Listener, Seated, Seats, Shares};

/// Serves HTTP clients on `listener` until this is dropped.
pub async fn serve(listener: Listener, router: Router) {
    let seats = Seats::for_http();
    // A machine that says nothing on its connections still leaves room for the others.
    let (most, kept_alive) = (seats.count() / 2, seats.count() / 4);
    let (mut shares, mut warner) = (Shares::new(most), seats.clone());
    let mut clients = Seated::incoming(listener, &seats, move |address| {
        let share = shares.take(address);
        if share.is_none() {
            warner.warn(&format!("closing HTTP connections of {address} beyond its {most}"));
        }
        share
    });
    let mut connections = JoinSet::new();
    while let Some((socket, share)) = clients.next().await {
        let (peer, seats) = (socket.peer.clone(), seats.clone());
        // Otherwise clients that poll would keep their seats for ever, and health checks out.
        let is_crowded = move || seats.are_taken() || share.count() > kept_alive;
        connections.spawn(converse(socket, peer, router.clone(), is_crowded));
        while connections.try_join_next().is_some() {}
    }
}

/// Answers the requests of `peer` on one connection, which ends with any that finds it `is_crowded`.
pub async fn converse(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    router: Router,
    is_crowded: impl Fn() -> bool,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(Duration::from_millis(LOGIN_MS));
    builder.max_buf_size(LOGIN_BYTES);
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        let is_last = is_crowded();
        router.call(request).map_ok(move |mut response| {
            if is_last {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        })
    });
    if let Err(error) = builder.serve_connection(TokioIo::new(socket), service).await {
        tracing::debug!(%error, "an HTTP connection failed");
    }
}
