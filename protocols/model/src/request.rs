//! Requests, which are the commands that get a reply, and their replies.

use serde::{Deserialize, Serialize};

use crate::{
    AccessRequest, Account, Browsed, Connect, ConsumerRequest, Credentials, Found, GroupInfo,
    OversightRequest, Refusal, SettingsRequest, Subscribe, TimerInfo, TopicInfo, TopicRequest,
    TopologyRequest, Traced, TransactionInfo, TransactionRequest, TransactionState, UserInfo,
};

/// A command that gets a reply: [`Reply::Done`] unless it says otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Says who the client is, or renews that. Gets [`Reply::LoggedIn`] or [`Reply::Challenge`].
    /// It may take a while, so the front-end sends no other request until the reply has come.
    Login(Credentials),
    /// Users, virtual hosts and permissions.
    Access(AccessRequest),
    /// Admits a connection that has no session.
    Open {
        /// The virtual host to work in.
        vhost: String,
    },
    /// Admits a connection into an MQTT session. Gets [`Reply::Connected`].
    Connect(Connect),
    /// Adds or replaces subscriptions of the session. Gets [`Reply::Subscribed`].
    Subscribe(Vec<Subscribe>),
    /// Removes subscriptions of the session by name. Gets [`Reply::Unsubscribed`].
    Unsubscribe(Vec<String>),
    /// Opens the channel, with delivery tags starting at 1.
    OpenChannel,
    /// Cancels the channel's consumers, returns its leases and drops what it has staged.
    /// The reply comes even if a refusal has ended the channel already.
    CloseChannel,
    /// Does nothing. Its reply follows all earlier events, so it keeps a front-end's own answers
    /// in order.
    Barrier,
    /// Exchanges, queues and bindings.
    Topology(TopologyRequest),
    /// Consumers and their leases.
    Consumer(ConsumerRequest),
    /// Native topics, their groups, and timers.
    Topic(TopicRequest),
    /// Producers and transactions.
    Transaction(TransactionRequest),
    /// What an operator asks.
    Oversight(OversightRequest),
    /// Policies and overrides.
    Settings(SettingsRequest),
    /// Bridges to other brokers.
    Bridge(crate::BridgeRequest),
    /// Admits a connection of the broker's own, in place of a login and [`Open`](Self::Open).
    OpenAsBridge {
        /// The virtual host to work in.
        vhost: String,
        /// The name and revision of the bridge whose owner's permissions it gets. With none,
        /// nothing is denied to it.
        bridge: Option<(String, u64)>,
    },
}

/// The answer to a [`Request`] that was not refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// It is done.
    Done,
    /// The login is good.
    LoggedIn(Account),
    /// SCRAM's `server-first-message`.
    Challenge(Vec<u8>),
    /// It is stored.
    Put {
        /// Whether it is new.
        created: bool,
    },
    /// Users, by name.
    Users(Vec<UserInfo>),
    /// All access keys, by id.
    AccessKeys(Vec<crate::AccessKey>),
    /// The names of virtual hosts, in order.
    Vhosts(Vec<String>),
    /// The session is open. Its unacknowledged packets follow, in their first order.
    Connected {
        /// Whether an earlier session goes on.
        resumed: bool,
    },
    /// For each subscription, whether it was granted as asked.
    Subscribed(Vec<Result<(), Refusal>>),
    /// For each name, whether such a subscription existed.
    Unsubscribed(Vec<bool>),
    /// The queue exists.
    Queue {
        /// Messages that wait to be delivered.
        messages: u64,
        /// Its consumers.
        consumers: u32,
    },
    /// How many messages were purged, deleted with their queue, or sent back.
    Count(u64),
    /// A get found a message, which is the channel's very next event, a delivery.
    Got {
        /// Messages that still wait.
        remaining: u64,
    },
    /// A get found none.
    Empty,
    /// Topics, by name.
    Topics(Vec<TopicInfo>),
    /// Groups, by name.
    Groups(Vec<GroupInfo>),
    /// Messages that a look-up found, oldest first.
    Found(Vec<Found>),
    /// Delayed messages, soonest first.
    Timers(Vec<TimerInfo>),
    /// The producer may send.
    Producer {
        /// The highest sequence number stored from it, or zero.
        last_sequence: u64,
        /// Tells this holder of its id from earlier and later ones. It is never zero.
        epoch: u64,
    },
    /// Where the transaction stands.
    Transaction(TransactionState),
    /// Undecided transactions, by id.
    Transactions(Vec<TransactionInfo>),
    /// Messages that were looked at, in order.
    Browsed(Vec<Browsed>),
    /// Where messages are.
    Traced(Traced),
}
