//! SCRAM-SHA-256 over MQTT 5's AUTH.

use base64::prelude::{BASE64_STANDARD, Engine};
use mqtt_proto::v5::{Auth, AuthReasonCode, DisconnectReasonCode};
use ring::{digest, hmac, pbkdf2};
use serde_json::json;

use crate::admin::http::Api;
use crate::harness::Broker;
use crate::harness::mqtt::*;

const METHOD: &str = "SCRAM-SHA-256";

fn broker() -> Broker {
    let broker = Broker::start();
    let root = Api::root(&broker);
    for name in ["ann", "bob"] {
        let user = json!({ "password": "pencil", "hashing_algorithm": "scram-sha-256" });
        root.put(&format!("/api/users/{name}"), user).is(201);
        root.permit(name, "%2F", ".*");
    }
    broker
}

fn auth(reason: AuthReasonCode, data: String) -> Auth {
    let mut auth = Auth::new(reason);
    auth.properties.auth_method = Some(METHOD.into());
    auth.properties.auth_data = Some(data.into());
    auth
}

fn begin(broker: &Broker, user: &str) -> Client {
    let (mut client, mut connect) = (Client::over(socket(broker.mqtt)), clean(""));
    connect.properties.auth_method = Some(METHOD.into());
    connect.properties.auth_data = Some(format!("n,,n={user},r=abc").into());
    client.send(connect);
    client
}

/// Answers the broker's challenge, and returns the proof that the broker then owes.
fn prove(client: &mut Client, user: &str, password: &str) -> String {
    let asked = answer!(client, Auth);
    let challenge = asked.properties.auth_data.clone().unwrap();
    let challenge = str::from_utf8(&challenge).unwrap();
    assert_eq!(asked, auth(AuthReasonCode::ContinueAuthentication, challenge.into()));
    let [nonce, salt, count] =
        challenge.split(',').map(|it| &it[2..]).collect::<Vec<_>>().try_into().unwrap();
    let (salt, mut salted) = (BASE64_STANDARD.decode(salt).unwrap(), [0; 32]);
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        count.parse().unwrap(),
        &salt,
        password.as_bytes(),
        &mut salted,
    );
    let sign = |key: &[u8], text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
    };
    let (key, signed) =
        (sign(&salted, "Client Key"), format!("n={user},r=abc,{challenge},c=biws,r={nonce}"));
    let signature = sign(digest::digest(&digest::SHA256, &key).as_ref(), &signed);
    let proof: Vec<_> = key.iter().zip(signature).map(|(a, b)| a ^ b).collect();
    let last = format!("c=biws,r={nonce},p={}", BASE64_STANDARD.encode(proof));
    client.send(auth(AuthReasonCode::ContinueAuthentication, last));
    format!("v={}", BASE64_STANDARD.encode(sign(&sign(&salted, "Server Key"), &signed)))
}

/// MQTT 5: 3.15.2-1, 3.15.2-2, 3.15.2-3, 4.12.0-2, 4.12.0-5, 4.12.1-2
#[test]
fn both_sides_prove_the_password_and_may_do_so_again_as_the_same_user() {
    let broker = broker();
    let mut client = begin(&broker, "ann");
    let owed = prove(&mut client, "ann", "pencil");
    let connack = answer!(client, Connack);
    assert_eq!(connack.reason_code as u8, 0);
    assert_eq!(connack.properties.auth_method.as_deref(), Some(METHOD));
    assert_eq!(connack.properties.auth_data.unwrap(), owed);
    client.publish("a", "x", 1);

    client.send(auth(AuthReasonCode::ReAuthentication, "n,,n=ann,r=abc".into()));
    let owed = prove(&mut client, "ann", "pencil");
    assert_eq!(answer!(client, Auth), auth(AuthReasonCode::Success, owed));
    client.ping();

    client.send(auth(AuthReasonCode::ReAuthentication, "n,,n=bob,r=abc".into()));
    prove(&mut client, "bob", "pencil");
    client.assert_dismissed(DisconnectReasonCode::NotAuthorized);
}

/// MQTT 5: 4.12.0-4
#[test]
fn a_wrong_password_an_unknown_user_and_another_kind_of_hash_look_alike() {
    let broker = broker();
    for (user, password) in [("ann", "pen"), ("nobody", "pencil"), ("root", "root-secret")] {
        let mut client = begin(&broker, user);
        prove(&mut client, user, password);
        assert_eq!(answer!(client, Connack).reason_code as u8, 0x86);
    }
}

#[test]
fn nothing_but_the_proof_may_follow_the_challenge() {
    let broker = broker();
    let restart = auth(AuthReasonCode::ReAuthentication, "n,,n=ann,r=abc".into());
    for packet in [bytes(message("a", "x", 1)), bytes(restart)] {
        let mut client = begin(&broker, "ann");
        answer!(client, Auth);
        client.send_bytes(&packet);
        assert_eq!(answer!(client, Connack).reason_code as u8, 0x82);
        assert_eq!(client.frame(), None);
    }
}
