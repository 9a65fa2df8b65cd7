//! HTTP on a cluster's node. It answers for its own health, and the leader answers all else.
//!
//! A call that comes during an election waits for its end, as other new clients do.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use braidmq_model::Peer;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::clustered::CLIENTS_WAIT;
use super::http;
use crate::admin::{follower_metrics, unavailable};
use crate::cluster::{Cluster, Relayed};

/// The API of the node's present duty, if it has one.
type Current = watch::Receiver<Option<Router>>;

pub fn router(cluster: Arc<Cluster>, current: Current) -> Router {
    Router::new().fallback(move |request| answer(cluster, current, request))
}

async fn answer(cluster: Arc<Cluster>, current: Current, mut request: Request) -> Response {
    let patience = match request.uri().path() {
        "/healthz" => return (StatusCode::OK, "ok\n").into_response(),
        "/readyz" => Duration::ZERO,
        _ => CLIENTS_WAIT,
    };
    let serving = async {
        cluster.ready().await;
        next_router(current).await
    };
    match (request.uri().path(), timeout(patience, serving).await.ok().flatten()) {
        (_, None) => unavailable("this node has no leader"),
        (_, Some(own)) if cluster.leads() => {
            TowerToHyperService::new(own).call(request).await.into_response()
        }
        ("/readyz", _) => (StatusCode::OK, "ok\n").into_response(),
        ("/metrics", _) => {
            // That path needs the same tag, so the leader judges the login by it.
            *request.uri_mut() = Uri::from_static("/api/cluster");
            let judged = relay(&cluster, request).await;
            if judged.status().is_success() { follower_metrics(&cluster) } else { judged }
        }
        _ => relay(&cluster, request).await,
    }
}

async fn next_router(mut current: Current) -> Option<Router> {
    current.wait_for(Option::is_some).await.ok()?.clone()
}

async fn relay(cluster: &Cluster, request: Request) -> Response {
    let peer = request.extensions().get::<Peer>().cloned().unwrap_or_default();
    let relayed = cluster.relay(request, peer).await;
    relayed.unwrap_or_else(|error| unavailable(&format!("the leader did not answer: {error}")))
}

/// Answers the calls that other nodes pass on, until this is dropped.
pub async fn serve_relayed(mut calls: mpsc::Receiver<Relayed>, current: Current) {
    let mut connections = JoinSet::new();
    while let Some(Relayed { stream, peer }) = calls.recv().await {
        // Others can link to a new leader before its engine has started.
        let router = timeout(CLIENTS_WAIT, next_router(current.clone()));
        connections.spawn(async move {
            if let Ok(Some(router)) = router.await {
                http::converse(stream, peer, router, || false).await;
            }
        });
        while connections.try_join_next().is_some() {}
    }
}
