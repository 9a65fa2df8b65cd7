//! Where the broker is, and how to reach it again.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use braidmq_native::v1::Empty;
use braidmq_native::wire::Frame;
use braidmq_native::wire::framing::{self, Incoming};
use braidmq_native::{VHOST_KEY, authorization, limits};
use tokio_stream::Stream;
use tonic::Request;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;

use crate::nodes::Nodes;
use crate::{Admin, Consumer, ConsumerOptions, Error, ErrorKind, Producer, ProducerOptions, Tls};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A response holds a full batch, and then one message that conversion may have made larger.
pub(crate) const RESPONSE_BYTES: usize = 2 * limits::BATCH_BYTES;

/// A user name and password, or a token. It shows nothing when it is printed.
#[derive(Clone, Debug)]
pub struct Login(AsciiMetadataValue);

impl Login {
    /// A user's login. A token may stand for the password.
    pub fn new(user: &str, password: &str) -> Self {
        let header = authorization::basic(user, password).try_into();
        let mut header: AsciiMetadataValue = header.expect("base 64 fits a header");
        header.set_sensitive(true);
        Self(header)
    }
}

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// The virtual host to work in; by default `/`.
    pub vhost: String,
    /// Who the client is; by default nobody, which only a broker in open mode lets in.
    pub login: Option<Login>,
    /// Whether to use TLS; by default not.
    pub tls: Option<Tls>,
    /// Whether to use the nodes that a cluster tells of, its leader first; by default so. Turn it off
    /// where only the given addresses can be reached, as behind a load balancer.
    pub discovers: bool,
    /// How long the broker may be out of reach before a producer's sends or a consumer's receive
    /// fail with [`ErrorKind::Unavailable`]; by default a minute. Both can still be used then.
    pub patience: Duration,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            vhost: "/".into(),
            login: None,
            tls: None,
            discovers: true,
            patience: Duration::from_secs(60),
        }
    }
}

/// A broker. Each producer and consumer gets a connection of its own, so none holds up another.
#[derive(Clone, Debug)]
pub struct Client {
    nodes: Nodes,
    /// The connection for single calls, until one finds its node gone.
    calls: Arc<Mutex<Option<Channel>>>,
    vhost: AsciiMetadataValue,
    login: Option<Login>,
    patience: Duration,
}

impl Client {
    /// Connects to the native listener at `address`, given as `HOST:PORT`. For a cluster, give
    /// one or more of its nodes, with commas between them.
    pub async fn connect(address: impl ToString) -> Result<Self, Error> {
        Self::connect_with(address, ClientOptions::default()).await
    }

    /// Like [`connect`](Self::connect), with other settings.
    pub async fn connect_with(
        address: impl ToString,
        options: ClientOptions,
    ) -> Result<Self, Error> {
        let nodes = Nodes::new(&address.to_string(), options.tls, options.discovers)?;
        let vhost = options.vhost.as_bytes().try_into();
        let vhost = vhost.map_err(|_| Error::invalid("the vhost has a control character"))?;
        let (calls, login, patience) = (Arc::default(), options.login, options.patience);
        let client = Self { nodes, calls, vhost, login, patience };
        client.calls().await.map(|_| client)
    }

    /// Opens a producer.
    pub async fn producer(&self, options: ProducerOptions) -> Result<Producer, Error> {
        Producer::open(self.clone(), options).await
    }

    /// Joins a consumer group. The topic and the group are made on first use.
    pub async fn consumer(&self, options: ConsumerOptions) -> Result<Consumer, Error> {
        Consumer::join(self.clone(), options).await
    }

    /// The calls about topics, groups, timers and transactions.
    pub fn admin(&self) -> Admin {
        Admin::new(self.clone())
    }

    pub(crate) fn request<T>(&self, content: T) -> Request<T> {
        let mut request = Request::new(content);
        request.metadata_mut().insert(VHOST_KEY, self.vhost.clone());
        if let Some(Login(header)) = &self.login {
            request.metadata_mut().insert(authorization::KEY, header.clone());
        }
        request
    }

    /// Opens a stream, on a connection of its own.
    pub(crate) async fn stream(
        &self,
        path: &'static str,
        requests: impl Stream<Item = Frame> + Unpin + Send + 'static,
    ) -> Result<Incoming, Error> {
        Ok(framing::call(self.dial().await?, path, self.request(requests), RESPONSE_BYTES).await?)
    }

    pub(crate) async fn calls(&self) -> Result<Channel, Error> {
        if let Some(channel) = self.kept().clone() {
            return Ok(channel);
        }
        let channel = self.dial().await?;
        Ok(self.kept().insert(channel).clone())
    }

    /// Notes how a single call has failed.
    pub(crate) fn failed(&self, error: Error) -> Error {
        self.kept().take_if(|_| error.kind() == ErrorKind::Unavailable);
        error
    }

    fn kept(&self) -> MutexGuard<'_, Option<Channel>> {
        self.calls.lock().expect("no holder of the connection panics")
    }

    async fn dial(&self) -> Result<Channel, Error> {
        self.nodes.connect(|| self.request(Empty {})).await
    }

    pub(crate) fn outage(&self) -> Outage {
        Outage { since: Instant::now(), patience: self.patience, pause: FIRST_PAUSE }
    }
}

/// The broker has ended a stream that the client had not.
pub(crate) fn ended_early() -> Error {
    Error::new(ErrorKind::Unavailable, "the broker ended the stream")
}

/// A name that no other client picks.
pub(crate) fn unique_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    // The standard library takes a hasher's keys from the operating system.
    let keys = RandomState::new();
    format!("{:016x}{:016x}", keys.hash_one(0), keys.hash_one(1))
}

/// A time in which the broker is out of reach.
#[derive(Debug)]
pub(crate) struct Outage {
    since: Instant,
    patience: Duration,
    pause: Duration,
}

impl Outage {
    pub(crate) fn is_too_long(&self) -> bool {
        self.since.elapsed() >= self.patience
    }

    /// Waits before the next attempt: longer each time, and not in step with other clients.
    pub(crate) async fn pause(&mut self) {
        tokio::time::sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
    }
}
