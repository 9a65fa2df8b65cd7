//! What a native client may do.

use std::time::Duration;

use braidmq_client::{
    Captures, Client, ConsumerOptions, Error, ErrorKind, Message, Outcome, ProducerOptions,
    Resolution, Start, TopicSettings, Transaction, TransactionState,
};

use super::rig::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Carries out an action, such as `send TOPIC SUBJECT`. `-` stands for an empty name.
async fn act(client: &Client, action: &str) -> Result<(), Error> {
    let words: Vec<_> = action.split(' ').map(|word| if word == "-" { "" } else { word }).collect();
    let (admin, producer) = (client.admin(), client.producer(Default::default()).await?);
    let to = |topic, subject| Message::new(topic, "x").with_subject(subject);
    match words[..] {
        ["send", topic, subject] => producer.send(to(topic, subject)).await.map(drop),
        ["delay", topic, subject] => {
            producer.send(to(topic, subject).with_delay(HOUR)).await.map(drop)
        }
        ["ask", topic, reply_to] => {
            producer.send(Message { reply_to, ..to(topic, "") }).await.map(drop)
        }
        ["transact", topic, subject] => {
            let mut transaction = Transaction::new(fastrand::u64(..).to_string());
            producer.execute(transaction.send(to(topic, subject))).await.map(drop)
        }
        ["join", topic] => client.consumer(ConsumerOptions::new(topic, "g")).await?.close().await,
        ["put", topic] => admin.put_topic(topic, Default::default()).await.map(drop),
        ["capture", topic, filter] => {
            let captures = Some(Captures { filters: vec![filter.into()] });
            admin.put_topic(topic, TopicSettings { captures, ..Default::default() }).await.map(drop)
        }
        ["delete", topic] => admin.delete_topic(topic).await,
        ["inspect", topic] => admin.topic(topic).await.map(drop),
        ["groups", topic] => admin.groups(topic).await.map(drop),
        ["group", topic] => {
            admin.create_group(topic, "g", Default::default(), Start::FIRST).await.map(drop)
        }
        ["delete-group", topic] => admin.delete_group(topic, "g").await,
        ["seek", topic] => admin.seek(topic, "g", Start::FIRST).await,
        ["redrive", topic] => admin.redrive(topic, "g", 1).await.map(drop),
        ["find", topic] => admin.find_by_id(topic, 1).await.map(drop),
        ["timers"] => admin.timers(None, 1).await.map(drop),
        ["cancel-timer"] => admin.cancel_timer(Default::default()).await,
        ["transactions"] => admin.transactions(None, 1).await.map(drop),
        _ => panic!("unknown action {action}"),
    }
}

async fn is_allowed(client: &Client, action: &str) -> bool {
    match act(client, action).await.map_err(|error| (error.kind(), error)) {
        Ok(()) | Err((ErrorKind::NotFound, _)) => true,
        Err((ErrorKind::Denied, _)) => false,
        Err((_, error)) => panic!("{action}: {error:?}"),
    }
}

#[tokio::test]
async fn each_action_needs_its_permissions() {
    let names = ["c", "w", "r", "cw", "cr", "wr", "cwr", "none"];
    let has = |name: &str, letter| if name.contains(letter) { ".*" } else { "" };
    let broker =
        broker_with(&names.map(|name| user(name, ['c', 'w', 'r'].map(|it| has(name, it)))));
    act(&native(&broker, "root").await, "group t").await.unwrap();
    for user in names {
        let client = native(&broker, user).await;
        for (action, needs) in [
            ("send t -", "w"),
            ("send - subject", "w"),
            ("send sent-USER -", "cwr"),
            ("delay t -", "w"),
            ("transact t -", "w"),
            ("join t", "r"),
            ("join joined-USER", "cr"),
            ("find t", "r"),
            ("put put-USER", "cr"),
            ("delete absent", "c"),
            ("group t", "c"),
            ("group grouped-USER", "cr"),
            ("seek t", "c"),
            ("redrive t", "c"),
            ("delete-group absent", "c"),
            ("timers", "r"),
            ("cancel-timer", "w"),
            ("transactions", "r"),
        ] {
            let expected = needs.chars().all(|letter| user.contains(letter));
            let allowed = is_allowed(&client, &action.replace("USER", user)).await;
            assert_eq!(allowed, expected, "{user}, {action}");
        }
    }
}

#[tokio::test]
async fn no_side_way_leads_out_of_a_users_names_and_subjects() {
    let own = r"^(my-|amq\.topic$|\$dead/my-|\$timers|\$transactions)";
    let broker =
        broker_with(&[ruled_user("ann", [own; 3], &["allow rw my-t/#", "allow rw mine/#"])]);
    let (root, ann) = (native(&broker, "root").await, native(&broker, "ann").await);
    act(&root, "group private").await.unwrap();
    for (allowed, denied) in [
        ("put my-t", "put my-other"),
        ("capture my-1 mine/+", "capture my-2 private/#"),
        ("capture my-1 mine/#", "capture my-1 #"),
        ("send my-t -", "send private mine/a"),
        ("send my-t mine/a", "send my-t private/a"),
        ("send - mine/a", "send - private/a"),
        ("send my-1 mine/a", "send my-absent mine/a"),
        ("delay my-t mine/a", "delay my-t private/a"),
        ("transact my-t mine/a", "transact my-t private/a"),
        ("ask my-t mine/a", "ask my-t private/a"),
        ("join my-t", "join my-absent"),
        ("join $dead/my-t/g", "join $dead/private/g"),
        ("inspect my-t", "inspect private"),
        ("groups my-t", "groups private"),
        ("find my-t", "find private"),
        ("seek my-t", "timers"),
        ("redrive my-t", "transactions"),
    ] {
        assert!(is_allowed(&ann, allowed).await, "{allowed}");
        assert!(!is_allowed(&ann, denied).await, "{denied}");
    }
    assert_eq!(root.admin().topic("private").await.unwrap().messages(), 0);
    let listed = ann.admin().topics().await.unwrap();
    assert!(!listed.is_empty() && listed.iter().all(|topic| topic.name.contains("my-")));
}

#[tokio::test]
async fn another_users_producer_and_transaction_are_out_of_reach() {
    let broker = broker_with(&[user("ann", [r"^(my-|amq\.topic$)"; 3])]);
    let (root, ann) = (native(&broker, "root").await, native(&broker, "ann").await);
    let options = || ProducerOptions::default().id("shop").group("shop");
    let (asked, mut checks) = tokio::sync::mpsc::unbounded_channel();
    let spying = options().checker(move |check| {
        asked.send(check.id).ok();
        async { Resolution::Unknown }
    });
    let (owner, rival) =
        (root.producer(options()).await.unwrap(), ann.producer(spying).await.unwrap());
    rival.send(Message::new("my-t", "x")).await.unwrap();
    assert_eq!(
        owner.send(Message::new("private", "x")).await.unwrap().outcome(),
        Outcome::Accepted
    );

    for (producer, id, topic) in [(&owner, "theirs", "private"), (&rival, "mine", "my-t")] {
        let mut transaction = Transaction::new(id);
        transaction.send(Message::new(topic, "x")).check_after(Duration::from_millis(50));
        producer.prepare(&transaction).await.unwrap();
    }
    for _ in 0..3 {
        assert_eq!(checks.recv().await.unwrap(), "mine");
    }
    assert_eq!(ann.admin().decide("theirs", false).await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(
        rival.execute(&Transaction::new("theirs")).await.unwrap_err().kind(),
        ErrorKind::Denied
    );
    assert_eq!(root.admin().decide("theirs", false).await, Ok(TransactionState::RolledBack));
}

#[tokio::test]
async fn a_transaction_acknowledges_only_what_its_user_may_read() {
    let broker = broker_with(&[user("ann", ["", ".*", ""])]);
    let root = native(&broker, "root").await;
    act(&root, "send private -").await.unwrap();
    let mut consumer = root.consumer(ConsumerOptions::new("private", "g")).await.unwrap();
    let mut transaction = Transaction::new("theft");
    transaction.acknowledge(&consumer.receive().await.unwrap());
    let producer = native(&broker, "ann").await.producer(Default::default()).await.unwrap();
    assert_eq!(producer.execute(&transaction).await.unwrap_err().kind(), ErrorKind::Denied);
}
