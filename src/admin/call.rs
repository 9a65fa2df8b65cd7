//! One HTTP request: who makes it, what it names, and its own connection to the engine.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use braidmq_model::{
    ADMINISTRATOR, AccessRequest, Account, ChannelId, Command, Commands, Credentials, Event,
    Events, Peer, Refusal, Reply, Request, SettingsRequest, Timestamp,
};
use braidmq_native::authorization;

use super::fault::{Fault, Outcome};
use super::{Admin, browser};
use crate::access::is_guest;
use crate::engine::inspect::{Inspector, Scope};
use crate::server::Visit;

/// How many requests share one batch, and so one sync.
const BATCH_REQUESTS: usize = 256;

/// What a path needs of its caller's tags, as in RabbitMQ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    /// The virtual hosts in which the user has permissions, and its own connections.
    Management,
    /// Policies and overrides in those virtual hosts.
    Policymaker,
    /// A view of all virtual hosts, connections and metrics.
    Monitoring,
    /// Users, virtual hosts and definitions.
    Administrator,
}

impl Tag {
    pub fn name(self) -> &'static str {
        ["management", "policymaker", "monitoring", ADMINISTRATOR][self as usize]
    }

    fn includes(self, other: Self) -> bool {
        self == other || self == Self::Administrator || other == Self::Management
    }

    fn of(name: &str) -> Option<Self> {
        match name {
            "management" => Some(Self::Management),
            "policymaker" => Some(Self::Policymaker),
            "monitoring" => Some(Self::Monitoring),
            ADMINISTRATOR => Some(Self::Administrator),
            _ => None,
        }
    }
}

pub struct Call {
    pub admin: Arc<Admin>,
    pub headers: HeaderMap,
    peer: Peer,
    credentials: Credentials,
    visit: Visit,
    /// The virtual host that `visit` has entered.
    entered: Option<String>,
    segments: HashMap<String, String>,
    query: HashMap<String, String>,
}

impl Admin {
    pub async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(Inspector<'_>) -> T + Send + 'static,
    ) -> Outcome<T> {
        self.lookout.look(look).await.ok_or_else(Fault::stopping)
    }
}

impl Call {
    /// Logs the caller in, and makes sure that it has the tag.
    pub async fn begin(admin: Arc<Admin>, mut parts: Parts, least: Tag) -> Outcome<Self> {
        let peer: Peer = parts.extensions.remove().expect("the listener says who the client is");
        let header = admin.tickets.login(&parts.headers, admin.lookout.now())?;
        let credentials = authorization::read(header.as_deref())?;
        if !browser::has_fixed_host(&parts.headers)
            && (is_guest(&credentials) || admin.look(|it| it.is_open()).await?)
        {
            let reason = "the broker answers a guest only as `localhost` or by its address";
            return Err(Fault::forbidden(reason));
        }
        let visit = admin.desk.log_in(peer.clone(), credentials.clone()).await?;

        let segments = RawPathParams::from_request_parts(&mut parts, &()).await;
        let segments = segments.map_err(|_| Fault::invalid("the path is not UTF-8"))?;
        let segments = segments.iter().map(|(name, text)| (name.into(), text.into())).collect();
        let query = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let (query, headers) = (query.into_owned().collect(), parts.headers);
        let call =
            Self { admin, headers, peer, credentials, visit, entered: None, segments, query };
        if !call.has(least) {
            let (user, tag) = (&call.account().name, least.name());
            return Err(Fault::forbidden(format!("user '{user}' needs the tag '{tag}' for that")));
        }
        Ok(call)
    }

    pub fn account(&self) -> &Account {
        &self.visit.account
    }

    /// The user whose grants the caller has. With a token, that is not the account's name.
    pub async fn user(&mut self) -> Outcome<Option<Arc<str>>> {
        let id = self.visit.link().connection;
        self.admin.look(move |inspector| inspector.user_of(id)).await
    }

    pub fn has(&self, least: Tag) -> bool {
        self.account().tags.iter().any(|tag| Tag::of(tag).is_some_and(|tag| tag.includes(least)))
    }

    pub fn now(&self) -> Timestamp {
        self.admin.lookout.now()
    }

    /// A part of the path, if the route has it.
    pub fn segment(&self, name: &str) -> Option<String> {
        self.segments.get(name).cloned()
    }

    /// A part of the path that the route has.
    pub fn part(&self, name: &str) -> String {
        self.segment(name).expect("a part that the route has")
    }

    /// A query parameter. An empty one is none.
    pub fn query<T: FromStr>(&self, name: &str) -> Outcome<Option<T>> {
        let Some(text) = self.query.get(name).filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        let invalid = |_| Fault::invalid(format!("the parameter '{name}' cannot be {text:?}"));
        text.parse().map(Some).map_err(invalid)
    }

    /// A query parameter that is true or false, in any case.
    pub fn flag(&self, name: &str) -> Outcome<bool> {
        match self.query.get(name).map(|text| text.to_lowercase()).as_deref() {
            Some("true") => Ok(true),
            None | Some("" | "false") => Ok(false),
            Some(_) => Err(Fault::invalid(format!("the parameter '{name}' is true or false"))),
        }
    }

    /// The virtual hosts that the caller may see.
    pub async fn vhosts(&mut self) -> Outcome<Vec<String>> {
        match self.access(AccessRequest::Vhosts).await? {
            Reply::Vhosts(names) => Ok(names),
            other => Err(Fault::unexpected(other)),
        }
    }

    /// What the caller may see, narrowed to the path's `vhost` and `name` if it has them.
    pub async fn scope(&mut self) -> Outcome<Scope> {
        let mut vhosts = self.vhosts().await?;
        if let Some(wanted) = self.segment("vhost") {
            vhosts.retain(|name| *name == wanted);
            if vhosts.is_empty() {
                return Err(Fault::missing("vhost", &wanted));
            }
        }
        let user = (!self.has(Tag::Monitoring)).then(|| self.account().name.clone());
        Ok(Scope { vhosts: vhosts.into_iter().collect(), name: self.segment("name"), user })
    }

    pub async fn access(&mut self, request: AccessRequest) -> Outcome<Reply> {
        Ok(self.visit.ask(Request::Access(request)).await?)
    }

    /// Makes a request in the path's virtual host.
    pub async fn ask(&mut self, request: Request) -> Outcome<Reply> {
        self.ask_in(&self.part("vhost"), request).await
    }

    pub async fn ask_in(&mut self, vhost: &str, request: Request) -> Outcome<Reply> {
        self.enter(vhost).await?;
        Ok(self.visit.ask(request).await?)
    }

    /// A connection is in one virtual host for good, so another takes another login.
    pub async fn enter(&mut self, vhost: &str) -> Outcome<()> {
        if self.entered.as_deref() == Some(vhost) {
            return Ok(());
        }
        if self.entered.is_some() {
            self.log_in_again().await?;
        }
        if !self.vhosts().await?.iter().any(|name| name == vhost) {
            return Err(Fault::missing("vhost", vhost));
        }
        self.visit.ask(Request::Open { vhost: vhost.into() }).await?;
        self.entered = Some(vhost.into());
        Ok(())
    }

    /// Takes a connection that is in no virtual host, and so is ended by no change of permissions.
    pub async fn log_in_again(&mut self) -> Outcome<()> {
        self.visit = self.admin.desk.log_in(self.peer.clone(), self.credentials.clone()).await?;
        self.entered = None;
        Ok(())
    }

    /// Makes many requests, with few syncs. One for a policy ends its batch, since others could
    /// overtake its reply.
    pub async fn ask_all(
        &mut self,
        requests: Vec<Request>,
    ) -> Outcome<Vec<Result<Reply, Refusal>>> {
        let (total, mut replies) = (requests.len(), Vec::new());
        let mut requests = requests.into_iter();
        while replies.len() < total {
            let next = &requests.as_slice()[..requests.len().min(BATCH_REQUESTS)];
            let is_slow =
                |it: &Request| matches!(it, Request::Settings(SettingsRequest::PutPolicy { .. }));
            let count = next.iter().position(is_slow).map_or(next.len(), |slow| slow + 1);
            let batch = requests.by_ref().take(count);
            let batch = batch.map(|it| Command::Request(ChannelId::CONNECTION, Box::new(it)));
            self.send(batch.collect(), Vec::new()).await?;
            while replies.len() < total - requests.len() {
                for (_, event) in self.receive().await?.list {
                    if let Event::Reply(_, reply) = event {
                        replies.push(*reply);
                    }
                }
            }
        }
        Ok(replies)
    }

    pub async fn send(&mut self, commands: Vec<Command>, messages: Vec<u8>) -> Outcome<()> {
        let link = self.visit.link();
        let list = commands.into_iter().map(|command| (link.connection, command)).collect();
        link.send(Commands { list, messages }).await.ok_or_else(Fault::stopping)
    }

    /// The next events, unless one of them refuses a command that is no request, or ends the login.
    pub async fn receive(&mut self) -> Outcome<Events> {
        let events = self.visit.link().events.recv().await.ok_or_else(Fault::stopping)?;
        for (_, event) in &events.list {
            match event {
                Event::Failed(failure) => return Err(failure.refusal.clone().into()),
                Event::Revoked(why) => return Err(Fault::new(StatusCode::UNAUTHORIZED, &why.text)),
                Event::Held(Some(hold)) if !hold.is_pace => {
                    return Err(Fault::new(StatusCode::SERVICE_UNAVAILABLE, &hold.reason));
                }
                _ => {}
            }
        }
        Ok(events)
    }
}
