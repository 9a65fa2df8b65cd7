//! The calls about topics, groups, timers and transactions.

use braidmq_native::v1::{self, find_request::Query};

use crate::client::RESPONSE_BYTES;
use crate::nodes::admin_client;
use crate::{Client, Error, Group, GroupSettings, Start, Topic, TopicSettings, TransactionState};

/// Inspects and changes what the broker holds. A change is on disk when its call returns.
/// No call is repeated by itself; [`Error::retryable`] says whether that could help.
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
}

macro_rules! call {
    ($admin:ident.$method:ident($request:expr)) => {
        admin_client($admin.client.calls().await?)
            .max_decoding_message_size(RESPONSE_BYTES)
            .$method($admin.client.request($request))
            .await
            .map(tonic::Response::into_inner)
            .map_err(|status| $admin.client.failed(status.into()))
    };
}

fn topic_name(topic: &str) -> v1::TopicName {
    v1::TopicName { topic: topic.into() }
}

fn group_name(topic: &str, group: &str) -> v1::GroupName {
    v1::GroupName { topic: topic.into(), group: group.into() }
}

impl Admin {
    pub(crate) fn new(client: Client) -> Self {
        Self { client }
    }

    /// The nodes of the cluster that serve clients just now. A single node lists none.
    pub async fn nodes(&self) -> Result<Vec<v1::Node>, Error> {
        Ok(call!(self.discover(v1::Empty {}))?.nodes)
    }

    /// Makes a topic or replaces its settings. Its queues can only grow in number.
    pub async fn put_topic(&self, topic: &str, settings: TopicSettings) -> Result<Topic, Error> {
        let (topic, settings) = (topic.into(), Some(settings));
        call!(self.put_topic(v1::PutTopicRequest { topic, settings, version: None }))
    }

    /// Replaces a topic's settings, unless they have changed since it had this `version`.
    pub async fn change_topic(
        &self,
        topic: &str,
        settings: TopicSettings,
        version: u64,
    ) -> Result<Topic, Error> {
        let (topic, settings) = (topic.into(), Some(settings));
        call!(self.put_topic(v1::PutTopicRequest { topic, settings, version: Some(version) }))
    }

    /// Describes a topic.
    pub async fn topic(&self, topic: &str) -> Result<Topic, Error> {
        call!(self.get_topic(topic_name(topic)))
    }

    /// Describes all topics, by name.
    pub async fn topics(&self) -> Result<Vec<Topic>, Error> {
        Ok(call!(self.list_topics(v1::Empty {}))?.topics)
    }

    /// Deletes a topic with its messages and groups.
    pub async fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        call!(self.delete_topic(topic_name(topic))).map(drop)
    }

    /// Makes a group that begins at `start`. One that exists with other settings is a conflict.
    pub async fn create_group(
        &self,
        topic: &str,
        group: &str,
        settings: GroupSettings,
        start: Start,
    ) -> Result<Group, Error> {
        let (name, settings) = (Some(group_name(topic, group)), Some(settings));
        call!(self.put_group(v1::PutGroupRequest {
            name,
            settings,
            start: Some(start),
            version: 0
        }))
    }

    /// Changes the settings of a group while its members run; this also pauses and resumes it.
    /// It is a conflict if they have changed since `seen` was read.
    pub async fn update_group(
        &self,
        seen: &Group,
        change: impl FnOnce(&mut GroupSettings),
    ) -> Result<Group, Error> {
        let (name, mut settings) =
            (Some(group_name(&seen.topic, &seen.name)), seen.settings.clone());
        change(settings.get_or_insert_default());
        let request = v1::PutGroupRequest { name, settings, start: None, version: seen.version };
        call!(self.put_group(request))
    }

    /// Describes a group.
    pub async fn group(&self, topic: &str, group: &str) -> Result<Group, Error> {
        call!(self.get_group(group_name(topic, group)))
    }

    /// Describes a topic's groups, by name.
    pub async fn groups(&self, topic: &str) -> Result<Vec<Group>, Error> {
        Ok(call!(self.list_groups(topic_name(topic)))?.groups)
    }

    /// Deletes a group, and ends its members' streams.
    pub async fn delete_group(&self, topic: &str, group: &str) -> Result<(), Error> {
        call!(self.delete_group(group_name(topic, group))).map(drop)
    }

    /// Moves a group, and forgets its leases and retries.
    pub async fn seek(&self, topic: &str, group: &str, to: Start) -> Result<(), Error> {
        let request = v1::SeekRequest { name: Some(group_name(topic, group)), to: Some(to) };
        call!(self.seek(request)).map(drop)
    }

    /// Sends the oldest `limit` of a group's dead letters back to that group alone, and returns
    /// how many there were. Zero stands for the most that one call takes, which is 100,000.
    pub async fn redrive(&self, topic: &str, group: &str, limit: u64) -> Result<u64, Error> {
        let request = v1::RedriveRequest { name: Some(group_name(topic, group)), limit };
        Ok(call!(self.redrive(request))?.count)
    }

    /// The message with the id of a [receipt](crate::Receipt), if the topic holds it.
    pub async fn find_by_id(
        &self,
        topic: &str,
        id: u64,
    ) -> Result<Option<v1::StoredMessage>, Error> {
        Ok(self.find(topic, Query::Id(id), 1).await?.pop())
    }

    /// Up to `limit` of the topic's messages with this key, oldest first.
    pub async fn find_by_key(
        &self,
        topic: &str,
        key: &str,
        limit: u32,
    ) -> Result<Vec<v1::StoredMessage>, Error> {
        self.find(topic, Query::Key(key.into()), limit).await
    }

    async fn find(
        &self,
        topic: &str,
        query: Query,
        limit: u32,
    ) -> Result<Vec<v1::StoredMessage>, Error> {
        let request = v1::FindRequest { topic: topic.into(), query: Some(query), limit };
        Ok(call!(self.find(request))?.messages)
    }

    /// A page of the delayed messages that are not yet due, soonest first.
    pub async fn timers(
        &self,
        after: Option<v1::TimerId>,
        limit: u32,
    ) -> Result<Vec<v1::Timer>, Error> {
        Ok(call!(self.list_timers(v1::ListTimersRequest { after, limit }))?.timers)
    }

    /// Withdraws a delayed message that is not yet due. Its receipt names its
    /// [timer](crate::Receipt::timer).
    pub async fn cancel_timer(&self, timer: v1::TimerId) -> Result<(), Error> {
        call!(self.cancel_timer(timer)).map(drop)
    }

    /// A page of the prepared and parked transactions, by id.
    pub async fn transactions(
        &self,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<v1::UndecidedTransaction>, Error> {
        let request = v1::ListTransactionsRequest { after: after.unwrap_or("").into(), limit };
        Ok(call!(self.list_transactions(request))?.transactions)
    }

    /// Commits or rolls back a prepared or parked transaction.
    pub async fn decide(&self, id: &str, commit: bool) -> Result<TransactionState, Error> {
        Ok(call!(self.decide(v1::Decision { id: id.into(), commit }))?.state())
    }
}
