//! JSON Web Tokens in place of passwords.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use braidmq_client::{ConsumerOptions, ErrorKind, Start};
use mqtt_proto::v5::DisconnectReasonCode;
use ring::hmac;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::rig::*;
use crate::harness::mqtt::*;
use crate::harness::{Broker, PATIENCE, serve_command};
use crate::native::rig::eventually;

const SECRET: &str = "a secret of no fewer than 32 bytes";

/// For each algorithm a public key, as PEM and as JWK, and a token for `root` that OpenSSL signed.
const SIGNED: &str = include_str!("signed.json");

fn in_seconds(count: i64) -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + count
}

fn sign(header: Value, claims: &Value, secret: &str) -> String {
    let signed =
        [&header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), signed.as_bytes());
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

fn claims(changes: Value) -> Value {
    let mut claims =
        json!({ "sub": "root", "aud": "braidmq", "iss": "us", "exp": in_seconds(3600) });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims
}

fn token(changes: Value) -> String {
    sign(json!({ "alg": "HS256" }), &claims(changes), SECRET)
}

fn broker(flag: &str, keys: &str) -> (Broker, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, keys).unwrap();
    let mut broker =
        Broker::start_with(&[flag, file.path().to_str().unwrap(), "--jwt-issuer", "us"]);
    reconfigure(
        &mut broker,
        &[ruled_user("fleet", ["", SUBJECTS, ""], &["allow w of/${username}"])],
    );
    (broker, file)
}

#[tokio::test]
async fn a_token_gets_in_only_if_all_of_it_is_right() {
    let (broker, _file) = broker("--jwt-secret-file", &format!("{SECRET}\n"));
    for changes in [json!({}), json!({ "aud": ["other", "braidmq"], "nbf": in_seconds(0) })] {
        assert!(gets_in(&broker, "anybody", &token(changes)).await);
    }
    let unsigned = sign(json!({ "alg": "none" }), &claims(json!({})), SECRET);
    for bad in [
        token(json!({ "exp": in_seconds(-1) })),
        token(json!({ "exp": null })),
        token(json!({ "nbf": in_seconds(600) })),
        token(json!({ "aud": "other" })),
        token(json!({ "aud": null })),
        token(json!({ "iss": "them" })),
        token(json!({ "sub": "nobody" })),
        token(json!({ "sub": "", "braidmq_user": "root" })),
        sign(json!({ "alg": "HS256" }), &claims(json!({})), "another secret"),
        sign(json!({ "alg": "HS256", "crit": ["x"] }), &claims(json!({})), SECRET),
        format!("{}.", unsigned.rsplit_once('.').unwrap().0),
    ] {
        assert!(!gets_in(&broker, "root", &bad).await, "{bad}");
    }
    assert!(gets_in(&broker, "root", &password("root")).await);
}

#[test]
fn many_subjects_share_one_users_grants_but_not_their_sessions() {
    let (broker, _file) = broker("--jwt-secret-file", SECRET);
    let login =
        |name| as_user("", &token(json!({ "sub": name, "braidmq_user": "fleet" })), clean("c"));
    let mut van = Client::with(&broker, login("van-1"));
    assert!(may_publish(&mut van, message("of/van-1", "x", 1)));
    assert!(!may_publish(&mut van, message("of/van-2", "x", 1)));
    assert_eq!(connack(&broker, login("van-2")), 0x87);
}

#[tokio::test]
async fn a_connection_ends_with_its_token_unless_that_is_renewed() {
    let (broker, _file) = broker("--jwt-secret-file", SECRET);
    // Making the group takes a sync, which must not use up the token's time.
    let admin = native(&broker, "root").await.admin();
    admin.create_group("t", "g", Default::default(), Start::FIRST).await.unwrap();
    let brief = token(json!({ "exp": in_seconds(5) }));
    let by_mqtt = Client::with(&broker, as_user("", &brief, clean("c")));
    let by_amqp = amqp_with(&broker, "x", &brief).await.unwrap();
    let renewed = amqp_with(&broker, "x", &brief).await.unwrap();
    renewed.connection.update_secret(token(json!({})).into(), "renewal".into()).await.unwrap();
    let by_native = native_with(&broker, "", &brief).await;
    let mut consumer = by_native.consumer(ConsumerOptions::new("t", "g")).await.unwrap();

    let error = tokio::time::timeout(PATIENCE, consumer.receive()).await.unwrap().unwrap_err();
    assert_eq!((error.kind(), &*error.text), (ErrorKind::Unauthenticated, "the token has expired"));
    by_mqtt.assert_dismissed(DisconnectReasonCode::NotAuthorized);
    eventually("the AMQP connection ends", async || !by_amqp.connection.status().connected()).await;
    renewed.queue("q", &[]).await;
    let other = token(json!({ "sub": "fleet" }));
    assert!(renewed.connection.update_secret(other.into(), "theft".into()).await.is_err());
}

#[test]
fn public_keys_verify_their_own_tokens_and_are_replaced_without_a_restart() {
    let cases: Vec<Value> = serde_json::from_str(SIGNED).unwrap();
    let field = |case: &Value, name| case[name].as_str().unwrap().to_owned();
    let (broker, file) = broker("--jwt-keys", &field(&cases[0], "pem"));
    let accepts = |token: &str| connack(&broker, as_user("", token, clean(""))) == 0;
    for case in &cases {
        for keys in
            [field(case, "pem"), json!({ "keys": [{ "kty": "new" }, case["jwk"]] }).to_string()]
        {
            std::fs::write(&file, &keys).unwrap();
            for other in &cases {
                assert_eq!(accepts(&field(other, "token")), other["pem"] == case["pem"], "{keys}");
            }
            assert!(!accepts(&sign(json!({ "alg": "HS256" }), &claims(json!({})), &keys)));
        }
    }
    std::fs::write(&file, "half a file").unwrap();
    assert!(accepts(&field(cases.last().unwrap(), "token")));
}

#[test]
fn a_file_without_usable_keys_stops_the_start() {
    let (folder, file) = (tempfile::tempdir().unwrap(), NamedTempFile::new().unwrap());
    let path = file.path().to_str().unwrap();
    for (flag, content, cause) in [
        ("--jwt-keys", SECRET, "no RSA"),
        ("--jwt-keys", "{]", "JWKS"),
        ("--jwt-secret-file", "short", "32 bytes"),
        ("--jwt-secret-file", "-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEA", "PEM"),
    ] {
        std::fs::write(&file, content).unwrap();
        let output = serve_command(folder.path(), &[flag, path]).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(path) && said.contains(cause), "{said}");
    }
}

#[tokio::test]
async fn a_password_with_two_dots_is_not_taken_for_a_token() {
    let (mut broker, _file) = broker("--jwt-secret-file", SECRET);
    let ann = vec![put_user("ann", quick_hash("eye.of.tiger"), &[]), permit("ann", [".*"; 3])];
    reconfigure(&mut broker, &[ann]);
    assert!(gets_in(&broker, "ann", "eye.of.tiger").await);
}
