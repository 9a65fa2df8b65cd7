//! Transactions, their checks and their decisions.

use std::time::Instant;

use braidmq_client::TransactionState::{Committed, Parked, Prepared, RolledBack};
use braidmq_client::{
    Check, ErrorKind, GroupMode, GroupSettings, Message, Producer, ProducerOptions, Resolution,
    Start, Transaction,
};
use tokio::sync::mpsc;

use super::rig::*;

/// A transaction whose one message has its id for a body and a key.
fn order(id: &str) -> Transaction {
    let mut transaction = Transaction::new(id);
    transaction.send(Message::new("orders", id).with_key(id)).check_after(ms(50));
    transaction
}

async fn silent_member(rig: &Rig) -> Producer {
    rig.client.producer(ProducerOptions::default().group("shop")).await.unwrap()
}

/// A member of the producer group that always gives one answer, and the checks that it gets.
async fn checker(rig: &Rig, answer: Resolution) -> (Producer, mpsc::UnboundedReceiver<Check>) {
    let (sender, checks) = mpsc::unbounded_channel();
    let options = ProducerOptions::default().group("shop").checker(move |check| {
        sender.send(check).ok();
        async move { answer }
    });
    (rig.client.producer(options).await.unwrap(), checks)
}

async fn all_decided(rig: &Rig) {
    eventually("all are decided", async || rig.admin.transactions(None, 1).await == Ok(vec![]))
        .await;
}

#[tokio::test]
async fn prepared_messages_are_unseen_until_the_commit_even_across_a_crash() {
    let rig = Rig::start().await;
    let mut transaction = order("7");
    transaction.send(Message::new("invoices", "a")).send(Message::new("invoices", "b"));
    assert_eq!(rig.producer.prepare(&transaction).await, Ok(Prepared));
    assert_eq!(rig.producer.prepare(&order("8")).await, Ok(Prepared));
    let rig = rig.crash().await;
    assert_eq!(rig.count("orders").await + rig.count("invoices").await, 0);
    let undecided = rig.admin.transactions(None, 1).await.unwrap();
    assert_eq!((&*undecided[0].id, undecided[0].messages, undecided.len()), ("7", 3, 1));
    assert_eq!(rig.admin.transactions(Some("7"), 5).await.unwrap()[0].id, "8");

    rig.producer.commit("7").await.unwrap();
    rig.producer.rollback("8").await.unwrap();
    let rig = rig.crash().await;
    assert_eq!(rig.contents("orders").await, ["7"]);
    assert_eq!(rig.contents("invoices").await, ["a", "b"]);
}

#[tokio::test]
async fn a_transaction_that_is_sent_again_is_stored_once() {
    let rig = Rig::start().await;
    for _ in 0..2 {
        assert_eq!(rig.producer.execute(&order("whole")).await, Ok(Committed));
        assert_eq!(rig.producer.prepare(&order("half")).await, Ok(Prepared));
    }
    rig.producer.commit("half").await.unwrap();
    assert_eq!(rig.producer.prepare(&order("half")).await, Ok(Committed));
    assert_eq!(rig.contents("orders").await, ["whole", "half"]);
}

#[tokio::test]
async fn one_refused_message_voids_its_transaction_and_no_other() {
    let rig = Rig::start().await;
    let (before, after) = (order("before"), order("after"));
    let (mut malformed, mut forbidden) = (order("malformed"), order("forbidden"));
    malformed.send(Message::new("", ""));
    forbidden.send(Message::new("$dead/orders/g", ""));
    let all = [&before, &malformed, &forbidden, &after].map(|it| rig.producer.execute(it));
    let results = soon(futures_util::future::join_all(all)).await;
    assert!(matches!(results[..], [Ok(Committed), Err(_), Err(_), Ok(Committed)]), "{results:?}");
    assert_eq!(rig.contents("orders").await, ["before", "after"]);
    refused(rig.producer.commit("malformed"), ErrorKind::NotFound, "malformed").await;
    refused(rig.producer.prepare(&order("")), ErrorKind::Invalid, "needs an id").await;
}

#[tokio::test]
async fn another_member_of_the_producer_group_is_asked_when_the_producer_is_gone() {
    let rig = Rig::start().await;
    silent_member(&rig).await.prepare(&order("7")).await.unwrap();
    let rig = rig.crash().await;
    pause(1200).await;
    let (_member, mut checks) = checker(&rig, Resolution::Commit).await;
    let check = soon(checks.recv()).await.unwrap();
    assert_eq!((&*check.id, check.checks, &*check.message.unwrap().key), ("7", 1, "7"));
    assert_eq!(take(&mut rig.join("orders", "g").await, 1).await, ["7"]);
}

#[tokio::test]
async fn the_first_decision_is_final_also_after_a_crash() {
    let mut rig = Rig::start().await;
    for (id, answer) in [("yes", Resolution::Commit), ("no", Resolution::Rollback)] {
        let (member, _checks) = checker(&rig, answer).await;
        member.prepare(&order(id)).await.unwrap();
        all_decided(&rig).await;
        drop(member);
        rig = rig.crash().await;
    }
    rig.producer.commit("yes").await.unwrap();
    rig.producer.rollback("no").await.unwrap();
    refused(rig.producer.rollback("yes"), ErrorKind::Conflict, "yes").await;
    refused(rig.producer.commit("no"), ErrorKind::Conflict, "no").await;
    assert_eq!(rig.producer.execute(&order("no")).await, Ok(RolledBack));
    assert_eq!(rig.contents("orders").await, ["yes"]);
}

#[tokio::test]
async fn checks_go_on_after_unknown_and_stop_after_a_commit() {
    let rig = Rig::start().await;
    let (member, mut checks) = checker(&rig, Resolution::Unknown).await;
    member.prepare(order("7").check_after(ms(200))).await.unwrap();
    for count in 1..=2 {
        assert_eq!(soon(checks.recv()).await.unwrap().checks, count);
    }
    member.commit("7").await.unwrap();
    pause(50).await;
    while checks.try_recv().is_ok() {}
    pause(700).await;
    assert!(checks.is_empty());
    assert_eq!(rig.contents("orders").await, ["7"]);
}

#[tokio::test]
async fn a_transaction_that_nobody_decides_is_parked_for_an_operator() {
    let rig = Rig::start().await;
    let (member, _checks) = checker(&rig, Resolution::Unknown).await;
    member.prepare(order("7").check_after(ms(10))).await.unwrap();
    let state = async |rig: &Rig| rig.admin.transactions(None, 1).await.unwrap()[0].state();
    eventually("it is parked", async || state(&rig).await == Parked).await;
    let rig = rig.crash().await;
    assert_eq!(state(&rig).await, Parked);
    assert_eq!(rig.admin.decide("7", true).await, Ok(Committed));
    assert_eq!(rig.contents("orders").await, ["7"]);
}

#[tokio::test]
async fn a_delayed_message_arrives_once_at_the_later_of_its_time_and_the_commit() {
    let rig = Rig::start_unsynced().await;
    let mut consumer = rig.join("orders", "g").await;
    let (mut transaction, sent_at) = (Transaction::new("7"), Instant::now());
    transaction.send(Message::new("orders", "after its time").with_delay(ms(1500)));
    transaction.send(Message::new("orders", "at the commit").with_delay(ms(10)));
    rig.producer.prepare(&transaction).await.unwrap();
    assert_quiet(&mut consumer).await;
    rig.producer.commit("7").await.unwrap();
    assert_eq!(take(&mut consumer, 2).await, ["at the commit", "after its time"]);
    assert!(sent_at.elapsed() >= ms(1500));
    assert_quiet(&mut consumer).await;
}

#[tokio::test]
async fn acknowledgements_stand_or_fall_with_their_transaction() {
    let rig = Rig::start().await;
    rig.group("input", "g", GroupSettings { ladder_ms: vec![1], ..Default::default() }).await;
    rig.fill("input", ["whole", "committed", "undone"]).await;
    let mut consumer = rig.join("input", "g").await;
    for _ in 0..3 {
        let delivery = next(&mut consumer).await;
        let mut transaction = order(&body(&delivery));
        match transaction.acknowledge(&delivery).id() {
            "whole" => rig.producer.execute(&transaction).await.unwrap(),
            _ => rig.producer.prepare(&transaction).await.unwrap(),
        };
    }
    let rig = rig.crash().await;
    let mut consumer = rig.join("input", "g").await;
    assert_quiet(&mut consumer).await;
    rig.producer.commit("committed").await.unwrap();
    rig.producer.rollback("undone").await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, ["undone"]);
    consumer.flush().await.unwrap();
    assert_eq!(rig.admin.group("input", "g").await.unwrap().lag, 0);
    assert_eq!(rig.contents("orders").await, ["whole", "committed"]);
}

#[tokio::test]
async fn a_delivery_is_acknowledged_by_one_transaction_only() {
    let rig = Rig::start().await;
    rig.fill("input", ["once"]).await;
    let mut consumer = rig.join("input", "g").await;
    let delivery = next(&mut consumer).await;
    rig.producer.prepare(order("first").acknowledge(&delivery)).await.unwrap();
    let mut second = order("second");
    second.acknowledge(&delivery);
    refused(rig.producer.execute(&second), ErrorKind::Conflict, "").await;
    rig.producer.commit("first").await.unwrap();
    refused(rig.producer.execute(&second), ErrorKind::Conflict, "").await;
    assert_eq!(rig.contents("orders").await, ["first"]);
}

#[tokio::test]
async fn concurrent_transactions_share_a_stream() {
    let rig = Rig::start().await;
    let one = async |number: u64| {
        let id = number.to_string();
        rig.producer.prepare(&order(&id)).await?;
        if number.is_multiple_of(2) {
            rig.producer.commit(&id).await
        } else {
            rig.producer.rollback(&id).await
        }
    };
    soon(futures_util::future::try_join_all((0..2000).map(one))).await.unwrap();
    assert_eq!(sorted(rig.contents("orders").await), numbers((0..2000).step_by(2)));
}

#[tokio::test]
async fn a_seek_leaves_a_delivery_with_its_transaction_and_in_its_keys_order() {
    let rig = Rig::start().await;
    let ordered = GroupSettings { mode: GroupMode::Ordered.into(), ..Default::default() };
    rig.group("input", "g", ordered).await;
    for (body, key) in [("a1", "a"), ("a2", "a"), ("b1", "b")] {
        rig.send(Message::new("input", body).with_key(key)).await;
    }
    let mut consumer = rig.join("input", "g").await;
    assert_eq!(take(&mut consumer, 1).await, ["a1"]);
    for _ in 0..2 {
        let delivery = next(&mut consumer).await;
        rig.producer.prepare(order(&body(&delivery)).acknowledge(&delivery)).await.unwrap();
    }
    rig.admin.seek("input", "g", Start::FIRST).await.unwrap();
    let first = next(&mut consumer).await;
    assert_eq!(body(&first), "a1");
    rig.producer.commit("b1").await.unwrap();
    rig.producer.rollback("a2").await.unwrap();
    assert_quiet(&mut consumer).await;
    first.acknowledge();
    assert_eq!(take(&mut consumer, 1).await, ["a2"]);
    consumer.flush().await.unwrap();
    assert_eq!(rig.admin.group("input", "g").await.unwrap().lag, 0);
}

#[tokio::test]
async fn a_transaction_with_nobody_to_ask_is_parked_until_a_member_comes() {
    let rig = Rig::start().await;
    let member = silent_member(&rig).await;
    member.prepare(order("7").check_after(ms(5))).await.unwrap();
    member.prepare(order("8").check_after(ms(u64::MAX))).await.unwrap();
    let states = async || {
        let undecided = rig.admin.transactions(None, 2).await.unwrap();
        undecided.iter().map(|transaction| transaction.state()).collect::<Vec<_>>()
    };
    eventually("one is parked", async || states().await == [Parked, Prepared]).await;
    let _checker = checker(&rig, Resolution::Commit).await;
    assert_eq!(take(&mut rig.join("orders", "g").await, 1).await, ["7"]);
}
