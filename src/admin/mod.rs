//! The HTTP API and the metrics. `docs/http-api.md` and `docs/metrics.md` are the manuals.
//!
//! - A handler gets a [`Call`](call::Call) only after the request has passed the guard against
//!   other web pages, its login, and the check of its user's tags. Only health takes none.
//! - Messages and changes go through the caller's own connection to the engine, so the engine
//!   judges them by the caller's permissions and replies once they are synced.
//! - Lists are read from the engine in slices. Sorting, JSON and hashing run on other threads,
//!   since on one core this code shares the engine's.

mod api;
mod browser;
mod call;
mod console;
mod csv;
mod fault;
mod fields;
mod health;
mod listing;
mod mentions;
mod metrics;
mod output;
mod routes;
pub mod text;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::response::Response;
use tokio::sync::Semaphore;

use self::console::tickets::{self, Tickets};
use self::routes::Routes;
use crate::bridge::Board;
use crate::cluster::Cluster;
use crate::server::{Desk, Lookout};

/// How many lists are put together at a time. Each may hold all of its items.
const MOST_LISTS: usize = 4;
const MOST_TRACES: usize = 2;
const MOST_QUESTIONS: usize = 2;

/// What all calls share.
struct Admin {
    desk: Desk,
    lookout: Lookout,
    cluster: Option<Arc<Cluster>>,
    bridges: Arc<Board>,
    lists: Semaphore,
    /// A password takes 19 MiB to hash, so they take turns.
    hashing: Semaphore,
    /// Each trace takes a slice of every turn of the engine.
    traces: Semaphore,
    /// For the reports' thread. One keeps its turn until it is answered, even if its caller has left.
    questions: Arc<Semaphore>,
    tickets: Tickets,
}

/// Every path of the HTTP listener. Each request must carry its client's address as an extension.
pub fn router(
    desk: Desk,
    lookout: Lookout,
    cluster: Option<Arc<Cluster>>,
    bridges: Arc<Board>,
) -> Router {
    let (lists, hashing) = (Semaphore::new(MOST_LISTS), Semaphore::new(1));
    let (traces, questions) =
        (Semaphore::new(MOST_TRACES), Arc::new(Semaphore::new(MOST_QUESTIONS)));
    let tickets = Tickets::default();
    let admin = Arc::new(Admin {
        desk,
        lookout,
        cluster,
        bridges,
        lists,
        hashing,
        traces,
        questions,
        tickets,
    });
    let mut routes = Routes::new(admin.clone());
    health::add(&mut routes);
    metrics::add(&mut routes);
    api::add(&mut routes);
    tickets::add(&mut routes);
    routes.finish().merge(console::router(admin))
}

/// The answer of a cluster's node that cannot reach an engine.
pub fn unavailable(reason: &str) -> Response {
    routes::finished(Err(fault::Fault::new(StatusCode::SERVICE_UNAVAILABLE, reason)))
}

/// The answer to a scrape of a node that does not lead, once the leader has accepted its login.
pub fn follower_metrics(cluster: &Cluster) -> Response {
    routes::finished(Ok(output::Output::respond(metrics::of_follower(&cluster.status()))))
}

/// Runs work whose size a caller chooses where it delays no traffic.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("no work for a call panics")
}
