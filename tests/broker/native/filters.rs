//! Groups with filters.

use braidmq_client::{
    ConsumerOptions, ErrorKind, Filter, GroupSettings, Message, Property, Start, Value,
};

use super::rig::*;

fn selecting(group: &str, filter: Filter) -> ConsumerOptions {
    ConsumerOptions::new("orders", group).filter(filter)
}

fn filtered(filter: Filter) -> GroupSettings {
    GroupSettings { filter: Some(filter), ..GroupSettings::default() }
}

async fn send_tagged(rig: &Rig, tags: &[&str]) {
    for tag in tags {
        rig.send(Message::new("orders", tag).with_tag(tag)).await;
    }
}

#[tokio::test]
async fn a_group_gets_only_its_tags() {
    let rig = Rig::start().await;
    send_tagged(&rig, &["new", "paid", "", "refunded", "Paid"]).await;
    let mut consumer = rig.join_with(selecting("g", Filter::tags("paid || refunded"))).await;
    assert_eq!(take(&mut consumer, 2).await, ["paid", "refunded"]);
    assert_quiet(&mut consumer).await;
}

#[tokio::test]
async fn conditions_select_the_same_from_memory_and_from_disk() {
    let mut rig = Rig::start().await;
    let rows: [(Value<'_>, Value<'_>); 4] = [
        ("eu-west".into(), 10.into()),
        ("us-east".into(), 25.5.into()),
        (Value::Null, "40".into()),
        ("eu-east".into(), Value::Null),
    ];
    for (number, (region, price)) in rows.into_iter().enumerate() {
        let properties = [Property::new("region", region), Property::new("price", price)];
        let (body, tag) = (number.to_string(), ["even", "odd"][number % 2]);
        rig.send(Message::new("orders", &body).with_tag(tag).with_properties(&properties)).await;
    }
    let conditions: [(&str, &[u64]); 8] = [
        ("price BETWEEN 20 AND 40", &[1, 2]),
        ("region IN ('eu-west', 'us-east')", &[0, 1]),
        ("region LIKE 'e_-%' AND price IS NULL", &[3]),
        ("NOT region = 'eu-west'", &[1, 3]),
        ("price * 2 + 1 > 50 OR missing = 1", &[1, 2]),
        ("region CONTAINS '-e' AND region STARTSWITH 'eu'", &[3]),
        ("region ENDSWITH 'east' AND TAGS = 'odd'", &[1, 3]),
        ("missing <> 1", &[]),
    ];
    for round in 0..2 {
        for (index, (condition, expected)) in conditions.into_iter().enumerate() {
            let group = format!("g{round}{index}");
            let mut consumer = rig.join_with(selecting(&group, Filter::sql(condition))).await;
            let bodies = take(&mut consumer, expected.len()).await;
            assert_eq!(bodies, numbers(expected.iter().copied()), "{condition}");
            eventually(condition, async || {
                rig.admin.group("orders", &group).await.unwrap().lag == 0
            })
            .await;
        }
        rig = rig.crash().await;
    }
}

#[tokio::test]
async fn a_bad_filter_is_refused_with_the_position_of_its_fault() {
    let rig = Rig::start().await;
    let join = rig.client.consumer(selecting("g", Filter::sql("region = NULL")));
    refused(join, ErrorKind::Invalid, "position 10").await;
    let (long, deep) = ("a = 1 OR ".repeat(1000) + "b", "(".repeat(40) + "a" + &")".repeat(40));
    for condition in [long, deep] {
        let settings = filtered(Filter::sql(condition));
        let create = rig.admin.create_group("orders", "g", settings, Start::FIRST);
        refused(create, ErrorKind::Invalid, "filter").await;
    }
    assert!(rig.admin.group("orders", "g").await.is_err());
}

#[tokio::test]
async fn a_member_whose_filter_conflicts_is_refused_and_nothing_is_lost() {
    let rig = Rig::start().await;
    let mut first = rig.join_with(selecting("g", Filter::tags("a"))).await;
    for filter in [Filter::tags("b"), Filter::sql("TAGS = 'b'")] {
        refused(rig.client.consumer(selecting("g", filter)), ErrorKind::Conflict, "filter").await;
    }
    send_tagged(&rig, &["a", "b", "a"]).await;
    assert_eq!(take(&mut first, 2).await, ["a", "a"]);
    first.close().await.unwrap();

    let rig = rig.crash().await;
    send_tagged(&rig, &["b", "a"]).await;
    assert_eq!(take(&mut rig.join("orders", "g").await, 1).await, ["a"]);
}

#[tokio::test]
async fn a_filter_changes_under_a_running_member_and_a_stale_client_cannot_undo_that() {
    let rig = Rig::start().await;
    let old = rig.group("orders", "g", filtered(Filter::tags("a"))).await;
    let mut consumer = rig.join("orders", "g").await;
    rig.admin.update_group(&old, |it| it.filter = Some(Filter::tags("b"))).await.unwrap();
    refused(rig.admin.update_group(&old, |_| {}), ErrorKind::Conflict, "version").await;
    let stale = rig.client.consumer(selecting("g", Filter::tags("a")));
    refused(stale, ErrorKind::Conflict, "filter").await;
    send_tagged(&rig, &["a", "b"]).await;
    assert_eq!(take(&mut consumer, 1).await, ["b"]);
}

#[tokio::test]
async fn lag_counts_only_matches_once_they_are_known() {
    let rig = Rig::start().await;
    for number in 0..20_000 {
        let (body, properties) = (number.to_string(), [Property::new("n", number)]);
        let message = Message::new("orders", &body).with_properties(&properties);
        rig.producer.enqueue(message).await.unwrap();
    }
    rig.producer.flush().await.unwrap();
    let mut consumer = rig.join_with(selecting("g", Filter::sql("n % 1000 = 7"))).await;
    eventually("the lag is 20", async || rig.admin.group("orders", "g").await.unwrap().lag == 20)
        .await;
    assert_eq!(take(&mut consumer, 20).await, numbers((7..20_000).step_by(1000)));
}

#[tokio::test]
async fn members_may_spell_one_list_of_tags_differently() {
    let rig = Rig::start().await;
    let member = |group, tags| ConsumerOptions::new("orders", group).filter(Filter::tags(tags));
    for (group, tags) in [("some", "a||b"), ("some", " b || a"), ("all", "*"), ("all", " ")] {
        rig.join_with(member(group, tags)).await;
    }
    refused(rig.client.consumer(member("some", "a || b || c")), ErrorKind::Conflict, "a||b").await;
}
