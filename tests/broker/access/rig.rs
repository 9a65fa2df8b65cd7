//! Brokers with users, and clients of them. A user's password is `NAME-secret`.

use braidmq_client::{ClientOptions, Login};
use braidmq_model::{
    ADMINISTRATOR, AccessRequest, GrantName, PasswordChange, PasswordHash, Permissions, Scheme,
    SubjectRule,
};
use mqtt_proto::Pid;
use mqtt_proto::v5::{Connect, Publish, Subscribe};
use ring::digest::{SHA256, digest};

use super::inside::{Inside, ROOT, await_unlocked};
use crate::harness::Broker;
use crate::harness::mqtt::*;

pub const SUBJECTS: &str = r"^amq\.topic$";

pub fn password(user: &str) -> String {
    format!("{user}-secret")
}

/// A hash that takes no time to verify.
pub fn quick_hash(password: &str) -> PasswordHash {
    let hash = digest(&SHA256, format!("salt{password}").as_bytes()).as_ref().into();
    PasswordHash { scheme: Scheme::RabbitSha256, salt: "salt".into(), hash }
}

pub fn put_user(name: &str, hash: PasswordHash, tags: &[&str]) -> AccessRequest {
    let tags = tags.iter().map(|&tag| tag.into()).collect();
    AccessRequest::PutUser { name: name.into(), password: PasswordChange::Set(hash), tags }
}

pub fn grant(user: &str, vhost: &str) -> GrantName {
    GrantName { user: user.into(), vhost: vhost.into() }
}

/// Configure, write and read, in `/`.
pub fn permit(user: &str, patterns: [&str; 3]) -> AccessRequest {
    let [configure, write, read] = patterns.map(str::to_owned);
    AccessRequest::PutPermissions(grant(user, "/"), Permissions { configure, write, read })
}

/// Rules such as `allow rw a/#`, in `/`.
pub fn rules(user: &str, rules: &[&str]) -> AccessRequest {
    let rules = rules.iter().map(|rule| {
        let [effect, actions, filter] = rule.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let (write, read) = (actions.contains('w'), actions.contains('r'));
        SubjectRule { allow: effect == "allow", write, read, filter: filter.into() }
    });
    AccessRequest::PutSubjectRules(grant(user, "/"), rules.collect())
}

pub fn user(name: &str, patterns: [&str; 3]) -> Vec<AccessRequest> {
    vec![put_user(name, quick_hash(&password(name)), &[]), permit(name, patterns)]
}

pub fn ruled_user(name: &str, patterns: [&str; 3], its_rules: &[&str]) -> Vec<AccessRequest> {
    [user(name, patterns), vec![rules(name, its_rules)]].concat()
}

/// Makes [`ROOT`], with every permission, and then all the rest.
pub fn populate(inside: &mut Inside, users: &[Vec<AccessRequest>]) {
    let root =
        [put_user(ROOT, quick_hash(&password(ROOT)), &[ADMINISTRATOR]), permit(ROOT, [".*"; 3])];
    for request in root.iter().chain(users.iter().flatten()) {
        inside.administer(request.clone()).unwrap();
    }
}

/// Makes changes while the broker is stopped.
pub fn reconfigure(broker: &mut Broker, changes: &[Vec<AccessRequest>]) {
    broker.stop();
    let mut inside = Inside::open(&broker.data_dir());
    populate(&mut inside, changes);
    inside.close();
    await_unlocked(&broker.data_dir());
    broker.restart();
}

pub fn broker_with(users: &[Vec<AccessRequest>]) -> Broker {
    let mut broker = Broker::start();
    reconfigure(&mut broker, users);
    broker
}

pub fn by(user: &str, connect: Connect) -> Connect {
    as_user(user, &password(user), connect)
}

pub fn mqtt(broker: &Broker, user: &str, client_id: &str) -> Client {
    Client::with(broker, by(user, clean(client_id)))
}

/// The reason code of the CONNACK.
pub fn connack(broker: &Broker, connect: Connect) -> u8 {
    let mut client = Client::over(socket(broker.mqtt));
    client.send(connect);
    answer!(client, Connack).reason_code as u8
}

fn is_allowed(code: u8) -> bool {
    assert!(code < 0x80 || code == 0x87, "reason code {code:#x}");
    code < 0x80
}

pub fn may_publish(client: &mut Client, publish: Publish) -> bool {
    client.send(publish);
    is_allowed(answer!(client, Puback).reason_code as u8)
}

pub fn may_subscribe(client: &mut Client, filter: &str) -> bool {
    client.send(Subscribe::new(Pid::default(), vec![(filter.try_into().unwrap(), options(1))]));
    is_allowed(answer!(client, Suback).topics[0] as u8)
}

pub async fn amqp_with(
    broker: &Broker,
    user: &str,
    password: &str,
) -> lapin::Result<crate::amqp::client::Client> {
    crate::amqp::client::Client::at(&format!("amqp://{user}:{password}@{}/%2f", broker.amqp)).await
}

pub async fn amqp(broker: &Broker, user: &str) -> crate::amqp::client::Client {
    amqp_with(broker, user, &password(user)).await.unwrap()
}

pub async fn native_with(broker: &Broker, user: &str, password: &str) -> braidmq_client::Client {
    let options = ClientOptions { login: Some(Login::new(user, password)), ..Default::default() };
    braidmq_client::Client::connect_with(broker.native, options).await.unwrap()
}

pub async fn native(broker: &Broker, user: &str) -> braidmq_client::Client {
    native_with(broker, user, &password(user)).await
}

/// Whether a login gets into `/`, on which MQTT, AMQP and the native protocol must agree.
pub async fn gets_in(broker: &Broker, user: &str, password: &str) -> bool {
    let by_mqtt = connack(broker, as_user(user, password, clean(""))) == 0;
    let by_amqp = amqp_with(broker, user, password).await.is_ok();
    let by_native = native_with(broker, user, password).await.admin().topics().await.is_ok();
    assert_eq!([by_amqp, by_native], [by_mqtt; 2], "{user}");
    by_mqtt
}
