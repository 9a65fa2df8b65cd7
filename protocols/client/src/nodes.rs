//! Finding the node to talk to. Any node of a cluster serves, but its leader does so soonest.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use braidmq_native::limits;
use braidmq_native::v1::admin_client::AdminClient;
use braidmq_native::v1::{Empty, Node};
use braidmq_native::wire::framing::without_details;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::Request;
use tonic::body::Body;
use tonic::codegen::http::Response;
use tonic::transport::{Channel, Endpoint};
use tower::util::MapResponse;

use crate::{Error, ErrorKind, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the leader may take to accept a connection, when another node has answered already.
const LEADER_TIMEOUT: Duration = Duration::from_secs(1);
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// The addresses that were given, and those that the cluster has told of. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct Nodes {
    given: Vec<String>,
    told: Arc<Mutex<Vec<String>>>,
    tls: Option<Tls>,
    discovers: bool,
}

impl Nodes {
    pub(crate) fn new(addresses: &str, tls: Option<Tls>, discovers: bool) -> Result<Self, Error> {
        let given = addresses.split(',').map(|address| address.trim().to_owned()).collect();
        let nodes = Self { given, told: Arc::default(), tls, discovers };
        nodes.given.iter().try_for_each(|address| nodes.endpoint(address).map(drop))?;
        Ok(nodes)
    }

    /// A new connection. All known nodes are asked at once, so one that hangs delays nothing.
    pub(crate) async fn connect(
        &self,
        question: impl Fn() -> Request<Empty>,
    ) -> Result<Channel, Error> {
        let mut known = [self.given.clone(), self.told().clone()].concat();
        known.sort_unstable();
        known.dedup();
        let mut asking = JoinSet::new();
        for address in known {
            let (endpoint, question) = (self.endpoint(&address)?, question());
            asking.spawn(async move { ask(endpoint, question).await.map(|told| (address, told)) });
        }
        let mut failure = None;
        while let Some(answer) = asking.join_next().await {
            match answer.map_err(|_| Error::new(ErrorKind::Unavailable, "the runtime stops"))? {
                Ok((address, (channel, nodes))) => {
                    return Ok(self.follow(&address, nodes).await.unwrap_or(channel));
                }
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.expect("there is an address"))
    }

    /// Remembers `nodes`, and connects to their leader, unless that is at `asked` or out of reach.
    async fn follow(&self, asked: &str, nodes: Vec<Node>) -> Option<Channel> {
        let address = |node: Node| if self.tls.is_some() { node.tls_address } else { node.address };
        let nodes = nodes.into_iter().map(|node| (node.is_leader, address(node)));
        let nodes: Vec<_> =
            nodes.filter(|(_, at)| self.discovers && self.endpoint(at).is_ok()).collect();
        if !nodes.is_empty() {
            *self.told() = nodes.iter().map(|(_, address)| address.clone()).collect();
        }
        let (_, leader) = nodes.iter().find(|(leads, address)| *leads && address != asked)?;
        timeout(LEADER_TIMEOUT, self.endpoint(leader).ok()?.connect()).await.ok()?.ok()
    }

    fn told(&self) -> std::sync::MutexGuard<'_, Vec<String>> {
        self.told.lock().expect("no holder of the addresses panics")
    }

    fn endpoint(&self, address: &str) -> Result<Endpoint, Error> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some() && !address.contains('/'))
            .ok_or_else(|| Error::invalid(format!("the address {address:?} is not HOST:PORT")))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(limits::HTTP2_WINDOW_BYTES)
            .initial_connection_window_size(limits::HTTP2_WINDOW_BYTES)
            .max_frame_size(limits::HTTP2_FRAME_BYTES);
        let Some(Tls(config)) = self.tls.clone() else { return Ok(endpoint) };
        let unusable = |error| Error::invalid(format!("cannot use TLS: {}", cause(&error)));
        endpoint.tls_config(config.timeout(CONNECT_TIMEOUT)).map_err(unusable)
    }
}

type Calls = MapResponse<Channel, fn(Response<Body>) -> Response<Body>>;

pub(crate) fn admin_client(channel: Channel) -> AdminClient<Calls> {
    AdminClient::new(MapResponse::new(channel, without_details))
}

async fn ask(endpoint: Endpoint, question: Request<Empty>) -> Result<(Channel, Vec<Node>), Error> {
    let channel = endpoint.connect().await.map_err(|error| {
        let address = endpoint.uri().authority().map_or("", |authority| authority.as_str());
        let text = format!("cannot reach the broker at {address}: {}", cause(&error));
        Error::new(ErrorKind::Unavailable, text)
    })?;
    match admin_client(channel.clone()).discover(question).await.map_err(Error::from) {
        Ok(told) => Ok((channel, told.into_inner().nodes)),
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        // The call that the connection is for gets the same refusal, such as that of a wrong login.
        Err(_) => Ok((channel, Vec::new())),
    }
}

fn cause(error: &tonic::transport::Error) -> &dyn std::error::Error {
    let first: &dyn std::error::Error = error;
    std::iter::successors(Some(first), |error| error.source()).last().unwrap_or(first)
}
