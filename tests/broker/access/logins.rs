//! Passwords and virtual hosts.

use braidmq::access::{password as hashes, scram};
use braidmq_model::{AccessRequest, PasswordChange, Permissions};

use super::rig::*;
use crate::harness;
use crate::harness::mqtt::*;

#[tokio::test]
async fn every_kind_of_hash_admits_its_password_alone_in_every_protocol() {
    let rabbit =
        |text, size| hashes::from_rabbitmq(text, &format!("rabbit_password_hashing_{size}"));
    let all = [
        hashes::hash(b"test12"),
        scram::hash(b"test12"),
        rabbit("kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR", "sha256").unwrap(),
        rabbit(RABBIT_SHA512, "sha512").unwrap(),
        hashes::from_mosquitto(MOSQUITTO_6).unwrap(),
        hashes::from_mosquitto(MOSQUITTO_7).unwrap(),
    ];
    let names: Vec<_> = (0..all.len()).map(|index| format!("user{index}")).collect();
    let users = names
        .iter()
        .zip(all)
        .map(|(name, hash)| vec![put_user(name, hash, &[]), permit(name, [""; 3])]);
    let broker = broker_with(&users.collect::<Vec<_>>());
    for name in &names {
        assert!(gets_in(&broker, name, "test12").await, "{name}");
        assert!(!gets_in(&broker, name, "test13").await, "{name}");
    }
    assert!(!gets_in(&broker, "nobody", "test12").await);
    assert!(!gets_in(&broker, "root", "test12").await);
}

#[test]
fn a_hash_that_is_malformed_or_too_costly_is_refused() {
    let costly =
        "$argon2id$v=19$m=4000000,t=2,p=1$c29tZXNhbHQ$CTFhFdXPJO1aFaMaO6Mm5c8y7cJHAph8ArZWb2GRPPc";
    let endless = MOSQUITTO_7.replace("$101$", "$2000000000$");
    for (text, cause) in
        [("secret", "$7$"), ("$6$c2FsdA==$AAAA", "64"), (costly, "KiB"), (&endless, "iterations")]
    {
        let error = hashes::from_mosquitto(text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_user_without_a_password_is_not_let_in_with_an_empty_one() {
    let put = AccessRequest::PutUser {
        name: "ann".into(),
        password: PasswordChange::Remove,
        tags: Vec::new(),
    };
    let broker = broker_with(&[vec![put, permit("ann", [".*"; 3])]]);
    assert_eq!(connack(&broker, as_user("ann", "", clean("c"))), 0x86);
}

#[tokio::test]
async fn a_user_enters_only_its_own_virtual_hosts_which_share_nothing() {
    let broker = broker_with(&[vec![
        put_user("ann", quick_hash("x"), &[]),
        AccessRequest::PutVhost("shop".into()),
        AccessRequest::PutPermissions(grant("ann", "shop"), Permissions::all()),
    ]]);
    assert!(!gets_in(&broker, "ann", "x").await);
    for name in ["ann", "none:ann", ":ann"] {
        assert_eq!(connack(&broker, as_user(name, "x", clean("c"))), 0x87);
    }
    let mut outsider = mqtt(&broker, "root", "c");
    let mut ann = Client::with(&broker, as_user("shop:ann", "x", clean("c")));
    outsider.subscribe("#", 1);
    ann.subscribe("#", 1);
    ann.publish("a", "inside", 1);
    assert_eq!(text(&ann.take()), "inside");
    outsider.assert_quiet();
}

#[test]
fn traffic_and_known_logins_pass_a_storm_of_wrong_passwords() {
    let put = put_user("ann", hashes::hash(password("ann").as_bytes()), &[]);
    let broker = broker_with(&[vec![put, permit("ann", [".*"; 3])]]);
    let mut subscriber = mqtt(&broker, "ann", "first");
    subscriber.subscribe("a", 1);
    let storm: Vec<_> = numbers(0..300)
        .iter()
        .map(|guess| {
            let mut client = Client::over(socket(broker.mqtt));
            client.send(as_user("ann", guess, clean("first")));
            client
        })
        .collect();
    mqtt(&broker, "ann", "second").publish("a", "through", 1);
    assert_eq!(text(&subscriber.take()), "through");
    for mut client in storm.into_iter().take(5) {
        assert!(matches!(answer!(client, Connack).reason_code as u8, 0x86 | 0x97));
    }
    subscriber.ping();
}

#[test]
fn the_shell_commands_take_their_password_from_the_environment() {
    let broker = broker_with(&[]);
    let publish = |password| {
        let mut command = harness::braidmq();
        command.args([
            "publish",
            "t",
            "x",
            "--user",
            "root",
            "--native",
            &broker.native.to_string(),
        ]);
        command.env("BRAIDMQ_PASSWORD", password).output().unwrap()
    };
    assert!(publish("root-secret").status.success());
    let said = String::from_utf8(publish("guess").stderr).unwrap();
    assert!(said.contains("password is wrong") && !said.contains("guess"), "{said}");
}

// Hashes of `test12`. The last two were made by `mosquitto_passwd`.
const RABBIT_SHA512: &str =
    "c2FsdPag9wkKIC5LCZbCc/EFFTlYm3n4cZgXJZNxqVzUrXGfZvnfclvoe/oEeRUwp3tDktmGTHu7xqqYqziRkVmy3xo=";
const MOSQUITTO_6: &str = "$6$TnnPhNYY0vMtW9Gw$\
    1+ut1j9xRw4bAklIGnaJp0rbRvp6CiRPXRFisakBBLktNcdudxtjcFLOmD5w28NPTJAJLaywjBxhwGTESk3yeA==";
const MOSQUITTO_7: &str = "$7$101$P06+8rabVP9gIonU$\
    uHvWcbF/Ex4q36xSa40tCrgrW6oQzUzmCVVayQZFIsqIfiY5/UPqtd8T0dUVaLLQj3HJd+taLUKkP3TsVHqCwA==";
