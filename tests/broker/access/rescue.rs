//! A lost administrator's password.

use super::rig::*;
use crate::admin::http::Api;
use crate::harness::mqtt::*;
use crate::harness::{Broker, braidmq, outcome};

fn reset(broker: &Broker, user: &str) -> Result<(), String> {
    let mut command = braidmq();
    command.args(["store", "reset-password", user, "--data-dir"]).arg(broker.data_dir());
    outcome(command.output().unwrap()).map(drop)
}

#[test]
fn a_stopped_brokers_administrator_gets_a_new_password_and_all_else_stays() {
    let mut broker = broker_with(&[user("ann", [".*"; 3])]);
    mqtt(&broker, "ann", "a").publish_with(retained("t", "kept", 1));
    assert!(reset(&broker, "root").is_err(), "the folder is locked");
    broker.kill();
    assert!(reset(&broker, "ann").unwrap_err().contains(r#"administrators: ["root"]"#));
    reset(&broker, "root").unwrap();
    broker.restart();
    assert_eq!(connack(&broker, by("root", clean(""))), 0x86);
    assert_eq!(connack(&broker, by("ann", clean(""))), 0);
    let mut root = Client::with(&broker, as_user("root", &broker.admin_password(), clean("")));
    root.subscribe("t", 1);
    assert_eq!(text(&root.take()), "kept");
    let login = braidmq_native::authorization::basic("root", &broker.admin_password());
    let trail = Api::of(&broker).with("authorization", &login).read("/api/audit");
    assert_eq!(trail["items"][0]["after"]["password_changed"], true);
}

#[test]
fn an_open_broker_has_no_password_to_reset() {
    let mut broker = Broker::start();
    broker.stop();
    assert!(reset(&broker, "admin").unwrap_err().contains("no users"));
}
